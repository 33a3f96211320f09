// Checks which op each spelling of a layer becomes, and that it then gives the values and the
// gradients of the graph as it was written, which the oracle runs.
#include "framework/ir/op_def.h"
#include "passes/program/complete_graph.h"
#include "tests/sketch/trial.h"

typedef struct {
  const char *becomes;  // The op that gives y, and how many inputs it has.
  const char *text;
} spelling;

// Describes the op that gives y in the complete graph, under any transposes.
static oar_phrase op_of_y(sketch *s) {
  oar_graph *graph;
  oar_value *y;
  assert_ok(oar_complete_graph(s->program, true, &s->arena, &graph));
  assert_ok(oar_graph_find(graph, "y", &y));
  const oar_op *op = y->op->def->kind == OAR_KIND_TRANSPOSE ? y->op->inputs[0]->op : y->op;
  int inputs = 0;
  for (size_t i = 0; i < op->input_count; i++) inputs += op->inputs[i] != NULL;
  const oar_phrase phrase = oar_phrasef("%s %d", op->def->type, inputs);
  oar_graph_free(graph);
  return phrase;
}

// The parameter p scales the input, so its update holds the gradient of x. `fetch` is compared too.
static void check_spelling(const spelling *spelt, const char *fetch, oar_dtype dtype) {
  sketch *s = sketch_of("");
  s->dtype = dtype;
  SKETCH_SIZE(s, 'n') = 3;
  sketch_add(s,
             "p = parameter T<4, 5, 6>; w = parameter T<6>; c = parameter T<4, 1, 1>; "
             "x = multiply(T<n, 4, 5, 6>, p); %s; "
             "sgd(add_n(sum(sin(y)), sum(sin(w)), sum(sin(c))), learning_rate=1)",
             spelt->text);
  if (strcmp(op_of_y(s).text, spelt->becomes) != 0) {
    fail_msg("%s\nbecame %s, and not %s", spelt->text, op_of_y(s).text, spelt->becomes);
  }
  trial actual = trial_start(s, tested_setup()), expected = trial_start(s, oracle);
  double tolerance = dtype == OAR_FLOAT64 ? 1e-11 : 1e-4;
  assert_true(tensors_agree(spelt->text, trial_fetch(actual, TRAINING, fetch),
                            trial_fetch(expected, TRAINING, fetch), tolerance, tolerance));
  static const char *const parameters[] = {"p", "w", "c"};
  for (size_t i = 0; i < OAR_COUNT(parameters); i++) {
    const oar_tensor wanted = trial_state(expected, parameters[i]);
    assert_true(tensors_agree(spelt->text, trial_state(actual, parameters[i]), wanted, tolerance,
                              tolerance * peak_of(wanted)));
  }
  oar_executor_free(expected.executor);
  trial_end(actual);
}

static void check_spellings(const spelling *spellings, size_t count) {
  for (size_t i = 0; i < count; i++) {
    check_spelling(&spellings[i], "y", OAR_FLOAT32);
    check_spelling(&spellings[i], "y", OAR_FLOAT64);
  }
}

#define ROOT_2 "1.4142135623730951"
#define ROOT_2_OVER_PI "0.7978845608028654"

