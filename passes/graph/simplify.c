// Algebraic simplification: constant folding, and peephole rules that remove an op or replace it by
// a cheaper one. No rule changes any result. To add a rule, add a row to the table at the end.
#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "framework/ir/emit.h"
#include "ops/primitive/view.h"
#include "passes/graph/constants.h"
#include "passes/graph/match.h"
#include "passes/graph/passes.h"
#include "passes/graph/rewrite.h"

// Returns whether every value of type `from` survives a cast to `to` and back.
static bool is_lossless_cast(oar_dtype from, oar_dtype to) {
  if (from == OAR_BOOL) return true;
  if (from == OAR_UINT8) return to != OAR_BOOL;
  if (from == OAR_INT32) return to == OAR_INT64 || to == OAR_FLOAT64;
  if (oar_is_half(from)) return to == OAR_FLOAT32 || to == OAR_FLOAT64;
  return oar_is_floating(from) && to == OAR_FLOAT64;
}

static oar_value *x_if_same_dtype(oar_builder *b, const oar_match *m) {
  (void)b;
  return m->x->type.dtype == m->op->outputs[0]->type.dtype ? m->x : NULL;
}

// Removes two casts that take `x` to the type of `y` and back, if that loses nothing.
static oar_value *x_if_round_trip(oar_builder *b, const oar_match *m) {
  return is_lossless_cast(m->x->type.dtype, m->y->type.dtype) ? x_if_same_dtype(b, m) : NULL;
}

// Removes a view that gives the same elements in the same shape and order.
static oar_value *x_if_identity_view(oar_builder *b, const oar_match *m) {
  (void)b;
  const oar_type *type = &m->x->type;
  if (!oar_same_shape(type, &m->op->outputs[0]->type)) return NULL;
  oar_view view = oar_view_dense(type);
  oar_view_through(m->op, &view);
  return oar_view_is_dense(&view, oar_element_count(type)) ? m->x : NULL;
}

static oar_value *x_if_only_input(oar_builder *b, const oar_match *m) {
  (void)b;
  return m->op->input_count == 1 ? m->x : NULL;
}

// The reciprocal of a power of two is exact, and a multiplication is several times as fast.
static oar_value *times_exact_reciprocal(oar_builder *b, const oar_match *m) {
  double divisor;
  int exponent;
  if (!oar_is_floating(m->y->type.dtype) || oar_is_half(m->y->type.dtype)) return NULL;
  if (!oar_is_uniform_constant(m->y, &divisor)) return NULL;
  if (frexp(divisor, &exponent) != 0.5 || abs(exponent) > FLT_MAX_EXP / 2) return NULL;
  return oar_broadcast_like(b, oar_scaled(b, m->x, 1 / divisor), m->op->outputs[0]);
}

static oar_value *single_reshape(oar_builder *b, const oar_match *m) {
  return oar_reshape_like(b, m->x, m->op->outputs[0]);
}

static oar_value *x_times_x(oar_builder *b, const oar_match *m) {
  return oar_broadcast_like(b, oar_mul(b, m->x, m->x), m->op->outputs[0]);
}

static oar_value *maximum_of_x_and_y(oar_builder *b, const oar_match *m) {
  return oar_maximum(b, m->x, m->y);
}

// Compares a uniform random number with a constant, as dropout does, without converting its 24
// random bits `x` to a float. x / 2^24 >= y exactly where x >= ceil(y * 2^24), and neither side
// rounds.
static oar_value *compare_random_bits(oar_builder *b, const oar_match *m) {
  if (m->x->type.dtype != OAR_INT32 || oar_is_half(m->y->type.dtype)) return NULL;
  double y;
  if (!oar_is_uniform_constant(m->y, &y)) return NULL;
  bool is_probability = y >= 0 && y <= 1;
  if (!is_probability) return NULL;
  oar_value *threshold = oar_scalar(b, OAR_INT32, ceil(y * 0x1p24));
  return oar_broadcast_like(b, oar_greater_equal(b, m->x, threshold), m->op->outputs[0]);
}

// A rule with no function replaces the op by `x`. There is no rule for add(x, 0), which is not an
// identity: it turns -0 into 0.
static const oar_pattern_rule rules[] = {
    {"multiply(x, 1)"},
    {"multiply(1, x)"},
    {"divide(x, 1)"},
    {"divide(x, y)", times_exact_reciprocal},
    {"power(x, 1)"},
    {"power(x, 2)", x_times_x},
    {"where(1, x, _)"},
    {"where(0, _, x)"},
    {"where(_, x, x)"},
    {"where(greater_equal(y=0, x), y, x)", maximum_of_x_and_y},  // A relu.
    {"check(x, 1)"},
    {"cast(x)", x_if_same_dtype},
    {"cast(y=cast(x))", x_if_round_trip},
    {"reshape(reshape(x))", single_reshape},
    {"reshape(x)", x_if_identity_view},
    {"transpose(x)", x_if_identity_view},
    {"concat(x)", x_if_only_input},
    {"slice(x)", x_if_identity_view},
    {"broadcast_to(x)", x_if_identity_view},
    {"greater_equal(multiply(cast(x=shift_right_logical(_, 8)), 0x1p-24), y)", compare_random_bits},
};

static bool simplify_op(oar_builder *b, const oar_op *op, oar_value **outputs, void *context) {
  (void)context;
  if (op->output_count != 1) return false;
  outputs[0] = oar_fold_constant(b, op);
  if (outputs[0]) return true;
  return oar_apply_rules(b, rules, OAR_COUNT(rules), op, outputs);
}

oar_error *oar_simplify_pass(oar_graph **graph, const oar_pass_context *context) {
  (void)context;
  return oar_rewrite(*graph, &(oar_rewriter){.rule = simplify_op});
}
