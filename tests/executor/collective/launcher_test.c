// A process that a launcher says is one of several never trains alone unnoticed. These tests set
// launchers' environment variables, and need no MPI.
#include <stdlib.h>

#include "tests/cli/command.h"

static const char train[] = "train model.pbtxt --out run --overwrite --steps 1";

// `pairs` holds names and values, and ends with NULL.
static void set_variables(const char *const *pairs) {
  for (; *pairs; pairs += 2) setenv(pairs[0], pairs[1], true);
}

static void unset_variables(const char *const *pairs) {
  for (; *pairs; pairs += 2) unsetenv(pairs[0]);
}

TEST(a_rank_that_cannot_reach_its_peers_refuses) {
  const char *const *launches[] = {
      ARGUMENTS("WORLD_SIZE", "4", "RANK", "0"),
      ARGUMENTS("WORLD_SIZE", "4", "RANK", "1", "SLURM_STEP_NUM_TASKS", "1"),
      ARGUMENTS("WORLD_SIZE", "4", "RANK", "1", "OMPI_COMM_WORLD_SIZE", "2"),
      ARGUMENTS("SLURM_NTASKS", "4", "SLURM_PROCID", "3"),
      ARGUMENTS("SLURM_STEP_NUM_TASKS", "4", "SLURM_NTASKS", "8"),
      ARGUMENTS("SLURM_NTASKS", "4", "SLURM_PROCID", "0", "SLURM_STEP_ID", "0"),
      ARGUMENTS("PMI_SIZE", "4"),
  };
  for (size_t i = 0; i < OAR_COUNT(launches); i++) {
    set_variables(launches[i]);
    command_fails(train, 2, " says that this is one of 4 processes");
    command_succeeds(oar_phrasef("%s --alone", train).text);
    unset_variables(launches[i]);
  }
}

TEST(the_only_process_of_a_launch_trains) {
  const char *const *launches[] = {
      ARGUMENTS("WORLD_SIZE", "1", "RANK", "0"),
      ARGUMENTS("SLURM_NTASKS", "4"),
      ARGUMENTS("SLURM_NTASKS", "4", "SLURM_JOB_ID", "7", "SLURM_PROCID", "0"),  // Under sbatch.
      ARGUMENTS("SLURM_STEP_NUM_TASKS", "1", "SLURM_NTASKS", "8"),
      ARGUMENTS("OMPI_COMM_WORLD_SIZE", "1", "SLURM_NTASKS", "8"),
  };
  for (size_t i = 0; i < OAR_COUNT(launches); i++) {
    set_variables(launches[i]);
    command_succeeds(train);
    unset_variables(launches[i]);
  }
}

TEST(replicas_and_micro_batches_give_one_devices_metrics) {
  command_succeeds("train model.pbtxt --out one");
  command_succeeds("train model.pbtxt --out many --devices cpu,cpu --micro-batches 3 --timeout 60");
  assert_string_equal(fixture_schedule("many").text, fixture_schedule("one").text);
  assert_near(fixture_metric("many", 3, "loss"), fixture_metric("one", 3, "loss"), 1e-5);
  command_fails("train model.pbtxt --micro-batches 2000000", 2, "2000000, is outside [1, 1000000]");
  command_fails("train model.pbtxt --timeout 0", 2, "--timeout takes a number above 0");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_rank_that_cannot_reach_its_peers_refuses),
      cmocka_unit_test(the_only_process_of_a_launch_trains),
      cmocka_unit_test(replicas_and_micro_batches_give_one_devices_metrics),
  };
  return cmocka_run_group_tests(tests, command_set_up, NULL);
}
