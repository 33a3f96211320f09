// The result of a concatenation is a matrix with a row for each index of the axes before the joined
// one, and each input is a band of its columns. A task copies some rows of every band, or if
// there are few rows, some columns.
#include "executor/cpu/kernels/concat.h"

#include <string.h>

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
  bool shares_rows = job->block.rows || whole.outer >= job->task_count;
  int64_t height = job->block.rows ? job->block.rows : oar_ceil_div(whole.outer, job->task_count);
  int64_t first = shares_rows ? oar_min(task * height, whole.outer) : 0;
  int64_t end = shares_rows ? oar_min(first + height, whole.outer) : whole.outer;

  char *to = (char *)oar_task_address(memory, kernel->outputs.items[0]) + first * width * size;
  for (size_t i = 0; i < op->input_count; i++) {
    int64_t columns = extents_of(op, op->inputs[i]).size * whole.inner;
    const char *from = oar_task_address(memory, kernel->inputs.items[i]);
    if (shares_rows) {
      const oar_extent band = {.rows = end - first, .columns = columns};
      job->microkernels->typed->stores[dtype](to, from + first * columns * size, band, width);
    } else if (columns) {
      int64_t start = oar_task_first_item(job, columns, task) * size;
      int64_t bytes = oar_task_first_item(job, columns, task + 1) * size - start;
      for (int64_t row = 0; row < end; row++) {
        memcpy(to + row * width * size + start, from + row * columns * size + start, (size_t)bytes);
      }
    }
    to += columns * size;
  }
}

void oar_cpu_prepare_concat(oar_cpu_job *job) {
  const oar_op *op = job->kernel->op;
  int64_t bytes = (int64_t)oar_byte_count(&op->outputs[0]->type);
  job->run = run_task;
  job->task_count = oar_max(1, oar_min(bytes / MIN_TASK_BYTES, MAX_TASKS));
  if (job->block.rows) {
    job->task_count = oar_ceil_div(extents_of(op, op->outputs[0]).outer, job->block.rows);
  }
  job->cycles = (double)bytes / BYTES_PER_CYCLE;
}
