// What loops ask of the driver and of NVRTC, on two simulated GPUs: compilations, launches and
// waits. Also the all-reduces in loops, which replicas must keep in step.
#include <glob.h>
#include <stdlib.h>
#include <string.h>

#include "tests/base/process.h"
#include "tests/executor/gpu/cuda/counted_calls.h"
#include "tests/executor/sharding.h"
#include "tests/sketch/plan_json.h"

static const setup gpu = {.devices = "cuda:0", .optimize = true};
static const setup two_gpus = {.devices = "cuda:0,cuda:1", .optimize = true};

// ---- Compilations -------------------------------------------------------------------------------

// The mean's gradient, the dropout and the index check could each bring the length into a body.
static sketch *recurrent_model(void) {
  sketch *s = sketch_of("");
  SKETCH_SIZE(s, 'n') = 20;
  sketch_add(s,
             "xs = <n, 2, 5>; is = int64<n, 2> 0; w = parameter <5, 5>;"
             "y = scan(<2, 5> 0, xs, is, carried=1, scanned=2, body={h, x, i ->"
             "  next = tanh(add(matmul(dropout(gather(h, i)), w), x)); next, next});"
             "sgd(mean(y:1))");
  return s;
}

static int compilations_for(trial t, int length) {
  sketch_feed(t.s, "xs", oar_phrasef("<%d, 2, 5>", length).text);
  sketch_feed(t.s, "is", oar_phrasef("<%d, 2> 0", length).text);
  calls.compilations = 0;
  assert_ok(trial_try(t, NULL));
  return calls.compilations;
}

TEST(a_new_length_compiles_and_loads_no_body_again) {
  trial t = trial_start(recurrent_model(), gpu);
  assert_int_equal(compilations_for(t, 20), 3);  // The two bodies, and the kernels around them.
  assert_int_equal(compilations_for(t, 33), 1);
  assert_int_equal(calls.modules, 4);
  trial_end(t);
  assert_int_equal(calls.modules, 0);
}

TEST(another_executor_finds_the_bodies_in_the_cache) {
  setenv("OARLOCK_CACHE_DIR", testing_scratch("cache").text, true);
  trial first = trial_start(recurrent_model(), gpu), second = trial_start(recurrent_model(), gpu);
  assert_int_equal(compilations_for(first, 20), 3);
  assert_int_equal(compilations_for(second, 33), 1);
  setenv("OARLOCK_CACHE_DIR", "", true);
  trial_end(first);
  trial_end(second);
}

// The host's compiler makes little use of __restrict__, so only the source can show this.
TEST(a_value_that_is_carried_in_place_is_not_restricted) {
  trial t = trial_start(sketch_of("y = scan(<8>, <20, 8>, body={h, x -> sin(add(h, x))})"), gpu);
  setenv("OARLOCK_SIM_DUMP", testing_scratch("dump").text, true);
  assert_ok(trial_try(t, "y"));
  unsetenv("OARLOCK_SIM_DUMP");
  glob_t found;
  assert_int_equal(glob(testing_scratch("dump/*").text, 0, NULL, &found), 0);
  int bodies = 0;
  for (size_t i = 0; i < found.gl_pathc; i++) {
    oar_text source = testing_read(found.gl_pathv[i]);
    if (strstr(source.data,
               "const float *p0,\n    const float *__restrict__ p1,\n    float *p2)")) {
      bodies++;
    }
    oar_text_free(&source);
  }
  assert_int_equal(bodies, 1);
  globfree(&found);
  trial_end(t);
}

// ---- Launches and waits -------------------------------------------------------------------------

// Counts the calls of a step whose graphs have been captured.
static void count_step(trial t, const char *expected) {
  assert_step(t, expected);
  calls.graph_launches = calls.kernel_launches = calls.waits = 0;
  assert_step(t, expected);
}

static sketch *counter(int length) {
  sketch *s = sketch_of("");
  sketch_add(s, "y = negative(scan(abs(float32 0), <%d> 1, body={s, x -> add(abs(s), x)}))",
             length);
  return s;
}

TEST(a_short_static_loop_is_in_the_steps_graph) {
  trial t = trial_start(counter(1024), gpu);
  count_step(t, "y = -1024");
  assert_int_equal(calls.graph_launches, 1);
  assert_int_equal(calls.kernel_launches, 0);
  assert_int_equal(calls.waits, 1);
  trial_end(t);
}

TEST(a_long_static_loop_is_issued_between_two_graphs_with_no_wait) {
  trial t = trial_start(counter(1025), gpu);
  count_step(t, "y = -1025");
  assert_int_equal(calls.graph_launches, 2);
  assert_int_equal(calls.kernel_launches, 1025);
  assert_int_equal(calls.waits, 1);

  json_t *plan = plan_json(t.s->program, (oar_inspect_options){.devices = gpu.devices});
  const json_t *loop = json_array_get(json_object_get(plan, "launch_list"), 1);
  assert_true(json_is_false(json_object_get(plan, "one_graph")));
  assert_true(has_kind(loop, "loop") && json_is_false(json_object_get(loop, "in_graph")));
  assert_int_equal(json_count(loop, "length"), 1025);
  assert_int_equal(json_array_size(json_object_get(loop, "body")), 1);
  json_decref(plan);
  trial_end(t);
}

