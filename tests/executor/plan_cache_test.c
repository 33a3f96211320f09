// The plan cache is bounded in bytes, and an executor's plans share one arena.
#include <stdlib.h>
#include <string.h>

#include "executor/cpu/memory.h"
#include "executor/parts.h"
#include "tests/executor/allocations.h"
#include "tests/sketch/trial.h"

enum { MAX_ROWS = 1000, MIB = 1 << 20 };

static trial start(const char *bound_mib, setup how) {
  setenv("OARLOCK_PLAN_CACHE_MIB", bound_mib, true);
  sketch *s = sketch_of("");
  s->batch_letter = 'b';
  SKETCH_SIZE(s, 'b') = MAX_ROWS;
  sketch_add(s, "x = <b, 1>1; total = sum(multiply(x, 2))");
  return trial_start(s, how);
}

// Returns whether the call hit the cache, and so allocated nothing.
static bool call_with_rows(trial t, int64_t rows) {
  oar_feed feed = *sketch_feed_of(t.s, "x");
  feed.shape = (int64_t[]){rows, 1};
  oar_fetch total = {"total"};
  long before = allocation_count;
  assert_ok(oar_executor_infer(t.executor, &feed, 1, &total, 1));
  assert_true(*(const float *)total.result == 2 * (float)rows);
  return allocation_count == before;
}

// Calls with each of `count` numbers of rows, `repeats` times in a row. Returns how many of those
// numbers had a plan.
static int64_t cycle(trial t, int64_t first, int64_t count, int repeats) {
  int64_t hits = 0;
  for (int64_t rows = first; rows < first + count; rows++) {
    hits += call_with_rows(t, rows);
    for (int i = 1; i < repeats; i++) assert_true(call_with_rows(t, rows));
  }
  return hits;
}

// Bounds the cache so that it holds about `count` plans.
static void make_room_for(trial t, size_t count) {
  call_with_rows(t, MAX_ROWS);
  t.executor->plans.max_bytes = count * t.executor->plans.bytes;
}

TEST(a_thousand_shapes_fit_the_default_bound) {
  trial t = start("", tested_setup());
  assert_int_equal(cycle(t, 1, MAX_ROWS, 1), 0);
  assert_int_equal(cycle(t, 1, MAX_ROWS, 1), MAX_ROWS);
  trial_end(t);
}

TEST(a_cycle_past_the_bound_keeps_most_of_what_fits) {
  const setup setups[] = {tested_setup(), replicated_setup(2, 1)};
  for (size_t i = 0; i < OAR_COUNT(setups); i++) {
    for (int64_t count = 44; count <= 80; count += 36) {
      trial t = start("", setups[i]);
      make_room_for(t, 40);
      cycle(t, 10, count, 2);
      assert_in_range(cycle(t, 10, count, 2), 28, 43);
      assert_in_range(cycle(t, 10, count, 2), 28, 43);
      assert_true(t.executor->plans.bytes <= t.executor->plans.max_bytes);
      trial_end(t);
    }
  }
}

TEST(a_call_in_use_outlasts_a_stream_of_new_ones) {
  trial t = start("", tested_setup());
  make_room_for(t, 10);
  for (int64_t rows = 10; rows < 200; rows++) {
    assert_false(call_with_rows(t, rows));
    assert_true(call_with_rows(t, MAX_ROWS));
  }
  trial_end(t);
}

TEST(a_new_set_of_calls_replaces_the_old) {
  trial t = start("", tested_setup());
  make_room_for(t, 10);
  cycle(t, 10, 20, 1);
  for (int i = 0; i < 20; i++) cycle(t, 100, 5, 1);
  assert_int_equal(cycle(t, 100, 5, 1), 5);
  trial_end(t);
}

