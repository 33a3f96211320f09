// Reading whole files, and replacing them atomically.
#include "base/file.h"

#include <errno.h>
#include <glob.h>
#include <unistd.h>

#include "tests/base/process.h"

static oar_error *fail_halfway(FILE *stream, void *context) {
  fputs("half", stream);
  errno = ENOSPC;
  return oar_system_error(context, "write");
}

TEST(failed_write_leaves_the_earlier_file_and_nothing_else) {
  testing_path path = testing_scratch("kept");
  assert_ok(oar_file_write(path.text, "earlier", 7));
  assert_fails(oar_file_replace(path.text, fail_halfway, path.text), "kept: cannot write");
  oar_text contents = testing_read(path.text);
  assert_string_equal(contents.data, "earlier");
  oar_text_free(&contents);
  glob_t found;
  assert_int_equal(glob(testing_scratch("kept?*").text, 0, NULL, &found), GLOB_NOMATCH);
  globfree(&found);
}

TEST(a_file_is_written_through_a_link) {
  testing_path file = testing_write_text("linked", "earlier"), link = testing_scratch("link");
  assert_int_equal(symlink("linked", link.text), 0);
  assert_ok(oar_file_write(link.text, "later", 5));
  oar_text contents = testing_read(file.text);
  assert_string_equal(contents.data, "later");
  oar_text_free(&contents);
}

TEST(reading_names_the_file_and_the_cause) {
  oar_text contents = {0};
  assert_fails(oar_file_read(testing_scratch("absent").text, 9, &contents), "absent: cannot open");
  assert_fails(oar_file_read(testing_scratch(".").text, 9, &contents), "Is a directory");
  assert_fails(oar_file_read(testing_write_text("long", "0123456789").text, 9, &contents),
               "long: larger than the limit of 9 bytes");
  oar_text_free(&contents);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(failed_write_leaves_the_earlier_file_and_nothing_else),
      cmocka_unit_test(a_file_is_written_through_a_link),
      cmocka_unit_test(reading_names_the_file_and_the_cause),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
