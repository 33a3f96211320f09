// Emits convolutions, their weight gradients and pooling as calls of kernels/window.cu, and chooses
// the tiles of their implicit GEMMs.
#include <inttypes.h>

#include "executor/gpu/codegen/emit_kernels.h"
#include "executor/gpu/kernels/tiling.h"

enum {
  MIN_TILED_N = 8,  // With fewer output channels in a group, a tile would be mostly empty.
  MIN_TILE_N = 16,
  MAX_TILE_N = 64,
  MAX_BUFFERS = 6,  // The buffers of an oar_window_kernel.
};

static const char *axis_instance(oar_gpu_emitter *e, const oar_window_axis *axis) {
  return oar_gpu_format(e,
                        "window_axis<I, %" PRId64 ", %" PRId64 ", %" PRId64 ", %" PRId64
                        ", %" PRId64 ", %" PRId64 ", %" PRId64 ">",
                        axis->in_size, axis->out_size, axis->kernel_size, axis->stride,
                        axis->padding, axis->dilation, axis->pool_size);
}

static const char *window_instance(oar_gpu_emitter *e, const oar_window_kernel *kernel,
                                   int64_t tile_n) {
  const oar_window *window = &kernel->geometry;
  return oar_gpu_format(
      e,
      "window<%s, I, %s, %s, %s, %" PRId64 ", %" PRId64 ", %" PRId64 ", %" PRId64 ", %" PRId64 ">",
      oar_gpu_type_name(oar_buffer_dtype(kernel->result)), axis_instance(e, &window->axes[0]),
      axis_instance(e, &window->axes[1]), window->transposed ? "true" : "false", window->batch,
      window->groups, window->group_inputs, window->group_outputs, tile_n);
}

static const char *optional_input(oar_gpu_emitter *e, const oar_buffer *buffer) {
  return buffer ? oar_gpu_input_pointer(e, buffer, oar_buffer_dtype(buffer)) : "nullptr";
}

static const char *output(oar_gpu_emitter *e, const oar_buffer *buffer) {
  return oar_gpu_output_pointer(e, buffer, oar_buffer_dtype(buffer));
}

// The kernels index both images as if they were not pooled, and the weights or their partial
// gradients. A window element's coordinate can also lie beyond its image.
static int64_t index_bound(const oar_window_kernel *kernel) {
  const oar_window *window = &kernel->geometry;
  const oar_window_axis *y = &window->axes[0], *x = &window->axes[1];
  int64_t image_groups = window->batch * window->groups;
  int64_t bound = oar_max(image_groups * y->in_size * x->in_size * window->group_inputs,
                          image_groups * y->out_size * x->out_size * window->group_outputs);

  int64_t weight_columns = kernel->y ? window->groups * window->group_outputs : 1;
  int64_t weights = oar_window_area(window) * window->group_inputs * weight_columns;
  bound = oar_max(bound, window->partial_sums * weights);

  for (size_t i = 0; i < OAR_COUNT(window->axes); i++) {
    const oar_window_axis *axis = &window->axes[i];
    int64_t grid_size = window->transposed ? axis->in_size : axis->out_size;
    bound = oar_max(bound,
                    grid_size * axis->stride + axis->kernel_size * axis->dilation + axis->padding);
  }
  return bound;
}

static oar_gpu_subkernel subkernel_for(const oar_window_kernel *kernel) {
  return (oar_gpu_subkernel){
      .max_buffers = MAX_BUFFERS, .index_bound = index_bound(kernel), .vector_width = 1};
}

void oar_gpu_emit_pooling(oar_gpu_emitter *e, const oar_window_kernel *kernel) {
  bool is_maximum = kernel->geometry.kind == OAR_WINDOW_MAX_POOL;
  int64_t count = oar_element_count(&kernel->result->value->type);
  oar_gpu_begin_flat_subkernel(e, subkernel_for(kernel), 0, count);
  const char *x = optional_input(e, kernel->x);
  const char *positions =
      is_maximum ? output(e, kernel->result_positions) : optional_input(e, kernel->positions);
  const char *result = output(e, kernel->result);
  oar_gpu_emit_line(e, "EACH_VECTOR(i, mapping) %s::%s(i, %s, %s, %s);",
                    window_instance(e, kernel, 0), is_maximum ? "max_pool" : "sum_pool", x,
                    positions, result);
  oar_gpu_end_subkernel(e);
}

// Returns the width of a tile for a GEMM with `n` columns, or 0 if it should not be tiled.
static int64_t choose_tile_n(int64_t n) {
  if (n < MIN_TILED_N) return 0;
  return oar_max(MIN_TILE_N, oar_min(oar_next_power_of_two(n), MAX_TILE_N));
}

static int64_t gemm_blocks(const oar_window_kernel *kernel, int64_t tile_n) {
  const oar_window *window = &kernel->geometry;
  int64_t count = oar_element_count(&kernel->result->value->type);
  if (!tile_n) return oar_ceil_div(count, OAR_GPU_BLOCK_THREADS);
  int64_t batch = window->groups * window->partial_sums;
  int64_t n = window->group_outputs;
  int64_t m = count / batch / n;
  return batch * oar_ceil_div(m, OAR_GPU_TILE_M) * oar_ceil_div(n, tile_n);
}

// `function` is the member of window.cu's template to call.
static void emit_implicit_gemm(oar_gpu_emitter *e, const oar_window_kernel *kernel,
                               const char *function) {
  int64_t tile_n = choose_tile_n(kernel->geometry.group_outputs);
  oar_gpu_subkernel subkernel = subkernel_for(kernel);
  subkernel.blocks = gemm_blocks(kernel, tile_n);
  oar_gpu_begin_subkernel(e, subkernel);
  if (tile_n) {
    oar_gpu_emit_line(e, "__shared__ %s tiles[%" PRId64 "];",
                      oar_gpu_type_name(oar_buffer_dtype(kernel->result)),
                      OAR_GPU_TILE_K * (OAR_GPU_LEFT_TILE_PITCH + tile_n));
  }
  const char *x = optional_input(e, kernel->x);
  const char *y = optional_input(e, kernel->y);
  const char *bias = optional_input(e, kernel->bias);
  const char *positions = optional_input(e, kernel->positions);
  const char *result = output(e, kernel->result);
  oar_gpu_emit_line(e, "%s::%s(block, %s, %s, %s, %s, %s, %s);", window_instance(e, kernel, tile_n),
                    function, tile_n ? "tiles" : "nullptr", x, y, bias, positions, result);
  oar_gpu_end_subkernel(e);
}

void oar_gpu_emit_convolution(oar_gpu_emitter *e, const oar_window_kernel *kernel) {
  emit_implicit_gemm(e, kernel, "convolution");
}

void oar_gpu_emit_weight_gradient(oar_gpu_emitter *e, const oar_window_kernel *kernel) {
  const char *function =
      oar_gpu_format(e, "weight_gradient<%" PRId64 ">", kernel->geometry.partial_sums);
  emit_implicit_gemm(e, kernel, function);
}
