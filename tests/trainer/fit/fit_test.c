// oar_executor_fit(): its lines of metrics, its order of rows, and its errors.
#include <math.h>
#include <string.h>

#include "tests/trainer/fixtures.h"

// ---- The classifier, from files -----------------------------------------------------------------

typedef struct {
  testing_path data_dir, out_dir;
  oar_training training;
  oar_fit_options options;
  uint64_t seed;
} setup;

static const char *const metrics[] = {"accuracy"};
static const oar_data_file train_files[] = {{"x", "x.npy"}, {"label", "label.npy"}};
static const oar_data_file eval_files[] = {{"x", "eval_x.npy"}, {"label", "eval_label.npy"}};

// Sets up one epoch of four batches, into the scratch folder `out`. The result lasts until the next
// call.
static setup *set_up(const char *out) {
  static setup s;
  fixture_data data = fixture_make_data();
  fixture_write_project(&data);
  s = (setup){
      .data_dir = testing_scratch(""),
      .out_dir = testing_scratch(out ? out : ""),
      .training = OAR_TRAINING_INIT,
      .options = OAR_FIT_OPTIONS_INIT,
  };
  s.training.metrics = metrics;
  s.training.metric_count = OAR_COUNT(metrics);
  s.training.batch_size = 16;
  s.training.train_files = train_files;
  s.training.train_file_count = OAR_COUNT(train_files);
  s.training.eval_files = eval_files;
  s.training.eval_file_count = OAR_COUNT(eval_files);
  s.options.training = &s.training;
  s.options.data_dir = s.data_dir.text;
  s.options.out_dir = out ? s.out_dir.text : NULL;
  return &s;
}

static oar_error *fit_model(const char *model, const setup *s) {
  oar_executor *executor = fixture_executor(model, s->seed);
  oar_error *error = oar_executor_fit(executor, &s->options);
  oar_executor_free(executor);
  return error;
}

static oar_error *fit(const setup *s) { return fit_model(fixture_classifier, s); }

static bool has_file(const char *name) { return testing_exists(testing_scratch(name).text); }

TEST(each_epoch_gets_a_train_and_an_eval_line) {
  setup *s = set_up("a/b/epochs");
  s->options.training = NULL;
  assert_ok(fit(s));
  assert_string_equal(fixture_schedule("a/b/epochs").text,
                      "train 1 4 50, eval 1 4 21, train 2 8 50, eval 2 8 21");
}

TEST(eval_every_and_steps_end_with_one_pair_of_lines) {
  setup *s = set_up("uneven");
  s->training.steps = 7;
  s->training.eval_every = 5;
  assert_ok(fit(s));
  assert_string_equal(fixture_schedule("uneven").text,
                      "train 2 5 66, eval 2 5 21, train 2 7 32, eval 2 7 21");
  s = set_up("even");
  s->training.epochs = 1;
  s->training.steps = INT64_MAX;
  s->training.eval_every = 2;
  s->training.eval_file_count = 0;
  assert_ok(fit(s));
  assert_string_equal(fixture_schedule("even").text, "train 1 2 32, train 1 4 18");
}

TEST(defaults_are_one_epoch_in_batches_of_32) {
  setup *s = set_up("defaults");
  s->training.batch_size = 0;
  assert_ok(fit(s));
  assert_string_equal(fixture_schedule("defaults").text, "train 1 2 50, eval 1 2 21");
}

TEST(eval_line_is_what_the_checkpoint_scores_on_all_rows) {
  setup *s = set_up("trained");
  s->training.epochs = 10;
  assert_ok(fit(s));
  assert_near(fixture_metric("trained", 19, "accuracy"), 1, 0);

  oar_executor *executor = fixture_executor(fixture_classifier, 5);
  assert_ok(oar_executor_load(executor, testing_scratch("trained/checkpoint.safetensors").text));
  fixture_data data = fixture_make_data();
  const oar_feed feeds[] = {FEED("x", OAR_FLOAT32, data.x, FIXTURE_EVAL_ROWS, FIXTURE_FEATURES),
                            FEED("label", OAR_INT64, data.label, FIXTURE_EVAL_ROWS)};
  oar_fetch loss = {.name = "loss", .dtype = OAR_FLOAT32};
  assert_ok(oar_executor_infer(executor, feeds, 2, &loss, 1));
  assert_near(fixture_metric("trained", 19, "loss") / *(const float *)loss.result, 1, 1e-4);
  oar_executor_free(executor);
}

