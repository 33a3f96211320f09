// The checks and the broadcasting arithmetic that shape rules share, on static and dynamic sizes.
#include "ops/primitive/shape_inference.h"

#include <inttypes.h>
#include <string.h>

static const oar_value *input_named(const oar_op *op, const char *name) {
  for (size_t i = 0; i < oar_port_count(op->def->inputs); i++) {
    if (strcmp(op->def->inputs[i].name, name) == 0) return op->inputs[i];
  }
  return NULL;
}

oar_size_list oar_read_sizes(oar_builder *b, const oar_op *op, const char *name) {
  oar_size_list list = {0};
  const oar_value *input = input_named(op, name);
  const oar_attribute *attribute = oar_op_attribute(op, name);
  if (input && !input->symbolic_data) {
    oar_fail(b, "\"%s\" must be made of sizes and constants, so that memory can be planned", name);
  } else if (input) {
    list.count = (int)oar_element_count(&input->type);
    memcpy(list.items, input->symbolic_data, list.count * sizeof *list.items);
  } else if (attribute && attribute->type == OAR_ATTRIBUTE_INT) {
    list.items[list.count++] = oar_saturated_size(attribute->i);
  } else if (attribute && attribute->count > OAR_MAX_RANK) {
    oar_fail(b, "\"%s\" has more than %d entries", name, OAR_MAX_RANK);
  } else if (attribute) {
    for (; list.count < (int)attribute->count; list.count++) {
      list.items[list.count] = oar_saturated_size(attribute->ints[list.count]);
    }
  }
  return list;
}

oar_type oar_read_shape(oar_builder *b, const oar_op *op, oar_dtype dtype, bool wildcard) {
  oar_size_list sizes = oar_read_sizes(b, op, "shape");
  oar_type type = {.dtype = dtype, .rank = sizes.count};
  oar_size least = wildcard ? -1 : 0;
  for (int axis = 0; axis < type.rank; axis++) {
    type.shape[axis] = sizes.items[axis];
    if (oar_is_symbol(type.shape[axis]) || type.shape[axis] >= least) continue;
    oar_fail(b, "shape %s has a negative size",
             oar_sizes_phrase(&b->graph->sizes, sizes.items, sizes.count).text);
  }
  return type;
}

int oar_resolve_axis(oar_builder *b, int64_t axis, int rank) {
  if (axis >= -rank && axis < rank) return (int)(axis < 0 ? axis + rank : axis);
  oar_fail(b, "there is no axis %" PRId64 " in a tensor of rank %d", axis, rank);
  return 0;
}

unsigned oar_resolve_axes(oar_builder *b, const oar_op *op, int rank) {
  const oar_attribute *axes = oar_op_attribute(op, "axis");
  unsigned mask = axes ? 0 : (1u << rank) - 1;
  for (size_t i = 0; axes && i < axes->count; i++) {
    unsigned bit = 1u << oar_resolve_axis(b, axes->ints[i], rank);
    if (mask & bit) oar_fail(b, "axis %" PRId64 " is listed twice", axes->ints[i]);
    mask |= bit;
  }
  return mask;
}

void oar_require_one_dtype(oar_builder *b, const oar_op *op, size_t first, size_t end) {
  oar_dtype dtype = op->inputs[first]->type.dtype;
  for (size_t i = first + 1; i < end; i++) {
    if (!op->inputs[i] || op->inputs[i]->type.dtype == dtype) continue;
    oar_fail(b, "%s and %s do not mix: cast one of them", oar_dtype_name(dtype),
             oar_dtype_name(op->inputs[i]->type.dtype));
  }
}

bool oar_shapes_may_match(const oar_type *a, const oar_type *b) {
  if (a->rank != b->rank) return false;
  for (int axis = 0; axis < a->rank; axis++) {
    if (oar_sizes_differ(a->shape[axis], b->shape[axis])) return false;
  }
  return true;
}

// Returns the size of a negative `axis`, where -1 is the last. Missing leading axes have size 1.
static oar_size trailing_size(const oar_type *type, int axis) {
  return type->rank + axis >= 0 ? type->shape[type->rank + axis] : 1;
}

bool oar_may_broadcast(const oar_type *from, const oar_type *to) {
  for (int axis = -from->rank; axis < 0; axis++) {
    oar_size size = trailing_size(from, axis);
    if (size != 1 && oar_sizes_differ(size, trailing_size(to, axis))) return false;
  }
  return from->rank <= to->rank;
}

static oar_size broadcast_sizes(oar_symbol_table *sizes, oar_size a, oar_size b) {
  if (a == b || b == 1) return a;
  if (a == 1 || !oar_is_symbol(b)) return b;
  if (!oar_is_symbol(a)) return a;
  // Both sizes are dynamic, and either may turn out to be 1.
  return oar_size_expression(sizes, oar_phrasef("(%s or %s)", oar_symbol_text(sizes, oar_min(a, b)),
                                                oar_symbol_text(sizes, oar_max(a, b))));
}

bool oar_broadcast_shapes(oar_builder *b, oar_type *type, const oar_type *other) {
  oar_type result = {.dtype = type->dtype, .rank = (int)oar_max(type->rank, other->rank)};
  for (int axis = -result.rank; axis < 0; axis++) {
    oar_size left = trailing_size(type, axis);
    oar_size right = trailing_size(other, axis);
    if (left != 1 && right != 1 && oar_sizes_differ(left, right)) return false;
    result.shape[result.rank + axis] = broadcast_sizes(&b->graph->sizes, left, right);
  }
  *type = result;
  return true;
}

void oar_set_symbolic_data(oar_builder *b, oar_value *value, const oar_size *contents) {
  const oar_type *type = &value->type;
  if (!contents || type->dtype != OAR_INT64 || type->rank > 1 || !oar_type_is_static(type)) return;
  int64_t count = oar_element_count(type);
  if (count > OAR_MAX_RANK) return;
  for (int64_t i = 0; i < count; i++) {
    // Arithmetic on sizes saturates, where the op itself would wrap.
    if (contents[i] >= OAR_SIZE_LIMIT || contents[i] == -OAR_SIZE_LIMIT) return;
  }
  value->symbolic_data =
      oar_arena_copy(&b->graph->arena, contents, (size_t)count, sizeof *contents);
}

oar_axis_extents oar_extents_around(const oar_type *type, int64_t axis) {
  int at = (int)(axis < 0 ? axis + type->rank : axis);
  return (oar_axis_extents){.outer = oar_product(type->shape, at),
                            .size = type->shape[at],
                            .inner = oar_product(type->shape + at + 1, type->rank - at - 1)};
}

void oar_require_within(oar_builder *b, const char *name, int64_t number, int64_t least,
                        int64_t most) {
  if (number >= least && number <= most) return;
  oar_fail(b, "%s must be at %s %" PRId64 ", not %" PRId64, name, number < least ? "least" : "most",
           number < least ? least : most, number);
}

void oar_require_groups(oar_builder *b, oar_size channels, int64_t groups) {
  oar_require_within(b, "the number of groups", groups, 1, INT32_MAX);
  if (groups < 1 || oar_is_symbol(channels) || channels % groups == 0) return;
  oar_fail(b, "%" PRId64 " channels do not make %" PRId64 " equal groups", channels, groups);
}
