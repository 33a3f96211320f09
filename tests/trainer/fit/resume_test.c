// Runs that stop and resume, keep their best checkpoint, or start from other weights.
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "tests/trainer/fixtures.h"

typedef struct {
  const char *model, *out, *devices;
  uint64_t seed;
  int64_t steps, batch_size, eval_every, checkpoint_every, patience;
  const char *best_by;
  bool resume;
  oar_report_callback *on_progress, *on_metrics;
  void *user;
} run;

static oar_fit_result result;

#define FIT(...) fit((run){__VA_ARGS__})

static oar_error *fit(run r) {
  oar_program *program;
  const char *model = r.model ? r.model : fixture_classifier;
  assert_ok(oar_program_parse(model, strlen(model), OAR_FORMAT_TEXT, "model.pbtxt", &program));
  oar_executor_options executor_options = OAR_EXECUTOR_OPTIONS_INIT;
  executor_options.devices = r.devices;
  executor_options.seed = r.seed;
  executor_options.threads = 1;
  oar_executor *executor;
  assert_ok(oar_executor_create(program, &executor_options, &executor));
  oar_training training = OAR_TRAINING_INIT;
  oar_program_get_training(program, &training);
  training.epochs = 0;
  training.steps = r.steps;
  if (r.batch_size) training.batch_size = r.batch_size;
  training.eval_every = r.eval_every;
  training.checkpoint_every = r.checkpoint_every;
  training.patience = r.patience;
  training.best_by = r.best_by;
  result = (oar_fit_result)OAR_FIT_RESULT_INIT;
  oar_fit_options options = OAR_FIT_OPTIONS_INIT;
  options.training = &training;
  options.out_dir = r.out;
  options.resume = r.resume;
  options.overwrite = !r.resume;
  options.on_progress = r.on_progress;
  options.on_metrics = r.on_metrics;
  options.user = r.user;
  options.result = &result;
  oar_error *error = oar_executor_fit(executor, &options);
  oar_executor_free(executor);
  oar_program_free(program);
  return error;
}

// Returns the classifier with one piece of text replaced. The result lasts until the next call.
static const char *changed(const char *old, const char *new) {
  static char model[2048];
  const char *at = strstr(fixture_classifier, old);
  assert_non_null(at);
  snprintf(model, sizeof model, "%.*s%s%s", (int)(at - fixture_classifier), fixture_classifier, new,
           at + strlen(old));
  return model;
}

static bool file_is_same(const char *first, const char *second, const char *file) {
  return fixture_files_are_equal(oar_phrasef("%s/%s", first, file).text,
                                 oar_phrasef("%s/%s", second, file).text);
}

static void assert_same_run(const char *first, const char *second) {
  assert_true(file_is_same(first, second, "metrics.jsonl"));
  assert_true(fixture_checkpoints_agree(first, second));
}

static double saved_number(const char *checkpoint, const char *name) {
  oar_program *program;
  assert_ok(oar_program_load_checkpoint(checkpoint, &program));
  oar_executor *executor;
  assert_ok(oar_executor_create(program, NULL, &executor));
  assert_ok(oar_executor_load(executor, checkpoint));
  oar_fetch fetch = {.name = name};
  assert_ok(oar_executor_read_state(executor, &fetch));
  double number;
  assert_ok(oar_convert(fetch.dtype, fetch.result, OAR_FLOAT64, &number, 1));
  oar_executor_free(executor);
  oar_program_free(program);
  return number;
}

// ---- Resuming -----------------------------------------------------------------------------------

