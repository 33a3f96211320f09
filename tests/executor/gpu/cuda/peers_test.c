// Three simulated GPUs in one process: training on a data set, and replicas that die or stall.
#include <stdlib.h>
#include <string.h>

#include "executor/gpu/cuda/libraries.h"
#include "tests/executor/sharding.h"
#include "tests/sketch/plan_json.h"

#if __has_include(<nccl.h>)
#include <nccl.h>

TEST(nccls_interface_is_as_declared) {
  const ncclConfig_t theirs = NCCL_CONFIG_INITIALIZER;
  const oar_nccl_config ours = OAR_NCCL_NON_BLOCKING;
  const size_t pairs[][2] = {
      {sizeof(oar_nccl_id), sizeof(ncclUniqueId)},
      {offsetof(oar_nccl_config, magic), offsetof(ncclConfig_t, magic)},
      {offsetof(oar_nccl_config, version), offsetof(ncclConfig_t, version)},
      {offsetof(oar_nccl_config, blocking), offsetof(ncclConfig_t, blocking)},
      {ours.magic, theirs.magic},
      {ours.version, NCCL_VERSION(2, 14, 0)},
      {OAR_NCCL_SUCCESS, ncclSuccess},
      {OAR_NCCL_IN_PROGRESS, ncclInProgress},
      {OAR_NCCL_SUM, ncclSum},
      {OAR_NCCL_UINT8, ncclUint8},
      {OAR_NCCL_INT32, ncclInt32},
      {OAR_NCCL_INT64, ncclInt64},
      {OAR_NCCL_FLOAT32, ncclFloat32},
      {OAR_NCCL_FLOAT64, ncclFloat64},
  };
  for (size_t i = 0; i < OAR_COUNT(pairs); i++) assert_int_equal(pairs[i][0], pairs[i][1]);
}
#else
TEST(nccls_interface_is_as_declared) { skip(); }
#endif

TEST(the_mlp_takes_three_all_reduces_and_matmuls_run_beside_two) {
  oar_program *program;
  assert_ok(oar_program_load("bench/models/mlp.pbtxt", &program));
  json_t *plan = plan_json(program, (oar_inspect_options){.devices = "cuda:0,cuda:1"});
  const json_t *launches = json_object_get(plan, "launch_list");
  int count = 0, in_flight = 0, overlapped = 0;
  for (size_t i = 0; i < json_array_size(launches); i++) {
    const json_t *launch = json_array_get(launches, i);
    if (json_is_true(json_object_get(launch, "waits_for_side_stream"))) in_flight = 0;
    if (has_kind(launch, "all_reduce")) {
      assert_true(json_is_true(json_object_get(launch, "on_side_stream")));
      count++;
      in_flight++;
    } else if (has_kind(launch, "matmul")) {
      overlapped += in_flight;
      in_flight = 0;
    }
  }
  assert_int_equal(count, 3);
  assert_int_equal(overlapped, 2);
  json_decref(plan);
  oar_program_free(program);
}

enum { BATCH = 6, STEPS = 5 };

// The devices "cuda" are all three GPUs.
static trial classifier(const char *devices, double timeout) {
  trial t = {batch_sketch(OAR_FLOAT64, (int64_t)BATCH * STEPS)};
  sketch_add(t.s,
             "label = int64<b>~0:3; y = linear(dropout(T<b, 4>), units=3);"
             "loss = cross_entropy(y, label); adam(loss, learning_rate=0.01)");
  oar_executor_options options = OAR_EXECUTOR_OPTIONS_INIT;
  options.devices = devices;
  options.timeout = timeout;
  assert_ok(oar_executor_create(t.s->program, &options, &t.executor));
  return t;
}

static bool record_loss(const oar_report *report, void *loss) {
  *(double *)loss = report->values[0];
  return true;
}