TEST(two_runs_of_an_epoch_equal_one_of_two) {
  setup *s = set_up(NULL);
  oar_executor *twice = fixture_executor(fixture_classifier, 3);
  oar_executor *once = fixture_executor(fixture_classifier, 3);
  assert_ok(oar_executor_fit(twice, &s->options));
  assert_ok(oar_executor_fit(twice, &s->options));
  s->training.epochs = 2;
  s->training.eval_every = 3;  // Evaluating must not change training either.
  assert_ok(oar_executor_fit(once, &s->options));
  oar_text expected = fixture_state(once);
  assert_true(fixture_state_is(twice, &expected));
  oar_text_free(&expected);
  oar_executor_free(twice);
  oar_executor_free(once);
}

TEST(data_in_memory_or_of_other_types_and_ranks_trains_alike) {
  assert_ok(fit(set_up("plain")));
  fixture_data data = fixture_make_data();
  double x[FIXTURE_ROWS * FIXTURE_FEATURES];
  float label[FIXTURE_ROWS];
  assert_ok(oar_convert(OAR_FLOAT32, data.x, OAR_FLOAT64, x, OAR_COUNT(x)));
  assert_ok(oar_convert(OAR_INT64, data.label, OAR_FLOAT32, label, OAR_COUNT(label)));
  setup *s = set_up("other");
  testing_write_text("x.npy", "This file is replaced, and so never read.");
  fixture_save(FEED("label.npy", OAR_FLOAT32, label, FIXTURE_ROWS, 1));
  s->options.train_data = &FEED("x", OAR_FLOAT64, x, FIXTURE_ROWS, 1, FIXTURE_FEATURES);
  s->options.train_data_count = 1;
  assert_ok(fit(s));
  assert_true(fixture_files_are_equal("plain/metrics.jsonl", "other/metrics.jsonl"));
  assert_true(fixture_checkpoints_agree("plain", "other"));
}

static void assert_refused_with(oar_feed file, const char *message) {
  setup *s = set_up("refused");
  fixture_save(file);
  assert_fails(fit(s), message);
  assert_false(has_file("refused/program.pbtxt") || has_file("refused/metrics.jsonl") ||
               has_file("refused/checkpoint.safetensors"));
}

TEST(data_that_does_not_fit_is_refused_by_file_and_input) {
  fixture_data data = fixture_make_data();
  assert_refused_with(FEED("x.npy", OAR_FLOAT32, data.x, 50, 2, 2),
                      "x.npy: shape [50, 2, 2] does not fit input \"x\", which is [batch, 4]");
  assert_refused_with(FEED("eval_label.npy", OAR_INT64, data.label, 20),
                      "eval_label.npy: has 20 rows for \"label\", but ");
  assert_refused_with(FEED("x.npy", OAR_FLOAT32, NULL, 0, 4), "x.npy: shape [0, 4] has no rows");
  assert_refused_with(FEED("label.npy", OAR_FLOAT32, data.x, 50),
                      "label.npy: for input \"label\": row 0 has ");

  setup *s = set_up(NULL);
  s->training.eval_file_count = 1;
  assert_fails(fit(s), "input \"label\" has training data but no evaluation data");
  s->training.train_file_count = 0;
  assert_fails(fit(s), "no training data");
  s->options.train_data = &FEED("lable", OAR_INT64, data.label, 50);
  s->options.train_data_count = 1;
  assert_fails(fit(s), "\"lable\", which is not an input; did you mean \"label\"?");
}

TEST(failed_step_names_the_row_in_the_data) {
  fixture_data data = fixture_make_data();
  data.label[17] = FIXTURE_CLASSES;
  data.x[33][2] = NAN;
  assert_refused_with(FEED("label.npy", OAR_INT64, data.label, 50),
                      oar_phrasef("is row 17 of %s)", testing_scratch("label.npy").text).text);
  assert_refused_with(FEED("eval_label.npy", OAR_INT64, data.label, 21),
                      "(checking the evaluation data; row 0 of its batch is row 17 of ");
  data.x[20][0] = INFINITY;
  assert_refused_with(FEED("eval_x.npy", OAR_FLOAT32, data.x, 21, 4),
                      "the evaluation loss is not finite; row 20 of ");
  data.x[20][0] = 0;
  assert_refused_with(FEED("x.npy", OAR_FLOAT32, data.x, 50, 4),
                      oar_phrasef("row 33 of %s has a NaN", testing_scratch("x.npy").text).text);
  const double huge[FIXTURE_ROWS][FIXTURE_FEATURES] = {[9][3] = 1e300};
  assert_refused_with(FEED("x.npy", OAR_FLOAT64, huge, 50, 4),
                      "x.npy has 1e+300, which float32 cannot hold");
}

