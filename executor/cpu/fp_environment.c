// Reads and writes the floating-point control register. <fenv.h> cannot ask to flush subnormals.
#include "executor/cpu/fp_environment.h"

#if defined(__x86_64__)
#include <xmmintrin.h>

enum {
  DENORMALS_ARE_ZERO = 1 << 6,
  STEP_ENVIRONMENT = _MM_MASK_MASK | _MM_FLUSH_ZERO_ON | DENORMALS_ARE_ZERO
};

static oar_fp_environment current_environment(void) { return _mm_getcsr(); }

void oar_restore_fp_environment(oar_fp_environment environment) {
  _mm_setcsr((unsigned)environment);
}

#elif defined(__aarch64__)

enum { STEP_ENVIRONMENT = 1 << 24 };  // Only FPCR.FZ, flush to zero, is set.

static oar_fp_environment current_environment(void) {
  oar_fp_environment environment;
  __asm__ volatile("mrs %0, fpcr" : "=r"(environment));
  return environment;
}

void oar_restore_fp_environment(oar_fp_environment environment) {
  __asm__ volatile("msr fpcr, %0" : : "r"(environment));
}

#else
#error "Oarlock runs on x86-64 and AArch64."
#endif

oar_fp_environment oar_enter_step_fp_environment(void) {
  oar_fp_environment before = current_environment();
  oar_restore_fp_environment(STEP_ENVIRONMENT);
  return before;
}
