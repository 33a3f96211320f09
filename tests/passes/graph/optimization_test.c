// Checks that the graph passes remove the ops that they should. tests/executor checks that they
// change no result.
#include "tests/passes/planned_sketch.h"

// Returns the types of the ops that an inference step computes, in order. Inputs, states and
// constants are left out.
static oar_phrase optimized_op_types(const char *text) {
  planned_sketch planned = plan_sketch(text, INFERENCE, fusing_target);
  oar_phrase types = {""};
  OAR_EACH (op, planned.plan->schedule.graph->ops) {
    oar_op_kind kind = (*op)->def->kind;
    if (kind == OAR_KIND_INPUT || kind == OAR_KIND_STATE || kind == OAR_KIND_CONSTANT) continue;
    types = oar_phrasef("%s%s%s", types.text, *types.text ? " " : "", (*op)->def->type);
  }
  planned_sketch_free(planned);
  return types;
}

#define assert_ops(source, types) assert_string_equal(optimized_op_types(source).text, types)

TEST(dead_code_is_eliminated) {
  assert_ops("x = <3>; dead = log(exp(x)); y = tanh(x); sin(y)", "tanh");
  assert_ops("x = <3, 2>; y = multiply(x, cast(size(exp(x)), dtype=float32))", "multiply");
}

TEST(inference_has_no_dropout_and_no_optimizer) {
  assert_ops("y = sum(dropout(exp(parameter <2, 3>)), axis=1, keepdims=true); adam(sum(y))",
             "exp sum");
}

TEST(common_subexpressions_are_eliminated) {
  assert_ops("x = <3>; y = add(exp(add(x, 1)), exp(add(x, 1)))", "add exp add");
  assert_ops("x = <3>; y = add(exp(add(x, 1)), exp(add(x, 2)))", "add exp add exp add");
  assert_ops("y = add(exp(<3>), exp(<3>))", "exp exp add");
}

TEST(constants_with_the_same_bytes_but_other_types_or_shapes_stay_apart) {
  assert_ops(
      "x = <2, 2>; y = add(add(x, constant(value=float32<2, 1> 0)), "
      "add(x, constant(value=float32<1, 2> 0)))",
      "add add add");
  assert_ops("y = add(add(<2>, 0), cast(add(int32<2>, 0), dtype=float32))", "add add cast add");
}

TEST(constants_are_folded_unless_the_result_is_large) {
  assert_ops("y = add(<3>, exp(cast(arange(start=3), dtype=float32)))", "add");
  assert_ops("y = add(int64<5000>, arange(start=5000))", "arange add");
}

TEST(ops_that_change_nothing_are_dropped) {
  assert_ops("y = exp(scale(identity(reshape(flatten(<2, 3, 4>), shape=[2, 3, 4]))))", "exp");
  assert_ops("y = exp(cast(cast(<3>, dtype=float64), dtype=float32))", "exp");
  assert_ops("y = exp(cast(cast(<3>, dtype=float16), dtype=float32))", "cast cast exp");
  assert_ops("y = power(<3>, 2)", "multiply");
  assert_ops("y = exp(concat(<3>))", "exp");
  assert_ops("y = divide(divide(<3>, 8), 3)", "multiply divide");
}

TEST(names_follow_merged_values_and_are_dropped_with_dead_ones) {
  planned_sketch planned = plan_sketch(
      "x = <3>; a = exp(x); b = exp(x); m = negative(x); y = where(is_training(), m, add(a, b))",
      INFERENCE, fusing_target);
  const oar_graph *graph = planned.plan->schedule.graph;
  oar_value *a, *b, *m, *y;
  assert_ok(oar_graph_find(graph, "a", &a));
  assert_ok(oar_graph_find(graph, "b", &b));
  assert_ok(oar_graph_find(graph, "y", &y));
  assert_ptr_equal(a, b);
  assert_string_equal(b->name, "a");
  assert_ptr_equal(y, graph->results.items[0]);
  assert_string_equal(y->op->def->type, "add");
  assert_fails(oar_graph_find(graph, "m", &m), "no value is named");
  planned_sketch_free(planned);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(dead_code_is_eliminated),
      cmocka_unit_test(inference_has_no_dropout_and_no_optimizer),
      cmocka_unit_test(common_subexpressions_are_eliminated),
      cmocka_unit_test(constants_with_the_same_bytes_but_other_types_or_shapes_stay_apart),
      cmocka_unit_test(constants_are_folded_unless_the_result_is_large),
      cmocka_unit_test(ops_that_change_nothing_are_dropped),
      cmocka_unit_test(names_follow_merged_values_and_are_dropped_with_dead_ones),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