TEST(run_that_fails_later_keeps_its_work) {
  fixture_data data = fixture_make_data();
  data.label[40] = -2;
  setup *s = set_up("late");
  fixture_save(FEED("label.npy", OAR_INT64, data.label, 50));
  s->options.shuffle = false;
  s->training.eval_every = 2;
  assert_fails(fit(s), "(at step 3; row 8 of its batch is row 40 of ");
  s = set_up("two_steps");
  s->options.shuffle = false;
  s->training.steps = 2;
  assert_ok(fit(s));
  assert_true(fixture_checkpoints_agree("late", "two_steps"));
}

TEST(earlier_run_is_replaced_only_on_request_and_by_a_run_that_works) {
  assert_ok(fit(set_up("kept")));
  assert_ok(fit(set_up("copy")));
  setup *s = set_up("kept");
  s->training.steps = 1;
  assert_fails(fit(s), "kept holds another run");
  s->options.overwrite = true;
  s->training.train_file_count = 1;
  assert_fails(fit(s), "the training data: input \"label\" must be fed");
  assert_true(fixture_files_are_equal("kept/metrics.jsonl", "copy/metrics.jsonl"));
  assert_true(
      fixture_files_are_equal("kept/checkpoint.safetensors", "copy/checkpoint.safetensors"));
  s->training.train_file_count = 2;
  assert_ok(fit(s));
  assert_string_equal(fixture_schedule("kept").text, "train 1 1 16, eval 1 1 21");
  assert_fails(fit(set_up("x.npy")), "x.npy: cannot write: Not a directory");
}

static bool stop(const oar_report *report, void *steps) {
  *(int64_t *)steps = report->steps;
  return false;
}

TEST(callback_stops_the_run_which_is_still_saved) {
  for (int by_metrics = 0; by_metrics < 2; by_metrics++) {
    setup *s = set_up("stopped");
    int64_t planned = 0;
    s->training.epochs = 100;
    s->options.overwrite = true;
    s->options.user = &planned;
    if (by_metrics) {
      s->options.on_metrics = stop;
    } else {
      s->options.on_progress = stop;
    }
    assert_ok(fit(s));
    assert_int_equal(planned, 400);
    assert_string_equal(fixture_schedule("stopped").text,
                        by_metrics ? "train 1 4 50, eval 1 4 21" : "");

    oar_executor *executor = fixture_executor(fixture_classifier, 0);
    assert_ok(oar_executor_load(executor, testing_scratch("stopped/checkpoint.safetensors").text));
    oar_generator generator;
    assert_ok(oar_executor_get_generator(executor, 0, NULL, &generator));
    assert_int_equal(generator.offset, by_metrics ? 4 : 1);
    oar_executor_free(executor);
  }
}

// ---- A model whose metric shows which rows it was fed -------------------------------------------

enum { PROBE_ROWS = 10 };

static oar_phrase probe_with(const char *leading_size, const char *training) {
  return oar_phrasef(
      "input{name:'x' shape:%s}parameter{name:'w'}op{type:'mean' input:'x' output:'m\"'}"
      "op{type:'multiply' input:['w','m\"'] output:'total'}training{%s}",
      leading_size, training);
}

#define PROBE probe_with("-1", "loss:'total' optimizer{type:SGD}").text

static setup *set_up_probe(const char *out, int64_t batch_size) {
  static const char *const mean[] = {"m\""};
  static const uint8_t rows[PROBE_ROWS] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9};
  static const int64_t shape[] = {PROBE_ROWS};
  static const oar_feed x = {"x", OAR_UINT8, 1, shape, rows};
  setup *s = set_up(out);
  s->training = (oar_training){
      .size = sizeof(oar_training),
      .metrics = mean,
      .metric_count = 1,
      .batch_size = batch_size,
  };
  s->options.train_data = s->options.eval_data = &x;
  s->options.train_data_count = s->options.eval_data_count = 1;
  return s;
}

