// Feeds, fetches and state: what a call accepts, and what it refuses.
#include <fenv.h>
#include <float.h>
#include <pthread.h>
#include <string.h>

#include "tests/sketch/trial.h"

static trial batch_trial(void) {
  sketch *s = sketch_of("");
  SKETCH_SIZE(s, 'b') = 2;
  sketch_add(
      s,
      "image = <b, 3> 1; label = int64<b> 0; w = parameter <3> 2; scores = multiply(image, w);"
      "loss = cross_entropy(scores, label); sgd(loss, learning_rate=0.5)");
  return trial_start(s, tested_setup());
}

static oar_error *with_code(oar_error *error, oar_error_code code) {
  if (error) assert_int_equal(oar_error_get_code(error), code);
  return error;
}

TEST(a_bad_feed_is_named_and_nothing_runs) {
  static const float zeros[8];
  const int64_t good[] = {2, 3};
  const struct {
    oar_feed feed;
    oar_error_code code;
    const char *message;
  } cases[] = {
      {{"imgae", OAR_FLOAT32, 2, good, zeros},
       OAR_ERROR_ARGUMENT,
       "no input is named \"imgae\"; did you mean \"image\"?"},
      {{"w", OAR_FLOAT32, 1, good + 1, zeros}, OAR_ERROR_ARGUMENT, "no input is named \"w\""},
      {{"label", OAR_INT64, 1, good, zeros}, OAR_ERROR_ARGUMENT, "input \"label\" is fed twice"},
      {{NULL, OAR_FLOAT32, 2, good, zeros}, OAR_ERROR_ARGUMENT, "no name"},
      {{"image", OAR_INT32, 2, good, zeros},
       OAR_ERROR_DATA,
       "input \"image\": takes float32, but was fed int32"},
      {{"image", OAR_FLOAT32, 2, (int64_t[]){2, 4}, zeros},
       OAR_ERROR_DATA,
       "input \"image\": takes shape [b, 3], but was fed [2, 4]"},
      {{"image", OAR_FLOAT32, 1, good, zeros}, OAR_ERROR_DATA, "but was fed [2]"},
      {{"image", OAR_FLOAT32, 2, (int64_t[]){1, 3}, zeros},
       OAR_ERROR_DATA,
       "input \"label\": was fed [2], but b is 1 in \"image\""},
      {{"image", OAR_FLOAT32, 2, (int64_t[]){-1, 3}, zeros}, OAR_ERROR_DATA, "a negative size"},
      {{"image", OAR_FLOAT32, 9, good, zeros}, OAR_ERROR_DATA, "rank 9"},
      {{"image", OAR_FLOAT32, 2, NULL, zeros}, OAR_ERROR_DATA, "the shape is NULL"},
      {{"image", OAR_FLOAT32, 2, good, NULL}, OAR_ERROR_ARGUMENT, "was fed no data"},
      {{"image", OAR_FLOAT32, 2, good, (const char *)zeros + 1}, OAR_ERROR_ARGUMENT, "not aligned"},
  };
  trial t = batch_trial();
  assert_ok(trial_try(t, NULL));  // A cached plan must not let a bad feed through.
  snapshot before = trial_snapshot(t);
  for (size_t i = 0; i < OAR_COUNT(cases); i++) {
    const oar_feed feeds[] = {cases[i].feed, *sketch_feed_of(t.s, "label")};
    oar_error *error = oar_executor_step(t.executor, feeds, 2, NULL, 0);
    assert_fails(with_code(error, cases[i].code), cases[i].message);
  }
  assert_true(same_snapshot(trial_snapshot(t), before));
  trial_end(t);
}

TEST(only_the_inputs_that_are_needed_must_be_fed_in_any_order) {
  trial t = batch_trial();
  const oar_feed feeds[] = {*sketch_feed_of(t.s, "label"), *sketch_feed_of(t.s, "image")};
  oar_fetch scores = {"scores"}, w = {"w"};
  assert_ok(oar_executor_infer(t.executor, NULL, 0, &w, 1));
  assert_ok(oar_executor_infer(t.executor, feeds + 1, 1, &scores, 1));
  assert_ok(oar_executor_step_with(t.executor, feeds + 1, 1, &scores, 1, NULL, 0));
  assert_fails(oar_executor_step(t.executor, feeds + 1, 1, &scores, 1),
               "input \"label\" must be fed");
  assert_fails(oar_executor_infer(t.executor, NULL, 0, &scores, 1), "input \"image\" must be fed");

  assert_infer(t, "scores = <2, 3> 2");
  assert_ok(oar_executor_infer(t.executor, feeds, 2, &scores, 1));
  assert_true(((const float *)scores.result)[5] == 2);
  trial_end(t);
}

