// x is a series of runs, each of which is contiguous in the result too. With positive steps they
// keep their order there. A task takes some of x, and also writes the zeros that follow that.
#include "executor/cpu/kernels/unslice.h"

#include <string.h>

#include "executor/cpu/kernels/reference.h"

enum {
  BYTES_PER_CYCLE = 8,
  MIN_TASK_BYTES = 24 << 10,
  MAX_TASKS = 8,
  // Shorter runs are written many at a time, over zeros that are still in the cache.
  MIN_LONG_RUN_BYTES = 256,
  SHORT_RUNS_AT_A_TIME = 64,
};

// The `details` of an unslice's job.
typedef struct {
  oar_view part;  // Where x lies in the result. It is coalesced.
  int64_t count, result_count, element_size;
  int64_t run;                      // The elements of a run.
  int64_t series_runs, run_stride;  // This many runs at a time are evenly spaced.
  bool has_long_runs;
} unslice_details;

// Where element `index` of x lies in the result. The end of x lies at the result's end.
static int64_t locate(const unslice_details *u, int64_t index) {
  return index < u->count ? oar_view_locate(&u->part, index) : u->result_count;
}

// Tasks share out the elements, but do not cut short runs.
static int64_t first_element(const oar_cpu_job *job, int64_t task) {
  const unslice_details *u = job->details;
  int64_t unit = u->has_long_runs ? 1 : u->run;
  return oar_task_first_item(job, u->count / unit, task) * unit;
}

static void run_task(const oar_cpu_job *job, int64_t task, const oar_task_memory *memory) {
  const unslice_details *u = job->details;
  const oar_buffer *output = job->kernel->outputs.items[0];
  const char *x = oar_task_address(memory, job->kernel->inputs.items[0]);
  char *result = oar_task_address(memory, output);
  int64_t size = u->element_size, end = first_element(job, task + 1);
  int64_t index = first_element(job, task), at = locate(u, index);
  if (task == 0) memset(result, 0, (size_t)(at * size));
  while (index < end) {
    int64_t count, next;
    if (u->has_long_runs) {
      count = oar_min(u->run - index % u->run, end - index);
      next = locate(u, index + count);
      memcpy(result + at * size, x + index * size, (size_t)(count * size));
      memset(result + (at + count) * size, 0, (size_t)((next - at - count) * size));
    } else {
      int64_t left =
          oar_min(u->series_runs - index / u->run % u->series_runs, (end - index) / u->run);
      const oar_extent runs = {.rows = oar_min(left, SHORT_RUNS_AT_A_TIME), .columns = u->run};
      count = runs.rows * runs.columns;
      next = locate(u, index + count);
      memset(result + at * size, 0, (size_t)((next - at) * size));
      job->microkernels->typed->stores[oar_buffer_dtype(output)](
          result + at * size, x + index * size, runs, u->run_stride);
    }
    index += count;
    at = next;
  }
}

static bool keeps_order(const oar_view *view) {
  for (int axis = 0; axis < view->rank; axis++) {
    if (view->strides[axis] < 0) return false;
  }
  return true;
}

oar_error *oar_cpu_prepare_unslice(oar_arena *arena, oar_cpu_job *job) {
  const oar_op *op = job->kernel->op;
  const oar_type *type = &op->outputs[0]->type;
  const oar_view whole = oar_view_dense(type), sliced = oar_view_slice(op, &whole);
  const oar_view part = oar_view_coalesce(&sliced);
  int64_t count = oar_element_count(&op->inputs[0]->type);
  if (!count || !keeps_order(&part)) return oar_cpu_prepare_reference(arena, job);

  unslice_details *u = OAR_NEW(arena, unslice_details, 1);
  if (!u) return oar_out_of_memory();
  int axis = part.rank - 1;
  int64_t run = axis >= 0 && part.strides[axis] == 1 ? part.shape[axis--] : 1;
  *u = (unslice_details){.part = part,
                         .count = count,
                         .result_count = oar_element_count(type),
                         .element_size = (int64_t)oar_dtype_size(type->dtype),
                         .run = run,
                         .series_runs = axis >= 0 ? part.shape[axis] : 1,
                         .run_stride = axis >= 0 ? part.strides[axis] : run};
  u->has_long_runs = run * u->element_size >= MIN_LONG_RUN_BYTES;
  int64_t bytes = (int64_t)oar_byte_count(type);
  job->run = run_task;
  job->details = u;
  job->task_count = oar_max(1, oar_min(bytes / MIN_TASK_BYTES, MAX_TASKS));
  job->cycles = (double)bytes / BYTES_PER_CYCLE;
  return NULL;
}
