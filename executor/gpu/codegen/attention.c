// Emits attention and its gradient as calls of the flash attention in kernels/attention.cu, which
// explains how the work is divided.
#include <inttypes.h>

#include "executor/gpu/codegen/emit_kernels.h"
#include "executor/gpu/codegen/expressions.h"
#include "executor/gpu/kernels/tiling.h"

enum {
  MAX_FEATURES_PER_THREAD = 8,
  STATISTICS_FLOATS = 4,  // The size of attention.cu's `statistics`, with its padding.
  // qkv, the two masks, the result's gradient, the statistics and the result.
  MAX_BUFFERS = 6,
};

// Returns an expression for the element of a mask at `head`, `query` and `key`. The mask's view is
// broadcast to the scores, and `head` counts over all of the scores' leading axes.
static const char *mask_element(oar_gpu_emitter *e, const char *pointer, const oar_view *view) {
  const int query_axis = view->rank - 2, key_axis = view->rank - 1;
  const char *offset = oar_gpu_format(e, "query * %" PRId64 " + key * %" PRId64,
                                      view->strides[query_axis], view->strides[key_axis]);
  int64_t inner = 1;
  for (int axis = query_axis - 1; axis >= 0; axis--) {
    if (view->strides[axis]) {
      offset = oar_gpu_format(e, "head / %" PRId64 " %% %" PRId64 " * %" PRId64 " + %s", inner,
                              view->shape[axis], view->strides[axis], offset);
    }
    inner *= view->shape[axis];
  }
  return oar_gpu_format(e, "%s[%s]", pointer, offset);
}

// Defines the functions `mask` and `dropout_scale`, which are constants if the op has no such mask.
static void emit_mask_functions(oar_gpu_emitter *e, const oar_attention_kernel *kernel) {
  const oar_attention_shape *shape = &kernel->shape;
  const char *mask = "0.0f";
  if (shape->mask.rank) {
    mask = mask_element(e, oar_gpu_input_pointer(e, kernel->mask, OAR_FLOAT32), &shape->mask);
  }
  const char *dropout_scale = "1.0f";
  if (shape->dropout_mask.rank) {
    const char *kept = oar_gpu_input_pointer(e, kernel->dropout_mask, OAR_UINT8);
    dropout_scale = oar_gpu_format(e, "%s ? %s : 0.0f", mask_element(e, kept, &shape->dropout_mask),
                                   oar_gpu_literal(e, OAR_FLOAT32, &shape->dropout_scale));
  }
  oar_gpu_emit_line(e, "auto mask = [=](I head, I query, I key) { return %s; };", mask);
  oar_gpu_emit_line(e, "auto dropout_scale = [=](I head, I query, I key) { return %s; };",
                    dropout_scale);
}

// Opens a subkernel that defines `mapping`, `mask` and `dropout_scale`. Returns its pointer to qkv.
static const char *begin_attention(oar_gpu_emitter *e, const oar_attention_kernel *kernel,
                                   oar_gpu_phase phase) {
  const oar_attention_shape *shape = &kernel->shape;
  int64_t heads = shape->batch * shape->heads;
  int64_t threads_per_position =
      oar_next_power_of_two(oar_ceil_div(shape->head_size, MAX_FEATURES_PER_THREAD));
  int64_t positions_per_block = OAR_GPU_BLOCK_THREADS / threads_per_position;
  // The largest tensor is qkv, the statistics or a mask.
  int64_t elements_per_query =
      oar_max(oar_max(3 * shape->head_size, STATISTICS_FLOATS), shape->length);
  const oar_gpu_subkernel subkernel = {
      .phase = phase,
      .blocks = heads * oar_ceil_div(shape->length, positions_per_block),
      .max_buffers = MAX_BUFFERS,
      .index_bound = heads * shape->length * elements_per_query,
      .vector_width = oar_gpu_vector_width(shape->head_size),
  };
  oar_gpu_begin_subkernel(e, subkernel);
  oar_gpu_emit_line(e,
                    "const attention<I, V, %" PRId64 ", %" PRId64 ", %" PRId64 ", %" PRId64
                    ", %s> mapping(block, %s);",
                    shape->length, shape->heads, shape->head_size, threads_per_position,
                    shape->is_causal ? "true" : "false",
                    oar_gpu_literal(e, OAR_FLOAT32, &shape->scale));
  emit_mask_functions(e, kernel);
  return oar_gpu_input_pointer(e, kernel->qkv, OAR_FLOAT32);
}

void oar_gpu_emit_attention(oar_gpu_emitter *e, const oar_attention_kernel *kernel) {
  const char *qkv = begin_attention(e, kernel, OAR_GPU_FIRST_PHASE);
  const char *result = oar_gpu_output_pointer(e, kernel->result, OAR_FLOAT32);
  oar_gpu_emit_line(e, "mapping.forward(%s, %s, mask, dropout_scale);", qkv, result);
  oar_gpu_end_subkernel(e);
}

static void emit_statistics(oar_gpu_emitter *e, const oar_attention_kernel *kernel,
                            const oar_buffer *statistics) {
  const char *qkv = begin_attention(e, kernel, OAR_GPU_FIRST_PHASE);
  const char *gradient = oar_gpu_input_pointer(e, kernel->gradient, OAR_FLOAT32);
  const char *saved = oar_gpu_output_pointer(e, statistics, OAR_FLOAT32);
  oar_gpu_emit_line(e, "mapping.softmax_statistics(%s, %s, %s, mask, dropout_scale);", qkv,
                    gradient, saved);
  oar_gpu_end_subkernel(e);
}

static void emit_backward(oar_gpu_emitter *e, const oar_attention_kernel *kernel,
                          const oar_buffer *statistics, const char *function) {
  const char *qkv = begin_attention(e, kernel, OAR_GPU_SECOND_PHASE);
  const char *gradient = oar_gpu_input_pointer(e, kernel->gradient, OAR_FLOAT32);
  const char *saved = oar_gpu_input_pointer(e, statistics, OAR_FLOAT32);
  const char *result = oar_gpu_output_pointer(e, kernel->result, OAR_FLOAT32);
  oar_gpu_emit_line(e, "mapping.%s(%s, %s, %s, %s, mask, dropout_scale);", function, qkv, gradient,
                    saved, result);
  oar_gpu_end_subkernel(e);
}

void oar_gpu_emit_attention_gradient(oar_gpu_emitter *e, const oar_attention_kernel *kernel) {
  const oar_attention_shape *shape = &kernel->shape;
  int64_t queries = shape->batch * shape->heads * shape->length;
  const oar_buffer *statistics = oar_gpu_add_scratch(e, queries * STATISTICS_FLOATS, OAR_FLOAT32);
  emit_statistics(e, kernel, statistics);
  emit_backward(e, kernel, statistics, "backward_queries");
  emit_backward(e, kernel, statistics, "backward_keys");
}