TEST(the_environment_sets_the_bound_but_an_epochs_calls_stay) {
  trial t = start("3", tested_setup());
  assert_int_equal(t.executor->plans.max_bytes, (size_t)3 * MIB);
  trial_end(t);

  t = start("0", tested_setup());
  cycle(t, 1, 4, 1);
  assert_int_equal(cycle(t, 1, 4, 1), 4);
  cycle(t, 5, 20, 1);
  assert_int_equal(t.executor->plans.count, 4);

  setenv("OARLOCK_PLAN_CACHE_MIB", "1G", true);
  oar_executor *refused;
  assert_fails(oar_executor_create(t.s->program, NULL, &refused),
               "OARLOCK_PLAN_CACHE_MIB is \"1G\", which is not a whole number");
  trial_end(t);
}

// Returns the bytes that the cache counts for fetching `y`, which may use a constant `c` of 1 MiB.
static size_t bytes_of_plan(const char *statements) {
  unsetenv("OARLOCK_PLAN_CACHE_MIB");
  sketch *s = sketch_of("x = <262144>; small = <2>");
  sketch_add(s, "c = constant(value=<262144>); %s", statements);
  trial t = trial_start(s, tested_setup());
  trial_fetch(t, INFERENCE, "y");
  size_t bytes = t.executor->plans.bytes;
  trial_end(t);
  return bytes;
}

TEST(a_plan_holds_no_arena_no_program_constant_and_nothing_that_was_compiled_away) {
  assert_true(bytes_of_plan("y = add(x, c)") < MIB / 4);

  oar_text chain = {0};
  oar_text_printf(&chain, "v0 = negative(small);");
  for (int i = 0; i < 2000; i++) oar_text_printf(&chain, "v%d = multiply(v%d, 1);", i + 1, i);
  oar_text_printf(&chain, "y = negative(v2000)");
  assert_true(bytes_of_plan(chain.data) < MIB / 2);
  oar_text_free(&chain);
}

// Returns the bytes that the cache counts for a training step of two bidirectional LSTM layers.
static size_t bytes_of_recurrent_plan(int64_t length) {
  sketch *s = sketch_of("");
  SKETCH_SIZE(s, 't') = length;
  sketch_add(s,
             "h = lstm(<t, 2, 4>, hidden_size=4, bidirectional=true);"
             "loss = mean(lstm(h, hidden_size=4, bidirectional=true)); adam(loss)");
  trial t = trial_start(s, tested_setup());
  assert_ok(trial_try(t, "loss"));
  size_t bytes = t.executor->plans.bytes;
  trial_end(t);
  return bytes;
}

TEST(a_recurrent_models_plan_is_small_at_any_length) {
  assert_in_range(bytes_of_recurrent_plan(100), 1, MIB + MIB / 4);
  assert_in_range(bytes_of_recurrent_plan(2000), 1, MIB + MIB / 4);
}

TEST(an_arena_that_grows_keeps_its_pages) {
  oar_cpu_memory memory = {0};
  assert_ok(oar_cpu_memory_reserve(&memory, 100));
  for (size_t mib = 2; mib < 12; mib += 3) {
    size_t old_bytes = mib > 2 ? memory.bytes : 0;
    assert_ok(oar_cpu_memory_reserve(&memory, mib * MIB));
    assert_int_equal((uintptr_t)memory.data % ((size_t)2 * MIB), 0);
    // A page that was faulted in again would be zeros.
    assert_null(memchr(memory.data, 0, old_bytes));
    memset(memory.data, 1, memory.bytes);
  }
  oar_cpu_memory_free(&memory);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_thousand_shapes_fit_the_default_bound),
      cmocka_unit_test(a_cycle_past_the_bound_keeps_most_of_what_fits),
      cmocka_unit_test(a_call_in_use_outlasts_a_stream_of_new_ones),
      cmocka_unit_test(a_new_set_of_calls_replaces_the_old),
      cmocka_unit_test(the_environment_sets_the_bound_but_an_epochs_calls_stay),
      cmocka_unit_test(
          a_plan_holds_no_arena_no_program_constant_and_nothing_that_was_compiled_away),
      cmocka_unit_test(a_recurrent_models_plan_is_small_at_any_length),
      cmocka_unit_test(an_arena_that_grows_keeps_its_pages),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
