// Checks oar_program_for_inference(), and the deletion of dropouts that it shares with the
// delete_dropout pass.
#include <string.h>

#include "framework/ir/block.h"
#include "passes/graph/passes.h"
#include "passes/program/complete_graph.h"
#include "tests/framework/programs.h"
#include "tests/sketch/trial.h"

// Replaces the sketch's program by its export for inference, after saving that and reading it back.
static void export_for_inference(sketch *s) {
  oar_program *inference = NULL;
  char *text = NULL;
  size_t size = 0;
  assert_ok(oar_program_for_inference(s->program, &inference));
  oar_program_free(s->program);
  assert_ok(oar_program_serialize(inference, OAR_FORMAT_TEXT, &text, &size));
  oar_program_free(inference);
  s->program = parse(text);
  s->b = oar_program_builder(s->program);
  oar_free(text);
}

TEST(an_export_keeps_every_name_and_dynamic_size_but_has_no_draw_or_update) {
  sketch *s = sketch_of(
      "x = <b, 3>; h = linear(x, units=2); y = dropout(h); loss = sum(y); adam(loss);"
      "update(buffer <>, loss)");
  oar_output(s->b, find(s->program, "y"));
  name_listing names = listed(s->program, OAR_LIST_VALUES);
  export_for_inference(s);
  for (char *rest = names.text; rest;) find(s->program, strsep(&rest, " "));
  assert_type(s->program, "y", "float32[b, 2]");
  assert_listed(s->program, OAR_LIST_OUTPUTS, "y");
  assert_listed(s->program, OAR_LIST_OPTIMIZERS, "");
  name_listing types = listed(s->program, OAR_LIST_OP_TYPES);
  assert_contains(types.text, "linear");
  const char *const gone[] = {"dropout", "draw", "is_training", "update"};
  for (size_t i = 0; i < OAR_COUNT(gone); i++) assert_null(strstr(types.text, gone[i]));
  sketch_free(s);
}

TEST(an_exports_training_step_gives_what_the_original_infers) {
  sketch *s = sketch_of("");
  SKETCH_SIZE(s, 'b') = 2;
  sketch_add(
      s,
      "x = <b> 8; y = dropout(x, p=0.25, mode=downscale_in_infer); z = dropout(x);"
      "gradients(y, x); asked = is_training(); h = linear(reshape(x, shape=[1, 2]), units=2)");
  trial original = trial_start(s, tested_setup());
  oar_tensor h = trial_fetch(original, INFERENCE, "h");
  oar_executor_free(original.executor);

  export_for_inference(s);
  trial t = trial_start(s, tested_setup());
  assert_step(t,
              "y = [6, 6]; z = [8, 8]; z:1 = uint8[1, 1]; x@grad = [0.75, 0.75]; asked = bool 0");
  assert_true(tensors_agree("h", trial_fetch(t, TRAINING, "h"), h, 0, 0));
  trial_end(t);
}

TEST(dropout_that_is_forced_on_keeps_its_stream) {
  sketch *s = sketch_of("y = dropout(<64> 1, training=true)");
  trial original = trial_start(s, tested_setup());
  oar_tensor y = trial_fetch(original, INFERENCE, "y");
  oar_executor_free(original.executor);
  export_for_inference(s);
  trial t = trial_start(s, tested_setup());
  assert_true(tensors_agree("y", trial_fetch(t, INFERENCE, "y"), y, 0, 0));
  trial_end(t);
}

// Counts the ops of a type, including those in blocks.
static size_t count_ops(oar_op *const *ops, size_t op_count, const char *type) {
  size_t count = 0;
  for (size_t i = 0; i < op_count; i++) {
    if (strcmp(ops[i]->def->type, type) == 0) count++;
    for (size_t k = 0; k < oar_attribute_count(ops[i]->def); k++) {
      const oar_subgraph *block = oar_subgraph_of(&ops[i]->attributes[k]);
      if (block) count += count_ops(block->ops.items, block->ops.count, type);
    }
  }
  return count;
}

