// The API suite: cuBLAS.
#include "framework/ir/numbers.h"
#include "tests/executor/gpu/cuda/api_test.h"

enum { M = 19, N = 6, K = 5, LEADING = 21, STRIDE = LEADING * M, BATCH = 2, SIZE = BATCH * STRIDE };

static cublasHandle_t handle;

static int create_handle(void **unused) {
  (void)unused;
  size_t size = 32 << 20;
  assert_cuda(cublas->cublasCreate(&handle));
  assert_cuda(cublas->cublasSetStream(handle, gpu.stream));
  assert_cuda(cublas->cublasSetWorkspace(handle, gpu_pointer(gpu_allocate(size)), size));
  return 0;
}

static int destroy_handle(void **unused) {
  (void)unused;
  return (int)cublas->cublasDestroy(handle);
}

// Converts SIZE integers to elements of `type`, and returns their total size in bytes.
static size_t encode(const int *values, cudaDataType type, void *out) {
  for (int i = 0; i < SIZE; i++) {
    if (type == CUDA_R_64F) ((double *)out)[i] = values[i];
    if (type == CUDA_R_32F) ((float *)out)[i] = (float)values[i];
    if (type == CUDA_R_16F) ((uint16_t *)out)[i] = oar_to_float16((float)values[i]);
    if (type == CUDA_R_16BF) ((uint16_t *)out)[i] = oar_to_bfloat16((float)values[i]);
  }
  if (type == CUDA_R_64F) return sizeof(double[SIZE]);
  return type == CUDA_R_32F ? sizeof(float[SIZE]) : sizeof(uint16_t[SIZE]);
}

static CUdeviceptr upload(const int *values, cudaDataType type) {
  void *bytes = gpu_pinned(sizeof(double[SIZE]));
  return gpu_upload(bytes, encode(values, type, bytes));
}

// Checks C = 2 A B - C with one B for the whole batch, in integers that every type holds exactly.
static void check_matmul(cudaDataType in, cudaDataType out, cublasComputeType_t compute,
                         bool transpose_a, bool transpose_b) {
  int a[SIZE], b[SIZE], c[SIZE];
  uint64_t state = 1;
  for (int i = 0; i < SIZE; i++) {
    a[i] = (int)testing_below(&state, 7) - 3;
    b[i] = (int)testing_below(&state, 7) - 3;
    c[i] = (int)testing_below(&state, 7) + 100;
  }
  CUdeviceptr result = upload(c, out);
  bool wide = in == CUDA_R_64F;
  assert_cuda(cublas->cublasGemmStridedBatchedEx(
      handle, transpose_a ? CUBLAS_OP_T : CUBLAS_OP_N, transpose_b ? CUBLAS_OP_T : CUBLAS_OP_N, M,
      N, K, wide ? (void *)&(double){2} : &(float){2}, gpu_pointer(upload(a, in)), in, LEADING,
      STRIDE, gpu_pointer(upload(b, in)), in, LEADING, 0,
      wide ? (void *)&(double){-1} : &(float){-1}, gpu_pointer(result), out, LEADING, STRIDE, BATCH,
      compute, CUBLAS_GEMM_DEFAULT));
  for (int item = 0; item < BATCH * M * N; item++) {
    int i = item % M, j = item / M % N, first = item / M / N * STRIDE, sum = 0;
    for (int k = 0; k < K; k++) {
      sum += a[first + (transpose_a ? k + i * LEADING : i + k * LEADING)] *
             b[transpose_b ? j + k * LEADING : k + j * LEADING];
    }
    c[first + i + j * LEADING] = 2 * sum - c[first + i + j * LEADING];
  }
  void *expected = gpu_pinned(sizeof(double[SIZE]));
  size_t size = encode(c, out, expected);
  assert_memory_equal(gpu_download(result, size), expected, size);
}

TEST(matmuls_are_column_major_in_every_type) {
  for (int layout = 0; layout < 4; layout++) {
    bool a = layout & 1, b = layout & 2;
    check_matmul(CUDA_R_32F, CUDA_R_32F, CUBLAS_COMPUTE_32F, a, b);
    check_matmul(CUDA_R_32F, CUDA_R_32F, CUBLAS_COMPUTE_32F_FAST_TF32, a, b);
    check_matmul(CUDA_R_64F, CUDA_R_64F, CUBLAS_COMPUTE_64F, a, b);
    check_matmul(CUDA_R_16F, CUDA_R_16F, CUBLAS_COMPUTE_32F, a, b);
    check_matmul(CUDA_R_16F, CUDA_R_32F, CUBLAS_COMPUTE_32F, a, b);
    check_matmul(CUDA_R_16BF, CUDA_R_16BF, CUBLAS_COMPUTE_32F, a, b);
    check_matmul(CUDA_R_16BF, CUDA_R_32F, CUBLAS_COMPUTE_32F, a, b);
  }
}

