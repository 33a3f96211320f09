// Tests the descriptions of op types.
#include <jansson.h>
#include <math.h>
#include <string.h>

#include "tests/base/process.h"

static json_t *described(const char *type) {
  char *text;
  assert_ok(oar_ops_describe(type, OAR_OPS_JSON, &text));
  json_t *ops = json_loads(text, 0, NULL);
  oar_free(text);
  assert_true(json_is_array(ops));
  return ops;
}

TEST(reference_page_is_current) {
  char *page;
  assert_ok(oar_ops_describe(NULL, OAR_OPS_MARKDOWN, &page));
  oar_text file = testing_read("docs/ops.md");
  bool is_current = strcmp(page, file.data) == 0;
  oar_text_free(&file);
  oar_free(page);
  if (!is_current) fail_msg("run: bazel run //cli:oarlock -- ops --markdown > docs/ops.md");
}

TEST(text_gives_the_signature_types_and_defaults) {
  char *text;
  assert_ok(oar_ops_describe("dropout", OAR_OPS_TEXT, &text));
  assert_contains(text, "dropout(x, [p], [seed]) -> result, [mask]\n");
  assert_contains(text, "\n- x (input, floating)\n");
  assert_contains(text, "\n- p (float, default 0.5): ");
  oar_free(text);
  assert_fails(oar_ops_describe("dropuot", OAR_OPS_TEXT, &text), "did you mean \"dropout\"?");
  assert_fails(oar_ops_describe("state", OAR_OPS_TEXT, &text), "unknown op type");
  assert_fails(oar_ops_describe(NULL, 0, &text), "0 is not a style");
}

static void pass_through(oar_builder *builder, const oar_op *op, oar_value **outputs, void *user) {
  (void)builder;
  (void)user;
  outputs[0] = oar_op_input(op, 0);
}

// This test runs last, because an op type cannot be unregistered.
TEST(json_lists_a_users_type_in_place_of_the_one_that_it_hides) {
  json_t *before = described(NULL);
  oar_op_def *def = oar_op_def_create("relu", "Says \"so\".\n", NULL);
  oar_op_def_add_input(def, "x", false);
  oar_op_def_add_output(def, "y");
  oar_op_def_add_attribute(def, &(oar_attribute)OAR_INT("n", 0), true);
  oar_op_def_add_attribute(def, &(oar_attribute)OAR_FLOATS("range", ((double[]){0.1, INFINITY}), 2),
                           false);
  oar_op_def_set_decomposition(def, pass_through);
  assert_ok(oar_op_def_register(def));

  json_t *after = described(NULL), *actual = described("relu");
  json_t *expected = json_loads(
      "[{\"type\": \"relu\", \"summary\": \"Says \\\"so\\\".\\n\", \"layer\": false,"
      "  \"no_gradient\": null, \"outputs\": [{\"name\": \"y\", \"use\": \"required\"}],"
      "  \"inputs\": [{\"name\": \"x\", \"use\": \"required\", \"dtypes\": [\"float32\","
      "    \"float64\", \"float16\", \"bfloat16\", \"int32\", \"int64\", \"uint8\", \"bool\"]}],"
      "  \"attributes\": [{\"name\": \"n\", \"type\": \"int\", \"summary\": \"\","
      "    \"required\": true, \"default\": null}, {\"name\": \"range\", \"type\": \"floats\","
      "    \"summary\": \"\", \"required\": false, \"default\": [0.1, \"inf\"]}]}]",
      0, NULL);
  assert_true(json_equal(actual, expected));
  assert_int_equal(json_array_size(after), json_array_size(before));
  json_decref(before);
  json_decref(after);
  json_decref(actual);
  json_decref(expected);
}

TEST(a_stored_op_is_refused_by_the_listing_with_the_reason) {
  char *text;
  assert_fails(oar_ops_describe("unslice", OAR_OPS_TEXT, &text), "is not a public op type");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_stored_op_is_refused_by_the_listing_with_the_reason),
      cmocka_unit_test(reference_page_is_current),
      cmocka_unit_test(text_gives_the_signature_types_and_defaults),
      cmocka_unit_test(json_lists_a_users_type_in_place_of_the_one_that_it_hides),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
