// The processor: its instruction sets and its floating-point mode.
#ifndef OARLOCK_EXECUTOR_CPU_INSTRUCTION_SET_H_
#define OARLOCK_EXECUTOR_CPU_INSTRUCTION_SET_H_

#include "executor/cpu/microkernels/microkernels.h"

// The widest that it runs, or those that the environment variable OARLOCK_ISA limits it to.
oar_error *oar_choose_microkernels(const oar_microkernels **loops);

// Has this thread round to nearest, flush subnormals and trap nothing. Returns its mode before.
uint64_t oar_enter_step_fp_environment(void);
void oar_restore_fp_environment(uint64_t mode);

// The loops that oar_choose_microkernels() gives, or the widest if OARLOCK_ISA names no instruction
// set.
const oar_microkernels *oar_target_microkernels(void);

#endif  // OARLOCK_EXECUTOR_CPU_INSTRUCTION_SET_H_
