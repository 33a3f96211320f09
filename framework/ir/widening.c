// Decides which ops on half types are widened to float32, and builds the casts around them.
#include "framework/ir/widening.h"

#include <math.h>

#include "framework/ir/cast.h"
#include "framework/ir/pending_op.h"

// Returns input `index` if it is a floating operand, and not an input that stands for an attribute.
static const oar_value *floating_operand(const oar_op *op, size_t index) {
  const oar_value *input = op->inputs[index];
  if (!input || oar_port_at(op->def->inputs, index)->use == OAR_PORT_ATTRIBUTE) return NULL;
  return oar_is_floating(input->type.dtype) ? input : NULL;
}

static bool is_float32_literal(const oar_value *value) {
  return value->op->def->kind == OAR_KIND_CONSTANT && value->type.dtype == OAR_FLOAT32 &&
         value->type.rank == 0;
}

static oar_dtype common_half_type(const oar_op *op, bool ignores_literals) {
  oar_dtype half = OAR_ANY_DTYPE;
  for (size_t i = 0; i < op->input_count; i++) {
    const oar_value *x = floating_operand(op, i);
    if (!x || (ignores_literals && is_float32_literal(x))) continue;
    if (!oar_is_half(x->type.dtype)) return OAR_ANY_DTYPE;
    if (half && half != x->type.dtype) return OAR_ANY_DTYPE;
    half = x->type.dtype;
  }
  return half;
}

oar_dtype oar_half_type_of(const oar_op *op) { return common_half_type(op, false); }

static bool does_arithmetic(const oar_op_def *def) {
  if (def->kind == OAR_KIND_MAP || def->kind == OAR_KIND_MATMUL) return true;
  // A layer must keep its parameters as direct inputs, so it widens inside its decomposition.
  return def->widens && !def->add_parameters;
}

oar_dtype oar_half_type_beside_literal(const oar_op *op) {
  if (!does_arithmetic(op->def)) return OAR_ANY_DTYPE;
  for (size_t i = 0; i < op->input_count; i++) {
    const oar_value *x = op->inputs[i];
    if (!x || !(is_float32_literal(x) || oar_is_weak_cast(x))) continue;
    if (floating_operand(op, i)) return common_half_type(op, true);
  }
  return OAR_ANY_DTYPE;
}

// Whether `value` is a constant, none of whose elements would underflow or overflow in `half`.
static bool is_constant_in_range(const oar_value *value, oar_dtype half) {
  const void *data = oar_known_data(value);
  if (!data) return false;
  for (int64_t i = 0; i < oar_element_count(&value->type); i++) {
    double number = oar_load_float(value->type.dtype, data, i);
    uint16_t bits;
    oar_store_float(half, &bits, 0, number);
    if (fpclassify(oar_load_float(half, &bits, 0)) != fpclassify(number)) return false;
  }
  return true;
}

oar_op *oar_pending_widened_copy(oar_builder *b, const oar_op *op) {
  // Unlike arithmetic, a comparison rounds its literal, so that a half value equals the literal
  // that it was made from. A literal that would round to zero or to an infinity stays exact.
  oar_dtype compared_as = op->def->compares ? common_half_type(op, true) : OAR_ANY_DTYPE;
  oar_op *wide = oar_pending_copy(b, op, op->inputs);
  if (!wide) return NULL;
  for (size_t i = 0; i < op->input_count; i++) {
    oar_value *x = oar_widened(b, op->inputs[i]);
    if (x && compared_as && is_constant_in_range(x, compared_as)) {
      x = oar_widened(b, oar_cast(b, x, compared_as));
    }
    wide->inputs[i] = x;
  }
  return oar_builder_ok(b) ? wide : NULL;
}

void oar_round_to_half(oar_builder *b, oar_value **values, size_t count, oar_dtype half) {
  for (size_t i = 0; i < count; i++) {
    if (values[i] && values[i]->type.dtype == OAR_FLOAT32) values[i] = oar_cast(b, values[i], half);
  }
}
