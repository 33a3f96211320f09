// The initial values of parameters: their distributions, patterns and seeding.
#include <math.h>
#include <stdlib.h>

#include "framework/ir/initializer.h"
#include "tests/framework/programs.h"

// Returns the initial values of a float64 parameter. The caller frees them.
static double *initial(const oar_program *program, const char *name, uint64_t seed) {
  const oar_state *state = find(program, name)->op->state;
  double *data = calloc(oar_byte_count(&state->type), 1);
  oar_state_initialize(program, state, seed, data);
  return data;
}

typedef struct {
  double mean, std, low, high;
} summary;

static summary summarize(const oar_program *program, const char *name) {
  int64_t count = oar_element_count(&find(program, name)->type);
  double *data = initial(program, name, 0);
  summary result = {.low = INFINITY, .high = -INFINITY};
  for (int64_t i = 0; i < count; i++) {
    result.mean += data[i] / (double)count;
    result.low = fmin(result.low, data[i]);
    result.high = fmax(result.high, data[i]);
  }
  for (int64_t i = 0; i < count; i++) result.std += pow(data[i] - result.mean, 2) / (double)count;
  result.std = sqrt(result.std);
  free(data);
  return result;
}

static void assert_uniform(summary actual, double low, double high) {
  assert_true(actual.low >= low && actual.high <= high);
  assert_near((actual.mean - low) / (high - low), 0.5, 0.02);
  assert_near(actual.std / (high - low), 1 / sqrt(12), 0.01);
}

static void assert_normal(summary actual, double mean, double std) {
  assert_near((actual.mean - mean) / std, 0, 0.02);
  assert_near(actual.std / std, 1, 0.02);
  assert_true(actual.high > mean + 3.5 * std && actual.low < mean - 3.5 * std);
}

// This shape has fan-in 100 and fan-out 2004.
#define PARAMETER(name, initializer) \
  "parameter { name: '" name "' dtype: FLOAT64 shape: [501, 25, 2, 2] " initializer " }"

TEST(each_initializer_has_its_distribution) {
  // clang-format off
  oar_program *program = parse(
      PARAMETER("default", "")
      PARAMETER("uniform", "initializer { type: UNIFORM low: -1 high: 3 }")
      PARAMETER("normal", "initializer { type: NORMAL mean: 5 std: 0.5 }")
      PARAMETER("xavier", "initializer { type: XAVIER_UNIFORM }")
      PARAMETER("kaiming", "initializer { type: KAIMING_NORMAL }")
      "input { name: 'x' dtype: FLOAT64 shape: [-1, 16] }"
      "op { type: 'linear' input: 'x' output: 'fc' attr { name: 'units' i: 5000 } }");
  // clang-format on
  assert_uniform(summarize(program, "default"), -0.1, 0.1);
  assert_uniform(summarize(program, "uniform"), -1, 3);
  assert_normal(summarize(program, "normal"), 5, 0.5);
  assert_uniform(summarize(program, "xavier"), -sqrt(6.0 / 2104), sqrt(6.0 / 2104));
  assert_normal(summarize(program, "kaiming"), 0, sqrt(0.02));
  assert_uniform(summarize(program, "fc.weight"), -0.25, 0.25);
  assert_uniform(summarize(program, "fc.bias"), -0.25, 0.25);
  oar_program_free(program);
}

TEST(the_last_pattern_wins_but_not_over_a_parameters_own_initializer) {
  oar_program *program = parse(
      "initializer { match: '*' type: CONSTANT value: 1 }"
      "initializer { match: '*.bias' type: CONSTANT value: 2 }"
      "parameter { name: 'own.bias' dtype: FLOAT64 initializer { type: CONSTANT value: 3 } }"
      "parameter { name: 'spelt.bias' dtype: FLOAT64 shape: 2 value { floats: 4 } }"
      "op { type: 'linear' input: 'spelt.bias' output: 'fc' attr { name: 'units' i: 1 } }");
  const char *const names[] = {"fc.weight", "fc.bias", "own.bias", "spelt.bias"};
  for (size_t i = 0; i < OAR_COUNT(names); i++) {
    summary actual = summarize(program, names[i]);
    assert_true(actual.low == (double)i + 1 && actual.high == actual.low);
  }
  oar_program_free(program);
}

TEST(initial_values_depend_on_the_seed_and_the_name_alone) {
  oar_program *alone = parse(PARAMETER("w", ""));
  oar_program *second = parse(PARAMETER("v", "") PARAMETER("w", ""));
  double *values[] = {initial(alone, "w", 7), initial(second, "w", 7), initial(second, "v", 7),
                      initial(alone, "w", 7 + ((uint64_t)1 << 32))};
  assert_memory_equal(values[0], values[1], 50100 * sizeof(double));
  for (int i = 0; i < 50100; i++) {
    assert_true(values[0][i] != values[2][i] && values[0][i] != values[3][i]);
  }
  for (size_t i = 0; i < OAR_COUNT(values); i++) free(values[i]);
  oar_program_free(alone);
  oar_program_free(second);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(each_initializer_has_its_distribution),
      cmocka_unit_test(the_last_pattern_wins_but_not_over_a_parameters_own_initializer),
      cmocka_unit_test(initial_values_depend_on_the_seed_and_the_name_alone),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
