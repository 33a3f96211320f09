// libFuzzer's entry, for the target that OARLOCK_FUZZ_TARGET names. It adds the target's seeds to
// the folder that OARLOCK_FUZZ_CORPUS names.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "tests/fuzz/targets.h"

int LLVMFuzzerInitialize(const int *count, char ***arguments);
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

static const fuzz_target *target;

static void save_seed(const void *bytes, size_t size, void *count) {
  const char *corpus = getenv("OARLOCK_FUZZ_CORPUS");
  if (!corpus) return;
  oar_text path = {0};
  oar_text_printf(&path, "%s/seed-%d", corpus, ++*(int *)count);
  assert_ok(oar_file_write(path.data, bytes, size));
  oar_text_free(&path);
}

int LLVMFuzzerInitialize(const int *count, char ***arguments) {
  (void)count, (void)arguments;
  const char *name = getenv("OARLOCK_FUZZ_TARGET");
  for (target = fuzz_targets; target->name; target++) {
    if (!name) puts(target->name);
    if (!name || strcmp(target->name, name) != 0) continue;
    target->prepare(save_seed, &(int){0});
    return 0;
  }
  if (name) fprintf(stderr, "there is no target \"%s\"\n", name);
  exit(name != NULL);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
  target->run(bytes, size);
  return 0;
}
