// Emits attention and its gradient as calls of the flash attention in kernels/attention.cu, which
// explains how the work is divided. Each operand becomes a lambda that has its strides as
// constants.
#include <inttypes.h>

#include "executor/gpu/codegen/emit_kernels.h"
#include "executor/gpu/codegen/expressions.h"
#include "executor/gpu/kernels/tiling.h"

enum {
  MAX_FEATURES_PER_THREAD = 8,
  STATISTICS_FLOATS = 4,  // The size of attention.cu's `statistics`, with its padding.
  MAX_BUFFERS = OAR_ATTENTION_INPUT_COUNT + 3,  // With the statistics and two results.
};

// ---- Operands -----------------------------------------------------------------------------------

// Returns an expression for the offset of `row` and `column` in the matrix of `head`. The view is
// [..., heads, rows, columns], and `head` counts over all of its leading axes.
static const char *offset_in(oar_gpu_emitter *e, const oar_view *view, const char *row,
                             const char *column) {
  oar_view heads = *view;
  heads.rank -= 2;
  return oar_gpu_format(e, "(I)(%s + %s * (I)%" PRId64 " + %s * (I)%" PRId64 ")",
                        oar_gpu_offset_expression(e, &heads, "head"), row,
                        view->strides[heads.rank], column, view->strides[heads.rank + 1]);
}

static void define_rows(oar_gpu_emitter *e, const char *name, const char *pointer,
                        const oar_view *view) {
  oar_gpu_emit_line(e, "auto %s = [=](I head, I row) { return %s + %s; };", name, pointer,
                    offset_in(e, view, "row", "0"));
}

static void define_input(oar_gpu_emitter *e, const char *name, const oar_operand *input) {
  oar_dtype dtype = oar_buffer_dtype(input->buffer);
  const char *pointer = oar_gpu_input_pointer(e, input->buffer, dtype);
  if (oar_is_half(dtype)) {
    pointer = oar_gpu_format(e, "(const half_element<precision::%s> *)%s", oar_dtype_name(dtype),
                             pointer);
  }
  define_rows(e, name, pointer, &input->view);
}

static void define_result(oar_gpu_emitter *e, const char *name, const oar_operand *result) {
  define_rows(e, name, oar_gpu_output_pointer(e, result->buffer, OAR_FLOAT32), &result->view);
}

// Returns an expression for the element of a mask at `head`, `query` and `key`.
static const char *mask_element(oar_gpu_emitter *e, const oar_operand *mask) {
  const char *pointer = oar_gpu_input_pointer(e, mask->buffer, oar_buffer_dtype(mask->buffer));
  return oar_gpu_format(e, "%s[%s]", pointer, offset_in(e, &mask->view, "query", "key"));
}

static void define_mask(oar_gpu_emitter *e, const oar_attention_kernel *kernel) {
  const char *sum = "0.0f";
  for (int i = 0; i < OAR_ATTENTION_MASK_COUNT; i++) {
    const oar_operand *mask = &kernel->inputs[OAR_ATTENTION_MASK + i];
    if (!mask->buffer) break;
    const char *term = mask_element(e, mask);
    if (oar_buffer_dtype(mask->buffer) == OAR_BOOL) {
      term = oar_gpu_format(e, "(%s ? %s : %s)", term,
                            oar_gpu_literal(e, OAR_FLOAT32, &kernel->shape.if_true[i]),
                            oar_gpu_literal(e, OAR_FLOAT32, &kernel->shape.if_false[i]));
    }
    sum = i ? oar_gpu_format(e, "%s + %s", sum, term) : term;
  }
  oar_gpu_emit_line(e, "auto mask = [=](I head, I query, I key) { return %s; };", sum);
}

// Returns an expression for an int64 scalar input, or for 0 if the kernel lacks it.
static const char *scalar(oar_gpu_emitter *e, const oar_operand *input) {
  if (!input->buffer) return "0";
  const char *pointer = oar_gpu_input_pointer(e, input->buffer, OAR_INT64);
  return oar_gpu_format(e, "(uint64_t)%s[%" PRId64 "]", pointer, input->view.offset);
}

