// The inside of an executable, and the issuing of its launches.
#ifndef OARLOCK_EXECUTOR_GPU_CUDA_LAUNCH_H_
#define OARLOCK_EXECUTOR_GPU_CUDA_LAUNCH_H_

#include "executor/gpu/cuda/executable.h"

// Where a buffer is, unless that is the arena or a state's own memory.
typedef struct {
  bool is_mail;
  size_t mail_offset;
  CUdeviceptr allocation;  // Of a constant or, when debugging, of any buffer but a state.
  void *host_copy;         // For a host op.
} oar_place;

struct oar_gpu_executable {
  oar_gpu *gpu;
  oar_gpu_launch_list script;
  CUmodule module;
  CUfunction *functions;  // For each launch.
  oar_place *places;      // For each buffer.
  size_t ledger_offset, results_offset, mail_end;
  oar_gpu_graph awaited, queued[OAR_FEED_SLOTS];
  uint64_t queue_length;
  bool is_rehearsed;
  const char *message;  // Of the host op that failed.
};

static inline size_t oar_slot_offset(const oar_gpu_executable *r, int slot) {
  return (size_t)slot * r->mail_end;
}

CUdeviceptr oar_address_of(const oar_gpu_executable *r, const oar_buffer *buffer, int slot);

// What a launch that is an all-reduce or a vote sums in place. For others, `bytes` is 0.
typedef struct {
  CUdeviceptr data;
  size_t bytes;
  oar_dtype dtype;
} oar_message;
oar_message oar_message_of(const oar_gpu_executable *r, const oar_gpu_launch *launch);

oar_error *oar_issue_product(const oar_gpu_executable *r, const oar_gpu_gemm *product, int slot);
// Puts a step's launches on the streams. If `seconds` is not NULL, waits for each and times it.
oar_error *oar_issue_launches(oar_gpu_executable *r, int slot, double *seconds);

#endif  // OARLOCK_EXECUTOR_GPU_CUDA_LAUNCH_H_
