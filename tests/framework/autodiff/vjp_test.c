// What a VJP is given and must give, on an op with every kind of port:
//
//   total, square = blend(x, [gain], terms...) = gain * x + sum(terms), x * x
//
// where the tensor `gain` overrides the attribute of that name.
#include "tests/framework/programs.h"
#include "tests/sketch/trial.h"

enum { X, GAIN, TERMS };

static oar_value *apply(oar_builder *b, const char *type, oar_value *x, oar_value *y) {
  return OAR_OP(b, type, OAR_INPUTS(x, y));
}

static oar_value *gain_of(oar_builder *b, const oar_op *op) {
  if (oar_op_input(op, GAIN)) return oar_op_input(op, GAIN);
  return oar_scalar_like(b, oar_op_input(op, X), oar_op_attribute(op, "gain")->f);
}

static void blend(oar_builder *b, const oar_op *op, oar_value **outputs, void *user) {
  (void)user;
  oar_value *x = oar_op_input(op, X);
  outputs[0] = apply(b, "multiply", gain_of(b, op), x);
  for (size_t i = TERMS; i < oar_op_input_count(op); i++) {
    outputs[0] = apply(b, "add", outputs[0], oar_op_input(op, i));
  }
  outputs[1] = apply(b, "multiply", x, x);
  if (oar_op_attribute(op, "extra_output")->b) outputs[2] = x;
}

// For each input of the latest VJP call, '1' if its gradient was wanted and '0' if not.
static char wanted[8];

static void blend_vjp(oar_builder *b, const oar_vjp_args *args, oar_value **grads, void *user) {
  (void)user;
  oar_value *x = args->inputs[X], *const *g = args->output_grads;
  grads[X] = apply(b, "add", apply(b, "multiply", g[0], gain_of(b, args->op)),
                   apply(b, "multiply", g[1], apply(b, "add", x, x)));
  if (!args->stop_gradients[GAIN]) grads[GAIN] = apply(b, "multiply", g[0], x);
  size_t count = args->input_count + (size_t)oar_op_attribute(args->op, "extra_gradients")->i;
  for (size_t i = TERMS; i < count; i++) grads[i] = g[0];
  if (oar_op_attribute(args->op, "constant_term")->b) grads[TERMS] = oar_scalar_like(b, x, 0);
  for (size_t i = 0; i < args->input_count; i++) wanted[i] = args->stop_gradients[i] ? '0' : '1';
  wanted[args->input_count] = 0;
}

static int register_blend(void **unused) {
  (void)unused;
  oar_op_def *def = oar_op_def_create("blend", "A test.", NULL);
  oar_op_def_add_input(def, "x", false);
  oar_op_def_add_input(def, "gain", true);
  oar_op_def_add_variadic_input(def, "terms");
  oar_op_def_add_output(def, "total");
  oar_op_def_add_output(def, "square");
  const oar_attribute attributes[] = {OAR_FLOAT("gain", 1), OAR_FLAG("extra_output", false),
                                      OAR_INT("extra_gradients", 0),
                                      OAR_FLAG("constant_term", false)};
  for (size_t i = 0; i < OAR_COUNT(attributes); i++) {
    oar_op_def_add_attribute(def, &attributes[i], false);
  }
  oar_op_def_set_decomposition(def, blend);
  oar_op_def_set_vjp(def, blend_vjp);
  assert_ok(oar_op_def_register(def));
  return 0;
}

TEST(inputs_may_be_left_out_repeated_or_broadcast_and_outputs_unused) {
  trial t = trial_of(
      "x = [2, 3]; a = 5; y = blend(x, _, a, x, a, gain=10); gradients(y, x, a);"
      "u = [2, 3]; k = 4; z = blend(u, k, a, gain=10); gradients(z, u, k)");
  assert_string_equal(wanted, "110");
  assert_step(t, "y = [32, 43]; x@grad = [11, 11]; a@grad = 4; u@grad = [4, 4]; k@grad = 5");
  trial_end(t);
}

TEST(a_given_gradient_weighs_a_later_output_and_can_be_differentiated) {
  sketch *s = sketch_of("x = [2, 3]; w = [10, 100]; y = blend(x, _, x)");
  oar_value *x = find(s->program, "x"), *first = NULL;
  oar_gradients(s->b, find(s->program, "y:1"), find(s->program, "w"), &x, 1, NULL, 0, &first);
  oar_value *xs[] = {x, find(s->program, "w")}, *second[2];
  oar_gradients(s->b, first, NULL, xs, 2, NULL, 0, second);
  assert_ok(oar_builder_take_error(s->b));
  trial t = trial_start(s, tested_setup());
  assert_step(t, "x@grad = [40, 600]; x@grad_1 = [20, 200]; w@grad = [4, 6]");
  trial_end(t);
}

TEST(nothing_is_asked_for_or_flows_through_what_is_stopped) {
  sketch *s = sketch_of("x = [2, 3]; h = negative(x); y = blend(x, stop_gradient(x), h, x)");
  oar_value *x = find(s->program, "x"), *stop = find(s->program, "h"), *gradient = NULL;
  oar_gradients(s->b, find(s->program, "y"), NULL, &x, 1, &stop, 1, &gradient);
  assert_string_equal(wanted, "1001");
  sketch_add(s, "u = [2, 3]; gradients(blend(u, _, u, constant_term=true), u)");
  trial t = trial_start(s, tested_setup());
  assert_step(t, "x@grad = [3, 4]; u@grad = [1, 1]");
  trial_end(t);
}

TEST(a_wrong_count_is_an_error_that_names_the_op) {
  sketch *s = sketch_of(
      "x = <2>; many = blend(x, _, x, extra_gradients=2); few = blend(x, _, x, "
      "extra_gradients=-1)");
  assert_error(sketch_try(s, "gradients(many, x)"),
               "blend \"many\": the VJP of blend gave 5 gradients, not 3");
  assert_error(sketch_try(s, "gradients(few, x)"),
               "blend \"few\": the VJP of blend gave no gradient for input \"terms\"");
  assert_error(sketch_try(s, "y = blend(x, _, x, extra_output=true)"),
               "blend \"y\": the rule of blend gave 3 outputs, not 2");
  assert_error(sketch_try(s, "y = blend(x)"), "blend \"y\": input \"terms\" is missing");
  sketch_free(s);

  oar_op_def *def = oar_op_def_create("backwards", "A test.", NULL);
  oar_op_def_add_variadic_input(def, "terms");
  oar_op_def_add_input(def, "x", false);
  assert_error(oar_op_def_register(def),
               "op type \"backwards\": only the last input can be variadic");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(inputs_may_be_left_out_repeated_or_broadcast_and_outputs_unused),
      cmocka_unit_test(a_given_gradient_weighs_a_later_output_and_can_be_differentiated),
      cmocka_unit_test(nothing_is_asked_for_or_flows_through_what_is_stopped),
      cmocka_unit_test(a_wrong_count_is_an_error_that_names_the_op),
  };
  return cmocka_run_group_tests(tests, register_blend, NULL);
}
