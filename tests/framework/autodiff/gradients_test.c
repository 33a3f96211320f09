// oar_gradients(): what it names the gradients, and which ops it builds for them.
#include "tests/framework/programs.h"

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
      cmocka_unit_test(gradients_are_named_after_their_values),
      cmocka_unit_test(a_gradient_that_passes_through_unchanged_has_a_name_of_its_own),
      cmocka_unit_test(no_gradient_is_made_where_none_flows),
      cmocka_unit_test(backward_builds_only_what_the_wanted_gradients_need),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
