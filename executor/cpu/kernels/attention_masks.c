// Gathers masks through their strides, so a mask that broadcasts is expanded for one block only.
#include "executor/cpu/kernels/attention_masks.h"

#include <string.h>

// Where a range of scores lies in a mask.
typedef struct {
  int64_t offset, query_stride, key_stride;
} placement;

static placement place(const oar_view *view, oar_score_range range) {
  int64_t query_stride = view->strides[view->rank - 2];
  return (placement){.offset = oar_head_offset(view, range.head) + range.first_query * query_stride,
                     .query_stride = query_stride,
                     .key_stride = view->strides[view->rank - 1]};
}

// ---- Masks that are added to the scores ---------------------------------------------------------

typedef struct {
  const void *data;
  placement at;
  bool is_bool;
  float meanings[2];  // What false and true add to a score.
} mask_reader;

static mask_reader read_mask(const oar_attention_kernel *kernel, const oar_task_memory *memory,
                             int index, oar_score_range range) {
  const oar_operand *mask = &kernel->inputs[OAR_ATTENTION_MASK + index];
  return (mask_reader){.data = oar_task_address(memory, mask->buffer),
                       .at = place(&mask->view, range),
                       .is_bool = oar_buffer_dtype(mask->buffer) == OAR_BOOL,
                       .meanings = {kernel->shape.if_false[index], kernel->shape.if_true[index]}};
}

static inline float term_at(const mask_reader *mask, int64_t query, int64_t key) {
  int64_t at = mask->at.offset + query * mask->at.query_stride + key * mask->at.key_stride;
  if (!mask->is_bool) return ((const float *)mask->data)[at];
  return mask->meanings[((const uint8_t *)mask->data)[at] != 0];
}

// Writes a mask to `out`, or adds it.
static inline void pack_mask(mask_reader mask, oar_score_range range, float *out, int64_t width,
                             bool adds) {
  // A padding mask is the same for all queries, so it fills whole rows.
  if (!mask.at.query_stride && width == OAR_QUERY_BLOCK) {
    for (int64_t key = 0; key < range.keys; key++, out += OAR_QUERY_BLOCK) {
      float term = term_at(&mask, 0, key);
      for (int i = 0; i < OAR_QUERY_BLOCK; i++) out[i] = adds ? out[i] + term : term;
    }
    return;
  }
  for (int64_t query = 0; query < range.queries; query++) {
    for (int64_t key = 0; key < range.keys; key++) {
      float term = term_at(&mask, query, key);
      float *to = out + key * width + query;
      *to = adds ? *to + term : term;
    }
  }
}

void oar_pack_bias(const oar_cpu_job *job, const oar_task_memory *memory, oar_score_range range,
                   float *out, int64_t width) {
  const oar_attention_kernel *kernel = &job->kernel->attention;
  pack_mask(read_mask(kernel, memory, 0, range), range, out, width, false);
  if (!kernel->inputs[OAR_ATTENTION_SECOND_MASK].buffer) return;
  pack_mask(read_mask(kernel, memory, 1, range), range, out, width, true);
}

// ---- Dropout's mask -----------------------------------------------------------------------------

// Returns an int64 scalar input, or 0 if the kernel lacks it.
static uint64_t scalar(const oar_task_memory *memory, const oar_operand *input) {
  if (!input->buffer) return 0;
  return ((const uint64_t *)oar_task_address(memory, input->buffer))[input->view.offset];
}

static void draw_mask(const oar_cpu_job *job, const oar_task_memory *memory, oar_score_range range,
                      uint32_t *out) {
  const oar_attention_kernel *kernel = &job->kernel->attention;
  const oar_operand *inputs = kernel->inputs;
  const placement words = place(&kernel->shape.words, range);
  const oar_dropout_draw draw = {
      .key = scalar(memory, &inputs[OAR_ATTENTION_RANDOM_KEY]),
      .stream = scalar(memory, &inputs[OAR_ATTENTION_RANDOM_STREAM]),
      .first_word = scalar(memory, &inputs[OAR_ATTENTION_RANDOM_OFFSET]) + (uint64_t)words.offset,
      .query_stride = (uint64_t)words.query_stride,
      .threshold = kernel->shape.threshold,
      .queries = range.queries,
      .keys = range.keys};
  job->microkernels->dropout_mask(out, &draw);
}

void oar_pack_dropout_mask(const oar_cpu_job *job, const oar_task_memory *memory,
                           oar_score_range range, uint32_t *out) {
  const oar_operand *mask = &job->kernel->attention.inputs[OAR_ATTENTION_KEPT];
  if (!mask->buffer) {
    draw_mask(job, memory, range, out);
    return;
  }
  const uint8_t *kept = oar_task_address(memory, mask->buffer);
  const placement at = place(&mask->view, range);
  size_t words = (size_t)oar_ceil_div(range.keys, OAR_KEYS_PER_MASK_WORD) * OAR_QUERY_BLOCK;
  memset(out, 0, words * sizeof *out);
  for (int64_t query = 0; query < range.queries; query++) {
    for (int64_t key = 0; key < range.keys; key++) {
      uint32_t bit = kept[at.offset + query * at.query_stride + key * at.key_stride] != 0;
      out[key / OAR_KEYS_PER_MASK_WORD * OAR_QUERY_BLOCK + query] |=
          bit << key % OAR_KEYS_PER_MASK_WORD;
    }
  }
}
