// Opens device 0 for the tests of the vendors' APIs, and keeps track of what they allocate.
#include "tests/executor/gpu/cuda/gpu.h"

#include <stdlib.h>
#include <string.h>

#include "base/hash_table.h"

const oar_cuda_driver *cuda;
const oar_cublas *cublas;
gpu_state gpu;

static oar_arena arena;
static OAR_LIST(CUdeviceptr) device_memory;
static OAR_LIST(void *) pinned_memory;

nvrtcResult gpu_compile(const char *source, int architecture, char **output) {
  const oar_nvrtc *nvrtc;
  assert_ok(oar_cuda_load_nvrtc(&nvrtc));
  nvrtcProgram program;
  assert_cuda(nvrtc->nvrtcCreateProgram(&program, source, "kernels.cu", 0, NULL, NULL));
  oar_phrase target = oar_phrasef("--gpu-architecture=sm_%d", architecture);
  const char *options[] = {target.text, "-DFROM_OPTION=7"};
  nvrtcResult result = nvrtc->nvrtcCompileProgram(program, OAR_COUNT(options), options);
  size_t size;
  assert_cuda((result ? nvrtc->nvrtcGetProgramLogSize : nvrtc->nvrtcGetCUBINSize)(program, &size));
  *output = malloc(size);
  assert_cuda((result ? nvrtc->nvrtcGetProgramLog : nvrtc->nvrtcGetCUBIN)(program, *output));
  assert_cuda(nvrtc->nvrtcDestroyProgram(&program));
  return result;
}

int gpu_open(void **unused) {
  (void)unused;
  assert_ok(oar_cuda_load_driver(&cuda));
  assert_ok(oar_cuda_load_cublas(&cublas));
  assert_ok(oar_cuda_error(cuda, cuda->cuInit(0), "cannot start the driver"));
  assert_cuda(cuda->cuDevicePrimaryCtxRetain(&gpu.context, 0));
  assert_cuda(cuda->cuCtxSetCurrent(gpu.context));
  assert_cuda(cuda->cuStreamCreate(&gpu.stream, CU_STREAM_NON_BLOCKING));
  assert_cuda(cuda->cuStreamCreate(&gpu.side, CU_STREAM_NON_BLOCKING));
  assert_cuda(cuda->cuEventCreate(&gpu.event, CU_EVENT_DISABLE_TIMING));
  int major, minor;
  assert_cuda(cuda->cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 0));
  assert_cuda(cuda->cuDeviceGetAttribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 0));
  gpu.architecture = major * 10 + minor;
  char *cubin;
  if (gpu_compile(gpu_kernels, gpu.architecture, &cubin)) fail_msg("%s", cubin);
  assert_cuda(cuda->cuModuleLoadData(&gpu.module, cubin));
  free(cubin);
  return 0;
}

int gpu_close(void **unused) {
  (void)unused;
  if (!gpu.module) return 0;
  assert_cuda(cuda->cuCtxSynchronize());
  OAR_EACH (address, device_memory) assert_cuda(cuda->cuMemFree(*address));
  OAR_EACH (address, pinned_memory) assert_cuda(cuda->cuMemFreeHost(*address));
  oar_arena_free(&arena);
  assert_cuda(cuda->cuModuleUnload(gpu.module));
  assert_cuda(cuda->cuEventDestroy(gpu.event));
  assert_cuda(cuda->cuStreamDestroy(gpu.side));
  assert_cuda(cuda->cuStreamDestroy(gpu.stream));
  assert_cuda(cuda->cuDevicePrimaryCtxRelease(0));
  return 0;
}

CUresult gpu_try_launch(CUstream stream, const char *name, unsigned blocks, unsigned threads,
                        void **arguments) {
  // Functions are looked up once, so that a launch during capture need not.
  static oar_hash_table functions;
  CUfunction function = oar_hash_table_get(&functions, name);
  if (!function) {
    assert_cuda(cuda->cuModuleGetFunction(&function, gpu.module, name));
    assert_true(oar_hash_table_put(&arena, &functions, name, function));
  }
  return cuda->cuLaunchKernel(function, blocks, 1, 1, threads, 1, 1, 0, stream, arguments, NULL);
}

CUdeviceptr gpu_allocate(size_t size) {
  CUdeviceptr address;
  assert_cuda(cuda->cuMemAlloc(&address, size));
  assert_true(OAR_PUSH(&arena, device_memory, address));
  return address;
}

void *gpu_pinned(size_t size) {
  void *address;
  assert_cuda(cuda->cuMemHostAlloc(&address, size, 0));
  assert_true(OAR_PUSH(&arena, pinned_memory, address));
  return address;
}

CUdeviceptr gpu_upload(const void *bytes, size_t size) {
  CUdeviceptr address = gpu_allocate(size);
  void *staging = memcpy(gpu_pinned(size), bytes, size);
  assert_cuda(cuda->cuMemcpyHtoDAsync(address, staging, size, gpu.stream));
  assert_cuda(cuda->cuStreamSynchronize(gpu.stream));
  return address;
}

CUdeviceptr gpu_arange(int count) {
  float *values = OAR_NEW(&arena, float, count);
  for (int i = 0; i < count; i++) values[i] = (float)i;
  return gpu_upload(values, count * sizeof *values);
}

void *gpu_download(CUdeviceptr address, size_t size) {
  void *bytes = gpu_pinned(size);
  assert_cuda(cuda->cuMemcpyDtoHAsync(bytes, address, size, gpu.stream));
  assert_cuda(cuda->cuStreamSynchronize(gpu.stream));
  return bytes;
}

void gpu_order(CUstream stream, CUstream waiter) {
  assert_cuda(cuda->cuEventRecord(gpu.event, stream));
  assert_cuda(cuda->cuStreamWaitEvent(waiter, gpu.event, 0));
}

void gpu_begin_capture(void) {
  assert_cuda(cuda->cuStreamBeginCapture(gpu.stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
}

CUgraphExec gpu_end_capture(void) {
  CUgraph graph;
  CUgraphExec executable;
  assert_cuda(cuda->cuStreamEndCapture(gpu.stream, &graph));
  assert_cuda(cuda->cuGraphInstantiateWithFlags(&executable, graph, 0));
  assert_cuda(cuda->cuGraphDestroy(graph));
  return executable;
}

cublasStatus_t gpu_matmul(cublasHandle_t handle, int size, CUdeviceptr a, CUdeviceptr b,
                          CUdeviceptr c) {
  float one = 1, zero = 0;
  return cublas->cublasGemmEx(handle, CUBLAS_OP_N, CUBLAS_OP_N, size, size, size, &one,
                              gpu_pointer(a), CUDA_R_32F, size, gpu_pointer(b), CUDA_R_32F, size,
                              &zero, gpu_pointer(c), CUDA_R_32F, size, CUBLAS_COMPUTE_32F,
                              CUBLAS_GEMM_DEFAULT);
}
