// Helpers for the tests of the framework.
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

// Line 1 of each refused model.
static const char inputs[] =
    "input { name: 'x' shape: [-1, 4] } input { name: 'label' dtype: INT64 shape: [-1] }\n";

void assert_refused(const refusal *refusals, size_t count) {
  bool all = true;
  for (size_t i = 0; i < count; i++) {
    oar_text model = {0}, message = {0};
    oar_text_printf(&model, "%s%s", inputs, refusals[i].model);
    oar_text_printf(&message, "m.pbtxt:%s", refusals[i].message);
    oar_program *program = NULL;
    oar_error *error =
        oar_program_parse(model.data, model.size, OAR_FORMAT_TEXT, "m.pbtxt", &program);
    if (error) assert_int_equal(oar_error_get_code(error), OAR_ERROR_PROGRAM);
    if (!is_exactly(error, message.data)) all = false;
    oar_program_free(program);
    oar_text_free(&model);
    oar_text_free(&message);
  }
  assert_true(all);
}