TEST(a_limit_raised_after_any_step_gives_the_uninterrupted_run) {
  // This model draws random numbers in evaluation too, so an evaluation that the uninterrupted run
  // never makes must leave no trace.
  const char *model = changed("f: 0.25 }", "f: 0.25 } attr { name: 'training' b: true }");
  assert_ok(FIT(model, "whole", "cpu,cpu", .steps = 10));
  for (int64_t steps = 1; steps <= 10; steps++) {
    assert_ok(FIT(model, "parts", "cpu,cpu", .steps = steps));
    assert_ok(FIT(model, "parts", "cpu,cpu", .steps = 10, .resume = true));
    assert_int_equal(result.first_step, steps);
    assert_same_run("parts", "whole");
  }
  assert_ok(FIT(model, "parts", "cpu,cpu", .steps = 2, .resume = true));
  assert_int_equal(result.step, 10);
  assert_same_run("parts", "whole");
}

static bool stop(const oar_report *report, void *user) {
  (void)report, (void)user;
  return false;
}

static bool stop_in_evaluation(const oar_report *report, void *user) {
  if (report->step == 1 && strcmp(report->split, "train") == 0) return true;
  return stop(report, user);
}

TEST(a_run_that_is_stopped_before_its_lines_writes_them_when_resumed) {
  assert_ok(FIT(.out = "whole", .steps = 3, .eval_every = 1));
  assert_ok(FIT(.out = "parts", .steps = 3, .eval_every = 1, .on_progress = stop));
  assert_string_equal(fixture_schedule("parts").text, "");
  // The first batch of a resumed run always shows progress.
  assert_ok(FIT(.out = "parts", .steps = 3, .eval_every = 1, .resume = true,
                .on_progress = stop_in_evaluation));
  assert_string_equal(fixture_schedule("parts").text, "");
  assert_ok(FIT(.out = "parts", .steps = 3, .eval_every = 1, .resume = true));
  assert_same_run("parts", "whole");
  assert_true(file_is_same("parts", "whole", "checkpoint.safetensors"));
}

TEST(other_replicas_resume_with_the_same_batches_and_masks) {
  assert_ok(FIT(.out = "whole", .steps = 8));
  assert_ok(FIT(.out = "parts", .devices = "cpu,cpu", .steps = 3));
  assert_ok(FIT(.out = "parts", .devices = "cpu,cpu,cpu", .steps = 8, .resume = true));
  for (size_t line = 0; line < 4; line++) {
    assert_near(fixture_metric("parts", line, "loss"), fixture_metric("whole", line, "loss"), 1e-5);
  }
}

TEST(a_learning_rate_schedule_resumes_where_it_was) {
  static const char model[] =
      "input { name: 'x' shape: [-1, 4] } parameter { name: 'w' value { dtype: FLOAT64 floats: 0 } "
      "}"
      "training { loss: 'w' train_data { input: 'x' file: 'x.npy' }"
      "  optimizer { type: SGD learning_rate: 1 schedule { type: COSINE steps: 8 } } }";
  double w[3];
  for (int i = 0; i < 3; i++) {
    assert_ok(FIT(model, "cosine", .steps = 4 + i, .resume = true));
    w[i] = saved_number("cosine/checkpoint.safetensors", "w");
  }
  assert_near(w[0] - w[1], 0.5, 1e-6);
  assert_near(w[1] - w[2], 0.308658, 1e-6);
}

static void assert_refused(run r, const char *message) {
  r.out = "kept";
  r.steps = 8;
  r.resume = true;
  assert_fails(fit(r), message);
  assert_same_run("kept", "copy");
}

