// Tests batch norm's running statistics, and the errors that the image layers give for bad
// arguments.
#include "tests/sketch/trial.h"

TEST(batch_norm_tracks_the_mean_and_the_unbiased_variance) {
  trial t = trial_of("y = batch_norm([[1], [3]], eps=0)");
  assert_infer(t, "y = [[1], [3]]");
  assert_step(t, "y = [[-1], [1]]");
  assert_state(t, "y.running_mean = [0.2]; y.running_var = [1.1]");
  assert_infer(t, "y = [[0.76277007], [2.66969525]]");
  trial_end(t);
}

TEST(batch_norm_keeps_a_statistic_that_the_batch_is_too_small_for) {
  trial t = trial_of("one = batch_norm([[5]]); none = batch_norm(<0, 1>)");
  assert_step(t, "one = [[0]]; none = <0, 1>");
  assert_state(t, "one.running_mean = [0.5]; one.running_var = [1]");
  assert_state(t, "none.running_mean = [0]; none.running_var = [1]");
  trial_end(t);
}

TEST(inference_leaves_batch_norm_and_adam_alone) {
  trial t =
      trial_of("y = batch_norm(<4, 3, 2>); z = batch_norm(y, training=true); adam(sum(sin(z)))");
  assert_ok(trial_try(t, NULL));
  snapshot before = trial_snapshot(t);
  for (int i = 0; i < 10; i++) trial_fetch(t, INFERENCE, "z");
  assert_true(same_snapshot(trial_snapshot(t), before));
  trial_end(t);
}

TEST(a_batch_norm_that_is_applied_twice_moves_its_statistics_twice) {
  trial t = trial_of(
      "m = buffer [0]; v = buffer [1];"
      "a = batch_norm([[1], [3]], _, _, m, v, momentum=0.5);"
      "b = batch_norm([[6], [10]], _, _, m, v, momentum=0.5); y = add(a, b)");
  assert_ok(trial_try(t, "y"));
  assert_state(t, "m = [4.5]; v = [4.75]");
  trial_end(t);
}

TEST(a_running_statistic_cannot_also_be_trained) {
  trial t = trial_of(
      "m = parameter [0]; y = batch_norm([[1], [3]], _, _, m, buffer [1]); sgd(sum(add(y, m)))");
  assert_fails(trial_try(t, "y"), "batch_norm \"y\": keeps an average in \"m\", which");
  trial_end(t);
}

static const char *const refusals[][2] = {
    {"conv2d(<2, 28, 28>, out_channels=4, kernel_size=3)",
     "must be [batch, channels, height, width], not [2, 28, 28]"},
    {"conv2d(<1, 1, 4, 4>, out_channels=4)", "set attributes \"out_channels\" and \"kernel_size\""},
    {"conv2d(<1, 1, 4, 9>, out_channels=4, kernel_size=5)",
     "a window that spans 5 does not fit axis 2, of size 4"},
    {"conv2d(<1, 3, 4, 4>, <8, 2, 3, 3>)", "need a weight of shape [8, 3, 3, 3], not [8, 2, 3, 3]"},
    {"conv2d(<1, 3, 4, 4>, <8, 3, 3, 3>, <7>)", "the bias must have shape [8], not [7]"},
    {"conv2d(<1, 3, 4, 4>, out_channels=4, kernel_size=1, groups=2)",
     "3 channels do not make 2 equal groups"},
    {"conv2d(<1, 3, 4, 4>, out_channels=4, kernel_size=1, groups=0)",
     "groups must be at least 1, not 0"},
    {"conv1d(<1, 3, 4>, out_channels=4, kernel_size=[1, 2])",
     "kernel_size has 2 entries for 1 axis"},
    {"conv1d(<1, 3, 4>, <1, 3, 1>, stride=0)", "stride must be at least 1, not 0"},
    {"conv1d(<1, 3, 4>, <1, 3, 1>, padding=[0, -1])", "padding must be at least 0, not -1"},
    {"conv1d(<1, 3, 4>, float64<1, 3, 1>)", "float32 and float64 do not mix"},
    {"conv_transpose1d(<1, 1, 4>, <1, 1, 2>, output_padding=1)", "output_padding must be smaller"},
    {"conv_transpose1d(<1, 1, 2>, <1, 1, 1>, padding=1)", "the padding leaves nothing of axis 2"},
    {"max_pool1d(<1, 1, 4>, kernel_size=2, padding=2)",
     "the padding must be smaller than the window"},
    {"global_avg_pool(<2, 3>)", "must have axes after [batch, channels]"},
    {"pad(<3>, pad_width=[1, 1, 1, 1])", "two entries for each of the last axes of [3]"},
    {"pad(<3>, pad_width=[-2, -2])", "axis 0 is too short to lose 4 elements"},
    {"pad(<0>, pad_width=[1, 1], mode=edge)", "axis 0 has no elements to pad with"},
    {"upsample(<1, 1, 2>)", "set either scale_factor or size"},
    {"upsample(<1, 1, 2>, scale_factor=0.1)", "axis 2 must have pixels"},
    {"batch_norm(<4>)", "must be [batch, channels, ...], not [4]"},
    {"batch_norm(<4, 3>, <2>)", "weight has shape [2], but must have an element for each channel"},
    {"batch_norm(<4, 1>, _, _, [0], [1])", "running_mean must be a parameter"},
    {"group_norm(<4, 6>, num_groups=4)", "6 channels do not make 4 equal groups"},
    {"window_sum(<1, 2, 2, 3>, shape=[1, 1, 1, 2], kernel_size=[2, 2])",
     "the result must have shape [1, 1, 1, 3]"},
};

TEST(bad_layers_are_refused_with_the_cause) {
  for (size_t i = 0; i < OAR_COUNT(refusals); i++) {
    sketch *s = sketch_of("");
    assert_fails(sketch_try(s, refusals[i][0]), refusals[i][1]);
    sketch_free(s);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(batch_norm_tracks_the_mean_and_the_unbiased_variance),
      cmocka_unit_test(batch_norm_keeps_a_statistic_that_the_batch_is_too_small_for),
      cmocka_unit_test(inference_leaves_batch_norm_and_adam_alone),
      cmocka_unit_test(a_batch_norm_that_is_applied_twice_moves_its_statistics_twice),
      cmocka_unit_test(a_running_statistic_cannot_also_be_trained),
      cmocka_unit_test(bad_layers_are_refused_with_the_cause),
  };
  return RUN_IN_BOTH_MODES(tests);
}
