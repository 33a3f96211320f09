// Turns the gradient of a tensor that is cut into slices into one concat. Each slice's gradient is
// otherwise padded with zeros to the whole tensor, and those are added up:
//
//     unslice(a, 0:4) + unslice(b, 4:8)        ->  concat(a, b)
//     unslice(a, 0::2) + unslice(b, 1::2)      ->  a and b, interleaved by a concat on a new axis
#include "framework/ir/emit.h"
#include "ops/primitive/map.h"
#include "ops/primitive/view.h"
#include "passes/graph/rewrite.h"
#include "passes/sparse/passes.h"

enum { MAX_PIECES = 8 };  // Smaller slices are for accumulate.c.

// An unslice along one axis.
typedef struct {
  oar_value *elements;  // NULL for any other value.
  int axis;
  int64_t first, length, step;
} piece;

static piece as_piece(const oar_value *value) {
  if (value->op->def->kind != OAR_KIND_UNSLICE) return (piece){0};
  const oar_view whole = oar_view_dense(&value->type), part = oar_view_slice(value->op, &whole);
  if (oar_element_count(&value->op->inputs[0]->type) == 0) return (piece){0};
  piece found = {0};
  for (int axis = 0; axis < whole.rank; axis++) {
    int64_t length = part.shape[axis];
    int64_t step = length > 1 ? part.strides[axis] / whole.strides[axis] : 1;
    if (length == whole.shape[axis] && step == 1) continue;
    if (found.elements || step < 0) return (piece){0};
    found = (piece){.elements = value->op->inputs[0],
                    .axis = axis,
                    .first = part.offset / whole.strides[axis],
                    .length = length,
                    .step = step};
  }
  return found;
}

// Returns the tensor that the pieces make up, or NULL unless they cover it exactly once.
static oar_value *join(oar_builder *b, const piece *pieces, int count, oar_value *whole) {
  int axis = pieces[0].axis;
  int64_t step = pieces[0].step, next = 0, covered = 0;
  if (step > 1 && (step != count || whole->type.rank == OAR_MAX_RANK)) return NULL;
  oar_value *parts[MAX_PIECES];
  for (int place = 0; place < count; place++) {
    const piece *p = pieces;
    while (p < pieces + count && p->first != next) p++;
    if (p == pieces + count || p->axis != axis || p->step != step) return NULL;
    if (step > 1 && p->length != pieces[0].length) return NULL;
    parts[place] = p->elements;
    next += step > 1 ? 1 : p->length;
    covered += p->length;
  }
  if (covered != whole->type.shape[axis]) return NULL;
  for (int place = 0; step > 1 && place < count; place++) {
    parts[place] = oar_expand_dims(b, parts[place], axis + 1);
  }
  oar_value *joined = OAR_EMIT(b, "concat", .inputs = parts, .input_count = (size_t)count,
                               OAR_ATTRIBUTES(OAR_INT("axis", step > 1 ? axis + 1 : axis)));
  return oar_reshape_like(b, joined, whole);
}

static bool adds_like_shapes(const oar_op *op) {
  return oar_is_map(op, OAR_MAP_add) && oar_same_shape(&op->inputs[0]->type, &op->inputs[1]->type);
}

// Takes the pieces off a chain of additions one by one, until they make up the whole tensor.
static bool join_slices(oar_builder *b, const oar_op *op, oar_value **outputs, void *context) {
  (void)context;
  if (!adds_like_shapes(op)) return false;
  piece pieces[MAX_PIECES];
  oar_value *rest = op->outputs[0];
  for (int count = 0; rest && count < MAX_PIECES; count++) {
    oar_value *term = rest;
    rest = NULL;
    if (adds_like_shapes(term->op)) {
      int side = as_piece(term->op->inputs[1]).elements ? 1 : 0;
      rest = term->op->inputs[1 - side];
      term = term->op->inputs[side];
    }
    pieces[count] = as_piece(term);
    if (!pieces[count].elements) return false;
    oar_value *joined = join(b, pieces, count + 1, op->outputs[0]);
    if (!joined) continue;
    outputs[0] = rest ? oar_add(b, rest, joined) : joined;
    return true;
  }
  return false;
}

oar_error *oar_join_slices_pass(oar_graph **graph, const oar_pass_context *context) {
  (void)context;
  return oar_rewrite(*graph, &(oar_rewriter){.rule = join_slices});
}
