// The result of a concatenation is a matrix with a row for each index of the axes before the joined
// one, and each input is a band of its columns. A task copies some rows of every band.
#include "executor/cpu/kernels/concat.h"

#include "ops/primitive/shape_inference.h"

enum {
  BYTES_PER_CYCLE = 8,
  MIN_TASK_BYTES = 24 << 10,
  MAX_TASKS = 8,
};

static oar_axis_extents extents_of(const oar_op *op, const oar_value *value) {
  return oar_extents_around(&value->type, op->attributes[0].i);
}

static void run_task(const oar_cpu_job *job, int64_t task, const oar_task_memory *memory) {
  const oar_kernel *kernel = job->kernel;
  const oar_op *op = kernel->op;
  const oar_axis_extents whole = extents_of(op, op->outputs[0]);
  oar_dtype dtype = op->outputs[0]->type.dtype;
  int64_t size = (int64_t)oar_dtype_size(dtype), width = whole.size * whole.inner;
  int64_t height = job->block.rows ? job->block.rows : oar_ceil_div(whole.outer, job->task_count);
  int64_t first = oar_min(task * height, whole.outer);
  oar_extent band = {.rows = oar_min(height, whole.outer - first)};

  char *to = (char *)oar_task_address(memory, kernel->outputs.items[0]) + first * width * size;
  for (size_t i = 0; i < op->input_count; i++) {
    band.columns = extents_of(op, op->inputs[i]).size * whole.inner;
    const char *from = oar_task_address(memory, kernel->inputs.items[i]);
    job->microkernels->typed->stores[dtype](to, from + first * band.columns * size, band, width);
    to += band.columns * size;
  }
}

void oar_cpu_prepare_concat(oar_cpu_job *job) {
  const oar_op *op = job->kernel->op;
  int64_t bytes = (int64_t)oar_byte_count(&op->outputs[0]->type);
  int64_t rows = extents_of(op, op->outputs[0]).outer;
  job->run = run_task;
  job->task_count = oar_max(1, oar_min(oar_min(bytes / MIN_TASK_BYTES, MAX_TASKS), rows));
  if (job->block.rows) job->task_count = oar_ceil_div(rows, job->block.rows);
  job->cycles = (double)bytes / BYTES_PER_CYCLE;
}
