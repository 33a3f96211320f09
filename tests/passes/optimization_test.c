// What the passes achieve. tests/executor checks that they change no result.
#include "executor/plan.h"
#include "passes/graph/passes.h"
#include "tests/sketch/trial.h"

static const oar_target cpu = {
    .optimize = true,
    .fusion = {.matmul_epilogues = true, .max_epilogue_reduction = 1024, .max_reduced_row = 16384}};

// The plan of a step that fetches "y".
typedef struct {
  sketch *s;
  oar_graph *complete;
  oar_plan *plan;
} compiled;

static compiled compile(const char *text, run_mode which, oar_target target) {
  compiled c = {sketch_of(text)};
  const oar_call call = {
      which == TRAINING,  c.s->feeds.items, c.s->feeds.count, &(oar_fetch){"y"}, 1,
      .all_updates = true};
  assert_ok(oar_complete_graph(c.s->program, &c.s->arena, &c.complete));
  assert_ok(oar_plan_create(c.complete, &call, &target, true, &c.plan));
  return c;
}

static void discard(compiled c) {
  oar_plan_free(c.plan);
  oar_graph_free(c.complete);
  sketch_free(c.s);
}

// Those of inference, but for inputs, states and constants.
static oar_phrase ops_left(const char *text) {
  compiled c = compile(text, INFERENCE, cpu);
  oar_phrase types = {""};
  OAR_EACH (op, c.plan->schedule.graph->ops) {
    oar_op_kind kind = (*op)->def->kind;
    if (kind == OAR_KIND_INPUT || kind == OAR_KIND_STATE || kind == OAR_KIND_CONSTANT) continue;
    types = oar_phrasef("%s%s%s", types.text, *types.text ? " " : "", (*op)->def->type);
  }
  discard(c);
  return types;
}

#define assert_ops(sketch_text, types) assert_string_equal(ops_left(sketch_text).text, types)

// Those that visit at least `least` elements.
static size_t count_kernels(const char *text, run_mode which, oar_target target, int64_t least) {
  compiled c = compile(text, which, target);
  size_t count = 0;
  OAR_EACH (wave, c.plan->schedule.waves) {
    for (const oar_kernel *kernel = wave->kernels; kernel < wave->kernels + wave->count; kernel++) {
      const oar_fused_body *body = oar_kernel_body(kernel);
      if (!body || body->rows * body->columns >= least) count++;
    }
  }
  discard(c);
  return count;
}

#define assert_kernels(text, count) assert_int_equal(count_kernels(text, INFERENCE, cpu, 0), count)

static size_t arena_bytes(const char *text, run_mode which) {
  compiled c = compile(text, which, cpu);
  size_t bytes = c.plan->schedule.arena_bytes;
  discard(c);
  return bytes;
}

TEST(what_no_fetch_needs_is_dropped) {
  assert_ops("x = <3>; dead = log(exp(x)); y = tanh(x); sin(y)", "tanh");
  assert_ops("x = <3, 2>; y = multiply(x, cast(size(exp(x)), dtype=float32))", "multiply");
}

TEST(inference_has_no_dropout_and_no_optimizer) {
  assert_ops("y = sum(dropout(exp(parameter <2, 3>)), axis=1, keepdims=true); adam(sum(y))",
             "exp sum");
}

TEST(equal_computations_are_done_once) {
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
}

TEST(maps_fuse_with_their_views_and_broadcasts) {
  assert_kernels("y = tanh(add(multiply(transpose(<50, 60>), <50>), <60, 1>))", 1);
  assert_kernels("x = <50, 60>; h = exp(x); y = where(greater(h, 1), sin(h), cos(h))", 1);
  assert_kernels("y = exp(slice(flatten(<50, 6, 10>), starts=1, ends=40, steps=2))", 1);
}

TEST(maps_fuse_with_reductions) {
  assert_kernels("y = softmax(scale(<50, 60>, factor=2))", 1);
  assert_kernels("y = sum(exp(<50, 60>), axis=0)", 1);
  assert_kernels(
      "x = <50, 60>; d = subtract(x, mean(x, axis=1, keepdims=true));"
      "y = divide(d, sqrt(mean(multiply(d, d), axis=1, keepdims=true)))",
      1);
}

