// Measures the memory bandwidth of GPU 0 with a device-to-device copy of a given number of bytes.
// It prints GB/s, counting the bytes read and the bytes written.
#include <stdio.h>
#include <stdlib.h>

#include "executor/gpu/cuda/libraries.h"

enum { ROUNDS = 10 };

static const oar_cuda_driver *cuda;

static void require(oar_error *error) {
  if (!error) return;
  fprintf(stderr, "copy_peak: %s\n", oar_error_message(error));
  exit(1);
}

#define CUDA(call, ...) require(oar_cuda_error(cuda, cuda->call(__VA_ARGS__), #call))

static float fastest_copy_ms(CUdeviceptr to, CUdeviceptr from, size_t bytes) {
  CUstream stream;
  CUevent start, end;
  CUDA(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
  CUDA(cuEventCreate, &start, CU_EVENT_DEFAULT);
  CUDA(cuEventCreate, &end, CU_EVENT_DEFAULT);
  CUDA(cuMemsetD8Async, from, 0x3f, bytes, stream);
  float fastest = 0;
  for (int round = 0; round < ROUNDS; round++) {
    float milliseconds;
    CUDA(cuEventRecord, start, stream);
    CUDA(cuMemcpyDtoDAsync, to, from, bytes, stream);
    CUDA(cuEventRecord, end, stream);
    CUDA(cuEventSynchronize, end);
    CUDA(cuEventElapsedTime, &milliseconds, start, end);
    if (!round || milliseconds < fastest) fastest = milliseconds;
  }
  CUDA(cuEventDestroy, start);
  CUDA(cuEventDestroy, end);
  CUDA(cuStreamDestroy, stream);
  return fastest;
}

int main(int count, char **words) {
  size_t bytes = count == 2 ? strtoull(words[1], NULL, 10) : 0;
  if (!bytes) {
    fputs("usage: copy_peak BYTES\n", stderr);
    return 2;
  }
  CUdevice device;
  CUcontext context;
  CUdeviceptr from, to;
  require(oar_cuda_load_driver(&cuda));
  CUDA(cuInit, 0);
  CUDA(cuDeviceGet, &device, 0);
  CUDA(cuDevicePrimaryCtxRetain, &context, device);
  CUDA(cuCtxSetCurrent, context);
  CUDA(cuMemAlloc, &from, bytes);
  CUDA(cuMemAlloc, &to, bytes);
  printf("%g\n", 2 * (double)bytes / fastest_copy_ms(to, from, bytes) / 1e6);
  CUDA(cuMemFree, from);
  CUDA(cuMemFree, to);
  CUDA(cuDevicePrimaryCtxRelease, device);
  return 0;
}
