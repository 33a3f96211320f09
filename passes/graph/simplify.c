// Folds constants, and drops or cheapens ops where that changes no result.
#include <math.h>

#include "ops/primitive/view.h"
#include "passes/graph/match.h"

// A larger result is cheaper to compute in a kernel than to keep and read.
enum { LARGEST_FOLDED = 1024 };

oar_value *oar_fold_constant(oar_builder *b, const oar_op *op) {
  const oar_type *type = &op->outputs[0]->type;
  bool folds = op->def->reference && op->def->kind != OAR_KIND_HOST &&
               op->def->kind != OAR_KIND_BROADCAST && oar_element_count(type) <= LARGEST_FOLDED;
  for (size_t i = 0; folds && i < op->input_count; i++) {
    folds = !op->inputs[i] || oar_known_data(op->inputs[i]);
  }
  if (!folds) return NULL;

  void **inputs = OAR_NEW(&b->graph->arena, void *, op->input_count);
  void *output = oar_arena_allocate(&b->graph->arena, oar_byte_count(type), 1);
  if (!inputs || !output) return NULL;
  for (size_t i = 0; i < op->input_count; i++) {
    if (op->inputs[i]) inputs[i] = (void *)oar_known_data(op->inputs[i]);
  }
  oar_fault fault = {0};
  op->def->reference(op, inputs, &output, &fault);
  return fault.op ? NULL : oar_constant(b, type, output);
}

// Whether every value of one type survives the way to another and back.
static bool widens(oar_dtype from, oar_dtype to) {
  if (from == OAR_BOOL) return true;
  if (from == OAR_UINT8) return to != OAR_BOOL;
  if (from == OAR_INT32) return to == OAR_INT64 || to == OAR_FLOAT64;
  return oar_is_floating(from) && (to == OAR_FLOAT64 || (to == OAR_FLOAT32 && oar_is_half(from)));
}

static oar_value *if_same_type(oar_builder *b, const oar_match *m) {
  (void)b;
  return m->x->type.dtype == m->op->outputs[0]->type.dtype ? m->x : NULL;
}

static oar_value *if_lossless(oar_builder *b, const oar_match *m) {
  return widens(m->x->type.dtype, m->y->type.dtype) ? if_same_type(b, m) : NULL;
}

static oar_value *if_same_view(oar_builder *b, const oar_match *m) {
  (void)b;
  const oar_type *type = &m->x->type;
  if (!oar_same_shape(type, &m->op->outputs[0]->type)) return NULL;
  oar_view view = oar_view_dense(type);
  oar_view_through(m->op, &view);
  return oar_view_is_dense(&view, oar_element_count(type)) ? m->x : NULL;
}

static oar_value *one_reshape(oar_builder *b, const oar_match *m) {
  return oar_reshape_like(b, m->x, m->op->outputs[0]);
}

static oar_value *square(oar_builder *b, const oar_match *m) {
  return oar_broadcast_like(b, oar_mul(b, m->x, m->x), m->op->outputs[0]);
}

static oar_value *larger(oar_builder *b, const oar_match *m) { return oar_maximum(b, m->x, m->y); }

// x / 2^24 >= y where x >= ceil(y * 2^24). For an x of 24 bits, no step of either rounds.
static oar_value *compare_integers(oar_builder *b, const oar_match *m) {
  double y;
  bool exact = m->x->type.dtype == OAR_INT32 && !oar_is_half(m->y->type.dtype);
  if (!exact || !oar_is_uniform_constant(m->y, &y) || !(y >= 0 && y <= 1)) return NULL;
  oar_value *bound = oar_scalar(b, OAR_INT32, ceil(y * 0x1p24));
  return oar_broadcast_like(b, oar_greater_equal(b, m->x, bound), m->op->outputs[0]);
}

// Adding 0 is missing on purpose: it turns -0 into 0.
static const oar_pattern_rule rules[] = {
    {"multiply(x, 1)"},
    {"multiply(1, x)"},
    {"divide(x, 1)"},
    {"power(x, 1)"},
    {"power(x, 2)", square},
    {"where(1, x, _)"},
    {"where(0, _, x)"},
    {"where(_, x, x)"},
    {"where(greater_equal(y=0, x), y, x)", larger},
    {"check(x, 1)"},
    {"cast(x)", if_same_type},
    {"cast(y=cast(x))", if_lossless},
    {"reshape(reshape(x))", one_reshape},
    {"reshape(x)", if_same_view},
    {"transpose(x)", if_same_view},
    {"slice(x)", if_same_view},
    {"broadcast_to(x)", if_same_view},
    {"greater_equal(multiply(cast(x=shift_right_logical(_, 8)), 0x1p-24), y)", compare_integers},
};

static bool simplify(oar_builder *b, const oar_op *op, oar_value **outputs, void *context) {
  (void)context;
  if (op->output_count != 1) return false;
  outputs[0] = oar_fold_constant(b, op);
  return outputs[0] || oar_apply_rules(b, rules, OAR_COUNT(rules), op, outputs);
}

oar_error *oar_simplify_pass(oar_graph **graph, const oar_pass_context *context) {
  (void)context;
  return oar_rewrite(*graph, &(oar_rewriter){.rule = simplify});
}
