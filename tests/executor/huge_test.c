// Tensors with too many elements for the default test run. They are fused into reductions, so they
// take time but no memory.
#include "framework/ir/philox.h"
#include "tests/sketch/trial.h"

TEST(p_0_drops_none_of_2_to_the_26_elements) {
  trial t = trial_of("p = 0; y = min(dropout(broadcast_to(float32 1, shape=[8192, 8192]), p))");
  assert_step(t, "y = 1");
  trial_end(t);
}

TEST(a_stream_goes_on_past_2_to_the_31_and_32_elements) {
  enum { COLUMNS = 10007, ROWS = 429300 };
  sketch *s = sketch_of("");
  sketch_add(s, "y = sum(random_bits(int64 5, int64 7, shape=[%d, %d]), axis=1)", ROWS, COLUMNS);
  trial t = trial_start(s, tested_setup());
  const uint32_t *sums = trial_fetch(t, TRAINING, "y").data;
  const uint64_t rows[] = {0, ((uint64_t)1 << 31) / COLUMNS, ((uint64_t)1 << 32) / COLUMNS,
                           ROWS - 1};
  for (size_t r = 0; r < OAR_COUNT(rows); r++) {
    uint32_t sum = 0;
    for (uint64_t i = rows[r] * COLUMNS; i < (rows[r] + 1) * COLUMNS; i++) {
      sum += oar_philox(5, i / 4, 7).words[i % 4];
    }
    assert_int_equal(sums[rows[r]], sum);
  }
  trial_end(t);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(p_0_drops_none_of_2_to_the_26_elements),
      cmocka_unit_test(a_stream_goes_on_past_2_to_the_31_and_32_elements),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
