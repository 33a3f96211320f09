// Chooses how a matmul is cut into tasks, from its shape and its strides.
#ifndef OARLOCK_EXECUTOR_CPU_KERNELS_MATMUL_TILING_H_
#define OARLOCK_EXECUTOR_CPU_KERNELS_MATMUL_TILING_H_

#include "executor/cpu/microkernels/microkernels.h"
#include "passes/schedule/kernel.h"

// A task computes one block of the result over one part of K. Only the parts affect any bit.
typedef struct {
  oar_extent block;  // The size of a block. Those at the bottom and on the right may be smaller.
  int64_t k_parts;   // A power of two.
  int64_t k_part;    // The length of each part but the last, which may be shorter.
  double cycles;     // A rough estimate of the time of all the tasks.
} oar_matmul_tiling;

// Gives just the tiling's `k_parts`.
int64_t oar_matmul_k_parts(const oar_matmul_kernel *matmul);

// `right_is_packed` says that the tasks will find the right operand packed for them.
oar_matmul_tiling oar_tile_matmul(const oar_matmul_kernel *matmul, bool right_is_packed);

#endif  // OARLOCK_EXECUTOR_CPU_KERNELS_MATMUL_TILING_H_