TEST(a_product_takes_an_epilogue_where_the_device_allows) {
  static const char layer[] = "y = relu(linear(<8, 50, 60>, units=70))";
  assert_kernels(layer, 1);
  assert_int_equal(count_kernels(layer, INFERENCE, (oar_target){.optimize = true}, 0), 2);
}

TEST(a_layer_and_its_dropout_are_one_kernel) {
  const char *layer = "y = dropout(relu(linear(<50, 60>, units=70)))";
  assert_int_equal(count_kernels(layer, TRAINING, cpu, 10), 1);
}

TEST(adam_sweeps_a_parameter_once) {
  // The loss, then the gradient with all three updates.
  assert_int_equal(count_kernels("y = sum(sin(parameter <50, 60>)); adam(y)", TRAINING, cpu, 3000),
                   2);
}

TEST(no_kernel_is_launched_on_nothing) {
  assert_kernels("y = softmax(dropout(linear(<0, 3>, units=2), training=false))", 0);
}

TEST(without_optimisation_each_op_is_a_kernel) {
  const char *chain = "y = tanh(exp(multiply(<50>, 1)))";
  assert_int_equal(count_kernels(chain, INFERENCE, (oar_target){0}, 0), 3);
}

TEST(a_chain_of_products_takes_turns_in_two_buffers) {
  const char *chain = "w = <64, 64>; y = matmul(matmul(matmul(matmul(matmul(w, w), w), w), w), w)";
  assert_int_equal(arena_bytes(chain, INFERENCE), sizeof(float) * 2 * 64 * 64);
}

TEST(a_name_follows_its_value_through_the_passes_and_goes_with_it) {
  compiled c = compile(
      "x = <3>; a = exp(x); b = exp(x); m = negative(x); y = where(is_training(), m, add(a, b))",
      INFERENCE, cpu);
  const oar_graph *graph = c.plan->schedule.graph;
  oar_value *a, *b, *m, *y;
  assert_ok(oar_graph_find(graph, "a", &a));
  assert_ok(oar_graph_find(graph, "b", &b));
  assert_ok(oar_graph_find(graph, "y", &y));
  assert_ptr_equal(a, b);
  assert_string_equal(b->name, "a");
  assert_ptr_equal(y, graph->results.items[0]);
  assert_string_equal(y->op->def->type, "add");
  assert_fails(oar_graph_find(graph, "m", &m), "no value is named");
  discard(c);
}

TEST(the_verifier_notices_a_value_that_is_read_too_early) {
  sketch *s = sketch_of("x = <3>; a = exp(x); b = exp(a)");
  oar_graph *graph = s->b->graph;
  assert_ok(oar_verify_graph(graph));
  graph->ops.items[1]->inputs[0] = graph->ops.items[2]->outputs[0];
  assert_fails(oar_verify_graph(graph), "op 1, exp, reads a value before it is assigned");
  sketch_free(s);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(what_no_fetch_needs_is_dropped),
      cmocka_unit_test(inference_has_no_dropout_and_no_optimizer),
      cmocka_unit_test(equal_computations_are_done_once),
      cmocka_unit_test(constants_with_the_same_bytes_but_other_types_or_shapes_stay_apart),
      cmocka_unit_test(constants_are_folded_unless_the_result_is_large),
      cmocka_unit_test(ops_that_change_nothing_are_dropped),
      cmocka_unit_test(maps_fuse_with_their_views_and_broadcasts),
      cmocka_unit_test(maps_fuse_with_reductions),
      cmocka_unit_test(a_product_takes_an_epilogue_where_the_device_allows),
      cmocka_unit_test(a_layer_and_its_dropout_are_one_kernel),
      cmocka_unit_test(adam_sweeps_a_parameter_once),
      cmocka_unit_test(no_kernel_is_launched_on_nothing),
      cmocka_unit_test(without_optimisation_each_op_is_a_kernel),
      cmocka_unit_test(a_chain_of_products_takes_turns_in_two_buffers),
      cmocka_unit_test(a_name_follows_its_value_through_the_passes_and_goes_with_it),
      cmocka_unit_test(the_verifier_notices_a_value_that_is_read_too_early),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
