// The ops that devices run as flash attention: `attention_kernel` and `attention_gradient_kernel`.
//
// They take float32, and read each input through its strides, so a transposed or sliced tensor is
// not copied. The inputs broadcast on their leading axes. Each result is laid out as
// [..., time, heads, features], which is how the layers around attention want it.
#ifndef OARLOCK_OPS_PRIMITIVE_ATTENTION_KERNEL_H_
#define OARLOCK_OPS_PRIMITIVE_ATTENTION_KERNEL_H_

#include "ops/primitive/view.h"

// The most features that a key or a value may have.
enum { OAR_MAX_HEAD_SIZE = 256 };

// Whether there are too few queries to work on side by side, as in a step of decoding. The forward
// kernels then divide each query's keys among their lanes or threads. No kernel takes such
// attention with dropout, or its gradient: its scores are small, and separate matmuls are faster.
static inline bool oar_has_few_queries(int64_t queries, int64_t keys) {
  return queries <= 8 && queries < keys;
}

// The inputs of both ops. An op lacks those that it does not need.
typedef enum {
  // Matrices, [..., heads, time, features], each of whose rows must be contiguous. With few
  // queries,
  // the keys and values may both have one half type, as a KV cache often does.
  OAR_ATTENTION_Q,
  OAR_ATTENTION_K,
  OAR_ATTENTION_V,
  OAR_ATTENTION_RESULT_GRADIENT,

  // These broadcast to the scores, [..., heads, queries, keys]. The sum of the masks is added to
  // the
  // scores, where a bool stands for 0 or -inf.
  OAR_ATTENTION_MASK,
  OAR_ATTENTION_SECOND_MASK,
  OAR_ATTENTION_KEPT,  // Nonzero where dropout keeps a probability.

  // In place of that tensor, the int64 scalars from which the kernel draws dropout's mask.
  OAR_ATTENTION_RANDOM_KEY,
  OAR_ATTENTION_RANDOM_STREAM,
  OAR_ATTENTION_RANDOM_OFFSET,  // Added to the index of each word.

  OAR_ATTENTION_INPUT_COUNT,
} oar_attention_input;

enum {
  OAR_ATTENTION_MASK_COUNT = 2,
  OAR_ATTENTION_RESULT_COUNT = 3,  // The most that an op has.
};

static inline bool oar_is_attention_matrix(size_t input) {
  return input <= OAR_ATTENTION_RESULT_GRADIENT;
}

// What a kernel needs to know of its op, besides where the tensors lie.
typedef struct {
  oar_type scores;     // [..., heads, queries, keys], with at least these three axes.
  int64_t heads;       // The query heads of all sequences together.
  int64_t group_size;  // How many consecutive query heads share a head of keys and values.
  int64_t queries, keys, key_size, value_size;
  bool is_causal;
  float scale;  // Factor of the scores.
  // The half type to which the probabilities and the scores' gradients are rounded before they are
  // multiplied, or OAR_ANY_DTYPE. The inputs have been rounded already.
  oar_dtype precision;
  float if_false[OAR_ATTENTION_MASK_COUNT], if_true[OAR_ATTENTION_MASK_COUNT];  // For a bool mask.

  float dropout_scale;  // Factor of a probability that dropout keeps: 1 / (1 - p), or 0 if p is 1.
  // A drawn mask keeps a probability if the top 24 bits of its word are at least `threshold`.
  // `words` gives each score the index of its word in the stream. Neighbouring keys have
  // neighbouring words, and no stride is negative.
  uint32_t threshold;
  oar_view words;

  // The gradient op may divide the queries of each head of keys into parts. A result then holds a
  // partial sum for each, this many elements apart, or else has a stride of 0 and is shared.
  int64_t parts, part_strides[OAR_ATTENTION_RESULT_COUNT];
} oar_attention_shape;

oar_attention_shape oar_attention_shape_of(const oar_op *op);

// Whether a kernel can read a matrix through this view. Its rows must not overlap, as for BLAS.
bool oar_attention_can_read(const oar_view *matrix);

// Broadcasts the view of an input to the leading axes of the scores. A scalar stays as it is.
oar_view oar_attention_input_view(const oar_attention_shape *shape, oar_attention_input input,
                                  const oar_view *view);

// Returns the view of a result in its output, as [..., heads, time, features]. The gradient op has
// the results dQ, dK and dV, in three outputs or packed into one. The view is of the first part.
oar_view oar_attention_result_view(const oar_op *op, size_t result, size_t *output);

// If `op` is a gradient op with too few heads to keep many threads busy, emits one that works in up
// to `max_parts` parts, and the sums of those. Returns whether it did, and then sets `outputs`.
bool oar_divide_attention_gradient(oar_builder *b, const oar_op *op, int max_parts,
                                   oar_value **outputs);

#endif  // OARLOCK_OPS_PRIMITIVE_ATTENTION_KERNEL_H_
