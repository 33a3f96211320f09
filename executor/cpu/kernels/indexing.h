// Gather and scatter-add. Both see x as a stack of matrices, [outer, size, inner], and move whole
// rows of `inner` elements.
//
// Each task owns a range of the result's rows. A gather's task copies its rows from x. A scatter's
// task copies its rows from x too, and then goes through all the indices in order and adds the
// updates that fall in its range. That needs no atomics, and fixes the order of every sum.
#ifndef OARLOCK_EXECUTOR_CPU_KERNELS_INDEXING_H_
#define OARLOCK_EXECUTOR_CPU_KERNELS_INDEXING_H_

#include "base/arena.h"
#include "executor/cpu/kernels/job.h"

// These complete the job of an OAR_KERNEL_GATHER and of an OAR_KERNEL_SCATTER_ADD.
oar_error *oar_cpu_prepare_gather(oar_arena *arena, oar_cpu_job *job);
oar_error *oar_cpu_prepare_scatter_add(oar_arena *arena, oar_cpu_job *job);

#endif  // OARLOCK_EXECUTOR_CPU_KERNELS_INDEXING_H_
