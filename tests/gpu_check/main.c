// The `oarlock` command with the test suites linked in, so that all share one copy of the library.
//
//     oarlock --suite NAME          lists a suite's cases, a line each
//     oarlock --suite NAME NUMBER   runs one, counting from 0, so that each can have its own core
//     oarlock --libraries           says which of NVIDIA's libraries it finds
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/gpu_check/libraries.h"
#include "tests/testing.h"

// The linker's --wrap sends calls of main() and of cmocka's runner here.
int command_main(int count, char **words) __asm__("__real_main");
int first_main(int count, char **words) __asm__("__wrap_main");
__typeof__(_cmocka_run_group_tests) run_group __asm__("__real__cmocka_run_group_tests");
__typeof__(_cmocka_run_group_tests) list_or_run_group __asm__("__wrap__cmocka_run_group_tests");

static long chosen_case = -1, cases_seen;

// Takes the place of cmocka's runner. It lists the cases, or runs only the chosen one.
int list_or_run_group(const char *group, const struct CMUnitTest *const tests, const size_t count,
                      CMFixtureFunction set_up, CMFixtureFunction tear_down) {
  int failures = 0;
  for (const struct CMUnitTest *test = tests; test < tests + count; test++) {
    if (chosen_case < 0) printf("%s\n", test->name);
    if (cases_seen++ == chosen_case) failures = run_group(group, test, 1, set_up, tear_down);
  }
  return failures;
}

int first_main(int count, char **words) {
  if (count == 2 && strcmp(words[1], "--libraries") == 0) return print_libraries();
  if (count < 3 || strcmp(words[1], "--suite") != 0) return command_main(count, words);
  if (count > 3) chosen_case = strtol(words[3], NULL, 10);
  int (*suite)(void) = (int (*)(void))dlsym(RTLD_DEFAULT, oar_phrasef("suite_%s", words[2]).text);
  int failures = suite ? suite() : 0;
  if (suite && chosen_case < cases_seen) return failures != 0;
  fprintf(stderr, "there is no such suite or case\n");
  return 2;
}
