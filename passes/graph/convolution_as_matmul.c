// The left operand has a row for each window. Its columns are in the order in which layers store
// their weights, [channels, height, width], so neither those nor their gradient need a copy.
#include "passes/graph/convolution_as_matmul.h"

#include "framework/ir/emit.h"
#include "ops/primitive/shorthands.h"
#include "passes/graph/views.h"

static bool windows_tile_image(const oar_window *w) {
  for (const oar_window_axis *axis = w->axes; axis < w->axes + 2; axis++) {
    if (axis->stride != axis->kernel_size || axis->padding || axis->dilation != 1) return false;
    if (axis->out_size * axis->kernel_size != axis->in_size) return false;
  }
  return true;
}

bool oar_convolution_is_matmul(const oar_window *w, const oar_value *x) {
  if (w->groups > 1 || !windows_tile_image(w)) return false;
  if (oar_window_area(w) == 1) return true;
  return !w->transposed && oar_under_reshapes(x)->op->def->kind == OAR_KIND_TRANSPOSE;
}

static oar_value *as_matrix(oar_builder *b, oar_value *x, int64_t columns) {
  if (!x) return NULL;
  return oar_reshape_to(b, x, 2, (int64_t[]){oar_element_count(&x->type) / columns, columns});
}

static oar_value *matrix_of_windows(oar_builder *b, const oar_window *w, oar_value *x) {
  const oar_window_axis *down = &w->axes[0], *across = &w->axes[1];
  if (oar_window_area(w) > 1) {
    const int64_t tiled[] = {w->batch,         down->out_size,      down->kernel_size,
                             across->out_size, across->kernel_size, w->group_inputs};
    x = oar_permute(b, oar_reshape_to(b, x, 6, tiled), (int64_t[]){0, 1, 3, 5, 2, 4}, 6);
  }
  return as_matrix(b, x, w->group_inputs * oar_window_area(w));
}

oar_value *oar_emit_convolution_as_matmul(oar_builder *b, const oar_window *w,
                                          oar_value *const *inputs) {
  const oar_window_axis *down = &w->axes[0], *across = &w->axes[1];
  oar_value *windows = matrix_of_windows(b, w, inputs[OAR_WINDOW_X]);
  if (w->kind == OAR_WINDOW_WEIGHT_GRADIENT) {
    oar_value *gradients = as_matrix(b, inputs[OAR_WINDOW_Y], w->group_outputs);
    oar_value *sums = oar_matmul(b, oar_swap_axes(b, gradients, -2), windows);
    const int64_t stored[] = {w->group_outputs, w->group_inputs, down->kernel_size,
                              across->kernel_size};
    return oar_permute(b, oar_reshape_to(b, sums, 4, stored), (int64_t[]){2, 3, 1, 0}, 4);
  }
  oar_value *weights = oar_permute(b, inputs[OAR_WINDOW_Y], (int64_t[]){2, 0, 1, 3}, 4);
  oar_value *result = oar_matmul(b, windows, as_matrix(b, weights, w->group_outputs));
  if (inputs[OAR_WINDOW_BIAS]) result = oar_add(b, result, inputs[OAR_WINDOW_BIAS]);
  const int64_t image[] = {w->batch, down->out_size, across->out_size, w->group_outputs};
  return oar_reshape_to(b, result, 4, image);
}
