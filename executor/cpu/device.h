// One replica's open CPU device: the threads and the memory that all its executables share.
#ifndef OARLOCK_EXECUTOR_CPU_DEVICE_H_
#define OARLOCK_EXECUTOR_CPU_DEVICE_H_

#include "base/thread_pool.h"
#include "executor/cpu/kernels/job.h"
#include "executor/cpu/memory.h"
#include "executor/cpu/microkernels/microkernels.h"
#include "executor/device.h"

typedef struct {
  const oar_microkernels *microkernels;
  oar_jit jit;
  oar_thread_pool *pool;
  oar_communicator *communicator;  // NULL if this is the only replica.
  oar_fault *faults;               // The earliest fault that each thread has found in this wave.

  // Preparing another executable may move these two, so no address in them outlives a step.
  oar_cpu_memory arena;  // Holds the running executable's temporaries, and then its shared memory.
  oar_cpu_memory scratch;  // Holds `scratch_per_thread` bytes for each thread's current task.
  size_t scratch_per_thread;

  bool poison;  // Whether to fill the arena and the scratch memory with NaN before they are used.
  bool may_use_amx;
  bool has_reserved_blas;
} oar_cpu_device;

// Opens a device and starts its threads. `*device` is set only on success.
oar_error *oar_cpu_device_open(const oar_device_options *options, oar_cpu_device **device);

// Joins the threads and frees the device.
void oar_cpu_device_close(oar_cpu_device *device);

// Reserves the scratch memory and the BLAS buffers that `job` needs, so that running it allocates
// nothing.
oar_error *oar_cpu_device_reserve(oar_cpu_device *device, const oar_cpu_job *job);

#endif  // OARLOCK_EXECUTOR_CPU_DEVICE_H_
