// The arithmetic of the stand-in cuBLAS: C = alpha op(A) op(B) + beta C, column-major.
#ifndef OARLOCK_TESTS_CUDA_SIM_GEMM_H_
#define OARLOCK_TESTS_CUDA_SIM_GEMM_H_

#include "tests/cuda_sim/driver.h"

// Element (row, column) of op(X) is at `row * row_stride + column * column_stride`.
typedef struct {
  char *data;
  cudaDataType type;
  size_t rows, columns, row_stride, column_stride;
} sim_matrix;

// Returns the size of an element in bytes.
size_t sim_type_size(cudaDataType type);

// Computes the GEMM. It does not read C if `beta` is 0, nor A and B if `alpha` is 0.
void sim_gemm(sim_matrix a, sim_matrix b, sim_matrix c, double alpha, double beta, bool tf32);

#endif  // OARLOCK_TESTS_CUDA_SIM_GEMM_H_
