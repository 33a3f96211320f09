// The CPU's kernel for `concat`.
#ifndef OARLOCK_EXECUTOR_CPU_KERNELS_CONCAT_H_
#define OARLOCK_EXECUTOR_CPU_KERNELS_CONCAT_H_

#include "executor/cpu/kernels/job.h"

void oar_cpu_prepare_concat(oar_cpu_job *job);

#endif  // OARLOCK_EXECUTOR_CPU_KERNELS_CONCAT_H_
