// Prints packed_attention and its gradient, as calls of attention.cu.
#include "executor/gpu/codegen/emitter.h"
#include "framework/ir/numbers.h"

enum { FEATURES_OF_A_THREAD = 8, SUMMARY_FLOATS = 4 };

static const char *float_code(oar_gpu_emitter *w, float number) {
  return oar_gpu_format(w, "oar_float_of(0x%" PRIx32 "u)", oar_bits_of(number));
}

// The element of a mask for `head`, `query` and `key`.
static const char *element_code(oar_gpu_emitter *w, const char *pointer, const oar_view *view) {
  const int64_t *strides = view->strides + view->rank - 2;
  const char *index =
      oar_gpu_format(w, "query * %" PRId64 " + key * %" PRId64, strides[0], strides[1]);
  int64_t inner = 1;
  for (int axis = view->rank - 2; axis-- > 0; inner *= view->shape[axis]) {
    if (!view->strides[axis]) continue;
    index = oar_gpu_format(w, "head / %" PRId64 " %% %" PRId64 " * %" PRId64 " + %s", inner,
                           view->shape[axis], view->strides[axis], index);
  }
  return oar_gpu_format(w, "%s[%s]", pointer, index);
}

// Opens a part that has `team`, `mask` and `gain`, and returns its pointer to qkv.
static const char *begin_attention(oar_gpu_emitter *w, const oar_attention_kernel *kernel,
                                   oar_gpu_phase stage) {
  const oar_attention_shape s = kernel->shape;
  int64_t width = oar_next_power_of_two(oar_ceil_div(s.head_size, FEATURES_OF_A_THREAD));
  int64_t heads = s.batch * s.heads;
  int64_t per_query = oar_max(oar_max(3 * s.head_size, SUMMARY_FLOATS), s.length);
  oar_gpu_begin_subkernel(
      w, (oar_gpu_subkernel){stage, heads * oar_ceil_div(s.length, OAR_GPU_BLOCK_THREADS / width),
                             .buffer_count = 6, .extent = heads * s.length * per_query,
                             .lanes = s.head_size % 4 ? 1 : 4});
  oar_gpu_emit_line(w,
                    "const attention<I, V, %" PRId64 ", %" PRId64 ", %" PRId64 ", %" PRId64
                    ", %s> team(block, %s);",
                    s.length, s.heads, s.head_size, width, s.is_causal ? "true" : "false",
                    float_code(w, s.scale));
  const char *mask = "0.0f", *gain = "1.0f";
  if (s.mask.rank) {
    mask = element_code(w, oar_gpu_input_pointer(w, kernel->mask, OAR_FLOAT32), &s.mask);
  }
  if (s.dropout_mask.rank) {
    const char *kept = oar_gpu_input_pointer(w, kernel->dropout_mask, OAR_UINT8);
    gain = oar_gpu_format(w, "%s ? %s : 0.0f", element_code(w, kept, &s.dropout_mask),
                          float_code(w, s.dropout_scale));
  }
  oar_gpu_emit_line(w, "auto mask = [=](I head, I query, I key) { return %s; };", mask);
  oar_gpu_emit_line(w, "auto gain = [=](I head, I query, I key) { return %s; };", gain);
  return oar_gpu_input_pointer(w, kernel->qkv, OAR_FLOAT32);
}

void oar_gpu_emit_attention_gradient(oar_gpu_emitter *w, const oar_attention_kernel *kernel) {
  const oar_attention_shape s = kernel->shape;
  const oar_buffer *summaries =
      oar_gpu_add_scratch(w, s.batch * s.heads * s.length * SUMMARY_FLOATS, OAR_FLOAT32);
  const char *qkv = begin_attention(w, kernel, OAR_GPU_FIRST_PHASE);
  const char *gradient = oar_gpu_input_pointer(w, kernel->gradient, OAR_FLOAT32);
  oar_gpu_emit_line(w, "team.summarize(%s, %s, %s, mask, gain);", qkv, gradient,
                    oar_gpu_output_pointer(w, summaries, OAR_FLOAT32));
  oar_gpu_end_subkernel(w);
  for (int half = 0; half < 2; half++) {
    qkv = begin_attention(w, kernel, OAR_GPU_SECOND_PHASE);
    gradient = oar_gpu_input_pointer(w, kernel->gradient, OAR_FLOAT32);
    const char *summary = oar_gpu_input_pointer(w, summaries, OAR_FLOAT32);
    oar_gpu_emit_line(w, "team.backward_%s(%s, %s, %s, %s, mask, gain);", half ? "keys" : "queries",
                      qkv, gradient, summary,
                      oar_gpu_output_pointer(w, kernel->result, OAR_FLOAT32));
    oar_gpu_end_subkernel(w);
  }
}

void oar_gpu_emit_attention(oar_gpu_emitter *w, const oar_attention_kernel *kernel) {
  const char *qkv = begin_attention(w, kernel, OAR_GPU_FIRST_PHASE);
  oar_gpu_emit_line(w, "team.forward(%s, %s, mask, gain);", qkv,
                    oar_gpu_output_pointer(w, kernel->result, OAR_FLOAT32));
  oar_gpu_end_subkernel(w);
}
