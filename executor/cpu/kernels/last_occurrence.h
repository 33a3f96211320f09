// Finds the last occurrence of each key, with an open-addressing hash table.
//
// The time is linear in the number of keys, whatever their range. It is a few nanoseconds a key,
// far less than the rows that the keys stand for take, so the job is one task.
#ifndef OARLOCK_EXECUTOR_CPU_KERNELS_LAST_OCCURRENCE_H_
#define OARLOCK_EXECUTOR_CPU_KERNELS_LAST_OCCURRENCE_H_

#include "executor/cpu/kernels/job.h"

// Completes the job of an OAR_KERNEL_LAST_OCCURRENCE.
void oar_cpu_prepare_last_occurrence(oar_cpu_job *job);

#endif  // OARLOCK_EXECUTOR_CPU_KERNELS_LAST_OCCURRENCE_H_