TEST(shape_rules_run_again_on_the_sizes_that_are_fed) {
  sketch *s = sketch_of("x = <m>; y = <n>; loss = mse_loss(x, y); halves = split(x, sections=2)");
  trial t = trial_start(s, tested_setup());
  sketch_feed(s, "x", "[1, 2, 3]");
  sketch_feed(s, "y", "[1]");
  assert_fails(trial_try(t, "loss"), "mse_loss \"loss\": the prediction has shape [3] and the");
  assert_fails(trial_try(t, "halves"), "axis 0 of [3] does not split into 2 equal parts");
  trial_end(t);
}

TEST(a_fetch_that_does_not_fit_gets_its_shape_and_nothing_runs) {
  trial t = batch_trial();
  snapshot before = trial_snapshot(t);
  float scores[7] = {0};
  oar_fetch fetch = {"scores", .data = scores, .capacity = 6 * sizeof(float) - 1};
  assert_fails(oar_executor_step(t.executor, t.s->feeds.items, 2, &fetch, 1), "\"scores\"");
  assert_memory_equal(fetch.shape, ((int64_t[]){2, 3}), 2 * sizeof(int64_t));
  fetch = (oar_fetch){"scores", OAR_FLOAT64};
  assert_fails(oar_executor_step(t.executor, t.s->feeds.items, 2, &fetch, 1), "float32");
  assert_fails(trial_try(t, "score"), "no value is named \"score\"; did you mean \"scores\"?");
  assert_fails(oar_executor_step(t.executor, t.s->feeds.items, 2, &(oar_fetch){0}, 1), "name");
  assert_true(same_snapshot(trial_snapshot(t), before));
  assert_true(scores[0] == 0);

  fetch = (oar_fetch){"scores", .data = scores, .capacity = 6 * sizeof(float)};
  assert_ok(oar_executor_step(t.executor, t.s->feeds.items, 2, &fetch, 1));
  assert_ptr_equal(fetch.result, scores);
  assert_memory_equal(scores, ((float[]){2, 2, 2, 2, 2, 2, 0}), sizeof scores);
  trial_end(t);
}

TEST(any_name_can_be_fetched_even_twice) {
  trial t = trial_of("x = [1, 2]; c = constant(value=[3.5]); y = identity(x); w = buffer int32 4");
  assert_step(t, "x = [1, 2]; y = [1, 2]; c = [3.5]; y = [1, 2]; w = int32 4");
  trial_end(t);
}

TEST(state_is_written_only_in_its_own_type_and_shape) {
  trial t = batch_trial();
  const float numbers[4] = {0};
  oar_feed w = {"w", OAR_FLOAT32, 1, (int64_t[]){4}, numbers};
  assert_fails(oar_executor_write_state(t.executor, &w), "[4]");
  w = (oar_feed){"w", OAR_INT32, 1, (int64_t[]){3}, numbers};
  assert_fails(oar_executor_write_state(t.executor, &w), "int32");
  w = (oar_feed){"w", OAR_FLOAT32, 1, (int64_t[]){3}, NULL};
  assert_fails(oar_executor_write_state(t.executor, &w), "no data");
  assert_fails(oar_executor_read_state(t.executor, &(oar_fetch){"optimizer.stp"}),
               "did you mean \"optimizer.step\"?");
  assert_infer(t, "scores = <2, 3> 2");
  trial_set_state(t, "w", "[1, 2, 3]");
  assert_infer(t, "scores = [[1, 2, 3], [1, 2, 3]]");
  trial_end(t);
}

TEST(an_executor_keeps_the_program_as_it_was_and_outlives_it) {
  trial t = trial_of("w = parameter 2; y = multiply(w, w)");
  sketch_add(t.s, "sgd(y); later = exp(y)");
  oar_program_free(t.s->program);
  t.s->program = NULL;
  assert_step(t, "y = 4");
  assert_state(t, "w = 2");
  assert_fails(trial_try(t, "later"), "\"later\" was built after the executor");
  trial_end(t);
}

TEST(tensors_of_the_highest_rank_work) {
  trial t = trial_of(
      "x = <2, 1, 2, 2, 2, 1, 2, 3> 1; h = transpose(linear(dropout(x, p=0), <2, 3> 1, "
      "bias=false));"
      "y = sum(sum(matmul(h, <2> 0.5), axis=[0, 3, 5]), axis=[0, 1, 3]); first = max(argmax(x, "
      "axis=0));"
      "gradients(y, x)");
  assert_step(t, "y = [48, 48]; first = int64 0; x@grad = <2, 1, 2, 2, 2, 1, 2, 3> 1");
  trial_end(t);
}

