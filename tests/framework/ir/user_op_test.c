// Op types that users define. tests/executor runs them.
#include "tests/framework/programs.h"

static oar_op_def *unary_def(const char *type, void *user) {
  oar_op_def *def = oar_op_def_create(type, "A test.", user);
  oar_op_def_add_input(def, "x", false);
  oar_op_def_add_output(def, "y");
  return def;
}

// A rule that applies the op type whose name is `user`.
static void forward_to(oar_builder *b, const oar_op *op, oar_value **outputs, void *user) {
  outputs[0] = OAR_OP(b, user, OAR_INPUTS(oar_op_input(op, 0)));
}

static void define(const char *type, oar_rule *decomposition, void *user, oar_vjp_rule *vjp) {
  oar_op_def *def = unary_def(type, user);
  oar_op_def_set_decomposition(def, decomposition);
  oar_op_def_set_vjp(def, vjp);
  assert_ok(oar_op_def_register(def));
}

static void leaky(oar_builder *b, const oar_op *op, oar_value **outputs, void *user) {
  (void)user;
  oar_value *x = oar_op_input(op, 0);
  double slope = oar_op_attribute(op, "slope")->f;
  if (slope > 1) oar_builder_fail(b, "the slope is above 1");
  oar_value *low = OAR_OP(b, "multiply", OAR_INPUTS(x, oar_scalar_like(b, x, slope)));
  outputs[0] = OAR_OP(b, "maximum", OAR_INPUTS(x, low));
}

TEST(a_decomposition_gives_shapes_and_gradients) {
  oar_op_def *def = unary_def("leaky", NULL);
  oar_op_def_add_attribute(def, &(oar_attribute)OAR_FLOAT("slope", 0.01), false);
  oar_op_def_set_decomposition(def, leaky);
  assert_ok(oar_op_def_register(def));

  sketch *s = sketch_of("x = float64<b, 3>; y = leaky(x)");
  assert_listed(s->program, OAR_LIST_OP_TYPES, "leaky");
  sketch_add(s, "gradients(y, x)");
  assert_type(s->program, "x@grad", "float64[b, 3]");
  assert_error(sketch_try(s, "z = leaky(x, slope=2)"), "leaky \"z\": the slope is above 1");
  assert_error(sketch_try(s, "z = leeky(x)"),
               "leeky \"z\": unknown op type \"leeky\"; did you mean \"leaky\"?");
  sketch_free(s);
}

TEST(a_list_of_floats_takes_any_numbers_and_is_saved) {
  oar_op_def *def = unary_def("weighted", "exp");
  oar_op_def_add_attribute(def, &(oar_attribute)OAR_FLOATS("weights", NULL, 0), true);
  oar_op_def_set_decomposition(def, forward_to);
  assert_ok(oar_op_def_register(def));
  sketch *s = sketch_of("x = <3>; weighted(x, weights=[1, 2]); weighted(x, weights=0.25)");
  char *text = NULL;
  size_t size = 0;
  assert_ok(oar_program_serialize(s->program, OAR_FORMAT_TEXT, &text, &size));
  assert_contains(text, "floats: [1, 2]");
  assert_contains(text, "floats: [0.25]");
  oar_program_free(parse(text));
  oar_free(text);
  sketch_free(s);
}

static const char *idle_kernel(const oar_op *op, const oar_feed *inputs, const oar_fetch *outputs,
                               void *user) {
  (void)op, (void)inputs, (void)outputs, (void)user;
  return NULL;
}

TEST(a_host_kernel_takes_its_shapes_from_its_like_rule_and_needs_a_vjp) {
  oar_op_def *def = unary_def("median", "sum");
  oar_op_def_set_kernel(def, idle_kernel, forward_to);
  assert_ok(oar_op_def_register(def));
  sketch *s = sketch_of("x = <b, 3>; y = median(x)");
  assert_type(s->program, "y", "float32[]");
  assert_error(sketch_try(s, "gradients(y, x)"),
               "median \"y\": a gradient is needed, but median has no VJP");
  assert_listed(s->program, OAR_LIST_OP_TYPES, "median");
  sketch_free(s);
}

