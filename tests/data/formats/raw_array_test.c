// Gathering the rows of an array into a batch of another type.
#include "data/formats/raw_array.h"

#include "base/arena.h"
#include "tests/testing.h"

TEST(gathering_converts_as_a_cast_does) {
  enum { ROWS = 5, WIDTH = 37 };
  static const int64_t rows[] = {4, 0, 4, 2};
  uint64_t state = 0;
  for (oar_dtype from = OAR_FLOAT32; from <= OAR_BOOL; from++) {
    for (oar_dtype to = OAR_FLOAT32; to <= OAR_BOOL; to++) {
      oar_tensor source = {.type = {.dtype = from, .rank = 2, .shape = {ROWS, WIDTH}},
                           .data = test_calloc(ROWS, WIDTH * sizeof(double))};
      for (int i = 0; i < ROWS * WIDTH; i++) {
        oar_store_int(from, source.data, i, testing_below(&state, to == OAR_BOOL ? 2 : 256));
      }
      void *batch = test_calloc(OAR_COUNT(rows), WIDTH * oar_dtype_size(to));
      oar_raw_array array = oar_raw_array_of_tensor(&source);
      oar_raw_array_gather(&array, rows, OAR_COUNT(rows), to, batch);
      for (int i = 0; i < (int)OAR_COUNT(rows) * WIDTH; i++) {
        assert_near(oar_load_float(to, batch, i),
                    oar_load_float(from, source.data, rows[i / WIDTH] * WIDTH + i % WIDTH), 0);
      }
      test_free(batch);
      test_free(source.data);
    }
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(gathering_converts_as_a_cast_does),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