TEST(another_model_setting_or_data_set_is_refused_by_name) {
  assert_ok(FIT(.out = "kept", .steps = 5));
  assert_ok(FIT(.out = "copy", .steps = 5));
  assert_refused(
      (run){.model = changed("0.25", "0.5")},
      "cannot resume: the model has changed: it had `op { type: \"dropout\" input: \"h\" "
      "output: \"d\" attr { name: \"p\" f: 0.25 } }` where it now has `op { ");
  assert_refused((run){.model = changed("i: 8", "i: 9")}, "name: \"units\" i: 9 } }`");
  assert_refused((run){.model = changed("ADAM", "ADAMW")},
                 "where it now has `optimizer { type: ADAMW");
  assert_refused((run){.model = changed("0.05", "0.1")},
                 "optimizer.learning_rate was 0.05, and is now 0.1");
  assert_refused((run){.model = changed("metric: 'accuracy'", "")},
                 "was \"accuracy\", and is now absent");
  assert_refused((run){.model = changed("epochs: 2", "precision: BFLOAT16")},
                 "precision was float32, ");
  assert_refused((run){.seed = 1}, "seed was 0, and is now 1");
  assert_refused((run){.batch_size = 10}, "batch_size was 16, and is now 10");
  assert_refused((run){.best_by = "max:accuracy"}, "best_by was min:loss, and is now max:accuracy");

  fixture_data data = fixture_make_data(), original = data;
  data.x[49][3] += 1;
  fixture_write_project(&data);
  assert_refused((run){0}, "the training data has changed: input \"x\" was ");
  fixture_write_project(&original);
  fixture_save(FEED("eval_label.npy", OAR_INT64, data.label + 1, FIXTURE_EVAL_ROWS));
  assert_refused((run){0}, "the evaluation data has changed: input \"label\" was ");
  fixture_write_project(&original);
  assert_ok(FIT(
      changed("output: 'logits'\ntraining {", "output: 'logits' name: 'new' training { seed: 4"),
      "kept", .steps = 8, .resume = true));
}

TEST(resuming_without_a_checkpoint_starts_only_the_same_run_again) {
  assert_ok(FIT(.out = "whole", .steps = 8));
  assert_ok(FIT(.out = "fresh", .steps = 8, .resume = true));
  assert_int_equal(unlink("fresh/checkpoint.safetensors"), 0);
  assert_fails(FIT(.out = "fresh", .steps = 8, .resume = true),
               "fresh holds another run's best.safetensors, but no checkpoint");
  assert_int_equal(unlink("fresh/best.safetensors"), 0);
  assert_fails(FIT(.out = "fresh", .seed = 1, .steps = 8, .resume = true),
               "fresh holds another run's metrics.jsonl, but no checkpoint");
  assert_ok(FIT(.out = "fresh", .steps = 8, .resume = true));
  assert_same_run("fresh", "whole");

  oar_executor *executor = fixture_executor(fixture_classifier, 0);
  assert_ok(oar_executor_save(executor, "state.safetensors"));
  oar_executor_free(executor);
  assert_int_equal(rename("state.safetensors", "fresh/checkpoint.safetensors"), 0);
  assert_fails(FIT(.out = "fresh", .resume = true), "it was not saved by a training run");
  assert_fails(FIT(.resume = true), "to resume a run, name its folder");
}

TEST(lines_after_the_checkpoint_and_a_torn_line_are_dropped) {
  assert_ok(FIT(.out = "whole", .steps = 12));
  oar_text lines = testing_read("whole/metrics.jsonl");
  size_t kept = (size_t)(strstr(lines.data, "{\"step\": 8") - lines.data);
  const size_t sizes[] = {kept + 9, lines.size - 9};
  for (size_t i = 0; i < OAR_COUNT(sizes); i++) {
    assert_ok(FIT(.out = "parts", .steps = 5));
    testing_write("parts/metrics.jsonl", lines.data, sizes[i]);
    assert_ok(FIT(.out = "parts", .steps = 12, .resume = true));
    assert_same_run("parts", "whole");
  }
  oar_text_free(&lines);
  testing_write_text("parts/metrics.jsonl", "step,loss\n");
  assert_fails(FIT(.out = "parts", .steps = 12, .resume = true), "metrics.jsonl: line 1: ");
}

static bool try_the_same_folder(const oar_report *report, void *tries) {
  ++*(int *)tries;
  assert_fails(FIT(.out = "busy", .resume = report->step > 4), "busy is in use by a run");
  return true;
}

