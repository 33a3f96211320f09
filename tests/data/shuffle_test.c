// The order of the rows, and their way into a batch.
#include <math.h>
#include <stdlib.h>

#include "data/formats/raw_array.h"
#include "data/shuffle.h"
#include "tests/testing.h"

TEST(order_holds_every_row_once) {
  static const int64_t sizes[] = {1, 2, 3, 63, 64, 65, 127, 128, 129, 1000, 60000, 65537};
  for (size_t i = 0; i < OAR_COUNT(sizes); i++) {
    oar_shuffle order = oar_shuffle_create(sizes[i], i, 0, 0);
    bool *seen = test_calloc((size_t)sizes[i], sizeof *seen);
    for (int64_t position = 0; position < sizes[i]; position++) {
      int64_t row = oar_shuffle_row(&order, position);
      assert_in_range(row, 0, sizes[i] - 1);
      assert_false(seen[row]);
      seen[row] = true;
    }
    test_free(seen);
  }
}

static int agreements(oar_shuffle first, oar_shuffle second) {
  int count = 0;
  for (int64_t i = 0; i < first.rows; i++) {
    count += oar_shuffle_row(&first, i) == oar_shuffle_row(&second, i);
  }
  return count;
}

TEST(seed_epoch_and_variant_each_change_the_order) {
  oar_shuffle order = oar_shuffle_create(1000, 0, 0, 0);
  assert_int_equal(agreements(order, oar_shuffle_create(1000, 0, 0, 0)), 1000);
  assert_in_range(agreements(order, oar_shuffle_create(1000, 1, 0, 0)), 0, 6);
  assert_in_range(agreements(order, oar_shuffle_create(1000, 0, 1, 0)), 0, 6);
  assert_in_range(agreements(order, oar_shuffle_create(1000, 0, 0, 1)), 0, 6);
}

// Five standard deviations of chi-squared, either way.
static void assert_uniform(const int *counts, int cells, double expected) {
  double statistic = 0;
  for (int i = 0; i < cells; i++) statistic += pow(counts[i] - expected, 2) / expected;
  assert_true(fabs(statistic - (cells - 1)) < 5 * sqrt(2.0 * (cells - 1)));
}

TEST(all_orders_of_few_rows_are_equally_likely) {
  enum { ROWS = 5, ORDERS = 120, EACH = 500 };
  int counts[ORDERS] = {0};
  for (int epoch = 0; epoch < ORDERS * EACH; epoch++) {
    oar_shuffle order = oar_shuffle_create(ROWS, 0, (uint64_t)epoch, 0);
    int rank = 0;  // Among all permutations, by its Lehmer code.
    for (int i = 0; i < ROWS; i++) {
      rank *= ROWS - i;
      for (int j = i + 1; j < ROWS; j++)
        rank += oar_shuffle_row(&order, j) < oar_shuffle_row(&order, i);
    }
    counts[rank]++;
  }
  assert_uniform(counts, ORDERS, EACH);
}

TEST(neighbours_are_unrelated_in_a_sorted_file) {
  enum { CLASSES = 16, EACH = 4000 };
  int pairs[CLASSES * CLASSES] = {0};
  oar_shuffle order = oar_shuffle_create((int64_t)CLASSES * EACH, 0, 0, 0);
  for (int64_t i = 0; i < order.rows; i += 2) {
    pairs[oar_shuffle_row(&order, i) / EACH * CLASSES + oar_shuffle_row(&order, i + 1) / EACH]++;
  }
  assert_uniform(pairs, CLASSES * CLASSES, EACH / (2.0 * CLASSES));
}

TEST(order_reaches_past_32_bits) {
  oar_shuffle order = oar_shuffle_create(((int64_t)1 << 40) + 1, 0, 0, 0);
  double sum = 0;
  for (int i = 0; i < 10000; i++) sum += (double)oar_shuffle_row(&order, i) / (double)order.rows;
  assert_near(sum / 10000, 0.5, 0.015);
}

TEST(gathering_converts_as_a_cast_does) {
  enum { ROWS = 5, WIDTH = 37 };
  static const int64_t rows[] = {4, 0, 4, 2};
  uint64_t state = 0;
  for (oar_dtype from = OAR_FLOAT32; from <= OAR_BOOL; from++) {
    for (oar_dtype to = OAR_FLOAT32; to <= OAR_BOOL; to++) {
      oar_tensor source = {{from, 2, {ROWS, WIDTH}}, test_calloc(ROWS, WIDTH * sizeof(double))};
      for (int i = 0; i < ROWS * WIDTH; i++) {
        oar_store_int(from, source.data, i, testing_below(&state, to == OAR_BOOL ? 2 : 256));
      }
      void *batch = test_calloc(OAR_COUNT(rows), WIDTH * oar_dtype_size(to));
      oar_raw_array stored = oar_raw_array_of_tensor(&source);
      oar_raw_array_gather(&stored, rows, OAR_COUNT(rows), to, batch);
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
      cmocka_unit_test(order_holds_every_row_once),
      cmocka_unit_test(seed_epoch_and_variant_each_change_the_order),
      cmocka_unit_test(all_orders_of_few_rows_are_equally_likely),
      cmocka_unit_test(neighbours_are_unrelated_in_a_sorted_file),
      cmocka_unit_test(order_reaches_past_32_bits),
      cmocka_unit_test(gathering_converts_as_a_cast_does),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
