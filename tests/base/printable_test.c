// Tests which characters of a message are replaced, including in malformed UTF-8.
#include "tests/testing.h"

TEST(control_characters_are_replaced_and_other_text_stays) {
  const char *const cases[][2] = {
      {"\t\177 \302\200 \302\2332J \302\237", "?? ? ?2J ?"},
      {"stray \233, cut \342\233, overlong \300\233 \340\202\233",
       "stray ?, cut \342?, overlong \300? ?"},
      {"\342\200\250 \342\200\251 \342\200\256\342\200\254 \342\201\246\342\201\251", "? ? ?? ??"},
      {"\302\240ě€…😀 caf\351", "\302\240ě€…😀 caf\351"},
  };
  for (size_t i = 0; i < OAR_COUNT(cases); i++) {
    oar_error *error = oar_errorf(OAR_ERROR_DATA, "%s", cases[i][0]);
    assert_string_equal(oar_error_message(error), cases[i][1]);
    oar_error_free(error);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(control_characters_are_replaced_and_other_text_stays),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
