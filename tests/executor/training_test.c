// Gradients, optimizers and updates, with answers worked by hand or taken from PyTorch.
#include "tests/sketch/trial.h"

static void assert_gives(const char *text, const char *expected) {
  trial t = trial_of(text);
  assert_step(t, expected);
  trial_end(t);
}

static void assert_state_after_steps(const char *text, int steps, const char *expected) {
  trial t = trial_of(text);
  for (int i = 0; i < steps; i++) assert_ok(trial_try(t, NULL));
  assert_state(t, expected);
  trial_end(t);
}

TEST(gradients_sum_over_fan_out_and_broadcasts_and_stop_where_told) {
  assert_gives(
      "x = 3; h = add(x, x); loss = add(multiply(h, h), h); gradients(loss, x);"
      "a = [[1], [2]]; b = [[10, 20, 30]]; gradients(sum(multiply(a, b)), a, b);"
      "s = 3; gradients(multiply(s, stop_gradient(s)), s)",
      "loss = 42; x@grad = 26; a@grad = [[60], [60]]; b@grad = [[3, 3, 3]]; s@grad = 3");
}

TEST(gradients_at_ties_and_kinks_are_pytorchs) {
  assert_gives(
      "a = [7, 7, 1]; gradients(max(a), a); b = 5; gradients(maximum(b, b), b);"
      "c = [-1, 0, 1]; gradients(relu(c), c); d = [-1, 0, 1]; gradients(abs(d), d);"
      "e = [0, 0]; f = [0, 2]; gradients(power(e, f), e, f)",
      "a@grad = [0.5, 0.5, 0]; b@grad = 1; c@grad = [0, 0, 1]; d@grad = [-1, 0, 1];"
      "e@grad = [0, 0]; f@grad = [0, 0]");
}

TEST(gradients_have_gradients) {
  assert_gives(
      "x = 2; gradients(multiply(multiply(x, x), multiply(x, x)), x);"
      "gradients(x@grad, x); gradients(x@grad_1, x)",
      "x@grad = 32; x@grad_1 = 48; x@grad_2 = 48");
}

TEST(a_gradient_passes_through_a_cast_in_its_inputs_type) {
  assert_gives("x = float16[1, 2]; gradients(scale(cast(x, dtype=float64), factor=3), x)",
               "x@grad = float16[3, 3]");
}

TEST(a_size_that_turns_out_to_be_1_is_summed_over) {
  sketch *s = sketch_of("");
  sketch_add(s, "a = <m> 1; b = <n> 1; gradients(multiply(a, b), a, b)");
  trial t = trial_start(s, tested_setup());
  sketch_feed(s, "a", "[2]");
  sketch_feed(s, "b", "[1, 2, 4]");
  assert_step(t, "a@grad = [7]; b@grad = [2, 2, 2]");
  trial_end(t);
}

TEST(masked_and_ignored_elements_have_a_gradient_of_zero) {
  assert_gives(
      "x = [-inf, -inf, -inf]; y = softmax(x); gradients(multiply(y, [1, 2, 3]), x);"
      "logits = [[1, 2], [nan, inf]]; loss = cross_entropy(logits, int64[-100, -100]);"
      "gradients(loss, logits); none = cross_entropy(<0, 3>, int64<0>)",
      "y = [0, 0, 0]; x@grad = [0, 0, 0]; loss = 0; logits@grad = <2, 2> 0; none = 0");
}

TEST(a_parameter_that_is_used_twice_has_one_gradient_and_one_moment) {
  trial t = trial_of(
      "x = 2; w = parameter 3; loss = multiply(w, multiply(w, x));"
      "sgd(loss, learning_rate=0.1, momentum=0.9)");
  assert_step(t, "loss = 18; w@grad = 12; w = 3");
  assert_state(t, "w = 1.8; optimizer.w.momentum_buffer = 12; optimizer.step = int64 1");
  oar_feed state;
  size_t count = 0;
  while (oar_executor_state_at(t.executor, count, &state)) count++;
  assert_int_equal(count, 5);  // The other two are the learning rate and the generator.
  trial_end(t);
}

TEST(adam_adds_eps_after_the_root) {
  assert_state_after_steps(
      "w = parameter 0; adam(multiply(w, float32 1e-8), learning_rate=0.1, eps=1e-8)", 1,
      "w = -0.05");
}

