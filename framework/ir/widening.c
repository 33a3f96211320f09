#include "framework/ir/widening.h"

#include <math.h>

#include "framework/ir/emit.h"

// Input `index`, if it is floating and no setting.
static const oar_value *floating_operand(const oar_op *op, size_t index) {
  const oar_value *input = op->inputs[index];
  if (!input || oar_port_at(op->def->inputs, index)->use == OAR_PORT_ATTRIBUTE) return NULL;
  return oar_is_floating(input->type.dtype) ? input : NULL;
}

static bool is_float32_number(const oar_value *value) {
  return value->op->def->kind == OAR_KIND_CONSTANT && value->type.dtype == OAR_FLOAT32 &&
         !value->type.rank;
}

static oar_dtype common_half_type(const oar_op *op, bool ignores_numbers) {
  oar_dtype half = OAR_ANY_DTYPE;
  for (size_t i = 0; i < op->input_count; i++) {
    const oar_value *x = floating_operand(op, i);
    if (!x || (ignores_numbers && is_float32_number(x))) continue;
    if (!oar_is_half(x->type.dtype) || (half && half != x->type.dtype)) return OAR_ANY_DTYPE;
    half = x->type.dtype;
  }
  return half;
}

oar_dtype oar_half_type_of(const oar_op *op) { return common_half_type(op, false); }

oar_dtype oar_half_type_beside_literal(const oar_op *op) {
  // A layer keeps its parameters as its own inputs, and widens within its decomposition.
  bool computes = op->def->kind == OAR_KIND_MAP || op->def->kind == OAR_KIND_MATMUL ||
                  (op->def->widens && !op->def->add_parameters);
  for (size_t i = 0; computes && i < op->input_count; i++) {
    const oar_value *x = floating_operand(op, i);
    if (x && (oar_is_weak_cast(x) || is_float32_number(x))) return common_half_type(op, true);
  }
  return OAR_ANY_DTYPE;
}

// A comparison rounds a literal, so that a value equals the literal that it was made from. One that
// would round to 0 or an infinity means itself.
static bool rounds_well(const oar_value *literal, oar_dtype half) {
  const void *data = oar_known_data(literal);
  for (int64_t i = 0; data && i < oar_element_count(&literal->type); i++) {
    double number = oar_load_float(literal->type.dtype, data, i);
    uint16_t bits;
    oar_store_float(half, &bits, 0, number);
    if (fpclassify(oar_load_float(half, &bits, 0)) != fpclassify(number)) return false;
  }
  return data != NULL;
}

oar_op *oar_pending_widened_copy(oar_builder *b, const oar_op *op) {
  oar_dtype compared = op->def->compares ? common_half_type(op, true) : OAR_ANY_DTYPE;
  oar_op *wide = oar_pending_copy(b, op, op->inputs);
  for (size_t i = 0; wide && i < op->input_count; i++) {
    oar_value *x = oar_widened(b, op->inputs[i]);
    if (x && compared && rounds_well(x, compared)) x = oar_widened(b, oar_cast(b, x, compared));
    wide->inputs[i] = x;
  }
  return oar_builder_ok(b) ? wide : NULL;
}

void oar_round_to_half(oar_builder *b, oar_value **values, size_t count, oar_dtype half) {
  for (size_t i = 0; i < count; i++) {
    if (values[i] && values[i]->type.dtype == OAR_FLOAT32) values[i] = oar_cast(b, values[i], half);
  }
}