TEST(a_folder_is_locked_against_its_own_process_too) {
  int tries = 0;
  assert_ok(FIT(.out = "busy", .steps = 8, .on_metrics = try_the_same_folder, .user = &tries));
  assert_int_equal(tries, 4);
  assert_ok(FIT(.out = "busy", .steps = 9, .resume = true));
}

// ---- A weight that falls by 1 at each step, from `start` ----------------------------------------

static const char *falling(const char *start, const char *ops) {
  static char model[1024];
  snprintf(model, sizeof model,
           "input { name: 'x' shape: [-1, 4] } parameter { name: 'w' value { floats: %s } } %s "
           "training { metric: 'm' loss: 'loss' optimizer { type: SGD learning_rate: 1 }"
           "  train_data { input: 'x' file: 'x.npy' } eval_data { input: 'x' file: 'x.npy' } }",
           start, ops);
  return model;
}

TEST(the_best_checkpoint_and_early_stopping_follow_the_chosen_metric) {
  // After steps 1, 2, 3, ... m is 2, 1, 0, 1, 2, ...
  const char *model = falling("3",
                              "op { type: 'identity' input: 'w' output: 'loss' }"
                              "op { type: 'abs' input: 'w' output: 'm' }");
  assert_ok(FIT(model, "early", .steps = 100, .eval_every = 1, .best_by = "min:m", .patience = 2));
  assert_true(result.ran_out_of_patience && result.step == 5 && result.best_step == 3);
  assert_near(saved_number("early/best.safetensors", "w"), 0, 0);
  assert_near(saved_number("early/checkpoint.safetensors", "w"), -2, 0);

  for (int64_t steps = 1; steps <= 6; steps++) {
    assert_ok(FIT(model, "parts", .steps = steps, .eval_every = 1, .best_by = "min:m",
                  .patience = 2, .resume = steps > 1));
  }
  assert_same_run("parts", "early");
  assert_true(file_is_same("parts", "early", "best.safetensors"));
  assert_ok(FIT(model, "parts", .steps = 100, .eval_every = 1, .best_by = "min:m", .patience = 4,
                .resume = true));
  assert_int_equal(result.step, 7);

  assert_ok(FIT(model, "most", .steps = 5, .eval_every = 1, .best_by = "max:m"));
  assert_true(result.best_step == 1 && result.best_value == 2 && !result.ran_out_of_patience);
  assert_ok(FIT(model, "by_loss", .steps = 5, .eval_every = 2));
  assert_near(saved_number("by_loss/best.safetensors", "w"), -2, 0);
  assert_fails(FIT(model, .best_by = "m"),
               "higher or lower is better, with \"max:m\" or \"min:m\"");
  assert_fails(FIT(.best_by = "max:acuracy"), "did you mean \"accuracy\"?");
}

TEST(a_loss_or_weight_that_is_not_finite_leaves_the_last_good_checkpoint) {
  // w + 0 * log(w): the loss of step 6 is not finite.
  const char *model =
      falling("4.5",
              "op { type: 'log' input: 'w' output: 'm' }"
              "op { type: 'scale' input: 'm' output: 'z' attr { name: 'factor' f: 0 } }"
              "op { type: 'add' input: ['w', 'z'] output: 'loss' }");
  assert_fails(FIT(model, "nan", .steps = 9, .checkpoint_every = 2, .eval_every = 100),
               "is not finite (at step 6); nan/checkpoint.safetensors holds step 4");
  assert_near(saved_number("nan/checkpoint.safetensors", "w"), 0.5, 0);

  // w + 0 * sqrt(w): at w = 0 the loss is finite, but not its gradient.
  model = falling("3",
                  "op { type: 'sqrt' input: 'w' output: 'm' }"
                  "op { type: 'scale' input: 'm' output: 'z' attr { name: 'factor' f: 0 } }"
                  "op { type: 'add' input: ['w', 'z'] output: 'loss' }");
  assert_fails(FIT(model, "nan", .steps = 9, .checkpoint_every = 2, .eval_every = 100),
               "\"w\" is no longer finite after step 4; nan/checkpoint.safetensors holds step 2");
  assert_near(saved_number("nan/checkpoint.safetensors", "w"), 1, 0);
}

