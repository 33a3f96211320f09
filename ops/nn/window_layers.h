// What the convolution and pooling layers share. They take signals, [batch, channels, length], or
// images, [batch, channels, height, width], and decompose into the channels-last primitives of
// ops/primitive/window.h. To those, a signal is an image that is one pixel wide.
#ifndef OARLOCK_OPS_NN_WINDOW_LAYERS_H_
#define OARLOCK_OPS_NN_WINDOW_LAYERS_H_

#include "framework/ir/builder.h"

// A layer's attributes, extended to both axes of the primitives.
typedef struct {
  int axes;  // The number of spatial axes that the layer has: 1 or 2.
  int64_t kernel_size[2], stride[2], dilation[2];
  int64_t before[2], after[2];  // The padding on each side.
} oar_window_attributes;

// clang-format off
#define OAR_PADDING_ATTRIBUTE(what)                                                    \
  {OAR_INTS("padding", (const int64_t[]){0}, 1),                                       \
   .summary = what " on both sides of each axis. With two numbers for each axis, the " \
              "list holds the paddings before all axes, then those after them."}
#define OAR_DILATION_ATTRIBUTE \
  {OAR_INTS("dilation", (const int64_t[]){1}, 1), .summary = "The spacing of a window's elements."}
// clang-format on

// Reads the attributes of a layer whose type ends in "1d" or "2d", and checks the rank of its first
// input. An unset kernel_size is 1, and an unset stride equals the kernel size.
oar_window_attributes oar_read_window_attributes(oar_builder *b, const oar_op *op);

// Reads an attribute that has one entry, or one for each axis, into `pair`. Each entry must lie in
// [least, most]. If the attribute is not set, `pair` stays as it is.
void oar_read_per_axis(oar_builder *b, const oar_op *op, const char *name, int axes, int64_t least,
                       int64_t most, int64_t *pair);

// These convert between a layer's layout and [batch, height, width, channels].
oar_value *oar_to_channels_last(oar_builder *b, oar_value *x);
oar_value *oar_from_channels_last(oar_builder *b, oar_value *x, int axes);

// Emits the number of pixels that a dilated window spans. `kernel_size` is an int64 scalar.
oar_value *oar_window_extent(oar_builder *b, const oar_window_attributes *s, int axis,
                             oar_value *kernel_size);
// Emits how many windows fit along an axis of a channels-last `x`. `slack` is extra padding at the
// end of that axis.
oar_value *oar_window_count(oar_builder *b, const oar_window_attributes *s, oar_value *x, int axis,
                            oar_value *kernel_size, int64_t slack);

// The attributes that place a primitive's windows.
#define OAR_WINDOW_PLACEMENT(s)                                          \
  OAR_INTS("stride", (s).stride, 2), OAR_INTS("padding", (s).before, 2), \
      OAR_INTS("dilation", (s).dilation, 2)

#endif  // OARLOCK_OPS_NN_WINDOW_LAYERS_H_