TEST(bad_options_are_refused) {
  sketch *s = sketch_of("");
  oar_executor *executor = NULL;
  oar_executor_options options = OAR_EXECUTOR_OPTIONS_INIT;
  options.threads = -1;
  assert_fails(oar_executor_create(s->program, &options, &executor), "-1, is negative");
  options.threads = 1;
  options.devices = "abacus";
  assert_fails(oar_executor_create(s->program, &options, &executor), "unknown device \"abacus\"");
  assert_null(executor);
  sketch_free(s);
}

TEST(the_hosts_floating_point_mode_neither_changes_nor_matters) {
  sketch *s = sketch_of("y = sum(divide(<400, 300>, constant(value=3.0)), axis=1)");
  trial usual = trial_start(s, tested_setup());
  oar_tensor expected = trial_fetch(usual, TRAINING, "y");
  oar_executor_free(usual.executor);

  fesetround(FE_UPWARD);
  trial t = trial_start(s, tested_setup());
  oar_tensor actual = trial_fetch(t, TRAINING, "y");
  int rounding = fegetround();
  fesetround(FE_TONEAREST);
  assert_int_equal(rounding, FE_UPWARD);
  volatile float tiny = FLT_MIN;
  tiny /= 4;
  assert_true(tiny * 4 == FLT_MIN);
  assert_true(tensors_agree("y", actual, expected, 0, 0));
  trial_end(t);
}

typedef struct {
  const sketch *s;
  oar_error *error;
  float losses[4];
} training_run;

static void *train_briefly(void *context) {
  training_run *r = context;
  oar_executor_options options = OAR_EXECUTOR_OPTIONS_INIT;
  setup how = tested_setup();
  options.devices = how.devices;
  options.optimize = how.optimize;
  options.threads = 3;
  oar_executor *executor = NULL;
  r->error = oar_executor_create(r->s->program, &options, &executor);
  for (size_t i = 0; i < OAR_COUNT(r->losses) && !r->error; i++) {
    oar_fetch loss = {"loss", .data = &r->losses[i], .capacity = sizeof(float)};
    r->error = oar_executor_step(executor, r->s->feeds.items, r->s->feeds.count, &loss, 1);
  }
  oar_executor_free(executor);
  return NULL;
}

TEST(executors_of_one_program_run_side_by_side_and_agree_bit_for_bit) {
  sketch *s = sketch_of(
      "h = dropout(relu(linear(<200, 50>, units=130)));"
      "loss = cross_entropy(linear(h, units=10), int64<200>~0:10); adam(loss, learning_rate=0.01)");
  training_run runs[2] = {{.s = s}, {.s = s}};
  pthread_t thread;
  assert_int_equal(pthread_create(&thread, NULL, train_briefly, &runs[0]), 0);
  train_briefly(&runs[1]);
  pthread_join(thread, NULL);
  assert_ok(runs[0].error);
  assert_ok(runs[1].error);
  assert_memory_equal(runs[0].losses, runs[1].losses, sizeof runs[0].losses);
  assert_true(runs[0].losses[3] < runs[0].losses[0]);
  sketch_free(s);
}

TEST(a_result_read_in_place_cannot_be_fed_back) {
  trial t = trial_of("x = [1, 2]; y = add(x, x)");
  oar_fetch fetch = {"y"};
  oar_feed feed = *sketch_feed_of(t.s, "x");
  assert_ok(oar_executor_infer(t.executor, &feed, 1, &fetch, 1));
  feed.data = fetch.result;
  assert_fails(oar_executor_infer(t.executor, &feed, 1, &fetch, 1),
               "input \"x\" was fed the last call's result in place; fetch \"y\" into a buffer");
  assert_infer(t, "y = [2, 4]");
  trial_end(t);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_bad_feed_is_named_and_nothing_runs),
      cmocka_unit_test(only_the_inputs_that_are_needed_must_be_fed_in_any_order),
      cmocka_unit_test(shape_rules_run_again_on_the_sizes_that_are_fed),
      cmocka_unit_test(a_fetch_that_does_not_fit_gets_its_shape_and_nothing_runs),
      cmocka_unit_test(any_name_can_be_fetched_even_twice),
      cmocka_unit_test(state_is_written_only_in_its_own_type_and_shape),
      cmocka_unit_test(an_executor_keeps_the_program_as_it_was_and_outlives_it),
      cmocka_unit_test(tensors_of_the_highest_rank_work),
      cmocka_unit_test(bad_options_are_refused),
      cmocka_unit_test(the_hosts_floating_point_mode_neither_changes_nor_matters),
      cmocka_unit_test(executors_of_one_program_run_side_by_side_and_agree_bit_for_bit),
      cmocka_unit_test(a_result_read_in_place_cannot_be_fed_back),
  };
  return RUN_IN_BOTH_MODES(tests);
}
