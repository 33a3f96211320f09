// Checks the launch counts and the results of the benchmark's models on a GPU. Afterwards, the real
// NVRTC must compile their kernels with no register spills.
#include <stdlib.h>
#include <string.h>

#include "tests/sketch/plan_json.h"
#include "tests/sketch/trial.h"

static oar_program *load(const char *workload) {
  oar_program *program;
  assert_ok(oar_program_load(oar_phrasef("bench/models/%s.pbtxt", workload).text, &program));
  return program;
}

static void assert_launches(const char *workload, int matmuls, int most) {
  oar_program *program = load(workload);
  // There is no such device, and none is needed.
  json_t *plan = plan_json(program, (oar_inspect_options){.devices = "cuda:7"});
  const json_t *launches = json_object_get(plan, "launch_list");
  int cublas_calls = 0;
  for (size_t i = 0; i < json_array_size(launches); i++) {
    if (has_kind(json_array_get(launches, i), "matmul")) cublas_calls++;
  }
  assert_int_equal(cublas_calls, matmuls);
  assert_in_range(json_count(plan, "launches"), matmuls + 1, most);
  assert_true(json_is_true(json_object_get(plan, "one_graph")));
  json_decref(plan);
  oar_program_free(program);
}

TEST(the_mlp_step_takes_at_most_16_launches) { assert_launches("mlp", 8, 16); }

TEST(the_cnn_step_takes_at_most_32_launches) { assert_launches("cnn", 6, 32); }

TEST(the_gpt_step_takes_at_most_130_launches) { assert_launches("gpt", 51, 130); }

static void assert_follows_cpu(const char *workload, const char *feeds, fetch_list names) {
  sketch *s = sketch_of(feeds);
  oar_program_free(s->program);
  s->program = load(workload);
  trial reference = trial_start(s, (setup){"cpu", true, 1}), t = trial_start(s, tested_setup());
  for (int step = 0; step < 3; step++) {
    oar_tensor expected = *trial_run(reference, TRAINING, &names);
    assert_true(tensors_agree(workload, *trial_run(t, TRAINING, &names), expected, 1e-5, 0));
  }
  oar_executor_free(reference.executor);
  trial_end(t);
}

TEST(each_workload_follows_the_cpu) {
  const fetch_list loss = {(const char *[]){"loss"}, 1}, both = {(const char *[]){"dx", "y"}, 2};
  assert_follows_cpu("mlp-tiny", "x = <32, 64>; label = int64<32>~0:10", loss);
  assert_follows_cpu("mlp", "x = <128, 784>; label = int64<128>~0:10", loss);
  assert_follows_cpu("cnn", "x = <3, 1, 28, 28>; label = int64<3>~0:10", loss);
  assert_follows_cpu("gpt", "tokens = int64<1, 64>~0:65; targets = int64<1, 64>~0:65", loss);
  assert_follows_cpu("dropout", "x = <4194304> 1; dy = <4194304> 1", both);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(the_mlp_step_takes_at_most_16_launches),
      cmocka_unit_test(the_cnn_step_takes_at_most_32_launches),
      cmocka_unit_test(the_gpt_step_takes_at_most_130_launches),
      cmocka_unit_test(each_workload_follows_the_cpu),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
