// The stand-in for cuBLAS. It checks each call as the real library would, and queues the GEMM on
// the simulated driver's streams. gemm.c does the arithmetic.
#include <string.h>

#include "base/hash_table.h"
#include "tests/cuda_sim/gemm.h"

#define HANDLE "cuBLAS handle"
#define REFUSE(status, ...) \
  (sim_refuse(CUDA_ERROR_INVALID_VALUE, __VA_ARGS__), CUBLAS_STATUS_##status)

#define HANDLE_CALL(handle, need)                     \
  SIM_LOCK(need);                                     \
  if (entered) return CUBLAS_STATUS_EXECUTION_FAILED; \
  if (sim_check(handle, HANDLE, sim_current())) return CUBLAS_STATUS_NOT_INITIALIZED

struct cublasContext {
  sim_object object;
  CUstream stream;
  char *workspace;
  size_t workspace_size;
  cublasMath_t math;
  oar_arena arena;
  oar_hash_table warm;  // The kinds of matmul that have run outside capture.
};

cublasStatus_t cublasGetProperty(libraryPropertyType type, int *value) {
  if (type > PATCH_LEVEL) return CUBLAS_STATUS_INVALID_VALUE;
  *value = type == MAJOR_VERSION ? 13 : 0;
  return CUBLAS_STATUS_SUCCESS;
}

const char *cublasGetStatusName(cublasStatus_t status) {
#define NAME(code) \
  case CUBLAS_STATUS_##code: return "CUBLAS_STATUS_" #code
  switch (status) {
    NAME(SUCCESS);
    NAME(NOT_INITIALIZED);
    NAME(INVALID_VALUE);
    NAME(EXECUTION_FAILED);
    NAME(NOT_SUPPORTED);
    default: return "<unknown>";
  }
}

static void release(sim_object *object) { oar_arena_free(&((cublasHandle_t)object)->arena); }

cublasStatus_t cublasCreate(cublasHandle_t *handle) {
  SIM_LOCK(SIM_NO_CAPTURE);
  if (entered) return CUBLAS_STATUS_NOT_INITIALIZED;
  *handle = sim_create(HANDLE, sizeof **handle);
  (*handle)->object.release = release;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  HANDLE_CALL(handle, SIM_NO_CAPTURE);
  sim_device_finish(sim_current());
  sim_destroy(&handle->object);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t streamId) {
  HANDLE_CALL(handle, SIM_CONTEXT);
  handle->stream = streamId;
  handle->workspace = NULL;
  handle->workspace_size = 0;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void *workspace,
                                  size_t workspaceSizeInBytes) {
  HANDLE_CALL(handle, SIM_CONTEXT);
  if ((uintptr_t)workspace % 256) return REFUSE(INVALID_VALUE, "not aligned to 256 bytes");
  const char *problem =
      sim_memory_problem(sim_current(), workspace, workspaceSizeInBytes, SIM_DEVICE_MEMORY);
  if (workspaceSizeInBytes && problem) return REFUSE(INVALID_VALUE, "the workspace %s", problem);
  handle->workspace = workspace;
  handle->workspace_size = workspaceSizeInBytes;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
  HANDLE_CALL(handle, SIM_CONTEXT);
  cublasMath_t basic = mode & ~CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
  if (basic != CUBLAS_DEFAULT_MATH && basic != CUBLAS_PEDANTIC_MATH &&
      basic != CUBLAS_TF32_TENSOR_OP_MATH) {
    return REFUSE(INVALID_VALUE, "math mode %d is not simulated", mode);
  }
  handle->math = basic;
  return CUBLAS_STATUS_SUCCESS;
}

// ---- Matmuls ------------------------------------------------------------------------------------

// A matrix as the caller describes it.
typedef struct {
  const void *data;
  cudaDataType type;
  cublasOperation_t operation;
  int rows, columns, leading;
  long long stride;
} operand;

enum { A, B, C, OPERANDS };

typedef struct {
  operand operands[OPERANDS];
  int batch;
  double alpha, beta;
  bool tf32;
  char *workspace;
  size_t workspace_size;
} gemm_call;

static sim_matrix matrix_of(const operand *x, int index) {
  bool plain = x->operation == CUBLAS_OP_N;
  char *data = (char *)x->data + index * x->stride * (long long)sim_type_size(x->type);
  return (sim_matrix){.data = data,
                      .type = x->type,
                      .rows = x->rows,
                      .columns = x->columns,
                      .row_stride = plain ? 1 : x->leading,
                      .column_stride = plain ? x->leading : 1};
}

static size_t extent_of(sim_matrix x) {
  if (!x.rows || !x.columns) return 0;
  return ((x.rows - 1) * x.row_stride + (x.columns - 1) * x.column_stride + 1) *
         sim_type_size(x.type);
}

// Overwrites both ends of the workspace, so that any tensor which overlaps it gets wrong values.
static bool use_workspace(sim_device *device, const gemm_call *p) {
  size_t size = p->workspace_size, part = size < 4096 ? size : 4096;
  if (!size) return true;
  if (!sim_memory_open(device, p->workspace, size, "cuBLAS's workspace")) return false;
  memset(p->workspace, 0xff, part);
  memset(p->workspace + size - part, 0xff, part);
  return true;
}

static void run_gemm(sim_device *device, void *payload) {
  static const char *const users[] = {"cuBLAS's A", "cuBLAS's B", "cuBLAS's C"};
  const gemm_call *p = payload;
  if (!use_workspace(device, p)) return;
  for (int index = 0; index < p->batch; index++) {
    sim_matrix x[OPERANDS];
    for (int i = 0; i < OPERANDS; i++) {
      x[i] = matrix_of(&p->operands[i], index);
      size_t extent = extent_of(x[i]);
      if (extent && !sim_memory_open(device, x[i].data, extent, users[i])) return;
    }
    sim_gemm(x[A], x[B], x[C], p->alpha, p->beta, p->tf32);
  }
}

static bool types_fit(const operand *x, cublasComputeType_t compute) {
  cudaDataType in = x[A].type, out = x[C].type;
  if (x[B].type != in) return false;
  switch (compute) {
    case CUBLAS_COMPUTE_64F:
    case CUBLAS_COMPUTE_64F_PEDANTIC: return in == CUDA_R_64F && out == in;
    case CUBLAS_COMPUTE_32F_FAST_TF32: return in == CUDA_R_32F && out == in;
    case CUBLAS_COMPUTE_32F:
    case CUBLAS_COMPUTE_32F_PEDANTIC:
      return (in == CUDA_R_32F || in == CUDA_R_16F || in == CUDA_R_16BF) &&
             (out == in || out == CUDA_R_32F);
    default: return false;
  }
}

static cublasStatus_t check_operand(const operand *x, char name) {
  if (x->operation > CUBLAS_OP_C) return REFUSE(INVALID_VALUE, "%c has no such operation", name);
  if (x->rows < 0 || x->columns < 0) return REFUSE(INVALID_VALUE, "a size is negative");
  int stored_rows = x->operation == CUBLAS_OP_N ? x->rows : x->columns;
  if (x->leading < stored_rows || x->leading < 1) {
    return REFUSE(INVALID_VALUE, "%c has %d rows but a leading dimension of %d", name, stored_rows,
                  x->leading);
  }
  if ((uintptr_t)x->data % sim_type_size(x->type)) {
    return REFUSE(INVALID_VALUE, "%c is misaligned", name);
  }
  return CUBLAS_STATUS_SUCCESS;
}

// The largest power of two up to 16 that divides the operand's address.
static int alignment_of(const operand *x) {
  uintptr_t bits = (uintptr_t)x->data | 16;
  return (int)(bits & -bits);
}

// The real library sets a kind of matmul up at its first call, which may break a capture. It has
// other kernels for operands that are less aligned.
static cublasStatus_t check_warm(cublasHandle_t handle, const gemm_call *p) {
  const operand *x = p->operands;
  int kind[] = {x[A].rows,           x[A].columns,        x[B].columns,   (int)x[A].operation,
                (int)x[B].operation, (int)x[A].type,      (int)x[C].type, alignment_of(&x[A]),
                alignment_of(&x[B]), alignment_of(&x[C]), p->batch,       p->tf32};
  bool warm = oar_hash_table_find(&handle->warm, kind, sizeof kind);
  CUgraph capture = handle->stream->capture;
  if (capture && (!warm || !handle->workspace)) {
    sim_capture_refuse(capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                       warm ? "capture needs a workspace, set after the stream"
                            : "run this matmul once with this handle before capturing it");
    return CUBLAS_STATUS_EXECUTION_FAILED;
  }
  if (!warm) {
    oar_hash_table_insert(&handle->arena, &handle->warm,
                          oar_arena_copy(&handle->arena, kind, 1, sizeof kind), sizeof kind,
                          handle);
  }
  return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t add_gemm(cublasHandle_t handle, gemm_call p, const void *alpha,
                               const void *beta, cublasComputeType_t compute) {
  const operand *x = p.operands;
  if (!types_fit(x, compute)) return REFUSE(NOT_SUPPORTED, "these types do not go together");
  for (int i = 0; i < OPERANDS; i++) {
    cublasStatus_t status = check_operand(&x[i], (char)('A' + i));
    if (status) return status;
  }
  if (p.batch < 0) return REFUSE(INVALID_VALUE, "the batch count is negative");
  if (!alpha || !beta) return REFUSE(INVALID_VALUE, "alpha or beta is NULL");
  if (!p.batch || !x[C].rows || !x[C].columns) return CUBLAS_STATUS_SUCCESS;
  if (p.batch > 1 && !x[C].stride) return REFUSE(INVALID_VALUE, "the batch's results overlap");
  if (x[A].columns && (x[C].data == x[A].data || x[C].data == x[B].data)) {
    return REFUSE(INVALID_VALUE, "C is also an input");
  }
  if (sim_stream_check(handle->stream)) return CUBLAS_STATUS_EXECUTION_FAILED;

  bool wide = x[C].type == CUDA_R_64F;
  p.alpha = wide ? *(const double *)alpha : *(const float *)alpha;
  p.beta = wide ? *(const double *)beta : *(const float *)beta;
  p.tf32 = compute == CUBLAS_COMPUTE_32F_FAST_TF32 ||
           (compute == CUBLAS_COMPUTE_32F && handle->math == CUBLAS_TF32_TENSOR_OP_MATH);
  p.workspace = handle->workspace;
  p.workspace_size = handle->workspace_size;
  cublasStatus_t status = check_warm(handle, &p);
  if (!status) *(gemm_call *)sim_stream_add(handle->stream, run_gemm, sizeof p) = p;
  return status;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t handle, cublasOperation_t a_operation,
                                          cublasOperation_t b_operation, int m, int n, int k,
                                          const void *alpha, const void *a, cudaDataType a_type,
                                          int lda, long long a_stride, const void *b,
                                          cudaDataType b_type, int ldb, long long b_stride,
                                          const void *beta, void *c, cudaDataType c_type, int ldc,
                                          long long c_stride, int batch,
                                          cublasComputeType_t compute, cublasGemmAlgo_t algorithm) {
  HANDLE_CALL(handle, SIM_CONTEXT);
  if (algorithm != CUBLAS_GEMM_DEFAULT && algorithm != CUBLAS_GEMM_DEFAULT_TENSOR_OP) {
    return REFUSE(NOT_SUPPORTED, "only the default algorithm is simulated");
  }
  gemm_call p = {.operands = {{a, a_type, a_operation, m, k, lda, a_stride},
                              {b, b_type, b_operation, k, n, ldb, b_stride},
                              {c, c_type, CUBLAS_OP_N, m, n, ldc, c_stride}},
                 .batch = batch};
  return add_gemm(handle, p, alpha, beta, compute);
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t a_operation,
                            cublasOperation_t b_operation, int m, int n, int k, const void *alpha,
                            const void *a, cudaDataType a_type, int lda, const void *b,
                            cudaDataType b_type, int ldb, const void *beta, void *c,
                            cudaDataType c_type, int ldc, cublasComputeType_t compute,
                            cublasGemmAlgo_t algorithm) {
  return cublasGemmStridedBatchedEx(handle, a_operation, b_operation, m, n, k, alpha, a, a_type,
                                    lda, 0, b, b_type, ldb, 0, beta, c, c_type, ldc, 0, 1, compute,
                                    algorithm);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