TEST(a_users_type_hides_a_built_in_one_but_not_from_the_built_in_rules) {
  define("cos", forward_to, "sum", NULL);
  sketch *s = sketch_of("x = <3>; y = cos(x); gradients(sin(x), x)");
  assert_type(s->program, "y", "float32[]");
  assert_type(s->program, "x@grad", "float32[3]");
  sketch_free(s);
}

static void give_nothing(oar_builder *b, const oar_op *op, oar_value **outputs, void *user) {
  (void)b, (void)op, (void)outputs, (void)user;
}

static void declare_input(oar_builder *b, const oar_op *op, oar_value **outputs, void *user) {
  (void)op, (void)user;
  outputs[0] = oar_input(b, "hidden", OAR_FLOAT32, 0, NULL, NULL);
}

static void double_vjp(oar_builder *b, const oar_vjp_args *args, oar_value **grads, void *user) {
  (void)user;
  grads[0] = OAR_OP(b, "cast", OAR_INPUTS(args->output_grads[0]),
                    OAR_ATTRIBUTES(OAR_STRING("dtype", "float64")));
}

static void scalar_vjp(oar_builder *b, const oar_vjp_args *args, oar_value **grads, void *user) {
  (void)user;
  grads[0] = oar_scalar_like(b, args->inputs[0], 1);
}

static void own_layer(oar_builder *b, const oar_op *op, oar_value **outputs, void *user) {
  (void)user;
  outputs[0] =
      OAR_OP(b, "linear", OAR_INPUTS(oar_op_input(op, 0)), OAR_ATTRIBUTES(OAR_INT("units", 1)));
}

TEST(a_faulty_rule_is_blamed_on_its_op) {
  define("ouroboros", forward_to, "ouroboros", NULL);
  define("silent", give_nothing, NULL, NULL);
  define("declaring", declare_input, NULL, NULL);
  define("layered", own_layer, NULL, NULL);
  define("widening", forward_to, "exp", double_vjp);
  define("shrinking", forward_to, "exp", scalar_vjp);
  sketch *s = sketch_of("x = <3>; a = widening(x); b = shrinking(x)");
  assert_fails(sketch_try(s, "y = ouroboros(x)"), "ouroboros \"y\": ops nest more than 64 deep");
  assert_error(sketch_try(s, "y = silent(x)"),
               "silent \"y\": the rule of silent gave no value for output \"y\"");
  assert_error(sketch_try(s, "y = declaring(x)"),
               "declaring \"y\": a rule can only build ops, so it cannot add this input");
  assert_fails(sketch_try(s, "layered(x)"), "a linear within a rule cannot create its weight");
  assert_error(
      sketch_try(s, "gradients(a, x)"),
      "widening \"a\": the gradient of a float32 value must have that type too, but is float64");
  assert_error(sketch_try(s, "gradients(b, x)"), "shrinking \"b\": cannot sum [] to [3]");
  sketch_free(s);
}

TEST(a_faulty_definition_is_refused_when_it_is_registered) {
  assert_error(oar_op_def_register(unary_def("empty", NULL)),
               "op type \"empty\": needs either a decomposition or a kernel");
  define("twice", forward_to, "exp", NULL);
  oar_op_def *def = unary_def("twice", NULL);
  oar_op_def_set_decomposition(def, forward_to);
  assert_error(oar_op_def_register(def), "op type \"twice\": is registered already");

  def = unary_def("crowded", NULL);
  for (int i = 0; i < 12; i++) oar_op_def_add_input(def, "more", true);
  assert_error(oar_op_def_register(def), "op type \"crowded\": has over 12 inputs or outputs");

  def = unary_def("vague", NULL);
  oar_op_def_add_attribute(def, &(oar_attribute){"size"}, true);
  assert_error(oar_op_def_register(def), "op type \"vague\": attribute \"size\" has no type");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_decomposition_gives_shapes_and_gradients),
      cmocka_unit_test(a_list_of_floats_takes_any_numbers_and_is_saved),
      cmocka_unit_test(a_host_kernel_takes_its_shapes_from_its_like_rule_and_needs_a_vjp),
      cmocka_unit_test(a_users_type_hides_a_built_in_one_but_not_from_the_built_in_rules),
      cmocka_unit_test(a_faulty_rule_is_blamed_on_its_op),
      cmocka_unit_test(a_faulty_definition_is_refused_when_it_is_registered),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
