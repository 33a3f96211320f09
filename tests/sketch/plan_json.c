// Reads plans through the public interface, as a user's program would.
#include "tests/sketch/plan_json.h"

#include <string.h>

#include "tests/testing.h"

json_t *plan_json(const oar_program *program, oar_inspect_options options) {
  options.size = sizeof options;
  options.stage = "plan";
  options.json = true;
  if (!options.micro_batches) options.micro_batches = 1;
  char *text;
  assert_ok(oar_program_inspect(program, &options, &text));
  json_t *plan;
  assert_ok(oar_json_read(text, strlen(text), &plan));
  oar_free(text);
  return plan;
}

int64_t json_count(const json_t *object, const char *key) {
  const json_t *field = json_object_get(object, key);
  if (!json_is_integer(field)) fail_msg("\"%s\" is not an integer", key);
  return json_integer_value(field);
}

bool has_kind(const json_t *object, const char *kind) {
  const char *actual = json_string_value(json_object_get(object, "kind"));
  return actual && strcmp(actual, kind) == 0;
}

json_t *kernels_of(const json_t *plan) {
  json_t *kernels = json_array(), *wave;
  size_t index;
  json_array_foreach(json_object_get(plan, "waves"), index, wave) {
    assert_int_equal(json_array_extend(kernels, wave), 0);
    json_t *body = kernels_of(json_array_get(wave, 0));
    assert_int_equal(json_array_extend(kernels, body), 0);
    json_decref(body);
  }
  return kernels;
}