// Returns an expression that draws whether dropout keeps a probability.
static const char *drawn_mask_element(oar_gpu_emitter *e, const oar_attention_kernel *kernel) {
  const char *key = scalar(e, &kernel->inputs[OAR_ATTENTION_RANDOM_KEY]);
  const char *stream = scalar(e, &kernel->inputs[OAR_ATTENTION_RANDOM_STREAM]);
  const char *offset = scalar(e, &kernel->inputs[OAR_ATTENTION_RANDOM_OFFSET]);
  oar_view words = kernel->shape.words;
  oar_gpu_emit_line(e, "dropout_draw draw = {%s, %s, %" PRIu32 "};", key, stream,
                    kernel->shape.threshold);
  oar_gpu_emit_line(e, "const uint64_t first_word = %s + %" PRId64 "ull;", offset, words.offset);
  words.offset = 0;
  return oar_gpu_format(e, "draw.keeps(first_word + %s)", offset_in(e, &words, "query", "key"));
}

static void define_dropout_scale(oar_gpu_emitter *e, const oar_attention_kernel *kernel) {
  const oar_operand *stored = &kernel->inputs[OAR_ATTENTION_KEPT];
  const char *kept = stored->buffer ? mask_element(e, stored) : NULL;
  if (kernel->inputs[OAR_ATTENTION_RANDOM_KEY].buffer) kept = drawn_mask_element(e, kernel);
  const char *factor = oar_gpu_literal(e, OAR_FLOAT32, &kernel->shape.dropout_scale);
  oar_gpu_emit_line(e, "auto dropout_scale = [=](I head, I query, I key) mutable { return %s; };",
                    kept ? oar_gpu_format(e, "%s ? %s : 0.0f", kept, factor) : "1.0f");
}

// ---- Subkernels ---------------------------------------------------------------------------------

// Whether each row of a matrix is whole, aligned vectors.
static bool has_vector_rows(const oar_operand *matrix) {
  if (!matrix->buffer) return true;
  const oar_view *view = &matrix->view;
  int64_t sizes = view->offset | view->shape[view->rank - 1];
  for (int axis = 0; axis < view->rank - 1; axis++) sizes |= view->strides[axis];
  return sizes % OAR_GPU_MAX_VECTOR_WIDTH == 0 &&
         oar_buffer_alignment(matrix->buffer) >= OAR_GPU_MAX_VECTOR_WIDTH * sizeof(float);
}

static int vector_width(const oar_attention_kernel *kernel) {
  bool fits = true;
  for (size_t i = 0; oar_is_attention_matrix(i); i++) fits &= has_vector_rows(&kernel->inputs[i]);
  for (size_t i = 0; i < OAR_ATTENTION_RESULT_COUNT; i++) {
    fits &= has_vector_rows(&kernel->results[i]);
  }
  return fits ? OAR_GPU_MAX_VECTOR_WIDTH : 1;
}

// One more than the largest offset in a view.
static int64_t reach(const oar_view *view) {
  int64_t end = view->offset + 1;
  for (int axis = 0; axis < view->rank; axis++) {
    end += (view->shape[axis] - 1) * oar_max(view->strides[axis], 0);
  }
  return end;
}

static int64_t index_bound(const oar_attention_kernel *kernel) {
  const oar_attention_shape *shape = &kernel->shape;
  oar_view words = shape->words;
  words.offset = 0;
  int64_t bound = oar_max(reach(&words), shape->heads * shape->queries * STATISTICS_FLOATS);
  for (size_t i = 0; i < OAR_ATTENTION_INPUT_COUNT; i++) {
    bound = oar_max(bound, reach(&kernel->inputs[i].view));
  }
  for (size_t i = 0; i < OAR_ATTENTION_RESULT_COUNT; i++) {
    bound = oar_max(bound, reach(&kernel->results[i].view));
  }
  return bound;
}

static int64_t threads_per_position(const oar_attention_shape *shape) {
  int64_t features = oar_max(shape->key_size, shape->value_size);
  return oar_next_power_of_two(oar_ceil_div(features, MAX_FEATURES_PER_THREAD));
}

// The blocks in which groups of threads own the positions of some heads.
static int64_t blocks_for(const oar_attention_shape *shape, int64_t heads, int64_t positions) {
  return heads * oar_ceil_div(positions, OAR_GPU_BLOCK_THREADS / threads_per_position(shape));
}

