// SpMM and SDDMM over a list of edges (ops/primitive/sparse_matmul.h).
//
// A task of SpMM owns a range of the target rows. It sorts the edges that lead there by counting,
// and then sums one row at a time, in the order and with the compensation of a scatter_add. A task
// of SDDMM owns a range of the edges.
//
// Both wait mostly for rows at random places, so they use the baseline's vectors on any processor.
#ifndef OARLOCK_EXECUTOR_CPU_KERNELS_SPARSE_MATMUL_H_
#define OARLOCK_EXECUTOR_CPU_KERNELS_SPARSE_MATMUL_H_

#include "executor/cpu/kernels/job.h"

// These complete the job of an OAR_KERNEL_SPMM, and of an OAR_KERNEL_SDDMM.
void oar_cpu_prepare_spmm(oar_cpu_job *job);
void oar_cpu_prepare_sddmm(oar_cpu_job *job);

#endif  // OARLOCK_EXECUTOR_CPU_KERNELS_SPARSE_MATMUL_H_
