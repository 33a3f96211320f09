// An error keeps its code as it is prefixed, and its message stays one line.
#include "base/error.h"

#include "tests/testing.h"

TEST(error_gathers_context_and_stays_one_line) {
  oar_error *error = oar_errorf(OAR_ERROR_DATA, "no \"%s\"", "a\nb\033");
  error = oar_error_prefix(error, "file:%d", 3);
  assert_int_equal(oar_error_get_code(error), OAR_ERROR_DATA);
  assert_string_equal(oar_error_message(error), "file:3: no \"a?b?\"");
  oar_error_free(error);
  assert_null(oar_error_prefix(NULL, "context"));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(error_gathers_context_and_stays_one_line),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