// Opens a subkernel that defines `mapping` and `inputs`, and in the backward pass `gradient`.
static void begin_attention(oar_gpu_emitter *e, const oar_attention_kernel *kernel,
                            oar_gpu_phase phase, int64_t blocks) {
  const oar_attention_shape *shape = &kernel->shape;
  oar_gpu_begin_subkernel(e, (oar_gpu_subkernel){.phase = phase,
                                                 .blocks = blocks,
                                                 .max_buffers = MAX_BUFFERS,
                                                 .index_bound = index_bound(kernel),
                                                 .vector_width = vector_width(kernel)});
  oar_gpu_emit_line(e,
                    "const attention<I, V, %" PRId64 ", %" PRId64 ", %" PRId64 ", %" PRId64
                    ", %" PRId64 ", %" PRId64 ", %s, precision::%s> mapping = {block, %s};",
                    shape->queries, shape->keys, shape->group_size, shape->key_size,
                    shape->value_size, threads_per_position(shape),
                    shape->is_causal ? "true" : "false",
                    oar_dtype_name(shape->precision ? shape->precision : OAR_FLOAT32),
                    oar_gpu_literal(e, OAR_FLOAT32, &shape->scale));
  define_input(e, "q", &kernel->inputs[OAR_ATTENTION_Q]);
  define_input(e, "k", &kernel->inputs[OAR_ATTENTION_K]);
  define_input(e, "v", &kernel->inputs[OAR_ATTENTION_V]);
  define_mask(e, kernel);
  define_dropout_scale(e, kernel);
  oar_gpu_emit_line(e, "auto inputs = make_attention_inputs(q, k, v, mask, dropout_scale);");
  const oar_operand *gradient = &kernel->inputs[OAR_ATTENTION_RESULT_GRADIENT];
  if (gradient->buffer) define_input(e, "gradient", gradient);
}

void oar_gpu_emit_attention(oar_gpu_emitter *e, const oar_attention_kernel *kernel) {
  const oar_attention_shape *shape = &kernel->shape;
  bool decodes = oar_has_few_queries(shape->queries, shape->keys) && !shape->precision;
  begin_attention(
      e, kernel, OAR_GPU_FIRST_PHASE,
      decodes ? shape->heads * shape->queries : blocks_for(shape, shape->heads, shape->queries));
  define_result(e, "result", &kernel->results[0]);
  oar_gpu_emit_line(e, "mapping.%s(inputs, result);", decodes ? "decode" : "forward");
  oar_gpu_end_subkernel(e);
}

void oar_gpu_emit_attention_gradient(oar_gpu_emitter *e, const oar_attention_kernel *kernel) {
  const oar_attention_shape *shape = &kernel->shape;
  const oar_buffer *statistics =
      oar_gpu_add_scratch(e, shape->heads * shape->queries * STATISTICS_FLOATS, OAR_FLOAT32);
  int64_t query_blocks = blocks_for(shape, shape->heads, shape->queries);
  int64_t key_blocks = blocks_for(shape, shape->heads / shape->group_size, shape->keys);

  begin_attention(e, kernel, OAR_GPU_FIRST_PHASE, query_blocks);
  oar_gpu_emit_line(e, "mapping.softmax_statistics(inputs, gradient, %s);",
                    oar_gpu_output_pointer(e, statistics, OAR_FLOAT32));
  oar_gpu_end_subkernel(e);

  begin_attention(e, kernel, OAR_GPU_SECOND_PHASE, query_blocks);
  define_result(e, "dq", &kernel->results[OAR_ATTENTION_Q]);
  oar_gpu_emit_line(e, "mapping.backward_queries(inputs, gradient, %s, dq);",
                    oar_gpu_input_pointer(e, statistics, OAR_FLOAT32));
  oar_gpu_end_subkernel(e);

  begin_attention(e, kernel, OAR_GPU_SECOND_PHASE, key_blocks);
  define_result(e, "dk", &kernel->results[OAR_ATTENTION_K]);
  define_result(e, "dv", &kernel->results[OAR_ATTENTION_V]);
  oar_gpu_emit_line(e, "mapping.backward_keys(inputs, gradient, %s, dk, dv);",
                    oar_gpu_input_pointer(e, statistics, OAR_FLOAT32));
  oar_gpu_end_subkernel(e);
}
