// Includes cmocka, and adds the assertions and helpers that all the C tests share.
#ifndef OARLOCK_TESTS_TESTING_H_
#define OARLOCK_TESTS_TESTING_H_

// clang-format off
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <cmocka.h>
// clang-format on

#include "base/arena.h"
#include "base/text.h"

// Defines a test function with the signature that cmocka expects.
#define TEST(name) static void name(void **unused_state __attribute__((unused)))

// Asserts that a call returned no error.
#define assert_ok(error) testing_assert_ok(error, __FILE__, __LINE__)

// Asserts that a call returned an error whose message contains `part`, and frees the error.
#define assert_fails(error, part) testing_assert_fails(error, part, __FILE__, __LINE__)

// Asserts that `part` is a substring of `text`.
#define assert_contains(text, part) testing_assert_contains(text, part, __FILE__, __LINE__)

// Asserts testing_near().
#define assert_near(actual, expected, tolerance) \
  testing_assert_near(actual, expected, tolerance, __FILE__, __LINE__)

void testing_assert_ok(oar_error *error, const char *file, int line);
void testing_assert_fails(oar_error *error, const char *part, const char *file, int line);
void testing_assert_contains(const char *text, const char *part, const char *file, int line);
void testing_assert_near(double actual, double expected, double tolerance, const char *file,
                         int line);

// Returns whether two numbers differ by at most `tolerance`, which is absolute if `expected` is
// within [-1, 1] and relative otherwise. An infinity or a NaN is near only to itself.
bool testing_near(double actual, double expected, double tolerance);

// A path that is returned by value.
typedef struct {
  char text[1024];
} testing_path;

// Returns the path of `name` in the test's own scratch folder.
testing_path testing_scratch(const char *name);

// Random numbers for test data. `*state` starts as any seed, and each call advances it. These
// return 64 random bits, an integer in [0, bound), and a number in [low, high).
uint64_t testing_random(uint64_t *state);
int64_t testing_below(uint64_t *state, int64_t bound);
double testing_between(uint64_t *state, double low, double high);

#endif  // OARLOCK_TESTS_TESTING_H_
