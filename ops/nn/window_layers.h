// What the layers on signals, [batch, channels, length], and on images, [batch, channels, height,
// width], share. They decompose into the window primitives, to which a signal is an image that is
// one pixel wide.
#ifndef OARLOCK_OPS_NN_WINDOW_LAYERS_H_
#define OARLOCK_OPS_NN_WINDOW_LAYERS_H_

#include "framework/ir/builder.h"

// A layer's attributes, for both axes of the primitives.
typedef struct {
  int axes;  // That the layer has.
  int64_t taps[2], stride[2], dilation[2], before[2], after[2];
} oar_window_attributes;

// clang-format off
#define OAR_PADDING_ATTRIBUTE(what)                                                            \
  {OAR_INTS("padding", (const int64_t[]){0}, 1),                                               \
   .summary = what " on both sides of each axis. Two numbers for each are the paddings before " \
              "all axes, then those after."}
#define OAR_DILATION_ATTRIBUTE \
  {OAR_INTS("dilation", (const int64_t[]){1}, 1), .summary = "The distance between a window's taps."}
// clang-format on

// Of a layer whose type ends in "1d" or "2d". Checks the rank of its first input. The taps are 1
// if kernel_size is not set, and the stride is the taps if it is not.
oar_window_attributes oar_read_window_attributes(oar_builder *b, const oar_op *op);

// An attribute with one entry, or one for each axis, each within the bounds. `pair` keeps its
// entries for what is not set.
void oar_read_per_axis(oar_builder *b, const oar_op *op, const char *name, int axes, int64_t least,
                       int64_t most, int64_t *pair);

oar_value *oar_to_channels_last(oar_builder *b, oar_value *x);
oar_value *oar_from_channels_last(oar_builder *b, oar_value *x, int axes);

// The distance from a window's first tap to its last, plus 1. `taps` is an int64 scalar.
oar_value *oar_window_extent(oar_builder *b, const oar_window_attributes *s, int axis,
                             oar_value *taps);
// How many windows fit along an axis of a channels-last x, with `slack` more padding after it.
oar_value *oar_window_count(oar_builder *b, const oar_window_attributes *s, oar_value *x, int axis,
                            oar_value *taps, int64_t slack);

// The attributes that place a primitive's windows.
#define OAR_WINDOW_PLACEMENT(s)                                          \
  OAR_INTS("stride", (s).stride, 2), OAR_INTS("padding", (s).before, 2), \
      OAR_INTS("dilation", (s).dilation, 2)

#endif  // OARLOCK_OPS_NN_WINDOW_LAYERS_H_