// ---- Other weights ------------------------------------------------------------------------------

static double first_of(oar_executor *executor, const char *name) {
  oar_fetch fetch = {.name = name};
  assert_ok(oar_executor_read_state(executor, &fetch));
  double number;
  assert_ok(oar_convert(fetch.dtype, fetch.result, OAR_FLOAT64, &number, 1));
  return number;
}

TEST(a_head_of_another_size_is_an_error_unless_loading_is_partial) {
  static const char path[] = "trained/checkpoint.safetensors";
  assert_ok(FIT(.out = "trained", .steps = 4));
  oar_executor *executor = fixture_executor(changed("i: 3", "i: 4"), 0);
  oar_text before = fixture_state(executor);
  assert_fails(oar_executor_load_weights(executor, path, false, NULL),
               "\"head.weight\" is float32 [3, 8] in the file, but float32 [4, 8] in the model");
  assert_true(fixture_state_is(executor, &before));
  oar_text_free(&before);

  double head = first_of(executor, "head.weight");
  char *report;
  assert_ok(oar_executor_load_weights(executor, path, true, &report));
  assert_string_equal(
      report,
      "loaded 2 of the model's 4 parameters from trained/checkpoint.safetensors\n"
      "  loaded: \"fc.weight\"\n"
      "  loaded: \"fc.bias\"\n"
      "  not loaded: \"head.weight\" is float32 [3, 8] in the file, but float32 [4, 8] in the "
      "model\n"
      "  not loaded: \"head.bias\" is float32 [3] in the file, but float32 [4] in the model\n"
      "  not used: 11 tensors of optimizers and generators\n");
  oar_free(report);
  assert_near(first_of(executor, "fc.weight"), saved_number(path, "fc.weight"), 0);
  assert_near(first_of(executor, "head.weight"), head, 0);
  assert_near(first_of(executor, "optimizer.step"), 0, 0);
  oar_executor_free(executor);

  executor = fixture_executor("parameter { name: 'weight' shape: [8, 4] }", 0);
  assert_fails(oar_executor_load_weights(executor, path, false, NULL),
               "\"weight\" is not in the file, which has \"fc.weight\"");
  assert_fails(oar_executor_load_weights(executor, path, true, NULL), "no tensor in it has a ");
  oar_executor_free(executor);
}

static int set_up(void **unused) {
  (void)unused;
  fixture_data data = fixture_make_data();
  fixture_write_project(&data);
  return chdir(testing_scratch("").text);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_limit_raised_after_any_step_gives_the_uninterrupted_run),
      cmocka_unit_test(a_run_that_is_stopped_before_its_lines_writes_them_when_resumed),
      cmocka_unit_test(other_replicas_resume_with_the_same_batches_and_masks),
      cmocka_unit_test(a_learning_rate_schedule_resumes_where_it_was),
      cmocka_unit_test(another_model_setting_or_data_set_is_refused_by_name),
      cmocka_unit_test(resuming_without_a_checkpoint_starts_only_the_same_run_again),
      cmocka_unit_test(lines_after_the_checkpoint_and_a_torn_line_are_dropped),
      cmocka_unit_test(a_folder_is_locked_against_its_own_process_too),
      cmocka_unit_test(the_best_checkpoint_and_early_stopping_follow_the_chosen_metric),
      cmocka_unit_test(a_loss_or_weight_that_is_not_finite_leaves_the_last_good_checkpoint),
      cmocka_unit_test(a_head_of_another_size_is_an_error_unless_loading_is_partial),
  };
  return cmocka_run_group_tests(tests, set_up, NULL);
}
