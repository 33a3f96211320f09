// Suggestions for misspelt names.
#include "base/suggest.h"

#include "tests/testing.h"

static const char *nearest(const char *name) {
  const char *candidates[] = {"linear", "relu", "gelu", "dropout"};
  oar_suggestion suggestion = {.name = name};
  for (size_t i = 0; i < OAR_COUNT(candidates); i++) {
    oar_suggestion_consider(&suggestion, candidates[i]);
  }
  return suggestion.nearest;
}

TEST(only_a_near_name_is_suggested) {
  assert_string_equal(nearest("lienar"), "linear");
  assert_string_equal(nearest("GELU"), "gelu");
  assert_string_equal(nearest("drop_out"), "dropout");
  assert_null(nearest("softmax"));
  assert_null(nearest(""));
}

static const char *nearest_flag(const char *name) {
  const char *candidates[] = {"--out", "--dot", "--batch-size", "--micro-batches", "--threads"};
  oar_suggestion suggestion = {.name = name, .may_be_abbreviated = true};
  for (size_t i = 0; i < OAR_COUNT(candidates); i++) {
    oar_suggestion_consider(&suggestion, candidates[i]);
  }
  return suggestion.nearest;
}

TEST(an_abbreviation_is_completed_only_on_request) {
  assert_string_equal(nearest_flag("--batch"), "--batch-size");
  assert_string_equal(nearest_flag("--micro"), "--micro-batches");
  assert_string_equal(nearest_flag("--num-threads"), "--threads");
  assert_string_equal(nearest_flag("-o"), "--out");
  assert_null(nearest_flag("--foo"));
  assert_null(nearest("drop"));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(only_a_near_name_is_suggested),
      cmocka_unit_test(an_abbreviation_is_completed_only_on_request),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
