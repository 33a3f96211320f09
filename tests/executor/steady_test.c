// In the steady state, when each call already has its plan, a step allocates nothing.
#include "tests/executor/allocations.h"
#include "tests/sketch/trial.h"

static trial classifier(void) {
  sketch *s = sketch_of("");
  SKETCH_SIZE(s, 'b') = 300;
  sketch_add(s,
             "x = <b, 20>; label = int64<b>~0:5; e = gather(parameter <5, 4>, label);"
             "h = dropout(relu(linear(concat(x, e, axis=1), units=200)));"
             "loss = cross_entropy(linear(h, units=5), label); adam(loss)");
  return trial_start(s, tested_setup());
}

// Returns how many allocations the call made.
static long call_with_rows(trial t, run_mode mode, int64_t rows) {
  oar_feed feeds[] = {*sketch_feed_of(t.s, "x"), *sketch_feed_of(t.s, "label")};
  feeds[0].shape = feeds[1].shape = (int64_t[]){rows, 20};
  oar_fetch loss = {"loss"};
  long before = allocation_count;
  if (mode == TRAINING) {
    assert_ok(oar_executor_step(t.executor, feeds, 2, &loss, 1));
  } else {
    assert_ok(oar_executor_infer(t.executor, feeds, 2, &loss, 1));
  }
  return allocation_count - before;
}

TEST(an_epochs_calls_allocate_nothing_the_second_time) {
  trial t = classifier();
  for (int epoch = 0; epoch < 3; epoch++) {
    long allocations = call_with_rows(t, TRAINING, 100);
    allocations += call_with_rows(t, TRAINING, 7);
    allocations += call_with_rows(t, INFERENCE, 300);
    assert_int_equal(allocations > 0, epoch == 0);
  }
  trial_end(t);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(an_epochs_calls_allocate_nothing_the_second_time),
  };
  return RUN_IN_BOTH_MODES(tests);
}