TEST(metrics_weigh_a_short_batch_by_its_rows) {
  assert_ok(fit_model(PROBE, set_up_probe("means", 8)));
  assert_near(fixture_metric("means", 0, "m\""), 4.5, 0);
  assert_near(fixture_metric("means", 1, "m\""), 4.5, 0);
}

static bool note_row(const oar_report *report, void *digits) {
  if (strcmp(report->split, "train") == 0) {
    *(oar_phrase *)digits = oar_phrasef("%s%g", ((oar_phrase *)digits)->text, report->values[1]);
  }
  return true;
}

// Returns a digit for each step: the row that the step trained on.
static oar_phrase rows_seen(oar_executor *executor, int64_t steps, bool shuffle) {
  oar_phrase digits = {""};
  setup *s = set_up_probe(NULL, 1);
  s->training.steps = steps;
  s->training.eval_every = 1;
  s->options.shuffle = shuffle;
  s->options.on_metrics = note_row;
  s->options.user = &digits;
  assert_ok(oar_executor_fit(executor, &s->options));
  s->options.user = NULL;
  return digits;
}

TEST(no_epoch_or_later_run_replays_an_order) {
  oar_executor *executor = fixture_executor(PROBE, 0), *reseeded = fixture_executor(PROBE, 1);
  oar_phrase epochs = rows_seen(executor, 20, true);
  for (int digit = '0'; digit <= '9'; digit++) {
    assert_non_null(memchr(epochs.text, digit, PROBE_ROWS));
    assert_non_null(memchr(epochs.text + PROBE_ROWS, digit, PROBE_ROWS));
  }
  assert_memory_not_equal(epochs.text, epochs.text + PROBE_ROWS, PROBE_ROWS);
  assert_string_not_equal(rows_seen(reseeded, 20, true).text, epochs.text);
  oar_phrase part = rows_seen(executor, 4, true);
  assert_string_not_equal(rows_seen(executor, 4, true).text, part.text);
  assert_string_equal(rows_seen(executor, 12, false).text, "012345678901");
  oar_executor_free(executor);
  oar_executor_free(reseeded);
}

TEST(fixed_batch_size_must_divide_the_rows) {
  oar_phrase model = probe_with("5", "loss:'total' optimizer{type:SGD}");
  assert_ok(fit_model(model.text, set_up_probe(NULL, 5)));
  assert_fails(fit_model(model.text, set_up_probe(NULL, 4)), "input \"x\" takes exactly 5");
}

TEST(settings_that_cannot_train_are_refused) {
  setup *s = set_up_probe(NULL, 4);
  assert_fails(fit_model(probe_with("-1", "").text, s), "names no loss");
  assert_fails(fit_model(probe_with("-1", "loss:'total'").text, s), "has no optimizer");
  s->training.metrics = (const char *const[]){"x"};
  assert_fails(fit_model(PROBE, s), "\"x\" is not a scalar");
  s->training.metrics = (const char *const[]){"step"};
  assert_fails(fit_model(PROBE, s), "\"step\" is reserved");
  s->training.epochs = -1;
  assert_fails(fit_model(PROBE, s), "cannot be negative");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(each_epoch_gets_a_train_and_an_eval_line),
      cmocka_unit_test(eval_every_and_steps_end_with_one_pair_of_lines),
      cmocka_unit_test(defaults_are_one_epoch_in_batches_of_32),
      cmocka_unit_test(eval_line_is_what_the_checkpoint_scores_on_all_rows),
      cmocka_unit_test(two_runs_of_an_epoch_equal_one_of_two),
      cmocka_unit_test(data_in_memory_or_of_other_types_and_ranks_trains_alike),
      cmocka_unit_test(data_that_does_not_fit_is_refused_by_file_and_input),
      cmocka_unit_test(failed_step_names_the_row_in_the_data),
      cmocka_unit_test(run_that_fails_later_keeps_its_work),
      cmocka_unit_test(earlier_run_is_replaced_only_on_request_and_by_a_run_that_works),
      cmocka_unit_test(callback_stops_the_run_which_is_still_saved),
      cmocka_unit_test(metrics_weigh_a_short_batch_by_its_rows),
      cmocka_unit_test(no_epoch_or_later_run_replays_an_order),
      cmocka_unit_test(fixed_batch_size_must_divide_the_rows),
      cmocka_unit_test(settings_that_cannot_train_are_refused),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
