#include <stdlib.h>
#include <string.h>

#include "tests/base/process.h"

static const char *output_of(const char *program) {
  testing_outcome outcome = testing_run(ARGUMENTS(program));
  assert_string_equal(outcome.err, "");
  assert_int_equal(outcome.status, 0);
  return outcome.out;
}

// The number after `label`, on or after the line that has `line`.
static double figure(const char *text, const char *line, const char *label) {
  assert_contains(text, line);
  assert_contains(strstr(text, line), label);
  return strtod(strstr(strstr(text, line), label) + strlen(label), NULL);
}

TEST(classify_learns_the_disc) {
  const char *output = output_of("examples/c/classify");
  assert_true(figure(output, "epoch 20", "accuracy") > 0.97);
  assert_true(figure(output, "(0.1, -0.2)", "probability") > 0.99);
  assert_true(figure(output, "(0.9, 0.6)", "probability") < 0.01);
}

TEST(custom_ops_recover_the_rate) {
  const char *output = output_of("examples/c/custom_ops");
  assert_near(figure(output, "step   0", "rate"), 1, 0);
  assert_near(figure(output, "step 200", "rate"), 1.5, 1e-4);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(classify_learns_the_disc),
      cmocka_unit_test(custom_ops_recover_the_rate),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