TEST(adamw_decays_the_weight_where_adam_decays_the_gradient) {
  assert_state_after_steps(
      "v = parameter 4; w = parameter 4; loss = multiply(add(v, w), float32 0);"
      "first = adamw(loss, v, learning_rate=0.1, weight_decay=0.5);"
      "second = adam(loss, w, learning_rate=0.1, weight_decay=0.5)",
      1, "v = 3.8; w = 3.9");
}

// clang-format off
TEST(five_steps_of_each_optimizer_end_where_pytorchs_do) {
  assert_state_after_steps(
      "a = parameter float64[1, -2]; b = parameter float64[1, -2]; c = parameter float64[1, -2];"
      "loss = sum(sin(concat(a, b, c)));"
      "first = sgd(loss, a, learning_rate=0.1, momentum=0.9, weight_decay=0.01);"
      "second = adam(loss, b, learning_rate=0.1, betas=[0.8, 0.9], eps=0.001, weight_decay=0.01);"
      "third = adamw(loss, c, learning_rate=0.1)",
      5,
      "a = float64[0.14491281227898933, -1.5460289805841296];"
      "b = float64[0.4980941835842734, -1.5395647948557813];"
      "c = float64[0.49382478454511636, -1.5298781421634968]");
}
// clang-format on

TEST(a_float64_parameter_loses_nothing_by_sharing_an_optimizer_with_a_float32_one) {
  assert_state_after_steps(
      "a = parameter [1, -2]; b = parameter float64[1, -2];"
      "loss = sum(sin(concat(cast(a, dtype=float64), b)));"
      "adam(loss, learning_rate=0.1, betas=[0.8, 0.9], eps=0.001, weight_decay=0.01)",
      5, "a = [0.49809418, -1.5395648]; b = float64[0.4980941835842734, -1.5395647948557813]");
}

TEST(a_schedule_goes_on_from_the_optimizers_count) {
  trial t = trial_of("w = parameter 0; sgd(negative(w), learning_rate=1, cosine_steps=8)");
  trial_set_state(t, "optimizer.step", "int64 4");
  assert_ok(trial_try(t, NULL));
  assert_step(t, "w = 0.5");
  assert_state(t, "w = 0.80865828; optimizer.learning_rate = float64 1");
  trial_end(t);
}

TEST(a_half_parameter_has_float32_moments) {
  assert_state_after_steps("w = parameter bfloat16[1, 2]; adam(sum(w), learning_rate=0.5)", 1,
                           "w = bfloat16[0.5, 1.5]; optimizer.w.exp_avg_sq = [0.001, 0.001]");
}

TEST(a_parameter_that_the_loss_does_not_reach_is_not_decayed) {
  trial t = trial_of("w = parameter 1; idle = parameter 4; adamw(exp(w), weight_decay=0.5)");
  assert_contains(oar_program_warning(t.s->program, 0), "does not depend on parameter \"idle\"");
  assert_ok(trial_try(t, NULL));
  assert_state(t, "idle = 4");
  trial_end(t);
}

TEST(the_learning_rate_can_be_written_between_steps) {
  trial t = trial_of("w = parameter 0; sgd(negative(w), learning_rate=1)");
  assert_ok(trial_try(t, NULL));
  trial_set_state(t, "optimizer.learning_rate", "float64 0.25");
  assert_ok(trial_try(t, NULL));
  assert_state(t, "w = 1.25");
  trial_end(t);
}

static oar_error *step_with(trial t, const char *update) {
  return oar_executor_step_with(t.executor, NULL, 0, NULL, 0, &update, update != NULL);
}

TEST(a_step_runs_only_the_updates_that_it_lists) {
  trial t = trial_of(
      "v = parameter 1; w = parameter 2; n = buffer int64 0; loss = multiply(v, w);"
      "first = sgd(loss, v, learning_rate=1); second = adam(loss, w); tick = update(n, add(n, 1))");
  assert_ok(step_with(t, "first"));
  assert_state(t,
               "v = -1; first.step = int64 1; n = int64 0;"
               "w = 2; second.step = int64 0; second.w.exp_avg = 0; second.w.exp_avg_sq = 0");
  assert_ok(step_with(t, "tick"));
  assert_ok(step_with(t, NULL));
  assert_state(t, "v = -1; w = 2; n = int64 1");
  assert_fails(step_with(t, "secnod"), "\"secnod\"; did you mean \"second\"?");
  trial_end(t);
}

