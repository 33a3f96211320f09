// cmocka, and the assertions and helpers that all the tests share.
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

#define TEST(name) static void name(void **unused_state __attribute__((unused)))

#define assert_ok(error) testing_assert_ok(error, __FILE__, __LINE__)
// Takes the error, whose message must contain `part`.
#define assert_fails(error, part) testing_assert_fails(error, part, __FILE__, __LINE__)
#define assert_contains(text, part) testing_assert_contains(text, part, __FILE__, __LINE__)
#define assert_near(actual, expected, tolerance) \
  testing_assert_near(actual, expected, tolerance, __FILE__, __LINE__)

void testing_assert_ok(oar_error *error, const char *file, int line);
void testing_assert_fails(oar_error *error, const char *part, const char *file, int line);
void testing_assert_contains(const char *text, const char *part, const char *file, int line);
void testing_assert_near(double actual, double expected, double tolerance, const char *file,
                         int line);

// Within `tolerance`, taken as relative beyond 1. Infinities and NaNs are near only themselves.
bool testing_near(double actual, double expected, double tolerance);

// A path in the test's own scratch folder.
typedef struct {
  char text[1024];
} testing_path;
testing_path testing_scratch(const char *name);

// A seeded stream for making test data.
uint64_t testing_random(uint64_t *state);
int64_t testing_below(uint64_t *state, int64_t bound);
double testing_between(uint64_t *state, double low, double high);

#endif  // OARLOCK_TESTS_TESTING_H_
