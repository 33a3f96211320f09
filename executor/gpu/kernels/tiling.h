// Sizes on which the kernels and the code generator must agree. This header is both C and device
// code.
#ifndef OARLOCK_EXECUTOR_GPU_KERNELS_TILING_H_
#define OARLOCK_EXECUTOR_GPU_KERNELS_TILING_H_

enum {
  // The threads in every block. One size for all lets unrelated work share a launch.
  OAR_GPU_BLOCK_THREADS = 256,

  // A block of an implicit GEMM computes this many rows of the result.
  OAR_GPU_TILE_M = 64,
  // The block holds this much of the K dimension in shared memory at a time.
  OAR_GPU_TILE_K = 16,
  // The left tile is stored K-major with this stride. The padding avoids bank conflicts.
  OAR_GPU_LEFT_TILE_PITCH = OAR_GPU_TILE_M + 2,

  // The most indices of a scatter that one block sorts.
  OAR_GPU_MAX_SORT_RUN = 2048,
};

#endif  // OARLOCK_EXECUTOR_GPU_KERNELS_TILING_H_
