// Gather and the scatters. All see x as a stack of matrices, [outer, size, inner], and move whole
// rows of `inner` elements.
//
// Each task owns a range of the result's rows. A gather's task copies its rows from x. A scatter's
// task goes through all the indices in order, and applies in place the updates that fall in its
// range. That needs no atomics, and fixes the order of every sum and of every overwrite.
#ifndef OARLOCK_EXECUTOR_CPU_KERNELS_INDEXING_H_
#define OARLOCK_EXECUTOR_CPU_KERNELS_INDEXING_H_

#include "executor/cpu/kernels/job.h"

// These complete the job of an OAR_KERNEL_GATHER, and of either kind of scatter.
void oar_cpu_prepare_gather(oar_cpu_job *job);
void oar_cpu_prepare_scatter(oar_cpu_job *job);

// Puts back the old rows of an early write that has run. `addresses` is indexed by buffer id.
void oar_cpu_undo_scatter(const oar_indexing_kernel *scatter, char *const *addresses);

#endif  // OARLOCK_EXECUTOR_CPU_KERNELS_INDEXING_H_
