// Checks every op's gradients in float64, with dynamic sizes. First and second derivatives are
// compared with central finite differences, and a composite's own VJP with the gradient of its
// decomposition.
#include <math.h>

#include "framework/ir/builder.h"
#include "ops/registry.h"
#include "tests/ops/cases.h"

static const case_sizes all_sizes[] = {{3, 4, 2}, {1, 1, 1}, {2, 0, 2}, {0, 2, 1}};

// Sums the sines of the float64 values, which gives each element a different gradient.
static oar_value *loss_of(sketch *s, oar_value *const *values, size_t count) {
  oar_value *loss = NULL;
  for (size_t i = 0; i < count; i++) {
    if (!values[i] || values[i]->type.dtype != OAR_FLOAT64) continue;
    oar_value *term = OAR_OP(s->b, "sum", OAR_INPUTS(OAR_OP(s->b, "sin", OAR_INPUTS(values[i]))));
    loss = loss ? OAR_OP(s->b, "add", OAR_INPUTS(loss, term)) : term;
  }
  assert_ok(oar_builder_take_error(s->b));
  return loss;
}

// A loss, and its gradient for each of the sketch's float64 inputs.
typedef struct {
  oar_value *loss;
  oar_value *xs[OAR_MAX_PORTS], *gradients[OAR_MAX_PORTS];
  size_t count;
} derivative;

static derivative differentiate(sketch *s, oar_value *const *values, size_t count) {
  derivative d = {loss_of(s, values, count)};
  OAR_EACH (feed, s->feeds) {
    if (!d.loss || feed->dtype != OAR_FLOAT64) continue;
    assert_ok(oar_program_find(s->program, feed->name, &d.xs[d.count++]));
  }
  if (d.loss) oar_gradients(s->b, d.loss, NULL, d.xs, d.count, NULL, 0, d.gradients);
  assert_ok(oar_builder_take_error(s->b));
  return d;
}

// Resets the generators first, so that every evaluation has the same dropout masks.
static oar_tensor evaluate(trial t, const oar_value *value) {
  const oar_generator start = {0};
  OAR_EACH (name, t.s->b->graph->generators) {
    assert_ok(oar_executor_set_generator(t.executor, 0, *name, &start));
  }
  assert_ok(oar_executor_set_generator(t.executor, 0, NULL, &start));
  return trial_fetch(t, TRAINING, value->name);
}

static oar_tensor central_differences(trial t, const oar_value *loss, const char *input) {
  const double delta = 1e-6;
  const oar_feed *feed = sketch_feed_of(t.s, input);
  oar_tensor differences;
  assert_ok(oar_type_of_feed(feed, &differences.type));
  differences.data = oar_arena_allocate(&t.s->arena, oar_byte_count(&differences.type), 1);
  for (int64_t i = 0; i < oar_element_count(&differences.type); i++) {
    double *x = (double *)feed->data + i, centre = *x;
    *x = centre + delta;
    double above = *(double *)evaluate(t, loss).data;
    *x = centre - delta;
    double below = *(double *)evaluate(t, loss).data;
    *x = centre;
    ((double *)differences.data)[i] = (above - below) / (2 * delta);
  }
  return differences;
}

static bool matches_differences(trial t, const derivative *d, const char *call) {
  bool all = true;
  for (size_t i = 0; i < d->count; i++) {
    oar_tensor expected = central_differences(t, d->loss, d->xs[i]->name);
    oar_tensor zeros = {expected.type};
    zeros.data = oar_arena_allocate(&t.s->arena, oar_byte_count(&zeros.type), 1);
    oar_tensor actual = d->gradients[i] ? evaluate(t, d->gradients[i]) : zeros;
    all &= tensors_agree(oar_phrasef("%s, for %s", call, d->xs[i]->name).text, actual, expected,
                         1e-6, 1e-7);
  }
  return all;
}

static bool has_true_gradients(sketch *s, const oar_op *op, const char *call) {
  derivative first = differentiate(s, op->outputs, op->output_count);
  derivative second = differentiate(s, first.gradients, first.count);
  trial t = trial_start(s, oracle);
  bool all = matches_differences(t, &first, call) && matches_differences(t, &second, call);
  oar_executor_free(t.executor);
  return all;
}

static bool agrees_with_decomposition(sketch *s, const oar_op *op, const char *call) {
  if (!op->def->vjp || !op->def->decompose) return true;
  oar_value *expanded[OAR_MAX_PORTS] = {0};
  oar_emit_decomposition(s->b, op, expanded);
  derivative own = differentiate(s, op->outputs, op->output_count);
  derivative derived = differentiate(s, expanded, op->output_count);
  trial t = trial_start(s, oracle);
  bool all = own.count > 0;
  for (size_t i = 0; i < own.count; i++) {
    all &= tensors_agree(call, evaluate(t, own.gradients[i]), evaluate(t, derived.gradients[i]),
                         tolerance_of(OAR_FLOAT64), tolerance_of(OAR_FLOAT64));
  }
  oar_executor_free(t.executor);
  return all;
}

static void assert_of_each_case(bool (*holds)(sketch *s, const oar_op *op, const char *call)) {
  bool all = true;
  for (const op_case *c = op_cases; c < op_cases + op_case_count; c++) {
    if (!(c->dtypes >> OAR_FLOAT64 & 1) || c->flags & ROUNDS) continue;
    for (size_t i = 0; i < OAR_COUNT(all_sizes); i++) {
      sketch *s = case_sketch(OAR_FLOAT64, all_sizes[i]);
      const oar_op *op = add_call(s, c->call);
      if (!op->def->no_gradient) all &= holds(s, op, c->call);
      sketch_free(s);
    }
  }
  assert_true(all);
}

TEST(gradients_match_finite_differences) { assert_of_each_case(has_true_gradients); }

TEST(a_composites_vjp_matches_its_decomposition) { assert_of_each_case(agrees_with_decomposition); }

TEST(every_op_has_a_case_and_a_gradient_or_a_reason_for_none) {
  const oar_op_def *def;
  for (size_t index = 0; (def = oar_ops.at(index)); index++) {
    if (oar_is_transient(def)) continue;
    unsigned dtypes = 0;
    for (const op_case *c = op_cases; c < op_cases + op_case_count; c++) {
      if (calls_type(c->call, def->type) && !(c->flags & ROUNDS)) dtypes |= c->dtypes;
    }
    if (!dtypes) fail_msg("%s has no case in tests/ops/cases/", def->type);
    if (def->no_gradient) continue;
    if (!def->vjp && !def->decompose) fail_msg("%s has no VJP, and does not say why", def->type);
    if (!(dtypes >> OAR_FLOAT64 & 1)) fail_msg("%s has no case in float64", def->type);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(gradients_match_finite_differences),
      cmocka_unit_test(a_composites_vjp_matches_its_decomposition),
      cmocka_unit_test(every_op_has_a_case_and_a_gradient_or_a_reason_for_none),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
