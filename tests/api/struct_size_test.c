// A struct whose size shows that the caller was compiled against another header is refused. That
// holds for the structs that the library fills, as well as for those that it reads.
#include "tests/testing.h"

TEST(structs_that_the_library_fills_are_refused_and_left_alone) {
  oar_program *program;
  oar_executor *executor;
  assert_ok(oar_program_create(NULL, &program));
  assert_ok(oar_executor_create(program, NULL, &executor));
  for (int change = -8; change <= 8; change += 16) {
    oar_training training = {.size = sizeof training + (size_t)change, .epochs = 7};
    assert_fails(oar_program_get_training(program, &training), "recompile");
    assert_int_equal(training.epochs, 7);

    oar_fit_result result = {.size = sizeof result + (size_t)change};
    oar_fit_options options = OAR_FIT_OPTIONS_INIT;
    options.result = &result;
    assert_fails(oar_executor_fit(executor, &options), "oar_fit_result gives its size as");
  }
  oar_executor_free(executor);
  oar_program_free(program);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(structs_that_the_library_fills_are_refused_and_left_alone),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
