// The shared assertions, which report the caller's file and line, and a small random generator.
#include "tests/testing.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void testing_assert_ok(oar_error *error, const char *file, int line) {
  if (!error) return;
  print_error("unexpected error: %s\n", oar_error_message(error));
  oar_error_free(error);
  _fail(file, line);
}

void testing_assert_fails(oar_error *error, const char *part, const char *file, int line) {
  testing_assert_contains(error ? oar_error_message(error) : "(no error)", part, file, line);
  oar_error_free(error);
}

void testing_assert_contains(const char *text, const char *part, const char *file, int line) {
  if (strstr(text, part)) return;
  print_error("expected: %s\n      in: %s\n", part, text);
  _fail(file, line);
}

bool testing_near(double actual, double expected, double tolerance) {
  if (isnan(expected)) return isnan(actual);
  if (isinf(expected)) return actual == expected;
  return fabs(actual - expected) <= tolerance * fmax(1, fabs(expected));
}

void testing_assert_near(double actual, double expected, double tolerance, const char *file,
                         int line) {
  if (testing_near(actual, expected, tolerance)) return;
  print_error("%.17g is not within %g of %.17g\n", actual, tolerance, expected);
  _fail(file, line);
}

testing_path testing_scratch(const char *name) {
  const char *folder = getenv("TEST_TMPDIR");
  testing_path path;
  snprintf(path.text, sizeof path.text, "%s/%s", folder ? folder : P_tmpdir, name);
  return path;
}

// This is the SplitMix64 generator.
uint64_t testing_random(uint64_t *state) {
  *state += 0x9e3779b97f4a7c15;
  uint64_t z = *state;
  z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
  z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
  return z ^ (z >> 31);
}

int64_t testing_below(uint64_t *state, int64_t bound) {
  return (int64_t)(testing_random(state) % (uint64_t)bound);
}

double testing_between(uint64_t *state, double low, double high) {
  return low + (high - low) * (double)(testing_random(state) >> 11) * 0x1p-53;
}
