// Reading a program's ops back, and renaming its values.
#include "tests/framework/programs.h"

TEST(a_value_leads_to_its_op_and_on_to_inputs_and_parameters) {
  sketch *s = sketch_of("x = <2, 4>; fc = linear(x, units=4); halves = split(fc, sections=2)");
  const oar_op *split = oar_value_op(find(s->program, "halves:1"));
  assert_string_equal(oar_op_type(split), "split");
  assert_ptr_equal(oar_op_output(split, 0), find(s->program, "halves"));
  assert_null(oar_op_output(split, 2));
  assert_null(oar_op_block_result(split, "axis", 0));
  assert_null(oar_op_block_argument(split, "body", 0));
  const oar_op *linear = oar_value_op(oar_op_input(split, 0));
  assert_string_equal(oar_op_type(oar_value_op(oar_op_input(linear, 0))), "input");
  assert_string_equal(oar_op_type(oar_value_op(oar_op_input(linear, 1))), "state");
  sketch_free(s);
}

static void add_slice(oar_builder *b, oar_value *const *arguments, size_t count, void *user) {
  (void)count, (void)user;
  oar_output(b, OAR_OP(b, "add", OAR_INPUTS(arguments[0], arguments[1])));
}

TEST(a_blocks_results_lead_to_its_arguments) {
  sketch *s = sketch_of("total = <4>; xs = <3, 4>");
  const oar_block body = {add_slice};
  const oar_op *scan = oar_value_op(
      OAR_OP(s->b, "scan", OAR_INPUTS(find(s->program, "total"), find(s->program, "xs")),
             OAR_ATTRIBUTES(OAR_BLOCK("body", &body))));
  const oar_op *add = oar_value_op(oar_op_block_result(scan, "body", 0));
  assert_string_equal(oar_op_type(add), "add");
  assert_ptr_equal(oar_op_input(add, 1), oar_op_block_argument(scan, "body", 1));
  assert_null(oar_op_block_argument(scan, "body", 2));
  assert_null(oar_op_block_result(scan, "body", 1));
  sketch_free(s);
}

TEST(renaming_frees_the_old_name_and_keeps_the_order) {
  sketch *s = sketch_of("x = <2, 4>; a = relu(x); b = exp(a)");
  oar_rename(s->b, find(s->program, "a"), "hidden");
  oar_rename(s->b, find(s->program, "b"), "b");
  sketch_add(s, "a = tanh(hidden)");
  assert_listed(s->program, OAR_LIST_VALUES, "x hidden b a");
  assert_fails(sketch_try(s, "hidden = tanh(x)"), "has this name too");
  sketch_free(s);
}

TEST(a_name_that_something_relies_on_is_not_changed) {
  sketch *s = sketch_of("x = <2, 4>; fc = linear(x, units=4); loss = sum(fc)");
  oar_minimize(s->b, find(s->program, "loss"), &(oar_optimizer)OAR_OPTIMIZER_INIT(OAR_SGD));
  const char *const refusals[][3] = {{"x", "y", "an input or a parameter keeps its name"},
                                     {"fc.bias", "y", "an input or a parameter keeps its name"},
                                     {"loss", "y", "is a loss or a metric"},
                                     {"fc", "x", "is already given"}};
  for (size_t i = 0; i < OAR_COUNT(refusals); i++) {
    oar_rename(s->b, find(s->program, refusals[i][0]), refusals[i][1]);
    assert_fails(oar_builder_take_error(s->b), refusals[i][2]);
  }
  oar_rename(s->b, find(s->program, "fc"), "y");
  assert_listed(s->program, OAR_LIST_VALUES, "x fc.weight fc.bias y loss");
  sketch_free(s);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_value_leads_to_its_op_and_on_to_inputs_and_parameters),
      cmocka_unit_test(a_blocks_results_lead_to_its_arguments),
      cmocka_unit_test(renaming_frees_the_old_name_and_keeps_the_order),
      cmocka_unit_test(a_name_that_something_relies_on_is_not_changed),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
