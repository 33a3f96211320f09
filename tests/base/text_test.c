// Numbers that are formatted as text read back exactly.
#include "base/text.h"

#include <float.h>

#include "tests/testing.h"

TEST(numbers_are_short_and_read_back_exactly) {
  assert_string_equal(oar_number(0.1).text, "0.1");
  const double numbers[] = {0.1 + 0.2, 1.0 / 3, DBL_MAX, DBL_MIN, DBL_TRUE_MIN};
  for (size_t i = 0; i < OAR_COUNT(numbers); i++) {
    assert_true(oar_parse_number(oar_number(numbers[i]).text, NULL) == numbers[i]);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(numbers_are_short_and_read_back_exactly),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