TEST(two_updates_of_one_parameter_cannot_share_a_step) {
  trial t = trial_of("w = parameter 1; clip = update(w, minimum(w, 0)); sgd(exp(w))");
  assert_fails(trial_try(t, NULL), "\"w\"");
  assert_ok(step_with(t, "clip"));
  assert_state(t, "w = 0");
  trial_end(t);
}

TEST(every_op_reads_the_state_from_before_the_step) {
  trial t = trial_of(
      "a = buffer [1, 2]; b = buffer [3, 4]; update(a, b); update(b, a);"
      "m = buffer [[1, 2], [3, 4]]; update(m, transpose(m));"
      "p = buffer [[1, 1], [0, 1]]; update(p, matmul(p, p));"
      "c = buffer [1, 2, 6]; update(c, subtract(c, mean(c)));"
      "r = buffer [1, 2, 3]; update(r, add(r, slice(r, starts=0, ends=1)))");
  assert_step(t, "a = [1, 2]; m = [[1, 2], [3, 4]]");
  assert_state(t,
               "a = [3, 4]; b = [1, 2]; m = [[1, 3], [2, 4]]; p = [[1, 2], [0, 1]];"
               "c = [-2, -1, 3]; r = [2, 3, 4]");
  trial_end(t);
}

TEST(a_new_value_does_not_overwrite_the_old_while_its_kernel_still_needs_that) {
  trial t = trial_of(
      "a = buffer <100> 3; b = buffer <100> 0; next = add(a, a); update(a, next);"
      "update(b, multiply(next, a))");
  assert_ok(trial_try(t, NULL));
  assert_state(t, "a = <100> 6; b = <100> 18");
  trial_end(t);
}

TEST(inference_changes_no_state) {
  trial t = trial_of(
      "h = linear(dropout(<4, 3>), units=2); average = buffer <2> 0; loss = mean(h);"
      "update(average, mean(h, axis=0)); adam(loss)");
  assert_ok(trial_try(t, NULL));
  snapshot before = trial_snapshot(t);
  for (int i = 0; i < 10; i++) trial_fetch(t, INFERENCE, "loss");
  assert_true(same_snapshot(trial_snapshot(t), before));
  trial_end(t);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(gradients_sum_over_fan_out_and_broadcasts_and_stop_where_told),
      cmocka_unit_test(gradients_at_ties_and_kinks_are_pytorchs),
      cmocka_unit_test(gradients_have_gradients),
      cmocka_unit_test(a_gradient_passes_through_a_cast_in_its_inputs_type),
      cmocka_unit_test(a_size_that_turns_out_to_be_1_is_summed_over),
      cmocka_unit_test(masked_and_ignored_elements_have_a_gradient_of_zero),
      cmocka_unit_test(a_parameter_that_is_used_twice_has_one_gradient_and_one_moment),
      cmocka_unit_test(adam_adds_eps_after_the_root),
      cmocka_unit_test(adamw_decays_the_weight_where_adam_decays_the_gradient),
      cmocka_unit_test(five_steps_of_each_optimizer_end_where_pytorchs_do),
      cmocka_unit_test(
          a_float64_parameter_loses_nothing_by_sharing_an_optimizer_with_a_float32_one),
      cmocka_unit_test(a_schedule_goes_on_from_the_optimizers_count),
      cmocka_unit_test(a_half_parameter_has_float32_moments),
      cmocka_unit_test(a_parameter_that_the_loss_does_not_reach_is_not_decayed),
      cmocka_unit_test(the_learning_rate_can_be_written_between_steps),
      cmocka_unit_test(a_step_runs_only_the_updates_that_it_lists),
      cmocka_unit_test(two_updates_of_one_parameter_cannot_share_a_step),
      cmocka_unit_test(every_op_reads_the_state_from_before_the_step),
      cmocka_unit_test(a_new_value_does_not_overwrite_the_old_while_its_kernel_still_needs_that),
      cmocka_unit_test(inference_changes_no_state),
  };
  return RUN_IN_BOTH_MODES(tests);
}
