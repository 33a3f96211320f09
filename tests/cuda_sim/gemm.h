// The arithmetic of the stand-in cuBLAS: C = alpha op(A) op(B) + beta C, column-major.
#ifndef OARLOCK_TESTS_CUDA_SIM_GEMM_H_
#define OARLOCK_TESTS_CUDA_SIM_GEMM_H_

#include "tests/cuda_sim/driver.h"

// Element (row, column) of op(X) is at `row * row_step + column * column_step`.
typedef struct {
  char *data;
  cudaDataType type;
  size_t rows, columns, row_step, column_step;
} sim_matrix;

size_t sim_type_size(cudaDataType type);

// Reads no C if `beta` is 0, and no A or B if `alpha` is.
void sim_gemm(sim_matrix a, sim_matrix b, sim_matrix c, double alpha, double beta, bool tf32);

#endif  // OARLOCK_TESTS_CUDA_SIM_GEMM_H_
