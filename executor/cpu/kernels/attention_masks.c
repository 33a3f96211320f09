// Gathers masks through their strides, so a mask that broadcasts is expanded for one block only.
#include "executor/cpu/kernels/attention_masks.h"

#include <string.h>

#include "executor/cpu/microkernels/attention.h"

// Where a range of scores lies in a mask.
typedef struct {
  int64_t offset, query_stride, key_stride;
} placement;

static placement place(const oar_view *view, oar_score_range range) {
  placement at = {.offset = oar_head_offset(view, range.head),
                  .query_stride = view->strides[view->rank - 2],
                  .key_stride = view->strides[view->rank - 1]};
  at.offset += range.first_query * at.query_stride + range.first_key * at.key_stride;
  return at;
}

// ---- Masks that are added to the scores ---------------------------------------------------------

void oar_read_masks(const oar_cpu_job *job, const oar_task_memory *memory, oar_score_range range,
                    float *out, int64_t stride, bool adds) {
  const oar_attention_kernel *kernel = &job->kernel->attention;
  for (int i = 0; i < OAR_ATTENTION_MASK_COUNT; i++) {
    const oar_operand *mask = &kernel->inputs[OAR_ATTENTION_MASK + i];
    if (!mask->buffer) return;
    const placement at = place(&mask->view, range);
    oar_dtype dtype = oar_buffer_dtype(mask->buffer);
    const char *data = oar_task_address(memory, mask->buffer);
    const oar_mask_terms terms = {.data = data + at.offset * (int64_t)oar_dtype_size(dtype),
                                  .query_stride = at.query_stride,
                                  .key_stride = at.key_stride,
                                  .is_bool = dtype == OAR_BOOL,
                                  .if_false = kernel->shape.if_false[i],
                                  .if_true = kernel->shape.if_true[i]};
    const oar_extent extent = {.rows = range.queries, .columns = range.keys};
    job->microkernels->attention->read_mask(out, stride, &terms, extent, adds || i > 0);
  }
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
    // The microkernel draws for this many queries at once. A causal mask shows the first fewer
    // keys.
    enum { HALF = OAR_QUERY_BLOCK / 2 };
    for (int64_t query = 0; query < range.queries; query += HALF) {
      oar_score_range half = range;
      half.first_query += query;
      half.queries = oar_min(range.queries - query, HALF);
      if (job->kernel->attention.shape.is_causal) {
        half.keys = oar_min(range.keys, half.first_query + half.queries);
      }
      draw_mask(job, memory, half, out + query);
    }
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
