// Detects the processor's instruction sets, and applies the limit that OARLOCK_ISA sets.
#include "executor/cpu/instruction_set.h"

#include <stdlib.h>
#include <string.h>

// `instruction_sets` runs from the narrowest to the widest, and the processor has the first
// supported_count() of them.
#if defined(__x86_64__)

static const oar_microkernels *const instruction_sets[] = {
    &oar_microkernels_baseline, &oar_microkernels_avx2, &oar_microkernels_avx512, NULL};

static size_t supported_count(void) {
  // Every processor that has these two also has F16C.
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return 1;
  bool has_avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                    __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  return has_avx512 ? 3 : 2;
}

#else

// The baseline of AArch64 includes NEON.
static const oar_microkernels *const instruction_sets[] = {&oar_microkernels_baseline, NULL};

static size_t supported_count(void) { return 1; }

#endif

oar_error *oar_choose_microkernels(const oar_microkernels **microkernels) {
  const char *limit = getenv("OARLOCK_ISA");
  bool is_limited = limit && *limit;
  for (size_t i = 0; instruction_sets[i]; i++) {
    if (i < supported_count()) *microkernels = instruction_sets[i];
    if (is_limited && strcmp(limit, instruction_sets[i]->name) == 0) return NULL;
  }
  if (!is_limited) return NULL;
  return oar_errorf(OAR_ERROR_ARGUMENT,
                    "OARLOCK_ISA is \"%s\": use baseline or, on x86-64, avx2 or avx512", limit);
}

const oar_microkernels *oar_target_microkernels(void) {
  const oar_microkernels *microkernels = instruction_sets[0];
  oar_error_free(oar_choose_microkernels(&microkernels));  // Opening the device reports the error.
  return microkernels;
}

bool oar_may_use_amx(void) {
  const char *limit = getenv("OARLOCK_ISA");
  return !(limit && *limit) && strcmp(oar_target_microkernels()->name, "avx512") == 0;
}
