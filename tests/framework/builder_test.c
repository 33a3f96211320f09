// Building through oarlock.h: names, errors that leave nothing behind, and gradients' names.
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

TEST(open_sizes_have_names) {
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

TEST(gradients_are_named_after_their_values) {
  sketch *s = sketch_of("x = <b, 3>; w = parameter <3>; y = multiply(x, w); gradients(y, x, w)");
  assert_type(s->program, "x@grad", "float32[b, 3]");
  assert_type(s->program, "w@grad", "float32[3]");
  sketch_add(s, "gradients(y, x); gradients(w@grad, x); gradients(multiply(x@grad, x@grad), w)");
  assert_type(s->program, "x@grad_2", "float32[b, 3]");
  assert_type(s->program, "w@grad_1", "float32[3]");
  sketch_free(s);
}

TEST(a_gradient_that_passes_through_unchanged_has_a_name_of_its_own) {
  sketch *s = sketch_of("a = <3>; b = <3>; seed = <3>; y = add(a, b)");
  oar_value *xs[] = {find(s->program, "a"), find(s->program, "b")}, *gradients[2];
  oar_gradients(s->b, find(s->program, "y"), find(s->program, "seed"), xs, 2, NULL, 0, gradients);
  assert_string_equal(oar_value_name(gradients[0]), "a@grad");
  assert_string_equal(oar_value_name(gradients[1]), "b@grad");
  sketch_free(s);
}

TEST(no_gradient_is_made_where_none_flows) {
  sketch *s = sketch_of("a = <3>; b = <3>; h = exp(a); y = add(h, floor(stop_gradient(b)))");
  assert_null(sketch_add(s, "gradients(y, b)"));
  oar_value *a = find(s->program, "a"), *h = find(s->program, "h"), *gradient = a;
  oar_gradients(s->b, find(s->program, "y"), NULL, &a, 1, &h, 1, &gradient);
  assert_ok(oar_builder_take_error(s->b));
  assert_null(gradient);
  assert_error(sketch_try(s, "n = int64<3>; gradients(y, n)"),
               "gradients \"y\": \"n\" is int64, and only floating values have gradients");
  sketch_free(s);
}

TEST(backward_builds_only_what_the_wanted_gradients_need) {
  sketch *s = sketch_of("x = <2, 3>; w = <3, 4>; gradients(matmul(exp(x), w), w)");
  assert_listed(s->program, OAR_LIST_OP_TYPES, "exp matmul constant broadcast_to transpose matmul");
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
      cmocka_unit_test(open_sizes_have_names),
      cmocka_unit_test(gradients_are_named_after_their_values),
      cmocka_unit_test(a_gradient_that_passes_through_unchanged_has_a_name_of_its_own),
      cmocka_unit_test(no_gradient_is_made_where_none_flows),
      cmocka_unit_test(backward_builds_only_what_the_wanted_gradients_need),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
