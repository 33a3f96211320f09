// One forward sweep, with a transfer function for each kind of op that works by rows.
#include "passes/sparse/background.h"

#include <math.h>
#include <stddef.h>

#include "ops/primitive/indexing.h"
#include "ops/primitive/scalar_maps.h"
#include "ops/primitive/sharding.h"
#include "passes/graph/constants.h"
#include "passes/graph/views.h"

enum { MAX_ARITY = 3 };

// ---- Ops that work by rows ----

bool oar_scatters_rows(const oar_op *op) {
  return oar_is_scatter(op) && oar_axis_attribute(op) == 0;
}

bool oar_is_aligned_input(const oar_op *op, size_t input) {
  if (oar_scatters_rows(op)) return input == 0;
  const oar_type *from = &op->inputs[input]->type, *to = &op->outputs[0]->type;
  bool lines_up = from->rank == to->rank || op->def->kind == OAR_KIND_RESHAPE;
  return lines_up && from->rank && from->shape[0] == to->shape[0];
}

bool oar_works_by_rows(const oar_op *op) {
  if (op->output_count != 1 || !op->outputs[0]->type.rank) return false;
  oar_op_kind kind = op->def->kind;
  if (kind == OAR_KIND_RESHAPE) return oar_is_aligned_input(op, 0);
  return kind == OAR_KIND_MAP || kind == OAR_KIND_CAST || kind == OAR_KIND_BROADCAST ||
         oar_scatters_rows(op);
}

// ---- Backgrounds ----

static bool is_zero(oar_background x) { return !x.same_as && x.number == 0; }

static bool is_uniform(oar_background x) {
  return !x.same_as || oar_element_count(&oar_under_views(x.same_as)->type) == 1;
}

// An integer that a double may have rounded counts as unknown.
static oar_background known_number(const oar_value *value, double number) {
  bool is_exact = oar_is_floating(value->type.dtype) || fabs(number) < 0x1p53;
  return (oar_background){.same_as = is_exact ? NULL : value, .number = number};
}

// What all the elements of a value are, whatever rows the scatters touch.
static oar_background whole_value(const oar_value *value) {
  double number;
  if (oar_is_uniform_constant(value, &number)) return known_number(value, number);
  return (oar_background){.same_as = value};
}

// Runs the reference kernel of a map or a cast on one element.
static oar_background evaluate(const oar_op *op, const oar_background *operands) {
  oar_value scalars[MAX_ARITY], result = {.type = {.dtype = op->outputs[0]->type.dtype}};
  oar_value *inputs[MAX_ARITY];
  max_align_t elements[MAX_ARITY], result_element;
  void *addresses[MAX_ARITY];
  for (size_t i = 0; i < op->input_count; i++) {
    scalars[i] = (oar_value){.type = {.dtype = op->inputs[i]->type.dtype}};
    inputs[i] = &scalars[i];
    addresses[i] = &elements[i];
    oar_store_float(scalars[i].type.dtype, addresses[i], 0, operands[i].number);
  }
  oar_op scalar_op = *op;
  scalar_op.inputs = inputs;
  scalar_op.outputs = (oar_value *[]){&result};
  op->def->reference(&scalar_op, addresses, (void *[]){&result_element}, &(oar_fault){0});
  return known_number(op->outputs[0], oar_load_float(result.type.dtype, &result_element, 0));
}

static oar_background through_map(const oar_op *op, const oar_background *operands) {
  const oar_background x = operands[0], y = operands[1], z = operands[2];
  switch (op->def->map) {
    case OAR_MAP_add:
      if (is_zero(x)) return y;
      if (is_zero(y)) return x;
      break;
    case OAR_MAP_subtract:
      if (is_zero(y)) return x;
      break;
    case OAR_MAP_multiply:
      if (is_zero(x) && is_uniform(y)) return x;
      if (is_zero(y) && is_uniform(x)) return y;
      break;
    case OAR_MAP_divide:
      if (is_zero(x) && is_uniform(y)) return x;
      break;
    case OAR_MAP_where:
      if (!x.same_as) return x.number != 0 ? y : z;
      if (y.same_as == z.same_as && (y.same_as || y.number == z.number)) return y;
      break;
    default: break;
  }
  return (oar_background){.same_as = op->outputs[0]};
}

static oar_background through_cast(const oar_op *op, oar_background x) {
  oar_dtype own = x.same_as->type.dtype, to = op->outputs[0]->type.dtype;
  bool is_lossless = to == own || (oar_is_half(own) && to == OAR_FLOAT32) ||
                     (oar_is_floating(own) && to == OAR_FLOAT64);
  return is_lossless ? x : (oar_background){.same_as = op->outputs[0]};
}

static oar_background through_op(const oar_op *op, const oar_background *backgrounds) {
  oar_op_kind kind = op->def->kind;
  oar_background operands[MAX_ARITY] = {0};
  bool is_scattered = oar_scatters_rows(op), has_only_numbers = true;
  for (size_t i = 0; i < oar_operand_count(op); i++) {
    operands[i] = backgrounds[op->inputs[i]->id];
    // The rows of an input that is broadcast are not the result's rows.
    if (operands[i].is_scattered && !oar_is_aligned_input(op, i)) {
      operands[i] = whole_value(op->inputs[i]);
    }
    is_scattered |= operands[i].is_scattered;
    has_only_numbers &= !operands[i].same_as;
  }

  oar_background result = operands[0];
  if ((kind == OAR_KIND_MAP || kind == OAR_KIND_CAST) && has_only_numbers) {
    result = evaluate(op, operands);
  } else if (kind == OAR_KIND_MAP) {
    result = through_map(op, operands);
  } else if (kind == OAR_KIND_CAST) {
    result = through_cast(op, operands[0]);
  }
  result.is_scattered = is_scattered;
  return result;
}

oar_background *oar_find_backgrounds(const oar_graph *graph, oar_arena *arena) {
  oar_background *backgrounds = OAR_NEW(arena, oar_background, graph->value_count);
  if (!backgrounds) return NULL;
  OAR_EACH (item, graph->ops) {
    const oar_op *op = *item;
    for (size_t i = 0; i < op->output_count; i++) {
      const oar_value *value = op->outputs[i];
      backgrounds[value->id] =
          oar_works_by_rows(op) ? through_op(op, backgrounds) : whole_value(value);
    }
  }
  return backgrounds;
}
