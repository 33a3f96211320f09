// A GPU, real or simulated, for tests of the vendors' own APIs. Every helper asserts success.
#ifndef OARLOCK_TESTS_EXECUTOR_GPU_CUDA_GPU_H_
#define OARLOCK_TESTS_EXECUTOR_GPU_CUDA_GPU_H_

#include "executor/gpu/cuda/libraries.h"
#include "tests/testing.h"

#define assert_cuda(call) assert_int_equal(call, 0)

// Launches a kernel of gpu_kernels: gpu_launch(stream, "name", blocks, threads, &argument, ...)
#define gpu_launch(stream, name, blocks, threads, ...) \
  assert_cuda(gpu_try_launch(stream, name, blocks, threads, (void *[]){__VA_ARGS__}))

extern const oar_cuda_driver *cuda;
extern const oar_cublas *cublas;
extern const char gpu_kernels[];  // The text of kernels.cu and planted.cu.

// Device 0, whose context is current, with gpu_kernels loaded.
typedef struct {
  CUcontext context;
  CUstream stream, side;
  CUevent event;  // An event with timing disabled.
  CUmodule module;
  int architecture;
} gpu_state;
extern gpu_state gpu;

// A cmocka group's set-up and teardown.
int gpu_open(void **unused);
int gpu_close(void **unused);

// Compiles `source`. `*output` is the cubin or, after a failure, the log. The caller frees it.
nvrtcResult gpu_compile(const char *source, int architecture, char **output);
// Launches a kernel and returns the driver's result, without asserting success.
CUresult gpu_try_launch(CUstream stream, const char *name, unsigned blocks, unsigned threads,
                        void **arguments);

// gpu_close() frees what these return.
CUdeviceptr gpu_allocate(size_t size);
void *gpu_pinned(size_t size);
CUdeviceptr gpu_upload(const void *bytes, size_t size);
CUdeviceptr gpu_arange(int count);  // Uploads the floats 0, 1, 2 and so on.
// Waits for gpu.stream, and returns a copy of the bytes.
void *gpu_download(CUdeviceptr address, size_t size);

// Makes `waiter` wait for the work that is now on `stream`.
void gpu_order(CUstream stream, CUstream waiter);
// These two capture a graph on gpu.stream. The caller destroys the executable graph.
void gpu_begin_capture(void);
CUgraphExec gpu_end_capture(void);

// Computes C = A B for square float matrices.
cublasStatus_t gpu_matmul(cublasHandle_t handle, int size, CUdeviceptr a, CUdeviceptr b,
                          CUdeviceptr c);

static inline void *gpu_pointer(CUdeviceptr address) {
  return (void *)(uintptr_t)address;  // NOLINT(performance-no-int-to-ptr)
}

#endif  // OARLOCK_TESTS_EXECUTOR_GPU_CUDA_GPU_H_
