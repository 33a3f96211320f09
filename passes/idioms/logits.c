// Brings a loss and the layer that gives its logits together, so that the two can run in strips of
// rows (passes/parallel/strip_mine.h).
#include "framework/ir/emit.h"
#include "ops/primitive/schema.h"
#include "ops/primitive/view.h"
#include "passes/idioms/algebra.h"
#include "passes/idioms/idioms.h"

static bool keeps_last_axis(const oar_op *slice) {
  const oar_type *type = &slice->inputs[0]->type;
  for (size_t i = 1; i < slice->input_count; i++) {
    if (slice->inputs[i]) return false;
  }
  const oar_attribute *axes = oar_op_attribute(slice, "axes");
  for (size_t i = 0; i < oar_op_attribute(slice, "starts")->count; i++) {
    int64_t axis = axes ? (axes->ints[i] + type->rank) % type->rank : (int64_t)i;
    if (axis == type->rank - 1) return false;
  }
  return true;
}

// A small slice may be one of many, which would each get a gradient as large as the weight.
static bool keeps_most_rows(const oar_op *slice) {
  const oar_type *whole = &slice->inputs[0]->type, *part = &slice->outputs[0]->type;
  for (int axis = 0; axis < whole->rank; axis++) {
    if (oar_is_symbol(part->shape[axis])) continue;
    if (oar_is_symbol(whole->shape[axis]) || 2 * part->shape[axis] <= whole->shape[axis])
      return false;
  }
  return true;
}

// Whether a linear layer gives the value, and widens its input as much as a vocabulary does.
static bool are_logits(const oar_value *value) {
  enum { LEAST_WIDENING = 8 };
  oar_value *const *x = value->op->inputs;
  bool is_layer = oar_is_result_of(value, "linear") ||
                  (oar_is_result_of(value, "matmul") && x[1]->type.rank == 2);
  if (!is_layer || x[0]->type.rank != value->type.rank) return false;
  int last = value->type.rank - 1;
  oar_size width = x[0]->type.shape[last];
  return width > 0 && value->type.shape[last] / LEAST_WIDENING >= width;
}

// Emits `op` again, with another value for one input.
static oar_value *with_input(oar_builder *b, const oar_op *op, size_t index, oar_value *input) {
  oar_op *copy = oar_pending_copy(b, op, op->inputs);
  if (!copy || !input) return NULL;
  copy->name = NULL;
  copy->created_inputs = 0;
  copy->inputs[index] = input;
  oar_op_add(b, copy);
  return oar_builder_output(b, 0);
}

// A language model's loss often drops the logits of the last position. Slicing the layer's input
// instead saves copying the rest, and their gradient.
oar_value *oar_sliced_logits_idiom(oar_builder *b, const oar_match *m) {
  oar_value *whole = oar_under_no_ops(m->x);
  bool has_bias = oar_is_result_of(whole, "add");
  oar_value *const *terms = whole->op->inputs;
  size_t side = has_bias && terms[0]->type.rank <= 1 ? 1 : 0;
  if (has_bias && terms[1 - side]->type.rank > 1) return NULL;
  const oar_value *logits = has_bias ? terms[side] : whole;
  if (!are_logits(logits) || !keeps_last_axis(m->op) || !keeps_most_rows(m->op)) return NULL;
  oar_value *rows = with_input(b, m->op, 0, logits->op->inputs[0]);
  oar_value *sliced = with_input(b, logits->op, 0, rows);
  return has_bias ? with_input(b, whole->op, side, sliced) : sliced;
}

// PyTorch's loss wants the classes on the second axis, and Oarlock's moves them back to the last.
oar_value *oar_transposed_logits_idiom(oar_builder *b, const oar_match *m) {
  (void)b;
  int first[OAR_MAX_RANK], second[OAR_MAX_RANK];
  oar_transpose_order(m->y->op, first);
  oar_transpose_order(m->op, second);
  for (int axis = 0; axis < m->x->type.rank; axis++) {
    if (first[second[axis]] != axis) return NULL;
  }
  return m->x;
}
