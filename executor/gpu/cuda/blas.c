// Translates the launch list's row-major GEMMs into calls of cuBLAS, which is column-major.
#include "executor/gpu/cuda/blas.h"

// NVIDIA advises this size for Hopper. Without a workspace of ours, cuBLAS may allocate in a graph.
enum { WORKSPACE_BYTES = 32 << 20 };

static oar_error *blas_error(const oar_cuda_gpu *gpu, cublasStatus_t status, const char *call) {
  if (status == CUBLAS_STATUS_SUCCESS) return NULL;
  return oar_errorf(status == CUBLAS_STATUS_ALLOC_FAILED ? OAR_ERROR_MEMORY : OAR_ERROR_DEVICE,
                    "%s: %s", call, gpu->cublas->cublasGetStatusName(status));
}

#define BLAS(gpu, call, ...) blas_error(gpu, (gpu)->cublas->call(__VA_ARGS__), #call)

static oar_error *configure_handle(const oar_cuda_gpu *gpu, cublasHandle_t handle) {
  // The stream comes first, because setting it discards the workspace.
  OAR_TRY(BLAS(gpu, cublasSetStream, handle, gpu->stream));
  return BLAS(gpu, cublasSetWorkspace, handle, oar_cuda_pointer(gpu->blas_workspace),
              WORKSPACE_BYTES);
}

static oar_error *create_handle(oar_cuda_gpu *gpu) {
  if (!gpu->blas_workspace) OAR_TRY(oar_cuda_allocate(gpu, WORKSPACE_BYTES, &gpu->blas_workspace));
  cublasHandle_t handle;
  OAR_TRY(BLAS(gpu, cublasCreate, &handle));
  oar_error *error = configure_handle(gpu, handle);
  if (error) {
    gpu->cublas->cublasDestroy(handle);
    return error;
  }
  gpu->blas = handle;
  return NULL;
}

// A matrix as cuBLAS takes it.
typedef struct {
  void *data;
  cudaDataType type;
  cublasOperation_t operation;
  int leading;
  int64_t batch_stride;
} blas_matrix;

// A matmul's element types are all floating.
static cudaDataType blas_type(oar_dtype dtype) {
  if (dtype == OAR_FLOAT64) return CUDA_R_64F;
  if (dtype == OAR_FLOAT16) return CUDA_R_16F;
  if (dtype == OAR_BFLOAT16) return CUDA_R_16BF;
  return CUDA_R_32F;
}

static blas_matrix blas_matrix_of(const oar_gpu_matrix *matrix, CUdeviceptr buffer) {
  oar_dtype dtype = oar_buffer_dtype(matrix->buffer);
  return (blas_matrix){
      .data = oar_cuda_pointer(buffer + (size_t)matrix->offset * oar_dtype_size(dtype)),
      .type = blas_type(dtype),
      .operation = matrix->transposed ? CUBLAS_OP_T : CUBLAS_OP_N,
      .leading = (int)matrix->leading,
      .batch_stride = matrix->batch_stride,
  };
}

// Operands of a half type are summed in float32, and cuBLAS uses tensor cores for them unasked.
static cublasComputeType_t compute_type(const oar_cuda_gpu *gpu, oar_dtype operands) {
  if (operands == OAR_FLOAT64) return CUBLAS_COMPUTE_64F;
  if (operands == OAR_FLOAT32 && gpu->tf32) return CUBLAS_COMPUTE_32F_FAST_TF32;
  return CUBLAS_COMPUTE_32F;
}

oar_error *oar_cuda_gemm(oar_cuda_gpu *gpu, const oar_gpu_gemm *gemm, CUdeviceptr left,
                         CUdeviceptr right, CUdeviceptr result) {
  if (!gpu->blas) OAR_TRY(create_handle(gpu));

  // cuBLAS computes C = alpha * A * B + beta * C, with alpha and beta in the type of the sums.
  static const float one_float32 = 1, zero_float32 = 0;
  static const double one_float64 = 1, zero_float64 = 0;
  cublasComputeType_t compute = compute_type(gpu, oar_buffer_dtype(gemm->left.buffer));
  const void *alpha = &one_float32, *beta = &zero_float32;
  if (compute == CUBLAS_COMPUTE_64F) {
    alpha = &one_float64;
    beta = &zero_float64;
  }

  // Read as column-major, each matrix is its own transpose. So cuBLAS is asked for
  // result' = right' * left'.
  const blas_matrix a = blas_matrix_of(&gemm->right, right);
  const blas_matrix b = blas_matrix_of(&gemm->left, left);
  const blas_matrix c = blas_matrix_of(&gemm->result, result);
  int m = (int)gemm->n, n = (int)gemm->m, k = (int)gemm->k;
  if (gemm->batch == 1) {
    return BLAS(gpu, cublasGemmEx, gpu->blas, a.operation, b.operation, m, n, k, alpha, a.data,
                a.type, a.leading, b.data, b.type, b.leading, beta, c.data, c.type, c.leading,
                compute, CUBLAS_GEMM_DEFAULT);
  }
  return BLAS(gpu, cublasGemmStridedBatchedEx, gpu->blas, a.operation, b.operation, m, n, k, alpha,
              a.data, a.type, a.leading, a.batch_stride, b.data, b.type, b.leading, b.batch_stride,
              beta, c.data, c.type, c.leading, c.batch_stride, (int)gemm->batch, compute,
              CUBLAS_GEMM_DEFAULT);
}
