// The random split of rows into training and held-out ones.
#include "data/subset.h"

#include "tests/testing.h"

TEST(every_row_is_in_exactly_one_split) {
  for (int64_t rows = 2; rows < 40; rows++) {
    for (int64_t held = 1; held < rows; held++) {
      oar_subset splits_of[] = {{.count = rows - held, .other_count = held},
                                {.count = held, .other_count = rows - held, .is_held_out = true}};
      uint64_t seen = 0;
      for (const oar_subset *s = splits_of; s < splits_of + 2; s++) {
        for (int64_t i = 0; i < s->count; i++) {
          assert_true(!i || oar_subset_row(s, i) > oar_subset_row(s, i - 1));
          seen |= 1ULL << oar_subset_row(s, i);
        }
      }
      assert_int_equal(seen, (1ULL << rows) - 1);
    }
  }
}

TEST(sorted_and_periodic_classes_are_both_held_out_evenly) {
  oar_subset held = {.count = 1000, .other_count = 4000, .is_held_out = true};
  int sorted[5] = {0}, periodic[5] = {0};
  for (int64_t i = 0; i < held.count; i++) {
    sorted[oar_subset_row(&held, i) / 1000]++;
    periodic[oar_subset_row(&held, i) % 5]++;
  }
  for (int i = 0; i < 5; i++) {
    assert_int_equal(sorted[i], 200);
    assert_in_range(periodic[i], 150, 250);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(every_row_is_in_exactly_one_split),
      cmocka_unit_test(sorted_and_periodic_classes_are_both_held_out_evenly),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