// Mixed precision uses these types. The sum, 257, is a number that bfloat16 cannot hold.
TEST(bfloat16_operands_give_an_unrounded_float32_result) {
  enum { LENGTH = 257 };
  uint16_t ones[LENGTH];
  for (int i = 0; i < LENGTH; i++) ones[i] = oar_to_bfloat16(1);
  void *x = gpu_pointer(gpu_upload(ones, sizeof ones));
  CUdeviceptr sum = gpu_allocate(sizeof(float));
  assert_cuda(cublas->cublasGemmEx(handle, CUBLAS_OP_T, CUBLAS_OP_N, 1, 1, LENGTH, &(float){1}, x,
                                   CUDA_R_16BF, LENGTH, x, CUDA_R_16BF, LENGTH, &(float){0},
                                   gpu_pointer(sum), CUDA_R_32F, 1, CUBLAS_COMPUTE_32F,
                                   CUBLAS_GEMM_DEFAULT));
  assert_near(*(float *)gpu_download(sum, sizeof(float)), LENGTH, 0);
}

TEST(tf32_is_off_until_asked_for_and_a_zero_beta_ignores_nan) {
  enum { SIDE = 256 };
  static float x[SIDE][SIDE], identity[SIDE][SIDE];
  for (int i = 0; i < SIDE; i++) x[i][i] = 1 + 0x1p-15f, identity[i][i] = 1;
  CUdeviceptr a = gpu_upload(x, sizeof x), b = gpu_upload(identity, sizeof x);
  CUdeviceptr c = gpu_allocate(sizeof x);
  assert_cuda(cuda->cuMemsetD8Async(c, 0xff, sizeof x, gpu.stream));
  assert_cuda(gpu_matmul(handle, SIDE, a, b, c));
  assert_memory_equal(gpu_download(c, sizeof x), x, sizeof x);
  if (gpu.architecture < 80) return;
  assert_cuda(cublas->cublasSetMathMode(handle, CUBLAS_TF32_TENSOR_OP_MATH));
  assert_cuda(gpu_matmul(handle, SIDE, a, b, c));
  assert_cuda(cublas->cublasSetMathMode(handle, CUBLAS_DEFAULT_MATH));
  assert_memory_equal(gpu_download(c, sizeof x), identity, sizeof x);
}

static cublasStatus_t try_matmul(int m, int k, int lda, cudaDataType b_type, CUdeviceptr c) {
  void *x = gpu_pointer(gpu_arange(64));
  return cublas->cublasGemmEx(handle, CUBLAS_OP_N, CUBLAS_OP_N, m, 1, k, &(float){1}, x, CUDA_R_32F,
                              lda, x, b_type, 4, &(float){2}, gpu_pointer(c), CUDA_R_32F, 4,
                              CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
}

TEST(bad_arguments_are_refused) {
  CUdeviceptr c = gpu_arange(4);
  assert_int_equal(try_matmul(4, 4, 3, CUDA_R_32F, c), CUBLAS_STATUS_INVALID_VALUE);
  assert_int_equal(try_matmul(-1, 4, 4, CUDA_R_32F, c), CUBLAS_STATUS_INVALID_VALUE);
  assert_int_equal(try_matmul(4, 4, 4, CUDA_R_16F, c), CUBLAS_STATUS_NOT_SUPPORTED);
  assert_int_equal(cublas->cublasSetWorkspace(handle, gpu_pointer(gpu_allocate(8192) + 4), 4096),
                   CUBLAS_STATUS_INVALID_VALUE);
  assert_string_equal(cublas->cublasGetStatusName(CUBLAS_STATUS_INVALID_VALUE),
                      "CUBLAS_STATUS_INVALID_VALUE");
}

TEST(an_empty_sum_only_scales_the_result) {
  CUdeviceptr c = gpu_arange(4);
  assert_cuda(try_matmul(0, 4, 1, CUDA_R_32F, c));
  assert_cuda(try_matmul(4, 0, 4, CUDA_R_32F, c));
  assert_memory_equal(gpu_download(c, 16), ((float[]){0, 2, 4, 6}), 16);
}

TEST(a_matmul_that_has_run_once_can_be_captured) {
  CUdeviceptr a = gpu_arange(4), c = gpu_allocate(16);
  assert_cuda(gpu_matmul(handle, 2, a, a, c));
  gpu_begin_capture();
  assert_cuda(gpu_matmul(handle, 2, a, a, c));
  assert_cuda(cuda->cuMemcpyDtoDAsync(a, c, 16, gpu.stream));
  CUgraphExec graph = gpu_end_capture();
  for (int i = 0; i < 2; i++) assert_cuda(cuda->cuGraphLaunch(graph, gpu.stream));
  assert_memory_equal(gpu_download(a, 16), ((float[]){22, 39, 78, 139}), 16);
  assert_cuda(cuda->cuGraphExecDestroy(graph));
}

int api_test_blas(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(matmuls_are_column_major_in_every_type),
      cmocka_unit_test(bfloat16_operands_give_an_unrounded_float32_result),
      cmocka_unit_test(tf32_is_off_until_asked_for_and_a_zero_beta_ignores_nan),
      cmocka_unit_test(an_empty_sum_only_scales_the_result),
      cmocka_unit_test(a_matmul_that_has_run_once_can_be_captured),
      cmocka_unit_test(bad_arguments_are_refused),
  };
  return cmocka_run_group_tests(tests, create_handle, destroy_handle);
}
