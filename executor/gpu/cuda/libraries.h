// NVIDIA's libraries, loaded at run time so that Oarlock starts without them. Each is a table of
// function pointers, which is called as in cuda->cuMemAlloc(...).
//
// The vendor headers give each entry its type and, through their macros, the name of its symbol.
// A library is looked for in the folders of OARLOCK_CUDA_PATH, then by the system's loader, then
// under CUDA_HOME, then in NVIDIA's pip wheels beside this library's own package, and last under
// /usr/local/cuda.
#ifndef OARLOCK_EXECUTOR_GPU_CUDA_LIBRARIES_H_
#define OARLOCK_EXECUTOR_GPU_CUDA_LIBRARIES_H_

#include <cublas_v2.h>
#include <cuda.h>
#include <nvrtc.h>

#include "base/error.h"
#include "executor/gpu/cuda/nccl_abi.h"

// cuda.h maps this name to cuEventElapsedTime_v2, which drivers before 12.8 lack.
#undef cuEventElapsedTime
CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end);

// clang-format off
#define OAR_CUDA_DRIVER_CALLS(X)                                                                  \
  X(cuInit) X(cuDriverGetVersion) X(cuGetErrorName) X(cuGetErrorString)                           \
  X(cuDeviceGetCount) X(cuDeviceGet) X(cuDeviceGetName) X(cuDeviceGetAttribute)                   \
  X(cuDeviceTotalMem) X(cuDevicePrimaryCtxRetain) X(cuDevicePrimaryCtxRelease)                    \
  X(cuCtxSetCurrent) X(cuCtxGetCurrent) X(cuCtxSynchronize)                                       \
  X(cuMemGetInfo) X(cuMemAlloc) X(cuMemFree) X(cuMemHostAlloc) X(cuMemFreeHost)                   \
  X(cuMemcpyHtoDAsync) X(cuMemcpyDtoHAsync) X(cuMemcpyDtoDAsync)                                  \
  X(cuMemsetD8Async) X(cuMemsetD32Async)                                                          \
  X(cuStreamCreate) X(cuStreamDestroy) X(cuStreamSynchronize) X(cuStreamQuery)                    \
  X(cuStreamWaitEvent) X(cuEventCreate) X(cuEventDestroy) X(cuEventRecord)                        \
  X(cuEventSynchronize) X(cuEventQuery) X(cuEventElapsedTime)                                     \
  X(cuModuleLoadData) X(cuModuleUnload) X(cuModuleGetFunction) X(cuFuncGetAttribute)              \
  X(cuLaunchKernel) X(cuStreamBeginCapture) X(cuStreamEndCapture) X(cuStreamIsCapturing)          \
  X(cuGraphGetNodes) X(cuGraphDestroy) X(cuGraphInstantiateWithFlags) X(cuGraphLaunch)            \
  X(cuGraphExecDestroy)

#define OAR_NVRTC_CALLS(X)                                                                        \
  X(nvrtcVersion) X(nvrtcGetErrorString) X(nvrtcCreateProgram) X(nvrtcDestroyProgram)             \
  X(nvrtcCompileProgram) X(nvrtcGetProgramLogSize) X(nvrtcGetProgramLog)                          \
  X(nvrtcGetCUBINSize) X(nvrtcGetCUBIN) X(nvrtcGetPTXSize) X(nvrtcGetPTX)                         \
  X(nvrtcGetNumSupportedArchs) X(nvrtcGetSupportedArchs)

#define OAR_CUBLAS_CALLS(X)                                                                       \
  X(cublasGetProperty) X(cublasGetStatusName) X(cublasCreate) X(cublasDestroy)                    \
  X(cublasSetStream) X(cublasSetWorkspace) X(cublasSetMathMode)                                   \
  X(cublasGemmEx) X(cublasGemmStridedBatchedEx)
// clang-format on

#define OAR_CUDA_ENTRY(name) __typeof__(name) *name;  // NOLINT(bugprone-macro-parentheses)

typedef struct {
  OAR_CUDA_DRIVER_CALLS(OAR_CUDA_ENTRY)
} oar_cuda_driver;

typedef struct {
  OAR_NVRTC_CALLS(OAR_CUDA_ENTRY)
} oar_nvrtc;

typedef struct {
  OAR_CUBLAS_CALLS(OAR_CUDA_ENTRY)
} oar_cublas;

// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define OAR_NCCL_ENTRY(result, name, parameters) result(*name) parameters;

typedef struct {
  OAR_NCCL_CALLS(OAR_NCCL_ENTRY)
} oar_nccl;

// These load a library, if it is not yet loaded, and give its table. Any thread may call them, in
// any order. A table lasts as long as the process, and a failed load may be tried again. NVRTC and
// cuBLAS come from one major version of CUDA, which the driver, if there is one, can run. Loading
// the driver does not call cuInit().
oar_error *oar_cuda_load_driver(const oar_cuda_driver **driver);
oar_error *oar_cuda_load_nvrtc(const oar_nvrtc **nvrtc);
oar_error *oar_cuda_load_cublas(const oar_cublas **cublas);
oar_error *oar_cuda_load_nccl(const oar_nccl **nccl);
// Loads NVRTC and cuBLAS in a version that still supports an architecture, such as 70 for sm_70.
oar_error *oar_cuda_load_toolkit(int architecture, const oar_nvrtc **nvrtc,
                                 const oar_cublas **cublas);

// Returns NULL for CUDA_SUCCESS, and otherwise the error "ACTION: description (CUDA_ERROR_NAME)".
oar_error *oar_cuda_error(const oar_cuda_driver *driver, CUresult result, const char *action);

#endif  // OARLOCK_EXECUTOR_GPU_CUDA_LIBRARIES_H_
