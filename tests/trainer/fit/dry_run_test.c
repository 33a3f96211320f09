// The dry run finds errors in the evaluation data before the first training step.
#include <math.h>

#include "tests/trainer/fixtures.h"

enum { ROWS = 40 };

// This model's dropout draws random numbers in inference too. The model ignores label -100, and
// treats a NaN as 0.
static const char model[] =
    "input { name: 'x' shape: [-1, 2] } input { name: 'label' dtype: INT64 shape: [-1] }"
    "parameter { name: 'w' shape: [3, 2] }"
    "op { type: 'equal' input: ['x', 'x'] output: 'is_number' }"
    "op { type: 'full_like' input: 'x' output: 'zero' attr { name: 'fill_value' f: 0 } }"
    "op { type: 'where' input: ['is_number', 'x', 'zero'] output: 'clean' }"
    "op { type: 'dropout' input: 'clean' output: 'd' attr { name: 'training' b: true } }"
    "op { type: 'linear' input: ['d', 'w'] output: 'logits' }"
    "op { type: 'cross_entropy' input: ['logits', 'label'] output: 'loss' }"
    "training { loss: 'loss' optimizer { type: SGD } batch_size: 2 epochs: 9 }";

static bool stop(const oar_report *report, void *steps) {
  *(int64_t *)steps = report->step;
  return false;
}

// Trains for one step, with `x` and `label` as the evaluation data, unless the dry run fails.
static oar_error *fit(const float *x, const int64_t *label, int64_t *steps,
                      oar_generator *generator) {
  static const float zeros[ROWS][2];
  static const int64_t labels[ROWS];
  const oar_feed train[] = {FEED("x", OAR_FLOAT32, zeros, ROWS, 2),
                            FEED("label", OAR_INT64, labels, ROWS)};
  const oar_feed eval[] = {FEED("x", OAR_FLOAT32, x, ROWS, 2),
                           FEED("label", OAR_INT64, label, ROWS)};
  oar_fit_options options = OAR_FIT_OPTIONS_INIT;
  options.train_data = train;
  options.eval_data = eval;
  options.train_data_count = options.eval_data_count = 2;
  options.on_progress = stop;
  options.user = steps;
  oar_executor *executor = fixture_executor(model, 0);
  oar_error *error = oar_executor_fit(executor, &options);
  assert_ok(oar_executor_get_generator(executor, 0, NULL, generator));
  oar_executor_free(executor);
  return error;
}

TEST(bad_label_is_found_behind_an_ignored_one) {
  static const int64_t bad[] = {-2, 3};
  for (size_t i = 0; i < OAR_COUNT(bad); i++) {
    int64_t label[ROWS] = {[3] = -100, [9] = 2, [31] = bad[i]}, steps = 0;
    oar_generator generator;
    assert_fails(fit((float[2 *ROWS]){0}, label, &steps, &generator),
                 "is row 31 of evaluation data \"label\"");
    assert_int_equal(steps, 0);
  }
}

TEST(data_that_the_model_accepts_passes_and_advances_no_generator) {
  int64_t label[ROWS] = {[3] = -100, [9] = 2}, steps = 0;
  oar_generator generator;
  assert_ok(fit((float[2 *ROWS]){[21] = NAN}, label, &steps, &generator));
  assert_int_equal(steps, 1);
  assert_int_equal(generator.inference_offset, 1ULL << 63);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(bad_label_is_found_behind_an_ignored_one),
      cmocka_unit_test(data_that_the_model_accepts_passes_and_advances_no_generator),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
