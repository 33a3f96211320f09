// A result that is too large for the cache is written with streaming stores. Those need aligned
// addresses, so the result here has rows of an odd length.
#include "tests/sketch/trial.h"

TEST(a_streamed_result_is_written_whole) {
  enum { ROWS = 3001, COLUMNS = 701 };
  sketch *s = sketch_of("x = <3001, 1>; y = <701>; z = add(x, y)");
  const float *x = sketch_feed_of(s, "x")->data, *y = sketch_feed_of(s, "y")->data;
  setup_list setups = tested_setups();
  for (size_t i = 0; i < setups.count; i++) {
    trial t = trial_start(s, setups.items[i]);
    const float *z = trial_fetch(t, INFERENCE, "z").data;
    int wrong = 0;
    for (int k = 0; k < ROWS * COLUMNS; k++) {
      if (z[k] != x[k / COLUMNS] + y[k % COLUMNS]) wrong++;
    }
    assert_int_equal(wrong, 0);
    oar_executor_free(t.executor);
  }
  sketch_free(s);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_streamed_result_is_written_whole),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
