// The processor: its instruction sets and its floating-point mode.
#ifndef OARLOCK_EXECUTOR_CPU_MACHINE_H_
#define OARLOCK_EXECUTOR_CPU_MACHINE_H_

#include "executor/cpu/loops.h"

// The widest that it runs, or those that the environment variable OARLOCK_ISA limits it to.
oar_error *oar_choose_loops(const oar_loops **loops);

// Has this thread round to nearest, flush subnormals and trap nothing. Returns its mode before.
uint64_t oar_enter_step_mode(void);
void oar_restore_mode(uint64_t mode);

// The loops that oar_choose_loops() gives, or the widest if OARLOCK_ISA names no instruction set.
const oar_loops *oar_best_loops(void);

#endif  // OARLOCK_EXECUTOR_CPU_MACHINE_H_
