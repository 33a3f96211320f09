// Scatters work in place, in temporaries, carried values and states. The results are those of the
// reference kernels, which copy, and a step that fails still changes nothing.
#include "tests/executor/sharding.h"

// Each case computes y, and may update the states s and t.
static const char prologue[] =
    "s = buffer T<6, 4>; t = buffer T<6, 4>; i = int64[4, -2, 1]; j = int32[1, 4]; u = T<3, 4>;"
    "v = T<2, 4>; start = int64 2; yes = bool 1; no = bool 0;";

static const char *const cases[] = {
    // Temporaries, with readers of the old value on either side of the scatter.
    ("x = sin(s); a = gather(x, j); z = scatter(x, i, u);"
     "y = add(a, add(gather(x, j), gather(z, j)))"),
    "x = sin(s); y = add(x, scatter_add(x, i, u))",
    "x = sin(s); y = scatter(x, int64[5, 4, 3, 2, 1, 0], x)",
    // Late writes.
    "update(s, scatter_add(scatter(s, i, u), j, v)); y = gather(s, i)",
    ("flat = scatter(reshape(s, shape=[12, 2]), j, slice(v, starts=0, ends=2, axes=1));"
     "update(s, reshape(flat, shape=[6, 4])); y = sum(s)"),
    ("update(s, scatter(s, j, slice(t, starts=0, ends=2)));"
     "update(t, scatter(t, int64[5, 4, 3, 2, 1, 0], s)); y = sum(v)"),
    // Early writes.
    ("new = scatter(s, i, u); update(s, scatter_add(new, j, v));"
     "y = add(gather(new, j), gather(s, j))"),
    "new = scatter_add(s, i, u); update(s, new); y = identity(new)",
    ("new = scatter(s, i, u); update(s, new); update(t, transpose(reshape(new, shape=[4, 6])));"
     "y = sum(v)"),
    ("at = buffer int64[0, 5]; new = scatter(s, at, v); update(s, new); y = sum(new, axis=0);"
     "update(at, scatter(at, int64[0], int64[3]))"),
    // Chains that must leave their state.
    "new = scatter(s, i, u); update(s, new); y = subtract(new, s)",
    "a = scatter(s, i, u); z = scatter(a, j, v); update(s, z); y = subtract(z, a)",
    "new = scatter(s, i, u); update(s, new); update(t, s); y = sum(new)",
    // Writes on a condition, and in loops. A choice between rows needs few enough of them.
    ("update(s, where(yes, dynamic_update_slice(s, T<1, 4>, start), s));"
     "new = scatter_add(t, int64[3], T<1, 4>); update(t, where(no, new, t)); y = sum(new, axis=0)"),
    ("a = if(yes, then_branch={-> scatter(s, start, T<4>)}, else_branch={-> s}); update(s, a);"
     "z = if(yes, then_branch={-> t}, else_branch={-> scatter_add(t, j, v)}); update(t, z);"
     "y = add(a, z)"),
    ("y = if(no, then_branch={-> scatter(s, j, v)}, else_branch={-> scatter_add(s, i, u)});"
     "update(s, y)"),
    ("y = scan(s, i, u, carried=1, scanned=2,"
     "         body={x, at, row -> scatter(x, at, add(row, gather(x, int64 4)))}); update(s, y)"),
    // Gathers from views.
    ("square = slice(s, starts=1, ends=5); columns = gather(transpose(s), j, axis=1);"
     "y = concat(columns, transpose(gather(flip(s), j)), gather(square, int64[1, 2], axis=1), "
     "axis=1)"),
};

// The check comes after y, and so after any write that y reads.
static sketch *checked_case(size_t index) {
  sketch *s = batch_sketch(OAR_FLOAT64, 1);
  sketch_add(s,
             "%s %s; limit = T 1000; total = sum(y); checked = check(total, greater(limit, total))",
             prologue, cases[index]);
  return s;
}

static bool states_agree(trial t, trial reference) {
  return tensors_agree("s", trial_state(t, "s"), trial_state(reference, "s"), 0, 1e-12) &&
         tensors_agree("t", trial_state(t, "t"), trial_state(reference, "t"), 0, 1e-12);
}

static bool steps_agree(trial t, trial reference) {
  const fetch_list names = {(const char *[]){"y", "checked"}, 2};
  oar_tensor actual = trial_run(t, TRAINING, &names)[0];
  return tensors_agree("y", actual, trial_run(reference, TRAINING, &names)[0], 0, 1e-12) &&
         states_agree(t, reference);
}

// Whether a step with one bad feed fails, if the reference's does, and then changes nothing.
static bool fails_alike(trial t, trial reference, const char *input, const char *bad,
                        const char *good) {
  oar_fetch fetches[] = {{"y"}, {"checked"}};
  sketch_feed(t.s, input, bad);
  const oar_feed *feeds = t.s->feeds.items;
  snapshot before = trial_snapshot(t);
  oar_error *actual = oar_executor_step(t.executor, feeds, t.s->feeds.count, fetches, 2);
  oar_error *expected = oar_executor_step(reference.executor, feeds, t.s->feeds.count, fetches, 2);
  bool agrees = !actual == !expected && (!actual || same_snapshot(trial_snapshot(t), before));
  oar_error_free(actual);
  oar_error_free(expected);
  sketch_feed(t.s, input, good);
  return agrees;
}

