// Makes sparse terms from scatters and unslices, moves them through views, and adds them up.
#include "passes/sparse/sparse_term.h"

#include "framework/ir/emit.h"
#include "ops/primitive/indexing.h"
#include "ops/primitive/schema.h"
#include "ops/primitive/sharding.h"
#include "ops/primitive/view.h"
#include "passes/graph/constants.h"
#include "passes/graph/views.h"
#include "passes/sparse/scatter_indices.h"

enum {
  MIN_ELEMENTS = 1024,  // A smaller tensor is added whole in the time that a kernel takes to start.
  ROW_OVERHEAD = 16,    // Finding a row costs about as much as adding this many elements.
  MIN_SAVING = 4,       // A term must be this many times cheaper than its dense tensor.
};

// ---- Scatters and unslices ----

static oar_view sliced_part(const oar_op *unslice) {
  const oar_view whole = oar_view_dense(&unslice->outputs[0]->type);
  return oar_view_slice(unslice, &whole);
}

static bool takes_whole_axis(const oar_op *unslice, int axis) {
  const oar_view whole = oar_view_dense(&unslice->outputs[0]->type), part = sliced_part(unslice);
  if (part.shape[axis] != whole.shape[axis]) return false;
  return part.shape[axis] == 1 || part.strides[axis] == whole.strides[axis];
}

// An unslice of several axes indexes the axes from the first to the last of them as one.
static oar_sparse_term shape_of_term(const oar_op *op) {
  const oar_type *type = &op->outputs[0]->type;
  if (op->def->kind == OAR_KIND_SCATTER_ADD) {
    return (oar_sparse_term){.extents = oar_indexed_extents(op),
                             .count = oar_element_count(&op->inputs[OAR_INDICES]->type)};
  }
  int first = 0, end = type->rank;
  while (first < end && takes_whole_axis(op, first)) first++;
  while (first < end && takes_whole_axis(op, end - 1)) end--;
  return (oar_sparse_term){.extents = {.outer = oar_product(type->shape, first),
                                       .size = oar_product(type->shape + first, end - first),
                                       .inner = oar_product(type->shape + end, type->rank - end)},
                           .count = oar_product(op->inputs[0]->type.shape + first, end - first)};
}

bool oar_writes_few_rows(const oar_op *op) {
  if (op->def->kind != OAR_KIND_SCATTER_ADD && op->def->kind != OAR_KIND_UNSLICE) return false;
  const oar_type *type = &op->outputs[0]->type;
  if (!oar_is_floating(type->dtype) || oar_element_count(type) < MIN_ELEMENTS) return false;
  const oar_sparse_term term = shape_of_term(op);
  const oar_axis_extents x = term.extents;
  return term.count && term.count <= x.size * x.inner / (x.inner + ROW_OVERHEAD) / MIN_SAVING;
}

static oar_value *index_vector(oar_builder *b, const int64_t *indices, int64_t count) {
  if (!oar_builder_ok(b)) return NULL;
  return oar_constant(b, &(oar_type){.dtype = OAR_INT64, .rank = 1, .shape = {count}}, indices);
}

bool oar_sparse_term_of(oar_builder *b, const oar_op *op, oar_sparse_term *term) {
  if (!oar_writes_few_rows(op)) return false;
  *term = shape_of_term(op);
  if (op->def->kind == OAR_KIND_SCATTER_ADD) {
    term->indices = op->inputs[OAR_INDICES];
    term->rows = op->inputs[OAR_UPDATES];
    term->scatter = op;
    return oar_is_zeros(op->inputs[0]);
  }
  const oar_view part = sliced_part(op);
  int64_t inner = term->extents.inner;
  int64_t *indices = OAR_NEW(&b->graph->arena, int64_t, (size_t)term->count);
  for (int64_t i = 0; indices && i < term->count; i++) {
    indices[i] = oar_view_locate(&part, i * inner) / inner;
  }
  term->indices = index_vector(b, indices, term->count);
  term->rows = op->inputs[0];
  return true;
}

// ---- Views and casts ----

static bool are_equal(oar_axis_extents a, oar_axis_extents b) {
  return a.outer == b.outer && a.size == b.size && a.inner == b.inner;
}

// Returns the axis of `type` that has these extents, or -1.
static int axis_with(const oar_type *type, oar_axis_extents extents) {
  for (int axis = 0; axis < type->rank; axis++) {
    if (are_equal(oar_extents_around(type, axis), extents)) return axis;
  }
  return -1;
}

static oar_value *rows_along(oar_builder *b, const oar_sparse_term *term, oar_type type, int axis) {
  type.shape[axis] = term->count;
  return oar_reshape_to(b, term->rows, type.rank, type.shape);
}

