// Pieces that the sharding rules of several ops share. See framework/ir/sharding_rule.h.
#ifndef OARLOCK_OPS_PRIMITIVE_SHARDING_H_
#define OARLOCK_OPS_PRIMITIVE_SHARDING_H_

#include "framework/ir/builder.h"

// Labels the axes of an op whose inputs line up with its result from the last axis, as in
// broadcasting.
int oar_label_elementwise(const oar_op *op, size_t input, int axis);

// Returns the op's "axis" attribute as a non-negative axis of its first input.
int oar_axis_attribute(const oar_op *op);

// Gives a copy of an op the shard's sizes in its "shape" attribute.
void oar_resize_shape(oar_builder *b, const oar_op *op, oar_axis_shard shard, oar_op *copy);

// Replaces a list attribute of a pending op, which has not been added to the graph yet.
void oar_replace_ints(oar_builder *b, oar_op *op, const char *name, const int64_t *ints,
                      size_t count);

#endif  // OARLOCK_OPS_PRIMITIVE_SHARDING_H_
