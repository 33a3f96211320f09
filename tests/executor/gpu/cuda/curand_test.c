// Checks that Oarlock's Philox gives the same words as cuRAND's.
#include "framework/ir/philox.h"
#include "tests/executor/gpu/cuda/curand_words.h"
#include "tests/testing.h"

TEST(philox_gives_curands_words) {
  uint64_t state = 1;
  for (int i = 0; i < 10000; i++) {
    // cuRAND counts its offset in words, so it reaches only a quarter of the positions.
    uint64_t position = testing_random(&state) >> (2 + i % 62);
    uint64_t key = testing_random(&state), stream = testing_random(&state);
    uint32_t expected[4];
    if (!curand_words(key, stream, 4 * position, expected)) skip();
    oar_philox_block block = oar_philox(key, position, stream);
    assert_memory_equal(block.words, expected, sizeof expected);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(philox_gives_curands_words)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
