// The floating-point environment in which kernels run.
//
// Results must not depend on how the host program has set up its threads, and arithmetic on
// subnormals is many times slower on some processors. So a step sets an environment of its own.
#ifndef OARLOCK_EXECUTOR_CPU_FP_ENVIRONMENT_H_
#define OARLOCK_EXECUTOR_CPU_FP_ENVIRONMENT_H_

#include <stdint.h>

// The contents of a thread's floating-point control register: MXCSR on x86-64, FPCR on AArch64.
typedef uint64_t oar_fp_environment;

// Makes this thread round to nearest, flush subnormals to zero and trap nothing. Returns the
// environment that the thread had before.
oar_fp_environment oar_enter_step_fp_environment(void);

void oar_restore_fp_environment(oar_fp_environment environment);

#endif  // OARLOCK_EXECUTOR_CPU_FP_ENVIRONMENT_H_
