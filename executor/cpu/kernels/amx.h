// Intel's Advanced Matrix Extensions (AMX), whose tile registers multiply matrices of bfloat16.
#ifndef OARLOCK_EXECUTOR_CPU_KERNELS_AMX_H_
#define OARLOCK_EXECUTOR_CPU_KERNELS_AMX_H_

#include "executor/cpu/microkernels/microkernels.h"

// Returns the tiles for the AVX-512 GEMM, or NULL unless the processor has them, Linux lets this
// process use them, and they pass oar_amx_is_correct(). The first call finds that out.
const oar_amx *oar_usable_amx(void);

// Whether a GEMM by `amx` gives what the plain AVX-512 one does, on operands whose sums are exact.
// The processor must have AVX-512. It is also false if memory runs out.
bool oar_amx_is_correct(const oar_amx *amx);

#endif  // OARLOCK_EXECUTOR_CPU_KERNELS_AMX_H_
