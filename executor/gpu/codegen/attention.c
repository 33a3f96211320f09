// Prints packed_attention and its gradient, as calls of attention.cu.
#include "executor/gpu/codegen/writer.h"
#include "framework/ir/numbers.h"

enum { FEATURES_OF_A_THREAD = 8, SUMMARY_FLOATS = 4 };

static const char *float_code(oar_writer *w, float number) {
  return oar_code(w, "oar_float_of(0x%" PRIx32 "u)", oar_bits_of(number));
}

// The element of a mask for `head`, `query` and `key`.
static const char *element_code(oar_writer *w, const char *pointer, const oar_view *view) {
  const int64_t *strides = view->strides + view->rank - 2;
  const char *index = oar_code(w, "query * %" PRId64 " + key * %" PRId64, strides[0], strides[1]);
  int64_t inner = 1;
  for (int axis = view->rank - 2; axis-- > 0; inner *= view->shape[axis]) {
    if (!view->strides[axis]) continue;
    index = oar_code(w, "head / %" PRId64 " %% %" PRId64 " * %" PRId64 " + %s", inner,
                     view->shape[axis], view->strides[axis], index);
  }
  return oar_code(w, "%s[%s]", pointer, index);
}

// Opens a part that has `team`, `mask` and `gain`, and returns its pointer to qkv.
static const char *begin_attention(oar_writer *w, const oar_attention_kernel *kernel,
                                   oar_stage stage) {
  const oar_attention_shape s = kernel->shape;
  int64_t width = oar_power_of_two_above(oar_ceil_div(s.features, FEATURES_OF_A_THREAD));
  int64_t heads = s.sequences * s.heads;
  int64_t per_query = oar_max(oar_max(3 * s.features, SUMMARY_FLOATS), s.time);
  oar_begin_part(w, (oar_part){stage, heads * oar_ceil_div(s.time, OAR_CUDA_THREADS / width),
                               .buffer_count = 6, .extent = heads * s.time * per_query,
                               .lanes = s.features % 4 ? 1 : 4});
  oar_line(w,
           "const attention<I, V, %" PRId64 ", %" PRId64 ", %" PRId64 ", %" PRId64
           ", %s> team(block, %s);",
           s.time, s.heads, s.features, width, s.is_causal ? "true" : "false",
           float_code(w, s.scale));
  const char *mask = "0.0f", *gain = "1.0f";
  if (s.mask.rank) {
    mask = element_code(w, oar_reading(w, kernel->mask, OAR_FLOAT32), &s.mask);
  }
  if (s.kept.rank) {
    const char *kept = oar_reading(w, kernel->kept, OAR_UINT8);
    gain = oar_code(w, "%s ? %s : 0.0f", element_code(w, kept, &s.kept), float_code(w, s.gain));
  }
  oar_line(w, "auto mask = [=](I head, I query, I key) { return %s; };", mask);
  oar_line(w, "auto gain = [=](I head, I query, I key) { return %s; };", gain);
  return oar_reading(w, kernel->qkv, OAR_FLOAT32);
}

void oar_write_attention_gradient(oar_writer *w, const oar_attention_kernel *kernel) {
  const oar_attention_shape s = kernel->shape;
  const oar_buffer *summaries =
      oar_add_scratch(w, s.sequences * s.heads * s.time * SUMMARY_FLOATS, OAR_FLOAT32);
  const char *qkv = begin_attention(w, kernel, OAR_FIRST_STAGE);
  const char *gradient = oar_reading(w, kernel->gradient, OAR_FLOAT32);
  oar_line(w, "team.summarize(%s, %s, %s, mask, gain);", qkv, gradient,
           oar_writing(w, summaries, OAR_FLOAT32));
  oar_end_part(w);
  for (int half = 0; half < 2; half++) {
    qkv = begin_attention(w, kernel, OAR_SECOND_STAGE);
    gradient = oar_reading(w, kernel->gradient, OAR_FLOAT32);
    const char *summary = oar_reading(w, summaries, OAR_FLOAT32);
    oar_line(w, "team.backward_%s(%s, %s, %s, %s, mask, gain);", half ? "keys" : "queries", qkv,
             gradient, summary, oar_writing(w, kernel->result, OAR_FLOAT32));
    oar_end_part(w);
  }
}

void oar_write_attention(oar_writer *w, const oar_attention_kernel *kernel) {
  const char *qkv = begin_attention(w, kernel, OAR_FIRST_STAGE);
  oar_line(w, "team.forward(%s, %s, mask, gain);", qkv,
           oar_writing(w, kernel->result, OAR_FLOAT32));
  oar_end_part(w);
}
