// Prints the window kernels, as uses of the skeletons in window.cu.
#include "executor/gpu/codegen/emitter.h"

enum { NARROWEST_TILE = 16, WIDEST_TILE = 64, FEWEST_TILED_COLUMNS = 8 };

static const char *axis_code(oar_gpu_emitter *w, const oar_window_axis *a) {
  return oar_gpu_format(w,
                        "window_axis<I, %" PRId64 ", %" PRId64 ", %" PRId64 ", %" PRId64
                        ", %" PRId64 ", %" PRId64 ", %" PRId64 ">",
                        a->in_size, a->out_size, a->kernel_size, a->stride, a->padding, a->dilation,
                        a->pool_size);
}

static const char *skeleton_of(oar_gpu_emitter *w, const oar_window *window, oar_dtype dtype,
                               int64_t tile_width) {
  return oar_gpu_format(w,
                        "window<%s, I, %s, %s, %d, %" PRId64 ", %" PRId64 ", %" PRId64 ", %" PRId64
                        ", %" PRId64 ">",
                        oar_gpu_type_name(dtype), axis_code(w, &window->axes[0]),
                        axis_code(w, &window->axes[1]), window->transposed, window->batch,
                        window->groups, window->group_inputs, window->group_outputs, tile_width);
}

static const char *input(oar_gpu_emitter *w, const oar_buffer *buffer) {
  return buffer ? oar_gpu_input_pointer(w, buffer, oar_buffer_dtype(buffer)) : "nullptr";
}

static const char *output(oar_gpu_emitter *w, const oar_buffer *buffer) {
  return oar_gpu_output_pointer(w, buffer, oar_buffer_dtype(buffer));
}

// Indices cover the images as if they were not pooled, and coordinates run beyond them.
static oar_gpu_subkernel part_for(const oar_window_kernel *kernel) {
  const oar_window *window = &kernel->geometry;
  const oar_window_axis *y = &window->axes[0], *x = &window->axes[1];
  oar_gpu_subkernel part = {.buffer_count = OAR_WINDOW_INPUTS + 2, .lanes = 1};
  int64_t all = window->batch * window->groups;
  part.extent = oar_max(all * y->in_size * x->in_size * window->group_inputs,
                        all * y->out_size * x->out_size * window->group_outputs);
  part.extent =
      oar_max(part.extent, window->partial_sums * oar_window_area(window) * window->group_inputs *
                               (kernel->y ? window->groups * window->group_outputs : 1));
  for (const oar_window_axis *axis = y; axis <= x; axis++) {
    int64_t narrow = window->transposed ? axis->in_size : axis->out_size;
    part.extent = oar_max(
        part.extent, narrow * axis->stride + axis->kernel_size * axis->dilation + axis->padding);
  }
  return part;
}

void oar_gpu_emit_pooling(oar_gpu_emitter *w, const oar_window_kernel *kernel) {
  const oar_window *window = &kernel->geometry;
  const oar_type *type = &kernel->result->value->type;
  bool is_maximum = window->kind == OAR_WINDOW_MAX_POOL;
  oar_gpu_begin_flat_subkernel(w, part_for(kernel), 0, oar_element_count(type));
  const char *x = input(w, kernel->x);
  const char *positions =
      is_maximum ? output(w, kernel->result_positions) : input(w, kernel->positions);
  oar_gpu_emit_line(w, "EACH_PACK(i, team) %s::%s(i, %s, %s, %s);",
                    skeleton_of(w, window, type->dtype, 0), is_maximum ? "maximum" : "sum", x,
                    positions, output(w, kernel->result));
  oar_gpu_end_subkernel(w);
}

void oar_gpu_emit_convolution(oar_gpu_emitter *w, const oar_window_kernel *kernel) {
  const oar_window *window = &kernel->geometry;
  const oar_type *type = &kernel->result->value->type;
  int64_t columns = window->group_outputs, batch = window->groups * window->partial_sums;
  int64_t rows = oar_element_count(type) / batch / columns, tile_width = 0;
  oar_gpu_subkernel part = part_for(kernel);
  part.blocks = oar_ceil_div(oar_element_count(type), OAR_GPU_BLOCK_THREADS);
  if (columns >= FEWEST_TILED_COLUMNS) {
    tile_width = oar_max(NARROWEST_TILE, oar_min(oar_next_power_of_two(columns), WIDEST_TILE));
    part.blocks = batch * oar_ceil_div(rows, OAR_GPU_TILE_M) * oar_ceil_div(columns, tile_width);
  }
  oar_gpu_begin_subkernel(w, part);
  if (tile_width) {
    oar_gpu_emit_line(w, "__shared__ %s slabs[%" PRId64 "];", oar_gpu_type_name(type->dtype),
                      OAR_GPU_TILE_K * (OAR_GPU_TILE_M + 2 + tile_width));
  }
  const char *call = window->kind == OAR_WINDOW_CONVOLUTION
                         ? "dot"
                         : oar_gpu_format(w, "outer<%" PRId64 ">", window->partial_sums);
  call = oar_gpu_format(w, "%s(block, %s", call, tile_width ? "slabs" : "nullptr");
  const oar_buffer *inputs[] = {kernel->x, kernel->y, kernel->bias, kernel->positions};
  for (size_t i = 0; i < OAR_COUNT(inputs); i++) {
    call = oar_gpu_format(w, "%s, %s", call, input(w, inputs[i]));
  }
  oar_gpu_emit_line(w, "%s::%s, %s);", skeleton_of(w, window, type->dtype, tile_width), call,
                    output(w, kernel->result));
  oar_gpu_end_subkernel(w);
}
