// Names and descriptions of the results that the simulated driver gives.
#include "base/arena.h"
#include "tests/cuda_sim/driver.h"

#define RESULT(name, description) \
  { CUDA_ERROR_##name, "CUDA_ERROR_" #name, description }

static const struct {
  CUresult result;
  const char *name, *description;
} results[] = {
    {CUDA_SUCCESS, "CUDA_SUCCESS", "no error"},
    RESULT(INVALID_VALUE, "invalid argument"),
    RESULT(OUT_OF_MEMORY, "out of memory"),
    RESULT(NOT_INITIALIZED, "the driver is not initialised"),
    RESULT(NO_DEVICE, "there is no device"),
    RESULT(INVALID_DEVICE, "there is no such device"),
    RESULT(INVALID_IMAGE, "the kernel image is invalid"),
    RESULT(INVALID_CONTEXT, "the context is invalid"),
    RESULT(NO_BINARY_FOR_GPU, "the kernel image is for another architecture"),
    RESULT(INVALID_HANDLE, "the handle is invalid"),
    RESULT(ILLEGAL_STATE, "the call is not possible in this state"),
    RESULT(NOT_FOUND, "there is no such symbol"),
    RESULT(NOT_READY, "the work is not done"),
    RESULT(ILLEGAL_ADDRESS, "an illegal memory access"),
    RESULT(CONTEXT_IS_DESTROYED, "the context is destroyed"),
    RESULT(ILLEGAL_INSTRUCTION, "an illegal instruction"),
    RESULT(MISALIGNED_ADDRESS, "a misaligned address"),
    RESULT(LAUNCH_FAILED, "a kernel failed"),
    RESULT(NOT_SUPPORTED, "the operation is not supported"),
    RESULT(STREAM_CAPTURE_UNSUPPORTED, "the call is not allowed during capture"),
    RESULT(STREAM_CAPTURE_INVALIDATED, "an earlier error invalidated the capture"),
    RESULT(STREAM_CAPTURE_MERGE, "the call would merge two captures"),
    RESULT(STREAM_CAPTURE_UNMATCHED, "the capture did not begin on this stream"),
    RESULT(STREAM_CAPTURE_UNJOINED, "a captured stream was not joined"),
    RESULT(STREAM_CAPTURE_ISOLATION, "captured work would depend on work outside the capture"),
    RESULT(CAPTURED_EVENT, "the event was last recorded in a capture"),
    RESULT(STREAM_CAPTURE_WRONG_THREAD, "the capture began on another thread"),
};

static CUresult describe(CUresult result, bool as_name, const char **text) {
  *text = NULL;
  for (size_t i = 0; i < OAR_COUNT(results); i++) {
    if (results[i].result == result) *text = as_name ? results[i].name : results[i].description;
  }
  return *text ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorName(CUresult error, const char **pStr) { return describe(error, true, pStr); }

CUresult cuGetErrorString(CUresult error, const char **pStr) {
  return describe(error, false, pStr);
}
