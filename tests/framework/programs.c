#include "tests/framework/programs.h"

#include <stdio.h>
#include <string.h>

#include "framework/ir/graph.h"

oar_program *parse(const char *text) {
  oar_program *program = NULL;
  assert_ok(oar_program_parse(text, strlen(text), OAR_FORMAT_TEXT, "m.pbtxt", &program));
  return program;
}

oar_value *find(const oar_program *program, const char *name) {
  oar_value *value = NULL;
  assert_ok(oar_program_find(program, name, &value));
  return value;
}

oar_phrase type_of(const oar_value *value) {
  return oar_phrasef("%s%s", oar_dtype_name(oar_value_dtype(value)),
                     oar_value_shape_phrase(value).text);
}

name_listing listed(const oar_program *program, oar_listing listing) {
  const char *names[128];
  size_t count = oar_program_list(program, listing, names, OAR_COUNT(names));
  assert_true(count <= OAR_COUNT(names));
  name_listing result = {""};
  for (size_t i = 0; i < count; i++) {
    size_t used = strlen(result.text);
    snprintf(result.text + used, sizeof result.text - used, "%s%s", i ? " " : "", names[i]);
  }
  return result;
}

bool is_exactly(oar_error *error, const char *message) {
  const char *actual = error ? oar_error_message(error) : "(no error)";
  bool same = strcmp(actual, message) == 0;
  if (!same) print_error("expected: %s\n     got: %s\n", message, actual);
  oar_error_free(error);
  return same;
}