TEST(each_case_gives_the_reference_results_around_failed_steps) {
  for (size_t i = 0; i < OAR_COUNT(cases); i++) {
    trial t = trial_start(checked_case(i), tested_setup()), reference = trial_start(t.s, oracle);
    bool agrees = fails_alike(t, reference, "limit", "-1000", "1000") &&
                  steps_agree(t, reference) &&
                  fails_alike(t, reference, "i", "[0, 3, 6]", "[3, 3, 0]") &&
                  fails_alike(t, reference, "j", "[0, -7]", "[2, 3]") && steps_agree(t, reference);
    if (!agrees) fail_msg("%s", cases[i]);
    oar_executor_free(reference.executor);
    trial_end(t);
  }
}

TEST(a_slice_that_does_not_fit_fails_the_step) {
  trial t = trial_of(
      "s = buffer [0, 1, 2, 3, 4]; from = int64 -2; to = int32 3;"
      "y = dynamic_slice(s, from, size=2); new = dynamic_update_slice(s, [7, 8], to); update(s, "
      "new)");
  static const char *const bad[][3] = {
      {"from", "4", "dynamic_slice \"y\": start 4"},
      {"from", "-1", "dynamic_slice \"y\": start -1"},
      {"from", "-6", "dynamic_slice \"y\": start -6"},
      {"from", "-9223372036854775808", "dynamic_slice \"y\": start about -9223372036854775808"},
      {"to", "2147483647", "dynamic_update_slice \"new\": start 2147483647"},
  };
  for (size_t i = 0; i < OAR_COUNT(bad); i++) {
    sketch_feed(t.s, bad[i][0], bad[i][1]);
    assert_fails(
        trial_try(t, "y"),
        oar_phrasef("%s does not fit a slice of size 2 in an axis of length 5", bad[i][2]).text);
    sketch_feed(t.s, bad[i][0], "-2");
  }
  assert_step(t, "y = [3, 4]");
  assert_state(t, "s = [0, 1, 2, 7, 8]");
  trial_end(t);
}

// The table is far larger than the updates, and each of five rows gets enough of them to carry.
TEST(long_sums_do_not_depend_on_the_size_of_the_table_or_on_threads) {
  sketch *s = sketch_of(
      "ids = int64<5000>~0:5; rows = <5000, 16>; small = scatter_add(<5, 16> 0, ids, rows);"
      "spread = scatter_add(<20000, 16> 0, multiply(ids, 4999), rows);"
      "large = gather(spread, int64[0, 4999, 9998, 14997, 19996]);"
      "last = gather(scatter(<9, 16>, ids, rows), int64[0, 1, 2, 3, 4])");
  const fetch_list names = {(const char *[]){"small", "large", "last"}, 3};
  trial reference = trial_start(s, oracle);
  oar_tensor last = trial_fetch(reference, INFERENCE, "last");
  oar_executor_free(reference.executor);
  for (int threads = 1; threads <= (testing_cpu() ? 3 : 1); threads++) {
    setup how = tested_setup();
    how.threads = threads;
    trial t = trial_start(s, how);
    oar_tensor *results = trial_run(t, INFERENCE, &names);
    assert_true(tensors_agree("large", results[1], results[0], 0, 0));
    assert_true(tensors_agree("last", results[2], last, 0, 0));
    oar_executor_free(t.executor);
  }
  sketch_free(s);
}

// One by one, each 1 would be lost in the rounding of 256 + 1.
TEST(the_updates_of_a_half_row_are_summed_before_they_are_rounded) {
  trial t = trial_of(
      "s = buffer bfloat16<2, 40> 256; at = int32[[3, -37], [5, 3]];"
      "new = scatter_add(s, at, bfloat16[[[1, 1], [4, 2]], [[1, 1], [1, 0]]], axis=1);"
      "update(s, new); y = gather(new, int64[3, 4, 5], axis=1)");
  assert_step(t, "y = bfloat16[[260, 256, 260], [258, 256, 256]]");
  snapshot before = trial_snapshot(t);
  sketch_feed(t.s, "at", "[[3, 3], [-41, 3]]");
  assert_fails(trial_try(t, "y"),
               "scatter_add \"new\": index -41 in row 1 is outside an axis of size 40");
  assert_true(same_snapshot(trial_snapshot(t), before));
  trial_end(t);
}

TEST(a_step_that_overflows_in_mixed_precision_writes_no_rows) {
  sketch *s = sketch_of(
      "log = buffer <9> 0; at = int64 1; new = dynamic_update_slice(log, [5], at); update(log, "
      "new);"
      "y = sum(new); slope = 1; sgd(multiply(sum(matmul([[0.25]], parameter [[1]])), slope))");
  oar_training training = OAR_TRAINING_INIT;
  training.precision = OAR_FLOAT16;
  assert_ok(oar_program_set_training(s->program, &training));
  trial t = trial_start(s, tested_setup());
  assert_step(t, "y = 5");
  assert_state(t, "log = <9> 0");
  sketch_feed(s, "slope", "0.125");
  assert_step(t, "y = 5");
  assert_state(t, "log = [0, 5, 0, 0, 0, 0, 0, 0, 0]");
  trial_end(t);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(each_case_gives_the_reference_results_around_failed_steps),
      cmocka_unit_test(a_slice_that_does_not_fit_fails_the_step),
      cmocka_unit_test(long_sums_do_not_depend_on_the_size_of_the_table_or_on_threads),
      cmocka_unit_test(the_updates_of_a_half_row_are_summed_before_they_are_rounded),
      cmocka_unit_test(a_step_that_overflows_in_mixed_precision_writes_no_rows),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
