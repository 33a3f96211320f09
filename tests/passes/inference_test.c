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

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(it_keeps_every_name_and_open_size_but_draws_and_updates_nothing),
      cmocka_unit_test(its_training_steps_are_the_originals_inference),
      cmocka_unit_test(dropout_that_is_forced_on_keeps_its_stream),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
