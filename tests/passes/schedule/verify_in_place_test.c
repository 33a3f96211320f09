// Plants one bug at a time in a valid schedule that writes states in place, and expects the
// verifier to name it.
#include <stdlib.h>

#include "passes/schedule/verify.h"
#include "tests/passes/planned_sketch.h"

static planned_sketch planned;
static oar_schedule *schedule;

// The step writes s early and t late.
static int plan_a_step(void **state) {
  (void)state;
  planned = plan_sketch(
      "s = buffer <9, 4>; t = buffer <9, 4>; new = scatter(s, int64[1, 2], <2, 4>); update(s, new);"
      "y = gather(new, int64[3]); update(t, scatter_add(t, int64[4], y))",
      TRAINING, fusing_target);
  schedule = &planned.plan->schedule;
  assert_ok(oar_verify_schedule(schedule));
  return 0;
}

static int free_the_plan(void **state) {
  (void)state;
  planned_sketch_free(planned);
  return 0;
}

static oar_indexing_kernel *first_of(oar_kernel_kind kind) {
  OAR_EACH (wave, schedule->waves) {
    if (wave->kernels->kind == kind) return &wave->kernels->indexing;
  }
  abort();
}

#define assert_refused(problem) assert_fails(oar_verify_schedule(schedule), problem)

TEST(a_scatter_away_from_its_input) {
  first_of(OAR_KERNEL_SCATTER)->x = first_of(OAR_KERNEL_SCATTER_ADD)->x;
  assert_refused("does not lie over its input");
}

TEST(a_scatter_over_its_own_updates) {
  first_of(OAR_KERNEL_SCATTER)->updates = first_of(OAR_KERNEL_SCATTER)->x;
  assert_refused("writes over its own indices or updates");
}

TEST(a_late_write_that_is_not_marked) {
  first_of(OAR_KERNEL_SCATTER_ADD)->commits = false;
  assert_refused("not marked as doing so");
}

TEST(an_early_write_that_commits) {
  first_of(OAR_KERNEL_SCATTER)->commits = true;
  assert_refused("can fail after state has been written");
}

TEST(an_early_write_that_is_not_listed) {
  schedule->early_writes.count = 0;
  assert_refused("not in its place in the list");
}

TEST(old_rows_from_another_state) {
  first_of(OAR_KERNEL_GATHER)->x = first_of(OAR_KERNEL_SCATTER_ADD)->x;
  assert_refused("no gather has saved the old rows");
}

TEST(old_rows_that_die_before_the_step_ends) {
  first_of(OAR_KERNEL_SCATTER)->old_rows->last_wave--;
  assert_refused("undoing write 1: a buffer is used outside its live range");
}

TEST(indices_that_nothing_checks) {
  first_of(OAR_KERNEL_GATHER)->has_checked_indices = true;
  assert_refused("a check of its indices that no earlier kernel makes");
}

TEST(a_gather_past_the_end) {
  first_of(OAR_KERNEL_GATHER)->row_stride++;
  assert_refused("reaches outside its buffer");
}

#define PLANTED(bug) cmocka_unit_test_setup_teardown(bug, plan_a_step, free_the_plan)

int main(void) {
  const struct CMUnitTest tests[] = {
      PLANTED(a_scatter_away_from_its_input),
      PLANTED(a_scatter_over_its_own_updates),
      PLANTED(a_late_write_that_is_not_marked),
      PLANTED(an_early_write_that_commits),
      PLANTED(an_early_write_that_is_not_listed),
      PLANTED(old_rows_from_another_state),
      PLANTED(old_rows_that_die_before_the_step_ends),
      PLANTED(indices_that_nothing_checks),
      PLANTED(a_gather_past_the_end),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
