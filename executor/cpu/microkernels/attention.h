// The microkernels of fused attention. They work on the scores of one block of queries, which have
// a row of OAR_QUERY_BLOCK floats for each key. A lane of a vector thus follows one query down the
// keys, and no maximum or sum has to cross lanes.
#ifndef OARLOCK_EXECUTOR_CPU_MICROKERNELS_ATTENTION_H_
#define OARLOCK_EXECUTOR_CPU_MICROKERNELS_ATTENTION_H_

#include "executor/cpu/microkernels/microkernels.h"

// Columns are computed or skipped in groups of this many, on every instruction set.
enum { OAR_COLUMN_GROUP = OAR_GEMM_ROW_PADDING };

// The same OAR_STRIP_BYTES of each of some rows.
enum { OAR_STRIP_BYTES = 2 * OAR_CACHE_LINE };
typedef struct {
  uintptr_t next, end, stride;
} oar_prefetch_strip;

// The memory that a task will soon need. Its GEMMs prefetch it as they go, from the first strip on.
typedef struct {
  int next, count;
  oar_prefetch_strip strips[64];
} oar_prefetch_list;

// Some rows and columns of a block of scores, which are few enough to stay in the L1 cache.
typedef struct {
  float *scores;                 // The whole block.
  float *gradients;              // Laid out as the scores. NULL in the forward pass.
  const uint32_t *dropout_mask;  // The whole block's, or NULL without dropout.
  float dropout_scale;           // Multiplies each probability that is kept.
  int64_t first_key, end_key;
  int64_t first_column, end_column;  // Multiples of OAR_COLUMN_GROUP.
} oar_score_tile;

// What the softmax knows of each query. A tile adds to `sums` and `weighted_sums`.
typedef struct {
  _Alignas(OAR_CACHE_LINE) float largest[OAR_QUERY_BLOCK];
  float sums[OAR_QUERY_BLOCK];           // Of the exponentials.
  float weighted_sums[OAR_QUERY_BLOCK];  // Of the exponentials times their gradients.
} oar_softmax_statistics;

// A mask's terms for some queries and keys.
typedef struct {
  const void *data;
  int64_t query_stride, key_stride;
  bool is_bool;
  float if_false, if_true;  // What a bool adds to a score.
} oar_mask_terms;

typedef struct oar_attention_microkernels {
  // A GEMM that packs nothing. The right operand's rows are contiguous, its columns are a multiple
  // of OAR_COLUMN_GROUP, and K is summed in one chain.
  void (*multiply)(const oar_gemm *gemm, oar_prefetch_list *prefetches);
  // Copies a matrix of this extent. The rows of `to` are padded with zeros, if `pads` is set, to a
  // multiple of OAR_COLUMN_GROUP.
  void (*copy)(float *to, int64_t to_stride, const float *from, int64_t from_stride,
               oar_extent extent, bool pads);
  // Writes the transpose of a matrix of this extent as rows of a block, whose last group of columns
  // is filled up with `padding`.
  void (*transpose_in)(float *block, const float *from, int64_t stride, oar_extent extent,
                       float padding);
  // Does the reverse. `extent` is that of the result.
  void (*transpose_out)(float *to, int64_t stride, const float *block, oar_extent extent);
  // Multiplies each column of a block's rows by its factor.
  void (*scale_columns)(float *block, oar_extent extent, const float *factors);
  // Writes or adds a mask's terms to a matrix that has a row for each query.
  void (*read_mask)(float *to, int64_t stride, const oar_mask_terms *mask, oar_extent extent,
                    bool adds);

  // Hides from each of the tile's first columns the keys that follow the one in the same position.
  void (*mask_diagonal)(const oar_score_tile *tile);
  // Whether each score is less than its column's bound.
  bool (*is_below)(const oar_score_tile *tile, const float *bounds);
  // Raises each column's largest score.
  void (*find_largest)(const oar_score_tile *tile, oar_softmax_statistics *statistics);
  // Replaces the scores by exp(score - largest), and adds those to the sums. Dropout then applies
  // to the gradients if there are any, and otherwise to the exponentials, but without its scale.
  void (*exponentiate)(const oar_score_tile *tile, oar_softmax_statistics *statistics);
  // Turns the exponentials into the probabilities after dropout, and their gradients into those of
  // the unscaled scores. By now, `sums` must hold the reciprocals of the whole sums.
  void (*differentiate)(const oar_score_tile *tile, const oar_softmax_statistics *statistics,
                        float scale);
} oar_attention_microkernels;

#endif  // OARLOCK_EXECUTOR_CPU_MICROKERNELS_ATTENTION_H_
