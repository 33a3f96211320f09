// Reads the attributes of convolution and pooling layers, and works out their output sizes.
#include "ops/nn/window_layers.h"

#include <inttypes.h>
#include <string.h>

#include "framework/ir/emit.h"
#include "ops/primitive/shape_inference.h"
#include "ops/primitive/shorthands.h"
#include "ops/primitive/window.h"

void oar_read_per_axis(oar_builder *b, const oar_op *op, const char *name, int axes, int64_t least,
                       int64_t most, int64_t *pair) {
  const oar_attribute *given = oar_op_attribute(op, name);
  if (given && given->count != 1 && given->count != (size_t)axes) {
    oar_fail(b, "%s has %zu entries for %d %s", name, given->count, axes,
             axes == 1 ? "axis" : "axes");
  }
  for (int i = 0; given && i < axes && oar_builder_ok(b); i++) {
    oar_require_within(b, name, given->ints[i % given->count], least, most);
    if (oar_builder_ok(b)) pair[i] = given->ints[i % given->count];
  }
}

static void read_padding(oar_builder *b, const oar_op *op, oar_window_attributes *s) {
  const oar_attribute *padding = oar_op_attribute(op, "padding");
  if (padding->count != 2 * (size_t)s->axes) {
    oar_read_per_axis(b, op, "padding", s->axes, 0, OAR_MAX_WINDOW_ATTRIBUTE, s->before);
    memcpy(s->after, s->before, sizeof s->after);
    return;
  }
  for (int i = 0; i < 2 * s->axes; i++) {
    oar_require_within(b, "padding", padding->ints[i], 0, OAR_MAX_WINDOW_ATTRIBUTE);
    int64_t *side = i < s->axes ? s->before : s->after;
    if (oar_builder_ok(b)) side[i % s->axes] = padding->ints[i];
  }
}

oar_window_attributes oar_read_window_attributes(oar_builder *b, const oar_op *op) {
  oar_window_attributes s = {
      .axes = strstr(op->def->type, "2d") ? 2 : 1, .kernel_size = {1, 1}, .dilation = {1, 1}};
  if (op->inputs[0]->type.rank != 2 + s.axes) {
    oar_fail(b, "the input must be [batch, channels, %s], not %s",
             s.axes == 1 ? "length" : "height, width", oar_value_shape_phrase(op->inputs[0]).text);
  }
  oar_read_per_axis(b, op, "kernel_size", s.axes, 1, INT32_MAX, s.kernel_size);
  memcpy(s.stride, s.kernel_size, sizeof s.stride);
  oar_read_per_axis(b, op, "stride", s.axes, 1, OAR_MAX_WINDOW_ATTRIBUTE, s.stride);
  oar_read_per_axis(b, op, "dilation", s.axes, 1, OAR_MAX_WINDOW_ATTRIBUTE, s.dilation);
  read_padding(b, op, &s);
  return s;
}

oar_value *oar_to_channels_last(oar_builder *b, oar_value *x) {
  if (!x || x->type.rank == 4) return oar_permute(b, x, (int64_t[]){0, 2, 3, 1}, 4);
  return oar_expand_dims(b, oar_permute(b, x, (int64_t[]){0, 2, 1}, 3), 2);
}

oar_value *oar_from_channels_last(oar_builder *b, oar_value *x, int axes) {
  if (axes == 2) return oar_permute(b, x, (int64_t[]){0, 3, 1, 2}, 4);
  x = OAR_EMIT(b, "squeeze", OAR_INPUTS(x), OAR_ATTRIBUTES(OAR_INT("axis", 2)));
  return oar_permute(b, x, (int64_t[]){0, 2, 1}, 3);
}

oar_value *oar_window_extent(oar_builder *b, const oar_window_attributes *s, int axis,
                             oar_value *kernel_size) {
  int64_t dilation = s->dilation[axis];
  return oar_add_scalar(b, oar_scaled(b, kernel_size, (double)dilation), (double)(1 - dilation));
}

oar_value *oar_window_count(oar_builder *b, const oar_window_attributes *s, oar_value *x, int axis,
                            oar_value *kernel_size, int64_t slack) {
  oar_value *size = oar_size_along(b, x, 1 + axis),
            *extent = oar_window_extent(b, s, axis, kernel_size);
  int64_t padding = s->before[axis] + s->after[axis], stride = s->stride[axis];
  // The static terms are summed first, so that a dynamic size that does not change keeps its
  // symbol.
  oar_value *change = oar_sub(b, oar_int64(b, padding + slack + stride), extent);
  oar_value *count = oar_floor_divide(b, oar_add(b, size, change), oar_int64(b, stride));
  if (oar_is_known_below(count, 1)) {
    oar_fail(b,
             "a window that spans %" PRId64 " does not fit axis %d, of size %" PRId64
             " and padding %" PRId64,
             extent->symbolic_data[0], 2 + axis, size->symbolic_data[0], padding);
  }
  return count;
}
