// Training on a data set, where steps are queued on the GPU and the host does not wait for each.
#include <string.h>

#include "tests/sketch/trial.h"

enum { ROWS = 100, BATCH = 16, EPOCHS = 3, EPOCH_STEPS = 7, LINES = 2 * EPOCHS };

typedef struct {
  double values[LINES][2];
  int64_t samples[LINES];
  size_t count;
} metric_log;

static bool record_line(const oar_report *report, void *user) {
  metric_log *log = user;
  memcpy(log->values[log->count], report->values, sizeof log->values[0]);
  log->samples[log->count++] = report->samples;
  return true;
}

static trial classifier(setup how) {
  sketch *s = sketch_of("");
  SKETCH_SIZE(s, 'b') = ROWS;
  sketch_add(
      s,
      "x = <b, 8>; label = int64<b>~0:3;"
      // The step reads what it adds to `seen`, so it writes that before the labels' check.
      "seen = buffer <3, 8> 0; first = slice(x, starts=0, ends=2);"
      "more = scatter_add(seen, argmax(slice(first, starts=0, ends=3, axes=1), axis=1), first);"
      "update(seen, more); z = add(x, scale(mean(more, axis=0), factor=0.01));"
      "scores = linear(dropout(tanh(linear(z, units=16))), units=3);"
      "hits = accuracy(scores, label); loss = cross_entropy(scores, label);"
      "adam(loss, learning_rate=0.02)");
  return trial_start(s, how);
}

// Trains. If there is a log, it also evaluates, on the training rows.
static oar_error *fit(trial t, int64_t steps, bool shuffle, metric_log *log) {
  oar_training training = OAR_TRAINING_INIT;
  training.metrics = (const char *[]){"hits"};
  training.metric_count = 1;
  training.batch_size = BATCH;
  training.steps = steps;
  oar_fit_options options = OAR_FIT_OPTIONS_INIT;
  options.training = &training;
  options.train_data = options.eval_data = t.s->feeds.items;
  options.train_data_count = t.s->feeds.count;
  options.eval_data_count = log ? t.s->feeds.count : 0;
  options.shuffle = shuffle;
  options.on_metrics = log ? record_line : NULL;
  options.user = log;
  return oar_executor_fit(t.executor, &options);
}

TEST(losses_and_metrics_are_the_cpus) {
  trial t = classifier(tested_setup()), reference = classifier(oracle);
  metric_log actual = {0}, expected = {0};
  assert_ok(fit(t, (int64_t)EPOCHS * EPOCH_STEPS, true, &actual));
  assert_ok(fit(reference, (int64_t)EPOCHS * EPOCH_STEPS, true, &expected));
  assert_int_equal(actual.count, LINES);
  for (size_t line = 0; line < LINES; line++) {
    assert_int_equal(actual.samples[line], ROWS);
    assert_near(actual.values[line][0], expected.values[line][0], 1e-5);
    assert_near(actual.values[line][1], expected.values[line][1], 1e-6);
  }
  assert_true(actual.values[LINES - 1][0] < actual.values[1][0]);
  trial_end(t);
  trial_end(reference);
}

// Takes one synchronous step on the batch `index`. Returns the batch's loss times its rows.
static double take_step(trial t, int64_t index) {
  int64_t first = index % EPOCH_STEPS * BATCH, rows = oar_min(BATCH, ROWS - first);
  oar_feed feeds[] = {*sketch_feed_of(t.s, "x"), *sketch_feed_of(t.s, "label")};
  feeds[0].shape = feeds[1].shape = (int64_t[]){rows, 8};
  feeds[0].data = (const float *)feeds[0].data + 8 * first;
  feeds[1].data = (const int64_t *)feeds[1].data + first;
  oar_fetch fetches[] = {{"loss"}, {"hits"}};
  assert_ok(oar_executor_step(t.executor, feeds, 2, fetches, 2));
  return (double)rows * *(const float *)fetches[0].result;
}

TEST(queued_steps_equal_synchronous_ones_to_the_last_bit) {
  trial queued = classifier(tested_setup()), synchronous = classifier(tested_setup());
  metric_log log = {0};
  assert_ok(fit(queued, EPOCH_STEPS, false, &log));
  double sum = 0;
  for (int64_t step = 0; step < EPOCH_STEPS; step++) sum += take_step(synchronous, step);
  assert_near(log.values[0][0], sum / ROWS, 0);
  assert_true(same_snapshot(trial_snapshot(queued), trial_snapshot(synchronous)));
  trial_end(queued);
  trial_end(synchronous);
}

// The later bad label has the lower row in its batch, which must not make it the one reported.
TEST(steps_behind_a_failed_one_do_nothing) {
  trial t = classifier(tested_setup()), unbroken = classifier(tested_setup());
  int64_t *labels = (int64_t *)sketch_feed_of(t.s, "label")->data;
  labels[2 * BATCH + 9] = 7;
  labels[4 * BATCH + 1] = 8;
  trial reference = trial_start(t.s, oracle);
  oar_error *expected = fit(reference, EPOCH_STEPS, false, NULL);
  assert_contains(oar_error_message(expected), "label 7 in row 9 is outside [0, 3) (at step 3;");
  assert_fails(fit(t, EPOCH_STEPS, false, NULL), oar_error_message(expected));

  for (int64_t step = 0; step < 2; step++) take_step(unbroken, step);
  assert_true(same_snapshot(trial_snapshot(t), trial_snapshot(unbroken)));
  assert_near(take_step(t, 3), take_step(unbroken, 3), 0);
  oar_error_free(expected);
  oar_executor_free(reference.executor);
  trial_end(t);
  trial_end(unbroken);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(losses_and_metrics_are_the_cpus),
      cmocka_unit_test(queued_steps_equal_synchronous_ones_to_the_last_bit),
      cmocka_unit_test(steps_behind_a_failed_one_do_nothing),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