// Asserts how many ops of a type the program's outputs need, before and after the delete_dropout
// pass.
static void assert_counts_around_pass(sketch *s, const char *type, size_t before, size_t after) {
  oar_graph *graph = NULL;
  assert_ok(oar_complete_graph(s->program, true, &s->arena, &graph));
  const oar_pass_context context = {.call = &(oar_call){.training = false}};
  assert_ok(oar_dce_pass(&graph, &context));
  assert_int_equal(count_ops(graph->ops.items, graph->ops.count, type), before);
  assert_ok(oar_delete_dropout_pass(&graph, &context));
  assert_int_equal(count_ops(graph->ops.items, graph->ops.count, type), after);
  oar_graph_free(graph);
}

TEST(dropouts_are_deleted_when_chained_shared_and_fetched_with_their_inputs_and_masks) {
  static const char expected[] =
      "x = [[8, 16]]; a = [[8, 16]]; b = [[6, 12]]; c = [[6, 12]]; d = [[3, 6]]; y = [[23, 46]];"
      "a:1 = uint8[[1, 1]]; b:1 = uint8[[1]]; e = [[6, 12]]";
  sketch *s = sketch_of(
      "x = [[8, 16]]; a = dropout(x); b = dropout(a, p=0.25, axis=0, mode=downscale_in_infer);"
      "c = dropout(b, p=1); d = dropout(c, mode=downgrade_in_infer); y = add_n(a, b, c, d);"
      "e = dropout(x, float32 0.25, mode=downscale_in_infer); forced = dropout(d, training=true)");
  oar_output(s->b, find(s->program, "a"));
  oar_output(s->b, find(s->program, "y"));
  oar_output(s->b, find(s->program, "forced"));
  assert_counts_around_pass(s, "dropout", 5, 1);
  assert_counts_around_pass(s, "scale", 0, 2);

  for (int exported = 0; exported < 2; exported++) {
    if (exported) export_for_inference(s);
    trial t = trial_start(s, tested_setup());
    assert_infer(t, expected);
    assert_infer(t, "a = [[8, 16]]");
    oar_executor_free(t.executor);
  }
  assert_listed(s->program, OAR_LIST_OUTPUTS, "a y forced");
  sketch_free(s);
}

TEST(dropouts_are_deleted_within_nested_blocks) {
  sketch *s = sketch_of(
      "go = bool 1; y = scan([8, 16], <2, 2> 0, body={h, u ->"
      "  if(go, then_branch={-> dropout(dropout(h), mode=downscale_in_infer)}, else_branch={-> "
      "u})})");
  oar_output(s->b, find(s->program, "y"));
  assert_counts_around_pass(s, "dropout", 2, 0);
  for (int exported = 0; exported < 2; exported++) {
    if (exported) export_for_inference(s);
    trial t = trial_start(s, tested_setup());
    snapshot before = trial_snapshot(t);
    assert_infer(t, "y = [2, 4]");
    assert_true(same_snapshot(trial_snapshot(t), before));
    oar_executor_free(t.executor);
  }
  assert_counts_around_pass(s, "dropout", 0, 0);
  sketch_free(s);
}

TEST(an_exported_dropout_leaves_only_a_name_or_a_scale) {
  oar_program *program = parse(
      "input { name: 'x' shape: [-1, 3] } op { type: 'dropout' input: 'x' output: 'a' }"
      "op { type: 'dropout' input: 'a' output: 'b' attr { name: 'mode' s: 'downscale_in_infer' } "
      "}");
  oar_program *inference = NULL;
  assert_ok(oar_program_for_inference(program, &inference));
  assert_listed(inference, OAR_LIST_OP_TYPES, "identity scale");
  oar_program_free(inference);
  oar_program_free(program);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(an_export_keeps_every_name_and_dynamic_size_but_has_no_draw_or_update),
      cmocka_unit_test(an_exports_training_step_gives_what_the_original_infers),
      cmocka_unit_test(dropout_that_is_forced_on_keeps_its_stream),
      cmocka_unit_test(
          dropouts_are_deleted_when_chained_shared_and_fetched_with_their_inputs_and_masks),
      cmocka_unit_test(dropouts_are_deleted_within_nested_blocks),
      cmocka_unit_test(an_exported_dropout_leaves_only_a_name_or_a_scale),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