TEST(gated_activations_are_recognized) {
  static const spelling spellings[] = {
      {"silu 1", "y = multiply(x, sigmoid(x))"},
      {"silu 1", "y = multiply(sigmoid(identity(x)), x)"},
      {"silu 1", "y = divide(x, add(1, exp(negative(x))))"},
      {"gelu 1", "y = multiply(multiply(x, add(erf(divide(x, " ROOT_2 ")), 1)), 0.5)"},
      {"gelu 1",
       "y = multiply(x, scale(erf(scale(x, factor=0.7071067811865476)), factor=0.5, bias=0.5))"},
      {"gelu 1", "u = multiply(add(x, multiply(power(x, 3), 0.044715)), " ROOT_2_OVER_PI "); "
                 "y = multiply(multiply(0.5, x), add(1, tanh(u)))"},
      {"gelu 1",
       "u = multiply(multiply(x, " ROOT_2_OVER_PI "), add(1, multiply(multiply(x, 0.044715), x))); "
       "y = multiply(x, divide(add(1, tanh(u)), 2))"},
      {"reciprocal 1", "y = power(add(square(x), 1), -1)"},
      {"sqrt 1", "y = power(add(square(x), 1), 0.5)"},
      {"rsqrt 1", "y = power(add(square(x), 1), -0.5)"},
      {"multiply 2", "y = power(x, 4)"},

      {"multiply 2", "y = multiply(x, sigmoid(multiply(x, 1.702)))"},
      {"multiply 2", "y = multiply(x, sigmoid(stop_gradient(x)))"},
      {"multiply 2", "y = multiply(x, stop_gradient(sigmoid(x)))"},
      {"multiply 2", "y = multiply(multiply(x, add(erf(divide(x, 1.414)), 1)), 0.5)"},
      {"multiply 2", "y = multiply(x, add(erf(divide(x, " ROOT_2 ")), 1))"},
      {"multiply 2", "y = multiply(sqrt(square(x)), sigmoid(x))"},
  };
  check_spellings(spellings, OAR_COUNT(spellings));
}

#define CENTRED(axes) "d = subtract(x, mean(x, axis=" axes ", keepdims=true)); "
#define STANDARDIZED(axes) \
  CENTRED(axes) "z = divide(d, sqrt(add(mean(square(d), axis=" axes ", keepdims=true), 0.01))); "

TEST(norms_are_recognized_with_their_parameters) {
  static const spelling spellings[] = {
      {"layer_norm 3", STANDARDIZED("-1") "y = add(multiply(w, z), sin(w))"},
      {"layer_norm 3", STANDARDIZED("1") "y = add(multiply(z, c), sin(c))"},
      {"layer_norm 1",
       CENTRED("[1, 2, 3]") "y = divide(d, sqrt(var(x, axis=[1, 2, 3], keepdims=true)))"},
      {"group_norm 2", STANDARDIZED("[2, 3]") "y = multiply(z, c)"},
      {"batch_norm 3", STANDARDIZED("[0, 2, 3]") "y = add(multiply(z, c), c)"},
      {"batch_norm 2", STANDARDIZED("[0, 1, 2]") "y = multiply(z, w)"},
      {"layer_norm 2", CENTRED("3") "v = var(x, axis=-1, keepdims=true); y = divide(multiply(w, "
                                    "d), sqrt(add(v, 0.01)))"},
      {"layer_norm 1",
       CENTRED(
           "3") "y = multiply(d, expand_dims(power(add(var(x, axis=3), 0.01), -0.5), axis=-1))"},
      {"layer_norm 2",
       CENTRED(
           "3") "v = subtract(mean(square(x), axis=3, keepdims=true), square(mean(x, axis=3, "
                "keepdims=true))); y = multiply(d, multiply(rsqrt(add(maximum(0, v), 0.01)), w))"},
      {"rms_norm 2",
       "v = divide(sum(multiply(x, x), axis=3, keepdims=true), 6); y = multiply(multiply(x, "
       "reciprocal(sqrt(add(v, 0.01)))), w)"},
      {"group_norm 3",
       "g = group_norm(reshape(x, shape=[-1, 2, 60]), num_groups=2, affine=false); y = "
       "add(multiply(reshape(g, shape(x)), c), c)"},
      {"group_norm 1",
       "g = layer_norm(reshape(x, shape=[-1, 2, 2, 30]), axis=2, elementwise_affine=false); y = "
       "reshape(g, shape(x))"},
      // An unbiased variance gives a multiple of the norm.
      {"multiply 2",
       CENTRED("3") "y = divide(d, sqrt(add(var(x, axis=3, keepdims=true, ddof=1), 0.01)))"},
  };
  check_spellings(spellings, OAR_COUNT(spellings));
}

