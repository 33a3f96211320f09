// Op versions, tested on a user's op type. In version 2, its flag `twice` became the string `mode`.
// Version 3 added `bias`, whose default of 1 differs from the 0 that older models relied on.
#include <string.h>

#include "tests/framework/programs.h"

static void amplify(oar_builder *b, const oar_op *op, oar_value **outputs, void *user) {
  (void)user;
  outputs[0] = oar_op_input(op, 0);
  if (strcmp(oar_op_attribute(op, "mode")->s, "double") != 0) return;
  outputs[0] = OAR_OP(b, "add", OAR_INPUTS(outputs[0], outputs[0]));
}

static size_t upgrade(int version, oar_attribute *attributes, size_t count, size_t capacity,
                      void *user) {
  (void)user;
  for (oar_attribute *a = attributes; version == 1 && a < attributes + count; a++) {
    if (strcmp(a->name, "twice") != 0 || a->type != OAR_ATTRIBUTE_BOOL) continue;
    *a = (oar_attribute)OAR_STRING("mode", a->b ? "double" : "keep");
  }
  if (version == 2 && count < capacity) attributes[count++] = (oar_attribute)OAR_FLOAT("bias", 0);
  return count;
}

static oar_op_def *amplifier(const char *type, int version, oar_upgrade *rule) {
  oar_op_def *def = oar_op_def_create(type, "A test.", NULL);
  oar_op_def_add_input(def, "x", false);
  oar_op_def_add_output(def, "y");
  oar_op_def_add_attribute(def, &(oar_attribute)OAR_STRING("mode", "keep"), false);
  oar_op_def_add_attribute(def, &(oar_attribute)OAR_FLOAT("bias", 1), false);
  oar_op_def_set_decomposition(def, amplify);
  oar_op_def_set_version(def, version, rule);
  return def;
}

static int register_amplifier(void **unused) {
  (void)unused;
  assert_ok(oar_op_def_register(amplifier("amplify", 3, upgrade)));
  return 0;
}

#define VERSION(n) "op_version { type: 'amplify' version: " #n " }\n"
#define MODEL(attributes) \
  "input { name: 'x' } op { type: 'amplify' input: 'x' output: 'y' " attributes " }"

typedef struct {
  char text[1024];
} model_text;

static model_text resaved(const char *model) {
  oar_program *program = parse(model);
  char *text = NULL;
  size_t size = 0;
  assert_ok(oar_program_serialize(program, OAR_FORMAT_TEXT, &text, &size));
  model_text saved;
  assert_true(size < sizeof saved.text);
  memcpy(saved.text, text, size + 1);
  oar_free(text);
  oar_program_free(program);
  return saved;
}

static oar_error *refusal_of(const char *model) {
  oar_program *program = NULL;
  return oar_program_parse(model, strlen(model), OAR_FORMAT_TEXT, "m", &program);
}

TEST(an_older_op_is_upgraded_at_load_and_saved_as_the_current_one) {
  model_text current =
      resaved(VERSION(3) MODEL("attr { name: 'mode' s: 'double' } attr { name: 'bias' f: 0 }"));
  assert_contains(current.text, "version: 3");
  assert_contains(current.text, "double");
  assert_contains(current.text, "bias");
  const char *const equivalents[] = {
      MODEL("attr { name: 'twice' b: true }"),
      VERSION(1) MODEL("attr { name: 'twice' b: true }"),
      VERSION(2) MODEL("attr { name: 'mode' s: 'double' }"),
      "input { name: 'x' } op { type: 'f' input: 'x' output: 'y' attr { name: 'on' b: true } }"
      "function { name: 'f' input: 'a' output: 'b' attr { name: 'on' }"
      "  op { type: 'amplify' input: 'a' output: 'b' attr { name: 'twice' ref: 'on' } } }",
  };
  for (size_t i = 0; i < OAR_COUNT(equivalents); i++) {
    oar_program *program = parse(equivalents[i]);
    const oar_op *op = oar_value_op(find(program, "y"));
    assert_string_equal(oar_op_attribute(op, "mode")->s, "double");
    assert_true(oar_op_attribute(op, "bias")->f == 0);
    oar_program_free(program);
  }
  assert_string_equal(resaved(equivalents[0]).text, current.text);
  assert_string_equal(resaved(current.text).text, current.text);
}

TEST(a_newer_or_inconsistent_version_is_refused_by_name) {
  assert_error(refusal_of(VERSION(4) MODEL("")),
               "m:1: op_version \"amplify\": the file has version 4 of this op type, but this "
               "release has version 3");
  assert_fails(refusal_of(VERSION(0) MODEL("")), "the file has version 0");
  assert_fails(refusal_of(VERSION(2) VERSION(3) MODEL("")),
               "m:2: op_version \"amplify\": the op type is listed twice");
  assert_fails(refusal_of(VERSION(2) MODEL("attr { name: 'twice' b: true }")),
               "unknown attribute \"twice\"");
  assert_error(oar_op_def_register(amplifier("stranded", 2, NULL)),
               "op type \"stranded\": version 2 needs an upgrade");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(an_older_op_is_upgraded_at_load_and_saved_as_the_current_one),
      cmocka_unit_test(a_newer_or_inconsistent_version_is_refused_by_name),
  };
  return cmocka_run_group_tests(tests, register_amplifier, NULL);
}
