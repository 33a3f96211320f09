// Pieces that the sharding rules of several ops share.
#include "ops/primitive/sharding.h"

#include "ops/primitive/schema.h"

int oar_label_elementwise(const oar_op *op, size_t input, int axis) {
  return axis + op->outputs[0]->type.rank - op->inputs[input]->type.rank;
}

int oar_axis_attribute(const oar_op *op) {
  int rank = op->inputs[0]->type.rank;
  return (int)(oar_int_attribute(op, "axis") + rank) % rank;
}

void oar_resize_shape(oar_builder *b, const oar_op *op, oar_axis_shard shard, oar_op *copy) {
  oar_type type = op->outputs[0]->type;
  type.shape[shard.axis] = type.shape[shard.axis] / shard.batch * shard.samples;
  oar_replace_ints(b, copy, "shape", type.shape, (size_t)type.rank);
}

void oar_replace_ints(oar_builder *b, oar_op *op, const char *name, const int64_t *ints,
                      size_t count) {
  oar_arena *arena = b->graph->persistent;
  oar_attribute *attributes =
      oar_arena_copy(arena, op->attributes, oar_attribute_count(op->def), sizeof *attributes);
  const int64_t *kept = oar_arena_copy(arena, ints, count, sizeof *ints);
  if (!attributes || !kept) return;
  attributes[oar_attribute_index(op->def, name)] = (oar_attribute)OAR_INTS(name, kept, count);
  op->attributes = attributes;
}