static oar_error *fit(trial t, int64_t steps, double *loss) {
  oar_training training = OAR_TRAINING_INIT;
  training.batch_size = BATCH;
  training.steps = steps;
  oar_fit_options options = OAR_FIT_OPTIONS_INIT;
  options.training = &training;
  options.train_data = t.s->feeds.items;
  options.train_data_count = t.s->feeds.count;
  options.shuffle = false;
  options.on_metrics = loss ? record_loss : NULL;
  options.user = loss;
  return oar_executor_fit(t.executor, &options);
}

// Checks that the state of `t` is that of a CPU after `steps`, and then frees `t`.
static void assert_has_taken(trial t, int64_t steps) {
  trial cpu = classifier("cpu", 1);
  assert_ok(fit(cpu, steps, NULL));
  oar_feed state;
  for (size_t i = 0; oar_executor_state_at(cpu.executor, i, &state); i++) {
    assert_true(tensors_agree(state.name, trial_state(t, state.name), trial_state(cpu, state.name),
                              0, 1e-12));
  }
  trial_end(cpu);
  trial_end(t);
}

TEST(queued_steps_give_one_devices_loss_and_weights) {
  trial t = classifier("cuda", 60), cpu = classifier("cpu", 1);
  double actual = 0, expected = 1;
  assert_int_equal(oar_executor_replica_count(t.executor), 3);
  assert_ok(fit(t, STEPS, &actual));
  assert_ok(fit(cpu, STEPS, &expected));
  assert_near(actual, expected, 1e-12);
  trial_end(cpu);
  assert_has_taken(t, STEPS);
}

TEST(a_bad_label_on_the_last_gpu_stops_the_queue_on_all) {
  trial t = classifier("cuda", 60);
  int64_t *labels = (int64_t *)sketch_feed_of(t.s, "label")->data;
  labels[2 * BATCH + 5] = 7;
  labels[(size_t)3 * BATCH] = 8;
  assert_fails(fit(t, STEPS, NULL), "label 7 in row 5 is outside [0, 3) (at step 3;");
  assert_has_taken(t, 2);
}

// Trains for an epoch, injects a fault into the next, and checks that no step runs after it.
static trial train_until_failure(const char *variable, const char *setting, double timeout,
                                 const char *message) {
  trial t = classifier("cuda", timeout);
  assert_ok(fit(t, STEPS, NULL));
  setenv(variable, setting, true);
  oar_error *error = fit(t, STEPS, NULL);
  unsetenv(variable);
  assert_non_null(error);
  assert_int_equal(oar_error_get_code(error), OAR_ERROR_DEVICE);
  assert_fails(error, message);
  assert_fails(fit(t, 1, NULL), "cuda:");
  return t;
}

// A step has two buckets and two rounds of voting, so the sixth all-reduce sums the second step's
// gradients.
TEST(a_stalled_replica_ends_the_run_at_the_deadline_and_no_step_is_half_done) {
  trial t = train_until_failure("OARLOCK_SIM_STALL_RANK", "6@2", 3, "has not answered within 3 s");
  assert_has_taken(t, STEPS + 1);
}

// The next two tests have a deadline so far away that waiting for it would time them out.
TEST(a_dead_replica_ends_the_run_at_once) {
  trial t = train_until_failure("OARLOCK_SIM_KILL_RANK", "2@1", 1e6,
                                "a replica has failed or died: NCCL: ");
  assert_has_taken(t, STEPS);
}

TEST(a_broken_gpu_ends_the_run_at_once) {
  trial_end(train_until_failure("OARLOCK_SIM_FAIL_LAUNCH", "3@1", 1e6, "cuda:1: "));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(nccls_interface_is_as_declared),
      cmocka_unit_test(the_mlp_takes_three_all_reduces_and_matmuls_run_beside_two),
      cmocka_unit_test(queued_steps_give_one_devices_loss_and_weights),
      cmocka_unit_test(a_bad_label_on_the_last_gpu_stops_the_queue_on_all),
      cmocka_unit_test(a_stalled_replica_ends_the_run_at_the_deadline_and_no_step_is_half_done),
      cmocka_unit_test(a_dead_replica_ends_the_run_at_once),
      cmocka_unit_test(a_broken_gpu_ends_the_run_at_once),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
