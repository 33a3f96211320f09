// Checks that decomposing a program keeps its values, random masks and gradients, whether that is
// done before or after the gradients are appended.
#include <string.h>

#include "framework/ir/builder.h"
#include "ops/registry.h"
#include "tests/framework/programs.h"
#include "tests/ops/cases.h"

// Replaces the sketch's program by its decomposition, after saving that and reading it back.
static void decompose(sketch *s, const char *const *types, size_t count) {
  oar_program *decomposed = NULL;
  char *data = NULL;
  size_t size = 0;
  assert_ok(oar_program_decompose(s->program, types, count, &decomposed));
  oar_program_free(s->program);
  assert_ok(oar_program_serialize(decomposed, OAR_FORMAT_BINARY, &data, &size));
  oar_program_free(decomposed);
  assert_ok(oar_program_parse(data, size, OAR_FORMAT_BINARY, NULL, &s->program));
  s->b = oar_program_builder(s->program);
  oar_free(data);
}

// Appends the gradient of sum(sin(y)) for each floating input, and adds its name to `names`.
static void append_gradients(sketch *s, fetch_list *names) {
  if (oar_value_dtype(find(s->program, "y")) != OAR_FLOAT64) return;
  oar_value *loss = sketch_add(s, "sum(sin(y))");
  OAR_EACH (feed, s->feeds) {
    if (feed->dtype != OAR_FLOAT64) continue;
    oar_value *x = find(s->program, feed->name), *gradient = NULL;
    oar_gradients(s->b, loss, NULL, &x, 1, NULL, 0, &gradient);
    if (gradient) OAR_PUSH(&s->arena, *names, oar_arena_string(&s->arena, gradient->name));
  }
  assert_ok(oar_builder_take_error(s->b));
}

typedef enum { NEVER, BEFORE_BACKWARD, AFTER_BACKWARD } decompose_time;

enum { MODE_COUNT = 2 };

// The outputs and gradients of one op, in both modes.
typedef struct {
  sketch *s;
  fetch_list names;
  const oar_tensor *results[MODE_COUNT];  // Indexed by the mode.
} outcome;

static outcome outcome_of(const char *call, decompose_time decomposing) {
  outcome o = {.s = case_sketch(OAR_FLOAT64, (case_sizes){3, 4, 2})};
  sketch *s = o.s;
  const oar_op *op = add_call(s, oar_arena_printf(&s->arena, "y = %s", call));
  for (size_t i = 0; i < op->output_count; i++) {
    OAR_PUSH(&s->arena, o.names, oar_arena_string(&s->arena, op->outputs[i]->name));
  }
  if (decomposing == BEFORE_BACKWARD) decompose(s, NULL, 0);
  append_gradients(s, &o.names);
  if (decomposing == AFTER_BACKWARD) decompose(s, NULL, 0);
  OAR_EACH (each, s->b->graph->ops) {
    const oar_op_def *def = (*each)->def;
    assert_true(decomposing != AFTER_BACKWARD || !oar_is_composite(def) || def->recomputes);
  }
  trial t = trial_start(s, oracle);
  o.results[TRAINING] = trial_run(t, TRAINING, &o.names);
  o.results[INFERENCE] = trial_run(t, INFERENCE, &o.names);
  oar_executor_free(t.executor);
  return o;
}

// Returns whether decomposing the op leaves its outcome as it is. If the gradients were appended
// first, the same primitives run either way, so no bit may change.
static bool keeps_outcome(const char *call, const outcome *whole, decompose_time decomposing) {
  outcome o = outcome_of(call, decomposing);
  double tolerance = decomposing == BEFORE_BACKWARD ? 1e-12 : 0;
  bool all_agree = o.names.count == whole->names.count;
  for (size_t i = 0; all_agree && i < o.names.count; i++) {
    for (size_t mode = 0; mode < MODE_COUNT; mode++) {
      all_agree &= tensors_agree(o.names.items[i], o.results[mode][i], whole->results[mode][i],
                                 tolerance, tolerance);
    }
  }
  if (!all_agree) print_error("%s changes when it is decomposed\n", call);
  sketch_free(o.s);
  return all_agree;
}

