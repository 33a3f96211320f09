// Building through oarlock.h: default names, the sticky error, and rollback of failed calls.
#include "framework/ir/graph.h"
#include "tests/framework/programs.h"

TEST(unnamed_ops_are_numbered_by_type) {
  sketch *s = sketch_of("x = <2, 4>; relu_1 = exp(x); relu(relu(x)); split(add(x, 1), sections=2)");
  assert_listed(s->program, OAR_LIST_VALUES,
                "x relu_1 relu_0 relu_2 constant_0 add_0 split_0 split_0:1");
  sketch_free(s);
}

TEST(further_outputs_are_those_of_the_last_op_that_the_user_built) {
  sketch *s = sketch_of("x = <2, 4>; y = dropout(x)");
  oar_value *mask = find(s->program, "y:1");
  assert_ptr_equal(oar_builder_output(s->b, 1), mask);
  assert_null(oar_builder_output(s->b, 2));
  oar_scalar_like(s->b, mask, 1);
  sketch_add(s, "z = <3>; gradients(y, x)");
  assert_fails(sketch_try(s, "x = split(x, sections=2)"), "already given");
  assert_ptr_equal(oar_builder_output(s->b, 1), mask);
  sketch_free(s);
}

TEST(a_builder_keeps_its_first_error_and_does_nothing_until_that_is_taken) {
  sketch *s = sketch_of("x = <2, 4>");
  oar_value *x = find(s->program, "x");
  oar_builder_set_location(s->b, "train.py", 12);
  oar_value *bad = OAR_OP(s->b, "matmul", OAR_INPUTS(x, x), .name = "h");
  assert_null(bad);
  assert_null(OAR_OP(s->b, "relu", OAR_INPUTS(bad)));
  assert_null(OAR_OP(s->b, "relu", OAR_INPUTS(x)));
  assert_null(oar_scalar_like(s->b, bad, 1));
  oar_output(s->b, bad);
  oar_minimize(s->b, bad, NULL);
  assert_error(oar_builder_take_error(s->b),
               "train.py:12: matmul \"h\": [2, 4] x [2, 4]: inner sizes differ");
  assert_listed(s->program, OAR_LIST_VALUES, "x");
  assert_non_null(OAR_OP(s->b, "relu", OAR_INPUTS(x), .name = "h"));
  sketch_free(s);
}

TEST(a_call_that_fails_leaves_nothing_in_the_program) {
  sketch *s = sketch_of("x = <2, 4>; fc.bias = <1>; y:1 = <1>");
  assert_fails(sketch_try(s, "fc = linear(x, units=3)"), "\"fc.bias\" is already given");
  assert_fails(sketch_try(s, "y = dropout(x, generator=noise)"), "\"y:1\" is already given");
  assert_listed(s->program, OAR_LIST_VALUES, "x fc.bias y:1");
  assert_listed(s->program, OAR_LIST_PARAMETERS, "");
  assert_listed(s->program, OAR_LIST_OP_TYPES, "");
  assert_int_equal(find(s->program, "x")->graph->generators.count, 0);

  assert_fails(sketch_try(s, "fc = linear(x, units=3)"), "\"fc.bias\" is already given");
  sketch_add(s, "fc = linear(x, units=3, bias=false); y = exp(x)");
  sketch_free(s);
}

TEST(a_repeated_layer_name_needs_reuse) {
  sketch *s = sketch_of("x = <2, 4>; fc = linear(x, units=4)");
  assert_error(sketch_try(s, "fc = linear(fc, units=4)"),
               "linear \"fc\": linear \"fc\" has this name too; set reuse to share its parameters");
  oar_value *again = OAR_OP(s->b, "linear", OAR_INPUTS(find(s->program, "fc")),
                            OAR_ATTRIBUTES(OAR_INT("units", 4)), .name = "fc", .reuse = true);
  assert_string_equal(oar_value_name(again), "linear_0");
  assert_listed(s->program, OAR_LIST_PARAMETERS, "fc.weight fc.bias");
  sketch_free(s);
}

TEST(a_value_belongs_to_one_program) {
  sketch *s = sketch_of("x = <2>"), *other = sketch_of("x = <2>");
  oar_value *foreign = find(other->program, "x");
  OAR_OP(s->b, "exp", OAR_INPUTS(foreign));
  assert_error(oar_builder_take_error(s->b),
               "exp \"exp_0\": input \"x\" is not a value of this program");
  oar_output(s->b, foreign);
  assert_error(oar_builder_take_error(s->b), "output: the value belongs to another program");
  sketch_free(s);
  sketch_free(other);
}

TEST(a_literal_must_fit_the_other_operand) {
  sketch *s = sketch_of("x = uint8<2>; add(x, 255)");
  assert_error(sketch_try(s, "add(x, 256)"),
               "constant: the number 256 does not fit the other operand's type, uint8");
  assert_fails(sketch_try(s, "add(x, 0.5)"), "the number 0.5 does not fit");
  sketch_free(s);
}

TEST(text_that_a_model_file_could_not_hold_is_refused) {
  sketch *s = sketch_of("x = <2>");
  oar_value *x = find(s->program, "x");
  OAR_OP(s->b, "exp", OAR_INPUTS(x), .name = "caf\xe9");
  assert_fails(oar_builder_take_error(s->b), "UTF-8");
  OAR_OP(s->b, "dropout", OAR_INPUTS(x), OAR_ATTRIBUTES(OAR_STRING("generator", "caf\xe9")));
  assert_fails(oar_builder_take_error(s->b), "UTF-8");
  oar_input(s->b, "y", OAR_FLOAT32, 1, (int64_t[]){-1}, (const char *[]){"caf\xe9"});
  assert_fails(oar_builder_take_error(s->b), "UTF-8");
  OAR_OP(s->b, "exp", OAR_INPUTS(x), .name = "a\tb");
  assert_fails(oar_builder_take_error(s->b), "has a control character");
  sketch_free(s);
}

TEST(dynamic_sizes_have_names) {
  sketch *s = sketch_of("");
  oar_value *x = oar_input(s->b, "x", OAR_FLOAT32, 4, (int64_t[]){-1, -1, -1, 3},
                           (const char *[]){NULL, "time", NULL, NULL});
  assert_string_equal(type_of(x).text, "float32[batch, time, x.shape[2], 3]");
  assert_int_equal(oar_value_size(x, 1), -1);
  assert_string_equal(oar_value_size_name(x, -3), "time");
  assert_int_equal(oar_value_size(x, -1), 3);
  assert_null(oar_value_size_name(x, -1));
  assert_int_equal(oar_value_size(x, 4), -1);
  sketch_free(s);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(unnamed_ops_are_numbered_by_type),
      cmocka_unit_test(further_outputs_are_those_of_the_last_op_that_the_user_built),
      cmocka_unit_test(a_builder_keeps_its_first_error_and_does_nothing_until_that_is_taken),
      cmocka_unit_test(a_call_that_fails_leaves_nothing_in_the_program),
      cmocka_unit_test(a_repeated_layer_name_needs_reuse),
      cmocka_unit_test(a_value_belongs_to_one_program),
      cmocka_unit_test(a_literal_must_fit_the_other_operand),
      cmocka_unit_test(text_that_a_model_file_could_not_hold_is_refused),
      cmocka_unit_test(dynamic_sizes_have_names),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
