// The primitives that slide a window over images, as passes and devices see them.
//
// Their images are [images, height, width, channels]. Tap t of the window at place p lies at
// p * stride + t * dilation - padding on each axis of a wide image, and the places make up a narrow
// one. An op reads the wide image and writes the narrow, or if it is transposed the reverse.
#ifndef OARLOCK_OPS_PRIMITIVE_WINDOW_H_
#define OARLOCK_OPS_PRIMITIVE_WINDOW_H_

#include "framework/ir/builder.h"

typedef enum {
  OAR_WINDOW_CONVOLUTION,  // A convolution of x with weights [taps..., inputs, groups * outputs].
  OAR_WINDOW_WEIGHT_GRADIENT,  // The gradient of those weights, from x and a narrow image.
  OAR_WINDOW_SUM_POOL,         // The sum of each window's taps, or the one at a given position.
  OAR_WINDOW_MAX_POOL,         // The position of each window's largest tap.
} oar_window_kind;

// No stride, padding or dilation is larger, so that no coordinate overflows.
enum { OAR_MAX_WINDOW_ATTRIBUTE = 65535 };

typedef struct {
  int64_t in_size, out_size;  // The sizes of x and of the other image.
  int64_t kernel_size, stride, padding, dilation;
  int64_t pool_size;  // Of a kernel.
} oar_window_axis;

typedef struct {
  oar_window_kind kind;
  bool transposed;
  oar_window_axis axes[2];
  int64_t batch;
  int64_t groups, group_inputs,
      group_outputs;     // Channels: a sum or a maximum has a group for each.
  int64_t partial_sums;  // Of a kernel.
} oar_window;

// Of an OAR_KIND_WINDOW op whose shapes are static.
oar_window oar_window_of(const oar_op *op);

static inline int64_t oar_window_area(const oar_window *w) {
  return w->axes[0].kernel_size * w->axes[1].kernel_size;
}

static inline bool oar_window_is_pooled(const oar_window *w) {
  return w->axes[0].pool_size * w->axes[1].pool_size > 1;
}

// Whether the op is a convolution or its weight gradient, rather than a pooling.
static inline bool oar_window_has_weights(const oar_window *w) {
  return w->kind == OAR_WINDOW_CONVOLUTION || w->kind == OAR_WINDOW_WEIGHT_GRADIENT;
}

// Where in x a tap of place `to` lies. -1 if it is outside, or between two elements.
int64_t oar_window_input_index(const oar_window_axis *axis, bool transposed, int64_t to,
                               int64_t tap);

// The multiplications and additions that its definition asks for.
double oar_window_flops(const oar_window *w);

// ---- Kernels ------------------------------------------------------------------------------------
//
// Devices run these in place of the primitives. They are float32 or float64, nothing in them is
// empty, and they can do more:
//
// - A maximum gives the largest tap, and its position second.
// - The narrow image of a dot or an outer product may be pooled: it is cut into tiles, of which
//   memory holds one element and its position. When it is written, that is the largest, and the
//   positions are a second result. When it is read, the rest of the tile is zeros.
// - An outer product gives `parts` terms, on a leading axis, that are yet to be added up.

enum { OAR_WINDOW_X, OAR_WINDOW_Y, OAR_WINDOW_BIAS, OAR_WINDOW_POSITIONS, OAR_WINDOW_INPUTS };

// Y is the weights or the narrow image. Inputs that the kernel does not have are NULL.
oar_value *oar_emit_window_kernel(oar_builder *b, const oar_window *w, oar_value *const *inputs);

// Weights [taps..., inputs, groups * outputs] as [taps..., outputs, groups * inputs].
oar_value *oar_swap_weight_channels(oar_builder *b, oar_value *weights, int64_t groups);

#endif  // OARLOCK_OPS_PRIMITIVE_WINDOW_H_
