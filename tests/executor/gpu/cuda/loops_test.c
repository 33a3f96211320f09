// What a GPU has to get right about loops: rows that start anywhere, values that are carried in two
// buffers, the order of faults, and loops that no graph holds.
#include <stdlib.h>
#include <string.h>

#include "tests/executor/sharding.h"

static bool agrees(sketch *s, const char *first, const char *second) {
  const fetch_list names = {(const char *[]){first, second}, 2};
  return sharded_run_agrees(s, &names, tested_setup(), 2, 1e-5);
}

// A row of `wide` is long enough for vectors, and three rows in four start between two of them.
TEST(kernels_and_matmuls_take_rows_of_any_alignment) {
  sketch *s = sketch_of(
      "w = parameter <5, 5>; wide = <21, 1027>; small = <21, 3, 5>;"
      "y = scan(<1027>, <3, 5>, wide, small, carried=2, scanned=2, body={g, h, u, x ->"
      "  next = tanh(add(g, u)); p = matmul(add(h, x), w); next, tanh(matmul(x, add(w, sum(p)))),"
      "  next, p});"
      "sgd(add(mean(y:2), mean(y:3)))");
  assert_true(agrees(s, "y:2", "y:3"));
  sketch_free(s);
}

TEST(a_double_buffer_ends_in_the_right_half_after_any_count) {
  sketch *s = sketch_of(
      "n = int64 0; w = <3, 3>;"
      "y = while(<3, 3>, <3, 3>, int64 0, condition={a, b, i -> less(i, n)}, max_iterations=99,"
      "          body={a, b, i -> matmul(b, w), transpose(a), add(i, 1)})");
  for (int count = 0; count < 4; count++) {
    sketch_feed(s, "n", oar_phrasef("%d", count).text);
    assert_true(agrees(s, "y", "y:1"));
  }
  sketch_free(s);
}

static void assert_fails_as_the_cpu_does(trial t, const char *part) {
  trial cpu = trial_start(t.s, oracle);
  oar_error *expected = trial_try(cpu, NULL);
  assert_non_null(expected);
  assert_contains(oar_error_message(expected), part);
  snapshot before = trial_snapshot(t);
  assert_fails(trial_try(t, NULL), oar_error_message(expected));
  assert_true(same_snapshot(trial_snapshot(t), before));
  oar_error_free(expected);
  oar_executor_free(cpu.executor);
}

static int64_t *integers(trial t, const char *name) {
  return (int64_t *)sketch_feed_of(t.s, name)->data;
}

// Each new bad index comes before the others in time, but not in the order of the ops or elements.
TEST(the_fault_of_the_earliest_iteration_is_reported) {
  const ptrdiff_t inner = 18, width = 2;
  trial t = trial_of(
      "w = parameter <4>; is = int64<20, 2> 0; js = int64<20, 18, 2> 0; k = int64<2> 0;"
      "y = scan(<2> 0, is, js, carried=1, scanned=2, body={h, i, row ->"
      "  outer = gather(multiply(w, sum(h)), i);"
      "  scan(outer, row, body={g, j -> inner = gather(add(w, sum(g)), j); tanh(inner)})});"
      "last = gather(multiply(w, sum(y)), k); sgd(sum(last))");
  integers(t, "k")[0] = 10;
  assert_fails_as_the_cpu_does(t, "10");
  integers(t, "is")[7 * width] = 11;
  assert_fails_as_the_cpu_does(t, "11");
  integers(t, "js")[(6 * inner + 9) * width] = 12;
  assert_fails_as_the_cpu_does(t, "12");
  integers(t, "js")[(6 * inner + 8) * width + 1] = 13;
  assert_fails_as_the_cpu_does(t, "13");
  trial_end(t);
}

// Only the fault ends this loop before its billion iterations.
TEST(a_while_stops_at_a_fault) {
  trial t = trial_of(
      "w = parameter [1, 2, 3]; floor = -1;"
      "y = while(float32 0, int64 0, condition={s, i -> greater(s, floor)},"
      "          body={s, i -> add(s, gather(w, i)), add(i, 1)}, max_iterations=1000000000);"
      "update(w, add(w, y))");
  assert_fails_as_the_cpu_does(t, "3");
  trial_end(t);
}

static int halvings;

static const char *halve(const oar_op *op, const oar_feed *inputs, const oar_fetch *outputs,
                         void *user) {
  (void)op, (void)user;
  halvings++;
  float x = *(const float *)inputs[0].data;
  *(float *)outputs[0].data = x / 2;
  return x < 0 ? "it is negative" : NULL;
}

