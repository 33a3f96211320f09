// A step that fails says where, changes no state, and does not harm the next.
#include "tests/sketch/trial.h"

static void assert_step_fails(trial t, const char *fetch, const char *message) {
  snapshot before = trial_snapshot(t);
  oar_error *error = trial_try(t, fetch);
  assert_non_null(error);
  assert_int_equal(oar_error_get_code(error), OAR_ERROR_STEP);
  assert_string_equal(oar_error_message(error), message);
  oar_error_free(error);
  assert_true(same_snapshot(trial_snapshot(t), before));
}

TEST(a_bad_label_fails_the_step_as_if_it_had_never_been) {
  static const char model[] =
      "label = int64[0, 1, 2]; steps = buffer 0; update(steps, add(steps, 1));"
      "loss = cross_entropy(linear(dropout(<3, 4>), units=3), label); adam(loss)";
  trial t = trial_of(model), unbroken = trial_of(model);
  sketch_feed(t.s, "label", "[0, 1, 3]");
  assert_step_fails(t, NULL, "cross_entropy \"loss\": label 3 in row 2 is outside [0, 3)");
  sketch_feed(t.s, "label", "[0, -2, 3]");
  assert_step_fails(t, NULL, "cross_entropy \"loss\": label -2 in row 1 is outside [0, 3)");
  sketch_feed(t.s, "label", "[4294967296, 1, 2]");
  assert_step_fails(t, NULL, "cross_entropy \"loss\": label 4294967296 in row 0 is outside [0, 3)");
  sketch_feed(t.s, "label", "[0, 1, 2]");
  assert_ok(trial_try(t, NULL));
  assert_ok(trial_try(unbroken, NULL));
  assert_true(same_snapshot(trial_snapshot(t), trial_snapshot(unbroken)));
  trial_end(t);
  trial_end(unbroken);
}

TEST(an_index_outside_its_table_fails_the_step) {
  trial t =
      trial_of("ids = int32[[0, 1], [3, 4]]; rows = gather(parameter <4, 2>, ids); sgd(sum(rows))");
  assert_step_fails(t, NULL, "gather \"rows\": index 4 in row 1 is outside an axis of size 4");
  sketch_feed(t.s, "ids", "[[0, -5], [3, 2147483647]]");
  assert_step_fails(t, NULL, "gather \"rows\": index -5 in row 0 is outside an axis of size 4");
  trial_end(t);

  t = trial_of("y = scatter_add(<2>, uint8[0, 200], <2>)");
  assert_step_fails(t, "y", "scatter_add \"y\": index 200 in row 1 is outside an axis of size 2");
  trial_end(t);
}

TEST(an_id_outside_its_table_fails_the_step) {
  trial t = trial_of("ids = int64[3, 4]; rows = embedding(ids, parameter <4, 2>); sgd(sum(rows))");
  assert_step_fails(t, NULL, "embedding \"rows\": id 4 in row 1 is outside [0, 4)");
  sketch_feed(t.s, "ids", "[-1, 0]");
  assert_step_fails(t, NULL, "embedding \"rows\": id -1 in row 0 is outside [0, 4)");
  trial_end(t);
}

TEST(shapes_are_checked_even_if_only_a_gradient_is_fetched) {
  static const char *const cases[][2] = {
      {"mse_loss(x, <m, 2>)", "a loss does not broadcast"},
      {"binary_cross_entropy_with_logits(x, <m, 2>)", "a loss does not broadcast"},
      {"sum(layer_norm(transpose(x), <m>, bias=false))", "the weight has shape [1]"},
  };
  for (size_t i = 0; i < OAR_COUNT(cases); i++) {
    sketch *s = sketch_of("");
    SKETCH_SIZE(s, 'n') = 3;
    SKETCH_SIZE(s, 'm') = 1;
    sketch_add(s, "x = <n, 2>; loss = %s; gradients(loss, x)", cases[i][0]);
    trial t = trial_start(s, tested_setup());
    assert_fails(trial_try(t, "x@grad"), cases[i][1]);
    trial_end(t);
  }
}

TEST(a_loss_that_is_not_finite_fails_the_step) {
  trial t = trial_of("target = [0, nan]; loss = mse_loss(parameter <2>, target); adam(loss)");
  assert_step_fails(t, NULL, "optimizer \"optimizer\": the loss nan is not finite");
  sketch_feed(t.s, "target", "[0, 1e30]");
  assert_step_fails(t, NULL, "optimizer \"optimizer\": the loss inf is not finite");
  assert_infer(t, "loss = inf");
  trial_end(t);
}

TEST(a_probability_that_is_fed_is_checked_at_each_step) {
  trial t = trial_of("p = -0.125; y = dropout(<4>, p)");
  assert_step_fails(t, "y", "dropout \"y\": p -0.125 is outside [0, 1]");
  sketch_feed(t.s, "p", "1.5");
  assert_step_fails(t, "y", "dropout \"y\": p 1.5 is outside [0, 1]");
  sketch_feed(t.s, "p", "nan");
  assert_step_fails(t, "y", "dropout \"y\": p nan is outside [0, 1]");
  trial_end(t);
}

