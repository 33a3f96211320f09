// The size check on the public API's option structs.
#include "base/options.h"

#include "tests/testing.h"

TEST(options_of_another_size_are_refused) {
  struct {
    size_t size;
    int64_t first, second;
  } options = {sizeof options, 1, 2}, given = {0, 3, 4};
  const size_t sizes[] = {0, sizeof given - 8, sizeof given + 8};
  for (size_t i = 0; i < OAR_COUNT(sizes); i++) {
    given.size = sizes[i];
    assert_fails(oar_read_options(&options, &given, "options"), "recompile");
    assert_int_equal(options.first, 1);
  }
  given.size = sizeof given;
  assert_ok(oar_read_options(&options, &given, "options"));
  assert_int_equal(options.second, 4);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(options_of_another_size_are_refused),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
