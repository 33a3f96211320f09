// The CPU's entry in the device registry. It describes the CPU to the compiler, and connects the
// device interface, with its opaque handles, to the rest of this folder.
#include "executor/cpu/cpu.h"

#include <stdlib.h>
#include <string.h>

#include "base/cpu_count.h"
#include "executor/cpu/device.h"
#include "executor/cpu/executable.h"
#include "executor/cpu/instruction_set.h"
#include "executor/cpu/memory.h"
#include "executor/cpu/run.h"
#include "passes/print/kernel_listing.h"

static oar_target target(bool optimize) {
  const oar_microkernels *microkernels = oar_target_microkernels();
  return (oar_target){
      .architecture = microkernels->name,
      .simd_width = microkernels->simd_width,
      .optimize = optimize,
      .runs_reference_kernels = !optimize,
      .has_sparse_matmuls = true,
      // A task keeps a reduced row, or a matmul's block of whole rows or columns, in its cache.
      .fusion = {.matmul_epilogues = true,
                 .max_epilogue_reduction = 1024,
                 .max_reduced_row = 16384,
                 .reduces_slabs = true,
                 .reuses_inputs = true},
      .packs_convolution_weights = true,
      .has_half_matmul = microkernels->gemm != NULL,
      // More partial sums would keep more threads busy, but each is as large as the weights.
      .max_weight_gradient_parts = 16,
      .max_attention_gradient_parts = 4,
      .strip_elements = 1 << 21,
  };
}

static oar_error *describe(const oar_plan *plan, oar_text *out) {
  oar_print_waves(&plan->schedule, out);
  size_t kernel_count = oar_count_kernels(&plan->schedule.waves);
  size_t wave_count = plan->schedule.wave_count;
  oar_text_printf(out, "%zu kernel%s in %zu wave%s, ", kernel_count, kernel_count == 1 ? "" : "s",
                  wave_count, wave_count == 1 ? "" : "s");
  oar_text_printf(out, "over an arena of %zu bytes, of which at most %zu are live\n",
                  plan->schedule.arena_bytes, plan->schedule.live_bytes);
  return NULL;
}

static void list(oar_text *out) {
  int count = oar_usable_cpus();
  oar_text_printf(out, "cpu      %d thread%s\n", count, count == 1 ? "" : "s");
}

static oar_error *open_device(const oar_device_options *options, oar_device **device) {
  oar_cpu_device *opened = NULL;
  oar_error *error = oar_cpu_device_open(options, &opened);
  *device = (oar_device *)opened;
  return error;
}

static void close_device(oar_device *device) { oar_cpu_device_close((oar_cpu_device *)device); }

// ---- State, which is ordinary host memory -------------------------------------------------------

static oar_error *allocate(oar_device *device, size_t bytes, void **address) {
  (void)device;
  OAR_TRY(oar_cpu_allocate(bytes, address));
  memset(*address, 0, bytes);
  return NULL;
}

static void release(oar_device *device, void *address) {
  (void)device;
  free(address);
}

static oar_error *write_memory(oar_device *device, void *address, const void *source,
                               size_t bytes) {
  (void)device;
  memcpy(address, source, bytes);
  return NULL;
}

static oar_error *read_memory(oar_device *device, const void *address, void *to, size_t bytes) {
  (void)device;
  memcpy(to, address, bytes);
  return NULL;
}

// ---- Executables --------------------------------------------------------------------------------

static oar_error *prepare(oar_device *device, const oar_plan *plan, oar_executable **executable) {
  oar_cpu_executable *prepared = NULL;
  oar_error *error = oar_cpu_executable_create((oar_cpu_device *)device, plan, &prepared);
  *executable = (oar_executable *)prepared;
  return error;
}

static size_t executable_bytes(const oar_executable *executable) {
  const oar_cpu_executable *self = (const oar_cpu_executable *)executable;
  return sizeof *self + self->allocations.bytes;
}

static void discard(oar_device *device, oar_executable *executable) {
  (void)device;
  oar_cpu_executable_free((oar_cpu_executable *)executable);
}

static oar_error *run(oar_device *device, oar_executable *executable, oar_execution *execution) {
  (void)device;
  return oar_cpu_run((oar_cpu_executable *)executable, execution);
}

static oar_error *all_reduce(oar_device *device, int64_t *data, size_t count) {
  oar_communicator *communicator = ((oar_cpu_device *)device)->communicator;
  return communicator->all_reduce(communicator, data, (int64_t)count, OAR_INT64);
}

const oar_device_kind oar_cpu = {
    .name = "cpu",
    .plural = "CPUs",
    .uses_host_memory = true,
    .target = target,
    .describe = describe,
    .list = list,
    .open = open_device,
    .close = close_device,
    .allocate = allocate,
    .release = release,
    .write = write_memory,
    .read = read_memory,
    .prepare = prepare,
    .executable_bytes = executable_bytes,
    .discard = discard,
    .run = run,
    .all_reduce = all_reduce,
};
