#include "executor/cpu/instruction_set.h"

#include <stdlib.h>

#if defined(__x86_64__)
#include <xmmintrin.h>

static const oar_microkernels *const instruction_sets[] = {
    &oar_microkernels_baseline, &oar_microkernels_avx2, &oar_microkernels_avx512, NULL};

static size_t usable_set_count(void) {
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return 1;
  bool wide = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
              __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  return wide ? 3 : 2;
}

enum {
  DENORMALS_ARE_ZERO = 1 << 6,
  STEP_MODE = _MM_MASK_MASK | _MM_FLUSH_ZERO_ON | DENORMALS_ARE_ZERO
};

static uint64_t current_mode(void) { return _mm_getcsr(); }
void oar_restore_fp_environment(uint64_t mode) { _mm_setcsr((unsigned)mode); }

#elif defined(__aarch64__)

static const oar_microkernels *const instruction_sets[] = {&oar_microkernels_baseline,
                                                           NULL};  // Which has NEON.

static size_t usable_set_count(void) { return 1; }

enum { STEP_MODE = 1 << 24 };  // FPCR.FZ

static uint64_t current_mode(void) {
  uint64_t mode;
  __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}

void oar_restore_fp_environment(uint64_t mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode)); }

#else
#error "Oarlock runs on x86-64 and AArch64."
#endif

uint64_t oar_enter_step_fp_environment(void) {
  uint64_t before = current_mode();
  oar_restore_fp_environment(STEP_MODE);
  return before;
}

oar_error *oar_choose_microkernels(const oar_microkernels **loops) {
  const char *limit = getenv("OARLOCK_ISA");
  bool is_limited = limit && *limit;
  for (size_t i = 0; instruction_sets[i]; i++) {
    if (i < usable_set_count()) *loops = instruction_sets[i];
    if (is_limited && strcmp(limit, instruction_sets[i]->name) == 0) return NULL;
  }
  if (!is_limited) return NULL;
  return oar_errorf(OAR_ERROR_ARGUMENT,
                    "OARLOCK_ISA is \"%s\": use baseline or, on x86-64, avx2 or avx512", limit);
}

const oar_microkernels *oar_target_microkernels(void) {
  const oar_microkernels *loops = instruction_sets[0];
  oar_error_free(oar_choose_microkernels(&loops));  // Opening the device reports it.
  return loops;
}
