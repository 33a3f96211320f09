// The primitives that slide a window over images, as passes and devices see them: convolution, its
// weight gradient, and pooling.
//
// Images are channels-last: [batch, height, width, channels]. The windows slide over a base image,
// and the window grid is the image that has one pixel for each window. On each axis, element e of
// window p lies at p * stride + e * dilation - padding in the base image. An op reads the base
// image and writes the window grid. A transposed op reads the grid and writes the base image.
#ifndef OARLOCK_OPS_PRIMITIVE_WINDOW_H_
#define OARLOCK_OPS_PRIMITIVE_WINDOW_H_

#include "framework/ir/builder.h"

typedef enum {
  // The convolution of x with weights [height, width, group_inputs, groups * group_outputs].
  OAR_WINDOW_CONVOLUTION,
  OAR_WINDOW_WEIGHT_GRADIENT,  // The gradient of those weights, from x and the result's gradient.
  OAR_WINDOW_SUM_POOL,         // The sum of each window, or only its element at a given position.
  OAR_WINDOW_MAX_POOL,         // The position of each window's largest element.
} oar_window_kind;

// The largest stride, padding or dilation. The limit keeps coordinates from overflowing.
enum { OAR_MAX_WINDOW_ATTRIBUTE = 65535 };

// The geometry of the windows along the height or the width.
typedef struct {
  int64_t in_size;   // Size of x.
  int64_t out_size;  // Size of the result or, for a weight gradient, of the result's gradient.
  int64_t kernel_size, stride;
  int64_t padding;  // The padding before the image. The two sizes imply the padding after it.
  int64_t dilation;
  int64_t pool_size;  // Tile size of a fused max pooling (see below), or 1.
} oar_window_axis;

// The whole geometry of one op.
typedef struct {
  oar_window_kind kind;
  bool transposed;
  bool taps_last;           // The weights, or their gradient, have the layers' layout (see below).
  oar_window_axis axes[2];  // Height, then width.
  int64_t batch;
  // The number of groups, and the channels of each. A pooling has one group for each channel.
  int64_t groups, group_inputs, group_outputs;
  int64_t partial_sums;  // Number of partial results of a weight gradient (see below), or 1.
} oar_window;

// Returns the geometry of an OAR_KIND_WINDOW op whose shapes are static.
oar_window oar_window_of(const oar_op *op);

// Returns the number of elements in one window.
static inline int64_t oar_window_area(const oar_window *w) {
  return w->axes[0].kernel_size * w->axes[1].kernel_size;
}

// Whether a max pooling is fused into the op.
static inline bool oar_window_is_pooled(const oar_window *w) {
  return w->axes[0].pool_size * w->axes[1].pool_size > 1;
}

// Whether the op is a convolution or its weight gradient, rather than a pooling.
static inline bool oar_window_has_weights(const oar_window *w) {
  return w->kind == OAR_WINDOW_CONVOLUTION || w->kind == OAR_WINDOW_WEIGHT_GRADIENT;
}

// Whether the op is a convolution or its weight gradient, with a group for each channel.
static inline bool oar_window_is_depthwise(const oar_window *w) {
  return oar_window_has_weights(w) && w->groups > 1 && w->group_inputs * w->group_outputs == 1;
}

// Returns the index in x that output index `to` reads through window element `element`. Returns -1
// if that index lies in the padding or, for a transposed op, between two strides.
int64_t oar_window_input_index(const oar_window_axis *axis, bool transposed, int64_t to,
                               int64_t element);

// Returns the number of multiplications and additions in the direct algorithm.
double oar_window_flops(const oar_window *w);

// ---- Kernels ------------------------------------------------------------------------------------
//
// A pass replaces the primitives by kernel ops, which are what devices run. Their tensors are
// float32 or float64 and never empty, and they can do more than the primitives:
//
// - A max pooling gives each window's largest element, and its position as a second result.
// - A convolution or a weight gradient may have a max pooling fused into it. Its window grid is
//   then cut into tiles of `pool_size`, and memory holds only one element of each tile, with that
//   element's position. A kernel that writes the grid keeps the largest element, and gives the
//   positions as a second result. A kernel that reads the grid takes the rest of a tile as zeros.
// - A weight gradient gives `partial_sums` results on a leading axis, which a later op adds up.
// - With `taps_last`, the weights and their gradient are [channels of the window grid, channels of
//   the base image / groups, height, width]. Layers store them so, and then need no transposes.

// The inputs of a kernel op. Y is a convolution's weights, or for a weight gradient the gradient of
// the convolution's result.
enum { OAR_WINDOW_X, OAR_WINDOW_Y, OAR_WINDOW_BIAS, OAR_WINDOW_POSITIONS, OAR_WINDOW_INPUTS };

// Adds a kernel op, and returns its first output. Inputs that the kernel does not have are NULL.
oar_value *oar_emit_window_kernel(oar_builder *b, const oar_window *w, oar_value *const *inputs);

// Turns weights [height, width, inputs, groups * outputs] into [height, width, outputs, groups *
// inputs], which is what the transposed convolution takes.
oar_value *oar_swap_weight_channels(oar_builder *b, oar_value *weights, int64_t groups);

// Whether a kernel has a second result: where in its window each maximum was found.
bool oar_window_gives_positions(const oar_window *w);

#endif  // OARLOCK_OPS_PRIMITIVE_WINDOW_H_
