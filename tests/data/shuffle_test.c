// The shuffle is a permutation, and a uniformly random one.
#include <math.h>
#include <stdlib.h>

#include "base/arena.h"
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

// Counts the positions at which two shuffles have the same row.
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

// Applies a chi-squared test, which allows five standard deviations either way.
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
    int rank = 0;  // The order's index among all permutations, from its Lehmer code.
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

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(order_holds_every_row_once),
      cmocka_unit_test(seed_epoch_and_variant_each_change_the_order),
      cmocka_unit_test(all_orders_of_few_rows_are_equally_likely),
      cmocka_unit_test(neighbours_are_unrelated_in_a_sorted_file),
      cmocka_unit_test(order_reaches_past_32_bits),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