static bool move_through_layout(oar_builder *b, const oar_op *op, oar_sparse_term *term) {
  const oar_type *from = &op->inputs[0]->type, *to = &op->outputs[0]->type;
  int axis = axis_with(from, term->extents);
  if (axis < 0) return false;
  oar_value *inputs[OAR_MAX_PORTS] = {rows_along(b, term, *from, axis)};
  oar_op *moved = oar_pending_copy(b, op, inputs);
  if (!moved) return false;

  int new_axis = axis;
  if (op->def->kind == OAR_KIND_TRANSPOSE) {
    int order[OAR_MAX_RANK];
    oar_transpose_order(op, order);
    for (new_axis = 0; order[new_axis] != axis;) new_axis++;
  } else {
    if (!takes_whole_axis(op, axis)) return false;
    oar_type padded = *to;
    padded.shape[axis] = term->count;
    oar_replace_ints(b, moved, "shape", padded.shape, (size_t)padded.rank);
  }
  oar_value *const *rows = oar_op_add(b, moved);
  term->rows = rows ? rows[0] : NULL;
  term->extents = oar_extents_around(to, new_axis);
  return true;
}

bool oar_move_sparse_term(oar_builder *b, const oar_op *op, oar_sparse_term *term) {
  switch (op->def->kind) {
    case OAR_KIND_RESHAPE: return true;
    case OAR_KIND_CAST:
      term->rows = oar_cast(b, term->rows, op->outputs[0]->type.dtype);
      return oar_is_floating(op->outputs[0]->type.dtype);
    case OAR_KIND_TRANSPOSE:
    case OAR_KIND_UNSLICE: return move_through_layout(b, op, term);
    default: return false;
  }
}

// ---- Sums ----

// The indices of a run of slices become one constant.
static oar_value *joined_indices(oar_builder *b, oar_sparse_terms terms) {
  oar_arena *arena = &b->graph->arena;
  oar_value_list parts = {0};
  OAR_LIST(int64_t) run = {0};
  for (size_t i = 0; i < terms.count; i++) {
    const oar_sparse_term *term = &terms.items[i];
    if (term->scatter) {
      OAR_PUSH(arena, parts, oar_flat_indices(b, term->scatter, term->indices));
      continue;
    }
    const int64_t *indices = oar_known_data(term->indices);
    for (int64_t k = 0; k < term->count; k++) OAR_PUSH(arena, run, indices[k]);
    if (i + 1 < terms.count && !term[1].scatter) continue;
    OAR_PUSH(arena, parts, index_vector(b, run.items, (int64_t)run.count));
    run.count = 0;
  }
  return oar_concat_list(b, parts, 0);
}

// Adds a copy of a term's own scatter, which checks the indices as before.
static oar_value *scatter_again(oar_builder *b, oar_value *x, const oar_sparse_term *term) {
  const oar_op *op = term->scatter;
  const oar_type *whole = &op->inputs[0]->type, *rows = &op->inputs[OAR_UPDATES]->type;
  oar_value *inputs[] = {oar_reshape_to(b, x, whole->rank, whole->shape), term->indices,
                         oar_reshape_to(b, term->rows, rows->rank, rows->shape)};
  oar_value *const *outputs = oar_op_add(b, oar_pending_copy(b, op, inputs));
  return outputs ? outputs[0] : NULL;
}

// Adds terms that have the same extents. The result has the elements of `x`, in some shape.
static oar_value *add_group(oar_builder *b, oar_value *x, oar_sparse_terms terms) {
  const oar_sparse_term *first = &terms.items[0];
  const oar_axis_extents extents = first->extents;
  if (terms.count == 1 && first->scatter &&
      are_equal(shape_of_term(first->scatter).extents, extents)) {
    return scatter_again(b, x, first);
  }

  oar_type layout = x->type;
  int axis = axis_with(&layout, extents);
  if (axis < 0) {
    layout = (oar_type){.rank = 3, .shape = {extents.outer, extents.size, extents.inner}};
    axis = 1;
  }
  oar_value_list parts = {0};
  OAR_EACH (term, terms) OAR_PUSH(&b->graph->arena, parts, rows_along(b, term, layout, axis));
  oar_value *indices = joined_indices(b, terms), *rows = oar_concat_list(b, parts, axis);
  return OAR_EMIT(b, "scatter_add",
                  OAR_INPUTS(oar_reshape_to(b, x, layout.rank, layout.shape), indices, rows),
                  OAR_ATTRIBUTES(OAR_INT("axis", axis)));
}

oar_value *oar_add_sparse_terms(oar_builder *b, oar_value *x, oar_sparse_terms terms) {
  oar_value *sum = x;
  while (oar_builder_ok(b) && terms.count) {
    oar_sparse_terms group = {0}, rest = {0};
    OAR_EACH (term, terms) {
      oar_sparse_terms *list = are_equal(term->extents, terms.items[0].extents) ? &group : &rest;
      OAR_PUSH(&b->graph->arena, *list, *term);
    }
    if (group.items && oar_builder_ok(b)) sum = add_group(b, sum, group);
    terms = rest;
  }
  return oar_builder_ok(b) ? oar_reshape_to(b, sum, x->type.rank, x->type.shape) : NULL;
}