TEST(a_check_on_constants_fails_only_the_steps_that_need_it) {
  trial t = trial_of("x = constant(value=[1.0, -1.0]); y = check(x, greater(x, 0), subject=depth)");
  assert_step(t, "x = [1, -1]");
  assert_step_fails(t, "y", "check \"y\": depth -1 in row 1 is not allowed");
  trial_end(t);
}

TEST(of_many_faults_on_many_threads_the_first_is_reported) {
  trial t = trial_of("x = <3000, 100> 1; y = check(x, greater(x, 0)); total = sum(y)");
  float *x = (float *)sketch_feed_of(t.s, "x")->data;
  for (int i = 123456; i < 300000; i++) x[i] = (float)-i;
  for (int repeat = 0; repeat < 5; repeat++) {
    assert_step_fails(t, "total", "check \"y\": value -123456 in row 1234 is not allowed");
  }
  trial_end(t);
}

TEST(a_failed_inference_moves_no_generator) {
  trial t = trial_of("hits = accuracy(dropout(<1, 2>, training=true), int64[2])");
  snapshot before = trial_snapshot(t);
  assert_fails(oar_executor_infer(t.executor, t.s->feeds.items, 2, &(oar_fetch){"hits"}, 1),
               "accuracy \"hits\": label 2 in row 0 is outside [0, 2)");
  assert_true(same_snapshot(trial_snapshot(t), before));
  trial_end(t);
}

static trial debug_nans_trial(const char *text) {
  setup how = tested_setup();
  oar_executor_options options = OAR_EXECUTOR_OPTIONS_INIT;
  options.devices = how.devices;
  options.optimize = how.optimize;
  options.threads = 1;
  options.debug_nans = true;
  trial t = {sketch_of(text)};
  assert_ok(oar_executor_create(t.s->program, &options, &t.executor));
  return t;
}

TEST(the_first_op_to_give_a_nan_is_named) {
  static const char *const cases[][2] = {
      {"w = parameter [1, -1]; y = log(w); sgd(sum(exp(y)))",
       "log \"y\": its result has a nan in row 1"},
      {"x = [1, nan]; w = parameter 1; y = multiply(x, w); sgd(sum(y))",
       "multiply \"y\": \"x\", which it reads, has a nan in row 1"},
      // In the next two cases the loss itself is finite.
      {"w = parameter 0; y = sqrt(w); sgd(multiply(y, 0))",
       "sqrt \"y\": the divide in its gradient gives a nan"},
      {"w = parameter 0; adam(sqrt(w))", "the divide in its update gives a nan"},
      {"w = parameter 2; xs = [1, 0, 1];"
       "y = scan(w, xs, body={h, x -> z = divide(x, x); multiply(h, z)}); sgd(y)",
       "z\": its result has a nan"},
  };
  for (size_t i = 0; i < OAR_COUNT(cases); i++) {
    trial t = debug_nans_trial(cases[i][0]);
    snapshot before = trial_snapshot(t);
    assert_fails(trial_try(t, NULL), cases[i][1]);
    assert_true(same_snapshot(trial_snapshot(t), before));
    trial_end(t);
  }
}

TEST(a_nan_that_an_op_or_a_branch_discards_is_not_named) {
  trial t = debug_nans_trial(
      "x = parameter -4; masked = softmax([-inf, -inf]);"
      "y = if(greater(x, 0), then_branch={-> sqrt(x)}, else_branch={-> x});"
      "sgd(add(y, sum(masked)), learning_rate=1)");
  assert_ok(trial_try(t, NULL));
  assert_state(t, "x = -5");
  trial_end(t);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_bad_label_fails_the_step_as_if_it_had_never_been),
      cmocka_unit_test(an_index_outside_its_table_fails_the_step),
      cmocka_unit_test(an_id_outside_its_table_fails_the_step),
      cmocka_unit_test(shapes_are_checked_even_if_only_a_gradient_is_fetched),
      cmocka_unit_test(a_loss_that_is_not_finite_fails_the_step),
      cmocka_unit_test(a_probability_that_is_fed_is_checked_at_each_step),
      cmocka_unit_test(a_check_on_constants_fails_only_the_steps_that_need_it),
      cmocka_unit_test(of_many_faults_on_many_threads_the_first_is_reported),
      cmocka_unit_test(a_failed_inference_moves_no_generator),
      cmocka_unit_test(the_first_op_to_give_a_nan_is_named),
      cmocka_unit_test(a_nan_that_an_op_or_a_branch_discards_is_not_named),
  };
  return RUN_IN_BOTH_MODES(tests);
}
