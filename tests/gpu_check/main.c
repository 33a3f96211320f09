// The `oarlock` command with the test suites linked in, so that all share one copy of the library:
// `oarlock --suite NAME` runs one.
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"

// The linker's --wrap=main starts the program here.
int command_main(int count, char **words) __asm__("__real_main");
int first_main(int count, char **words) __asm__("__wrap_main");

int first_main(int count, char **words) {
  if (count != 3 || strcmp(words[1], "--suite") != 0) return command_main(count, words);
  int (*suite)(void) = (int (*)(void))dlsym(RTLD_DEFAULT, oar_phrasef("suite_%s", words[2]).text);
  if (suite) return suite() != 0;
  fprintf(stderr, "there is no suite \"%s\"\n", words[2]);
  return 2;
}
