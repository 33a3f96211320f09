// Checks which symbols liboarlock.so exports, and which other libraries it needs.
#include <string.h>

#include "tests/base/process.h"

static const char library[] = "api/liboarlock.so";

static const char *output_of(const char *const *arguments) {
  testing_outcome outcome = testing_run(arguments);
  assert_int_equal(outcome.status, 0);
  return outcome.out;
}

// Lists the header's functions, one on each line: every name that is followed by a parenthesis,
// outside comments, macros and typedefs.
static oar_text declared_functions(void) {
  oar_text header = testing_read("include/oarlock.h"), names = {0};
  oar_text_printf(&names, "\n");
  for (char *rest = header.data, *line; (line = strsep(&rest, "\n"));) {
    char *end = strchr(line, '(');
    if (!end || strchr("/# ", *line) || strstr(line, "typedef")) continue;
    const char *start = end;
    while (!strchr(" *", start[-1])) start--;
    oar_text_printf(&names, "%.*s\n", (int)(end - start), start);
  }
  oar_text_free(&header);
  return names;
}

// Asserts that each of `lines` is a whole line of `text`. Both must start with a newline.
static void assert_has_lines(const char *text, const char *lines) {
  for (const char *line = lines, *end; (end = strchr(line + 1, '\n')); line = end) {
    assert_contains(text, oar_phrasef("%.*s", (int)(end + 1 - line), line).text);
  }
}

TEST(exports_are_exactly_the_functions_of_the_header) {
  oar_text declared = declared_functions(), exported = {0};
  oar_text_printf(
      &exported, "\n%s",
      output_of(ARGUMENTS("nm", "--dynamic", "--defined-only", "--format=just-symbols", library)));
  assert_contains(declared.data, "\noar_executor_step\n");
  assert_has_lines(exported.data, declared.data);
  assert_has_lines(declared.data, exported.data);
  oar_text_free(&declared);
  oar_text_free(&exported);
}

TEST(library_needs_only_the_c_runtime) {
  const char *section = output_of(ARGUMENTS("readelf", "--dynamic", library));
  assert_contains(section, "[libc.so.6]");
  assert_contains(section, "soname: [liboarlock.so.1]");
  for (const char *at = section; (at = strstr(at, "(NEEDED)"));) {
    at = strchr(at, '[') + 1;
    oar_phrase name = oar_phrasef(" %.*s ", (int)strcspn(at, "-."), at);
    assert_contains(" ld libc libdl libm libpthread ", name.text);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(exports_are_exactly_the_functions_of_the_header),
      cmocka_unit_test(library_needs_only_the_c_runtime),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
