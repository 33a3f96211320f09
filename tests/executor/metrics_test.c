// On every device, metrics that are totalled over batches equal those of one batch of all samples.
#include <string.h>

#include "tests/sketch/trial.h"

enum { ROWS = 23 };

static bool copy_values(const oar_report *report, void *values) {
  memcpy(values, report->values, 2 * sizeof *report->values);
  return true;
}

static void assert_is_exact(const char *metric) {
  sketch *s = sketch_of("");
  SKETCH_SIZE(s, 'b') = ROWS;
  sketch_add(s,
             "x = <b, 3>; y = <b, 1>; label = int64<b>~0:3;"
             "loss = cross_entropy(x, label, abs(constant(value=<3>)), ignore_index=2)");
  sketch_add(s, metric);
  trial t = trial_start(s, tested_setup());
  oar_training training = OAR_TRAINING_INIT;
  training.loss = "loss";
  training.metrics = (const char *[]){"metric"};
  training.metric_count = 1;
  double batched[2];
  oar_fit_options options = OAR_FIT_OPTIONS_INIT;
  options.training = &training;
  options.eval_data = s->feeds.items;
  options.eval_data_count = s->feeds.count;
  options.on_metrics = copy_values;
  options.user = batched;

  float whole[2];
  oar_fetch fetches[] = {{"loss", OAR_FLOAT32, whole, sizeof *whole},
                         {"metric", OAR_FLOAT32, whole + 1, sizeof *whole}};
  assert_ok(oar_executor_infer(t.executor, s->feeds.items, s->feeds.count, fetches, 2));
  training.batch_size = 4;
  assert_ok(oar_executor_evaluate(t.executor, &options));
  for (size_t i = 0; i < 2; i++) assert_near(batched[i], whole[i], 1e-5);
  trial_end(t);
}

TEST(a_mean_that_ignores_some_labels_is_exact) {
  assert_is_exact("metric = accuracy(x, label, ignore_index=2)");
}

TEST(a_standard_deviation_is_exact) { assert_is_exact("metric = std(y)"); }

TEST(statistics_that_a_device_cannot_total_are_exact) {
  assert_is_exact("metric = max(x)");
  assert_is_exact("metric = sum(abs(mean(x, axis=0)))");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_mean_that_ignores_some_labels_is_exact),
      cmocka_unit_test(a_standard_deviation_is_exact),
      cmocka_unit_test(statistics_that_a_device_cannot_total_are_exact),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
