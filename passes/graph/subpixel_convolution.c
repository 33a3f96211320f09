// On each axis, tap t * stride + p takes pixel j of x to pixel (j + t) * stride + p of the result,
// before the padding is cut from that. In the sub-pixel convolution it is tap t of phase p.
#include "passes/graph/subpixel_convolution.h"

#include "ops/primitive/shorthands.h"
#include "passes/graph/views.h"

enum {
  MAX_OUTPUTS = 4,  // With more, the shuffle costs about what the fuller vectors save.
  MIN_INPUTS = 8,   // Likewise with fewer.
};

static bool suits_subpixels(const oar_window *w) {
  if (w->kind != OAR_WINDOW_CONVOLUTION || !w->transposed || w->groups > 1) return false;
  for (const oar_window_axis *axis = w->axes; axis < w->axes + 2; axis++) {
    if (axis->dilation > 1 || axis->kernel_size % axis->stride) return false;
    if (axis->padding >= axis->kernel_size) return false;
  }
  return w->axes[0].stride * w->axes[1].stride > 1 && w->group_outputs <= MAX_OUTPUTS &&
         w->group_inputs >= MIN_INPUTS;
}

bool oar_make_subpixel_convolution(oar_builder *b, oar_window *w, oar_value **inputs) {
  if (!suits_subpixels(w)) return false;
  int64_t down = w->axes[0].stride, across = w->axes[1].stride, outputs = w->group_outputs;
  for (oar_window_axis *axis = w->axes; axis < w->axes + 2; axis++) {
    axis->out_size = oar_ceil_div(axis->padding + axis->out_size, axis->stride);
    axis->kernel_size /= axis->stride;
    axis->stride = 1;
    axis->padding = 0;
  }
  w->group_outputs *= down * across;

  int64_t height = w->axes[0].kernel_size, width = w->axes[1].kernel_size;
  oar_value *weights =
      oar_reshape_to(b, inputs[OAR_WINDOW_Y], 6,
                     (int64_t[]){height, down, width, across, w->group_inputs, outputs});
  weights = oar_permute(b, weights, (int64_t[]){0, 2, 4, 1, 3, 5}, 6);
  inputs[OAR_WINDOW_Y] =
      oar_reshape_to(b, weights, 4, (int64_t[]){height, width, w->group_inputs, w->group_outputs});
  if (inputs[OAR_WINDOW_BIAS]) {
    const oar_type each_phase = {.rank = 2, .shape = {down * across, outputs}};
    oar_value *biases = oar_broadcast_to(b, inputs[OAR_WINDOW_BIAS], &each_phase);
    inputs[OAR_WINDOW_BIAS] = oar_reshape_to(b, biases, 1, &w->group_outputs);
  }
  return true;
}

oar_value *oar_shuffle_subpixels(oar_builder *b, const oar_window *original, oar_value *subpixels) {
  if (!subpixels) return NULL;
  const oar_window_axis *y = &original->axes[0], *x = &original->axes[1];
  const int64_t *shape = subpixels->type.shape, outputs = original->group_outputs;
  oar_value *image = oar_reshape_to(
      b, subpixels, 6, (int64_t[]){shape[0], shape[1], shape[2], y->stride, x->stride, outputs});
  image = oar_permute(b, image, (int64_t[]){0, 1, 3, 2, 4, 5}, 6);
  image = oar_reshape_to(
      b, image, 4, (int64_t[]){shape[0], shape[1] * y->stride, shape[2] * x->stride, outputs});
  image = oar_slice_range(b, image, 1, y->padding, y->padding + y->out_size);
  return oar_slice_range(b, image, 2, x->padding, x->padding + x->out_size);
}