TEST(a_body_calls_the_host_until_that_fails) {
  oar_op_def *def = oar_op_def_create("halve", NULL, NULL);
  oar_op_def_add_input(def, "x", false);
  oar_op_def_add_output(def, "y");
  oar_op_def_set_kernel(def, halve, NULL);
  assert_ok(oar_op_def_register(def));
  trial t = trial_of(
      "total = buffer 0; xs = <20> 4;"
      "y = scan(total, xs, body={s, x -> half = halve(add(x, s)); half}); update(total, y)");
  assert_step(t, "y = 3.9999962");
  ((float *)sketch_feed_of(t.s, "xs")->data)[4] = -9;
  halvings = 0;
  assert_fails(trial_try(t, NULL), "halve \"half\": it is negative");
  assert_int_equal(halvings, 5);
  assert_state(t, "total = 3.9999962");
  trial_end(t);
}

// ---- A loop that is too long for a graph --------------------------------------------------------

enum { STEPS = 4, LENGTH = 1025 };

static trial long_recurrence(setup how) {
  sketch *s = batch_sketch(OAR_FLOAT32, STEPS);
  sketch_add(
      s,
      "w = parameter [0.1, 0.2, 0.3]; tokens = int64<b, %d>~0:3; h0 = <b>;"
      "y = scan(h0, transpose(tokens), body={h, i -> sin(add(h, gather(add(w, sum(h)), i)))});"
      "sgd(mean(multiply(stop_gradient(y), sum(w))))",
      LENGTH);
  return trial_start(s, how);
}

static oar_error *fit(trial t, int64_t steps) {
  oar_training training = OAR_TRAINING_INIT;
  training.batch_size = 1;
  training.steps = steps;
  oar_fit_options options = OAR_FIT_OPTIONS_INIT;
  options.training = &training;
  options.train_data = t.s->feeds.items;
  options.train_data_count = t.s->feeds.count;
  options.shuffle = false;
  return oar_executor_fit(t.executor, &options);
}

TEST(steps_that_are_queued_behind_a_fault_in_a_loop_do_nothing) {
  trial t = long_recurrence(tested_setup()), cpu = trial_start(t.s, oracle);
  integers(t, "tokens")[2 * LENGTH + 1000] = 7;
  integers(t, "tokens")[3 * LENGTH + 5] = 8;
  oar_error *expected = fit(cpu, STEPS);
  assert_non_null(expected);
  assert_contains(oar_error_message(expected), "at step 3");
  assert_fails(fit(t, STEPS), oar_error_message(expected));
  assert_true(tensors_agree("w", trial_state(t, "w"), trial_state(cpu, "w"), 1e-4, 0));
  oar_error_free(expected);
  oar_executor_free(cpu.executor);
  trial_end(t);
}

// ---- Waiting for each launch --------------------------------------------------------------------

static sketch *branching_recurrence(void) {
  return sketch_of(
      "w = parameter <3, 3>;"
      "y = scan(<2, 3>, <21, 2, 3>, body={h, x -> if(greater(sum(x), 0),"
      "  then_branch={-> product = matmul(h, w); tanh(product)}, else_branch={-> add(h, x)})});"
      "loss = sum(y); sgd(loss)");
}

TEST(debug_mode_runs_loops) {
  sketch *s = branching_recurrence();
  setenv("OARLOCK_CUDA_DEBUG", "1", true);
  bool is_right = agrees(s, "y", "loss");
  unsetenv("OARLOCK_CUDA_DEBUG");
  assert_true(is_right);
  sketch_free(s);
}

TEST(a_profile_times_the_waves_of_a_body) {
  oar_executor_options options = OAR_EXECUTOR_OPTIONS_INIT;
  options.devices = tested_setup().devices;
  options.profile = true;
  trial t = {branching_recurrence()};
  assert_ok(oar_executor_create(t.s->program, &options, &t.executor));
  assert_ok(trial_try(t, "loss"));
  char *table;
  assert_ok(oar_executor_profile(t.executor, &table));
  const char *matmul = strstr(table, "matmul");
  assert_non_null(matmul);
  const char *row = memrchr(table, '\n', (size_t)(matmul - table));
  char *rest;
  assert_true(strtod(row, &rest) > 0);  // The time, which the share and the GFLOP/s follow.
  (void)strtod(strchr(rest, '%') + 1, &rest);
  assert_true(strtod(rest, NULL) > 0);  // The bytes, which count the iterations.
  oar_free(table);
  trial_end(t);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(kernels_and_matmuls_take_rows_of_any_alignment),
      cmocka_unit_test(a_double_buffer_ends_in_the_right_half_after_any_count),
      cmocka_unit_test(the_fault_of_the_earliest_iteration_is_reported),
      cmocka_unit_test(a_while_stops_at_a_fault),
      cmocka_unit_test(a_body_calls_the_host_until_that_fails),
      cmocka_unit_test(steps_that_are_queued_behind_a_fault_in_a_loop_do_nothing),
      cmocka_unit_test(debug_mode_runs_loops),
      cmocka_unit_test(a_profile_times_the_waves_of_a_body),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
