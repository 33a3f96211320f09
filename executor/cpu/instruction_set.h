// Chooses at run time which instruction set's microkernels to use.
#ifndef OARLOCK_EXECUTOR_CPU_INSTRUCTION_SET_H_
#define OARLOCK_EXECUTOR_CPU_INSTRUCTION_SET_H_

#include "base/error.h"
#include "executor/cpu/microkernels/microkernels.h"

// Gives the microkernels of the widest instruction set that this processor has, and that the
// environment variable OARLOCK_ISA allows. Fails if that variable names no instruction set.
oar_error *oar_choose_microkernels(const oar_microkernels **microkernels);

// Makes the same choice for planning, which cannot fail: an invalid OARLOCK_ISA sets no limit.
const oar_microkernels *oar_target_microkernels(void);

// Whether AMX may be used, if the processor has it. It extends AVX-512, but rounds otherwise, so
// any limit in OARLOCK_ISA rules it out.
bool oar_may_use_amx(void);

#endif  // OARLOCK_EXECUTOR_CPU_INSTRUCTION_SET_H_
