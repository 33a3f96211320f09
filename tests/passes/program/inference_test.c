// The inference form as a program of its own.
#include <string.h>

#include "tests/framework/programs.h"
#include "tests/sketch/trial.h"

// Puts the inference form, saved and read back, in the place of the sketch's program.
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

TEST(it_keeps_every_name_and_open_size_but_draws_and_updates_nothing) {
  sketch *s = sketch_of(
      "x = <b, 3>; h = linear(x, units=2); y = dropout(h); loss = sum(y); adam(loss);"
      "update(buffer <>, loss)");
  oar_output(s->b, find(s->program, "y"));
  name_listing names = listed(s->program, OAR_LIST_VALUES);
  export_for_inference(s);
  for (char *rest = names.text, *name; (name = strsep(&rest, " "));) find(s->program, name);
  assert_type(s->program, "y", "float32[b, 2]");
  assert_listed(s->program, OAR_LIST_OUTPUTS, "y");
  assert_listed(s->program, OAR_LIST_OPTIMIZERS, "");
  name_listing types = listed(s->program, OAR_LIST_OP_TYPES);
  assert_contains(types.text, "linear");
  const char *const gone[] = {"dropout", "draw", "is_training", "update"};
  for (size_t i = 0; i < OAR_COUNT(gone); i++) assert_null(strstr(types.text, gone[i]));
  sketch_free(s);
}

TEST(its_training_steps_are_the_originals_inference) {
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

static char *passes_of_inference(sketch *s) {
  oar_inspect_options options = OAR_INSPECT_OPTIONS_INIT;
  options.stage = "passes";
  options.inference = true;
  char *text = NULL;
  assert_ok(oar_program_inspect(s->program, &options, &text));
  const char *from = strstr(text, "delete_dropout"), *to = strstr(text, "decompose");
  char *report = oar_arena_printf(&s->arena, "%.*s", (int)(to - from), from);
  oar_free(text);
  return report;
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
  const char *report = passes_of_inference(s);
  assert_contains(report, "-4 dropout");
  assert_contains(report, "+2 scale");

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
  assert_contains(passes_of_inference(s), "-2 dropout");
  for (int exported = 0; exported < 2; exported++) {
    if (exported) export_for_inference(s);
    trial t = trial_start(s, tested_setup());
    snapshot before = trial_snapshot(t);
    assert_infer(t, "y = [2, 4]");
    assert_true(same_snapshot(trial_snapshot(t), before));
    oar_executor_free(t.executor);
  }
  assert_null(strstr(passes_of_inference(s), " dropout"));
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
      cmocka_unit_test(it_keeps_every_name_and_open_size_but_draws_and_updates_nothing),
      cmocka_unit_test(its_training_steps_are_the_originals_inference),
      cmocka_unit_test(dropout_that_is_forced_on_keeps_its_stream),
      cmocka_unit_test(
          dropouts_are_deleted_when_chained_shared_and_fetched_with_their_inputs_and_masks),
      cmocka_unit_test(dropouts_are_deleted_within_nested_blocks),
      cmocka_unit_test(an_exported_dropout_leaves_only_a_name_or_a_scale),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