TEST(what_only_resembles_a_norm_stays_as_it_is) {
  static const spelling spellings[] = {
      {"divide 2", CENTRED("2") "y = divide(d, sqrt(add(var(x, axis=3, keepdims=true), 0.01)))"},
      {"divide 2", CENTRED("3") "y = divide(d, add(sqrt(var(x, axis=3, keepdims=true)), 0.01))"},
      {"divide 2", "y = divide(x, sqrt(add(var(x, axis=3, keepdims=true), 0.01)))"},
      {"divide 2",
       CENTRED("3") "y = divide(d, sqrt(add(stop_gradient(var(x, axis=3, keepdims=true)), 0.01)))"},
      // Without keepdims, these statistics broadcast along another axis than they were taken on.
      {"divide 2",
       "q = multiply(T<6, 6>, w); y = divide(q, sqrt(add(mean(square(q), axis=1), 0.01)))"},
      {"multiply 2", STANDARDIZED("3") "y = multiply(z, c)"},
      {"multiply 2", STANDARDIZED("3") "y = multiply(add(z, w), w)"},
      {"reshape 2",
       "g = group_norm(reshape(x, shape=[-1, 3, 40]), num_groups=3, affine=false); y = reshape(g, "
       "shape(x))"},
  };
  check_spellings(spellings, OAR_COUNT(spellings));
}

TEST(softmax_and_its_logarithm_are_recognized) {
  static const spelling spellings[] = {
      {"softmax 1", "e = exp(x); y = divide(e, sum(e, axis=2, keepdims=true))"},
      {"softmax 1",
       "e = exp(subtract(x, stop_gradient(max(x, axis=3, keepdims=true)))); y = multiply(e, "
       "reciprocal(expand_dims(sum(e, axis=3), axis=3)))"},
      {"softmax 1",
       "e = exp(subtract(x, max(x, axis=2, keepdims=true))); y = divide(e, sum(e, axis=3, "
       "keepdims=true))"},
      {"log_softmax 1", "y = subtract(x, logsumexp(x, axis=1, keepdims=true))"},
      {"log_softmax 1",
       "s = subtract(x, max(x, axis=3, keepdims=true)); y = subtract(s, log(sum(exp(s), axis=3, "
       "keepdims=true)))"},
      {"log_softmax 1", "y = log(softmax(x, axis=1))"},

      {"divide 2", "e = exp(x); y = divide(e, sum(e, axis=[2, 3], keepdims=true))"},
      {"divide 2", "e = exp(x); y = divide(e, add(sum(e, axis=3, keepdims=true), 1))"},
  };
  check_spellings(spellings, OAR_COUNT(spellings));
}

TEST(values_within_an_idiom_can_be_fetched_and_trained_through) {
  check_spelling(&(spelling){"layer_norm 2", STANDARDIZED("3") "y = multiply(z, w)"}, "d",
                 OAR_FLOAT64);
  check_spelling(&(spelling){"add 2", STANDARDIZED("3") "y = add(multiply(z, w), multiply(z, d))"},
                 "z", OAR_FLOAT64);
  check_spelling(&(spelling){"multiply 2", "g = sigmoid(x); y = multiply(x, g); gradients(y, g)"},
                 "g@grad", OAR_FLOAT64);
}

TEST(an_idiom_in_a_loop_trains_as_it_was_written) {
  const spelling in_scan = {"scan 2",
                            "y = scan(w, x, body={h, row -> s = add(h, mean(row, axis=[0, 1])); "
                            "multiply(s, sigmoid(s))})"};
  check_spelling(&in_scan, "y", OAR_FLOAT64);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(gated_activations_are_recognized),
      cmocka_unit_test(norms_are_recognized_with_their_parameters),
      cmocka_unit_test(what_only_resembles_a_norm_stays_as_it_is),
      cmocka_unit_test(softmax_and_its_logarithm_are_recognized),
      cmocka_unit_test(values_within_an_idiom_can_be_fetched_and_trained_through),
      cmocka_unit_test(an_idiom_in_a_loop_trains_as_it_was_written),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
