// Opens and closes a CPU device, and grows its resources to fit the jobs that it will run.
#include "executor/cpu/device.h"

#include <stdlib.h>

#include "base/cpu_count.h"
#include "executor/cpu/instruction_set.h"
#include "executor/cpu/kernels/blas.h"

enum { PAGE = 4096 };

// Replicas on one machine share its CPUs, unless a launcher has bound each to its own.
static int default_threads(const oar_communicator *communicator) {
  if (!communicator) return oar_usable_cpus();
  if (communicator->spans_processes) return oar_cpus_per_process(communicator->local_size);
  return (int)oar_max(1, oar_usable_cpus() / communicator->local_size);
}

static oar_error *start(oar_cpu_device *device, int threads) {
  OAR_TRY(oar_choose_microkernels(&device->microkernels));
  const char *compiles = getenv("OARLOCK_JIT");
  if (!compiles || strcmp(compiles, "0") != 0)
    oar_jit_start(&device->jit, device->microkernels->simd_width);
  device->may_use_amx = oar_may_use_amx();
  if (threads == 0) threads = default_threads(device->communicator);
  OAR_TRY(oar_thread_pool_create(threads, &device->pool));
  device->faults = calloc((size_t)oar_thread_pool_size(device->pool), sizeof *device->faults);
  return device->faults ? NULL : oar_out_of_memory();
}

oar_error *oar_cpu_device_open(const oar_device_options *options, oar_cpu_device **device) {
  if (options->communicator && !options->communicator->all_reduce) {
    return oar_errorf(OAR_ERROR_ARGUMENT, "an NCCL id joins GPUs; CPUs are joined through MPI");
  }
  oar_cpu_device *opened = malloc(sizeof *opened);
  if (!opened) return oar_out_of_memory();
  *opened = (oar_cpu_device){.communicator = options->communicator, .poison = options->poison};
  oar_error *error = start(opened, options->options->threads);
  if (error) {
    oar_cpu_device_close(opened);
    return error;
  }
  *device = opened;
  return NULL;
}

void oar_cpu_device_close(oar_cpu_device *device) {
  oar_thread_pool_free(device->pool);
  oar_jit_free(&device->jit);
  free(device->faults);
  oar_cpu_memory_free(&device->arena);
  oar_cpu_memory_free(&device->scratch);
  free(device);
}

// OpenBLAS has one pool of buffers for the process, so the threads of all its replicas count.
static oar_error *reserve_blas(oar_cpu_device *device) {
  if (device->has_reserved_blas) return NULL;
  const oar_communicator *communicator = device->communicator;
  int replicas = communicator && !communicator->spans_processes ? communicator->size : 1;
  OAR_TRY(oar_blas_reserve(replicas * oar_thread_pool_size(device->pool)));
  device->has_reserved_blas = true;
  return NULL;
}

// Each thread gets a whole number of pages, and at least one, so that no two share a cache line.
static oar_error *reserve_scratch(oar_cpu_device *device, size_t bytes) {
  size_t per_thread = (size_t)oar_round_up((int64_t)bytes + 1, PAGE);
  if (per_thread <= device->scratch_per_thread) return NULL;
  size_t threads = (size_t)oar_thread_pool_size(device->pool);
  OAR_TRY(oar_cpu_memory_reserve(&device->scratch, per_thread * threads));
  device->scratch_per_thread = per_thread;
  return NULL;
}

oar_error *oar_cpu_device_reserve(oar_cpu_device *device, const oar_cpu_job *job) {
  if (job->uses_blas) OAR_TRY(reserve_blas(device));
  return reserve_scratch(device, job->scratch_bytes);
}