TEST(a_while_costs_its_iterations_and_a_branch_that_is_not_taken_nothing) {
  trial t = trial_start(sketch_of("take = bool 0; limit = 10; x = 0;"
                                  "y = if(take, else_branch={-> x}, then_branch={->"
                                  "  while(x, condition={s -> less(s, limit)},"
                                  "        body={s -> add(s, 1)}, max_iterations=1000000000)})"),
                        gpu);
  count_step(t, "y = 0");
  int not_taken = calls.kernel_launches;
  sketch_feed(t.s, "take", "1");
  count_step(t, "y = 10");
  int launches = calls.kernel_launches, waits = calls.waits;
  sketch_feed(t.s, "limit", "30");
  count_step(t, "y = 30");
  assert_int_equal(calls.waits - waits, 20);
  assert_in_range(calls.kernel_launches - launches, 20, 40);
  assert_in_range(not_taken, 0, 1);  // The other branch may copy x.
  trial_end(t);
}

// ---- Replicas -----------------------------------------------------------------------------------

// Each iteration of either loop needs a mean over the whole batch.
static sketch *communicating_loops(void) {
  sketch *s = batch_sketch(OAR_FLOAT64, 5);
  sketch_add(s,
             "w = parameter T<3> 0.5; x = T<b> 0.1; is = int64<b, 20> 0; j = int64<b> 0;"
             "a = scan(x, transpose(is), body={h, i ->"
             "  first = gather(add(w, mean(h)), i); sin(add(first, h))});"
             "y = while(a, j, condition={h, k -> less(mean(abs(h)), 10)}, max_iterations=50,"
             "  body={h, k -> second = gather(w, k); add(abs(h), add(second, 4)), add(k, 1)});"
             "loss = mean(y); sgd(loss)");
  return s;
}

TEST(all_reduces_run_in_bodies) {
  sketch *s = communicating_loops();
  assert_true(sharded_run_agrees(s, &(fetch_list){(const char *[]){"loss"}, 1}, two_gpus, 3, 1e-9));
  sketch_free(s);
}

TEST(a_fault_in_one_replicas_loop_stops_both_and_they_go_on) {
  trial t = trial_start(communicating_loops(), two_gpus), cpu = trial_start(t.s, oracle);
  int64_t *in_scan = (int64_t *)sketch_feed_of(t.s, "is")->data + 87;  // Row 4, iteration 7.
  int64_t *in_while = (int64_t *)sketch_feed_of(t.s, "j")->data + 4;
  snapshot before = trial_snapshot(t);
  *in_while = 2;
  assert_fails(trial_try(t, "loss"), "gather \"second\"");
  *in_scan = 9;
  assert_fails(trial_try(t, "loss"), "gather \"first\"");
  assert_true(same_snapshot(trial_snapshot(t), before));

  *in_scan = *in_while = 0;
  assert_true(tensors_agree("loss", trial_fetch(t, TRAINING, "loss"),
                            trial_fetch(cpu, TRAINING, "loss"), 1e-9, 0));
  oar_executor_free(cpu.executor);
  trial_end(t);
}

TEST(a_replica_that_stalls_in_a_loop_times_out_and_changes_nothing) {
  trial t = {batch_sketch(OAR_FLOAT64, 4)};
  sketch_add(t.s,
             "total = buffer T 0;"
             "y = while(T<b> 0, T 0, condition={h, m -> less(m, 99)}, max_iterations=1000,"
             "          body={h, m -> add(h, 1), mean(h)}); update(total, add(total, y:1))");
  oar_executor_options options = OAR_EXECUTOR_OPTIONS_INIT;
  options.devices = two_gpus.devices;
  options.timeout = 2;
  assert_ok(oar_executor_create(t.s->program, &options, &t.executor));
  assert_ok(trial_try(t, NULL));
  setenv("OARLOCK_SIM_STALL_RANK", "50@1", true);
  assert_fails(trial_try(t, NULL), "replica");
  unsetenv("OARLOCK_SIM_STALL_RANK");
  assert_state(t, "total = float64 99");
  trial_end(t);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_new_length_compiles_and_loads_no_body_again),
      cmocka_unit_test(another_executor_finds_the_bodies_in_the_cache),
      cmocka_unit_test(a_value_that_is_carried_in_place_is_not_restricted),
      cmocka_unit_test(a_short_static_loop_is_in_the_steps_graph),
      cmocka_unit_test(a_long_static_loop_is_issued_between_two_graphs_with_no_wait),
      cmocka_unit_test(a_while_costs_its_iterations_and_a_branch_that_is_not_taken_nothing),
      cmocka_unit_test(all_reduces_run_in_bodies),
      cmocka_unit_test(a_fault_in_one_replicas_loop_stops_both_and_they_go_on),
      cmocka_unit_test(a_replica_that_stalls_in_a_loop_times_out_and_changes_nothing),
  };
  return cmocka_run_group_tests(tests, start_counting, NULL);
}