TEST(every_composite_keeps_its_values_masks_and_gradients) {
  bool all_agree = true;
  for (const op_case *c = op_cases; c < op_cases + op_case_count; c++) {
    const oar_op_def *def =
        oar_ops.find(oar_phrasef("%.*s", (int)strcspn(c->call, "("), c->call).text);
    bool takes_float64 = c->dtypes & (1u << OAR_FLOAT64);
    if (!def || !oar_is_composite(def) || !takes_float64) continue;
    outcome whole = outcome_of(c->call, NEVER);
    all_agree &= keeps_outcome(c->call, &whole, BEFORE_BACKWARD) &&
                 keeps_outcome(c->call, &whole, AFTER_BACKWARD);
    sketch_free(whole.s);
  }
  assert_true(all_agree);
}

TEST(derivatives_at_zero_are_the_same_through_a_decomposition) {
  sketch *s = sketch_of("x = [-0.0, 0]; u = [0]; a = relu(x); b = softplus(u)");
  decompose(s, NULL, 0);
  sketch_add(s, "gradients(a, x); gradients(b, u); gradients(u@grad, u)");
  trial t = trial_start(s, tested_setup());
  assert_step(t, "a = [0, 0]; x@grad = [0, 0]; u@grad = [0.5]; u@grad_1 = [0.25]");
  trial_end(t);
}

TEST(only_the_named_types_are_decomposed) {
  sketch *s = sketch_of("x = <b, 3>; y = softmax(dropout(add_n(x, x), training=true))");
  decompose(s, (const char *[]){"add_n"}, 1);
  assert_listed(s->program, OAR_LIST_OP_TYPES, "add dropout softmax");
  decompose(s, (const char *[]){NULL}, 0);
  assert_listed(s->program, OAR_LIST_OP_TYPES, "add dropout softmax");
  decompose(s, (const char *[]){"dropout"}, 1);
  name_listing types = listed(s->program, OAR_LIST_OP_TYPES);
  const char *const parts[] = {"uniform", "greater_equal", "cast", "where", "scale", "softmax"};
  for (size_t i = 0; i < OAR_COUNT(parts); i++) assert_contains(types.text, parts[i]);
  assert_null(strstr(types.text, "dropout"));
  assert_type(s->program, "y", "float32[b, 3]");

  oar_program *result = NULL;
  assert_error(oar_program_decompose(s->program, (const char *[]){"dropuot"}, 1, &result),
               "unknown op type \"dropuot\"; did you mean \"dropout\"?");
  assert_error(oar_program_decompose(s->program, (const char *[]){"add"}, 1, &result),
               "add is a primitive, with no decomposition");
  sketch_free(s);
}

TEST(a_mark_to_recompute_stays_unless_it_is_named) {
  sketch *s = sketch_of("x = <3>; y = recompute(add_n(x, x), x)");
  decompose(s, NULL, 0);
  assert_listed(s->program, OAR_LIST_OP_TYPES, "add recompute");
  decompose(s, (const char *[]){"recompute"}, 1);
  assert_listed(s->program, OAR_LIST_OP_TYPES, "add identity");
  sketch_free(s);
}

TEST(a_decomposed_model_starts_and_trains_as_it_did) {
  sketch *s = sketch_of(
      "h = dropout(relu(linear(float64<5, 3>, units=8))); y = linear(h, units=4); n = buffer 0;"
      "loss = cross_entropy(y, int64<5>~0:4); adam(loss, learning_rate=0.1); update(n, add(n, 1))");
  oar_tensor weights[2];
  for (int decomposed = 0; decomposed < 2; decomposed++) {
    if (decomposed) decompose(s, NULL, 0);
    trial t = trial_start(s, tested_setup());
    for (int step = 0; step < 3; step++) assert_ok(trial_try(t, "loss"));
    assert_state(t, "n = 3");
    weights[decomposed] = trial_state(t, "y.weight");
    oar_executor_free(t.executor);
  }
  assert_true(tensors_agree("y.weight", weights[1], weights[0], 1e-10, 1e-10));
  sketch_free(s);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(every_composite_keeps_its_values_masks_and_gradients),
      cmocka_unit_test(derivatives_at_zero_are_the_same_through_a_decomposition),
      cmocka_unit_test(only_the_named_types_are_decomposed),
      cmocka_unit_test(a_mark_to_recompute_stays_unless_it_is_named),
      cmocka_unit_test(a_decomposed_model_starts_and_trains_as_it_did),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
