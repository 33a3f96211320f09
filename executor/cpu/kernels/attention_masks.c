// Gathers masks through their strides, so a mask that broadcasts is expanded for one block only.
#include "executor/cpu/kernels/attention_masks.h"

#include <string.h>

#include "executor/cpu/microkernels/attention.h"
#include "ops/primitive/causal_mask.h"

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

static oar_mask_terms terms_of(const oar_cpu_job *job, const oar_task_memory *memory, int index,
                               oar_score_range range) {
  const oar_attention_kernel *kernel = &job->kernel->attention;
  const oar_operand *mask = &kernel->inputs[OAR_ATTENTION_MASK + index];
  const placement at = place(&mask->view, range);
  oar_dtype dtype = oar_buffer_dtype(mask->buffer);
  const char *data = oar_task_address(memory, mask->buffer);
  return (oar_mask_terms){.data = data + at.offset * (int64_t)oar_dtype_size(dtype),
                          .query_stride = at.query_stride,
                          .key_stride = at.key_stride,
                          .is_bool = dtype == OAR_BOOL,
                          .if_false = kernel->shape.if_false[index],
                          .if_true = kernel->shape.if_true[index]};
}

void oar_read_masks(const oar_cpu_job *job, const oar_task_memory *memory, oar_score_range range,
                    float *out, int64_t stride, bool adds) {
  const oar_operand *masks = &job->kernel->attention.inputs[OAR_ATTENTION_MASK];
  const oar_extent extent = {.rows = range.queries, .columns = range.keys};
  for (int i = 0; i < OAR_ATTENTION_MASK_COUNT && masks[i].buffer; i++) {
    const oar_mask_terms terms = terms_of(job, memory, i, range);
    job->microkernels->attention->read_mask(out, stride, &terms, extent, adds || i > 0);
  }
}

// This and the functions that follow take masks whose keys are contiguous.
static float term_at(const oar_mask_terms *mask, int64_t query, int64_t key) {
  int64_t at = query * mask->query_stride + key;
  if (!mask->is_bool) return ((const float *)mask->data)[at];
  return ((const uint8_t *)mask->data)[at] ? mask->if_true : mask->if_false;
}

// Whether a query has the same term for all the keys from `first` up to `end`.
static bool is_uniform(const oar_mask_terms *mask, int64_t query, int64_t first, int64_t end) {
  int64_t size = mask->is_bool ? 1 : sizeof(float);
  const char *terms = (const char *)mask->data + (query * mask->query_stride + first) * size;
  return memcmp(terms, terms + size, (size_t)((end - first - 1) * size)) == 0;
}

// Whether a query sees its first `seen` keys as they are, and none of the others.
static bool sees_only(const oar_mask_terms *mask, int64_t query, int64_t seen, int64_t keys) {
  if (term_at(mask, query, 0) != 0 || !is_uniform(mask, query, 0, seen)) return false;
  return seen == keys ||
         (term_at(mask, query, seen) <= OAR_HIDING_TERM && is_uniform(mask, query, seen, keys));
}

// Finds by bisection how many keys a query sees, supposing that those come first. It is at least 1.
static int64_t count_seen(const oar_mask_terms *mask, int64_t query, int64_t keys) {
  int64_t seen = 1;
  while (seen < keys) {
    int64_t middle = (seen + keys) / 2;
    if (term_at(mask, query, middle) == 0) {
      seen = middle + 1;
    } else {
      keys = middle;
    }
  }
  return seen;
}

bool oar_narrow_to_mask(const oar_cpu_job *job, const oar_task_memory *memory,
                        oar_score_range *range) {
  if (job->kernel->attention.inputs[OAR_ATTENTION_SECOND_MASK].buffer) return false;
  const oar_mask_terms mask = terms_of(job, memory, 0, *range);
  if (mask.key_stride != 1) return false;
  int64_t rows = mask.query_stride ? range->queries : 1;
  int64_t keys = count_seen(&mask, rows - 1, range->keys);
  bool is_causal = count_seen(&mask, 0, range->keys) < keys;
  for (int64_t query = 0; query < rows; query++) {
    int64_t seen = is_causal ? oar_min(range->first_query + query + 1, keys) : keys;
    if (!sees_only(&mask, query, seen, range->keys)) return false;
  }
  range->is_causal |= is_causal;
  range->keys = is_causal ? oar_min(range->first_query + range->queries, keys) : keys;
  return true;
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
      if (range.is_causal) {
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
