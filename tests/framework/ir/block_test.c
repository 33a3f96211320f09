// Tracing nested blocks from C, where every op gets a default name.
#include "tests/framework/programs.h"

// A scan body that adds a slice to the carried sum, with a nested scan for each axis of the slice.
static void add_slice(oar_builder *b, oar_value *const *arguments, size_t count, void *user) {
  (void)count;
  const oar_block body = {add_slice, user};
  oar_value *sum = arguments[0], *slice = arguments[1];
  oar_output(b, oar_value_rank(slice) ? OAR_OP(b, "scan", OAR_INPUTS(sum, slice),
                                               OAR_ATTRIBUTES(OAR_BLOCK("body", &body)))
                                      : OAR_OP(b, "add", OAR_INPUTS(sum, slice)));
}

TEST(each_nested_scan_gets_a_name_of_its_own) {
  oar_program *program;
  assert_ok(oar_program_create(NULL, &program));
  oar_builder *b = oar_program_builder(program);
  oar_value *x = oar_input(b, "x", OAR_FLOAT32, 3, (int64_t[]){2, 3, 4}, NULL);
  const oar_block body = {add_slice, NULL};
  const char *const names[] = {"scan_0", "scan_3"};
  for (size_t i = 0; i < OAR_COUNT(names); i++) {
    oar_value *sum = OAR_OP(b, "scan", OAR_INPUTS(oar_scalar_like(b, x, 0), x),
                            OAR_ATTRIBUTES(OAR_BLOCK("body", &body)));
    assert_ok(oar_builder_take_error(b));
    assert_string_equal(oar_value_name(sum), names[i]);
  }
  oar_program_free(program);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(each_nested_scan_gets_a_name_of_its_own),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
