// cumsum and cumprod. The tensor is a stack of matrices whose columns run along the axis, and each
// task takes some strips of those columns.
#include "executor/cpu/kernels/job.h"

enum { TASK_ELEMENTS = 1 << 14 };

static int64_t strips_across(oar_axis_extents x) {
  return oar_ceil_div(x.inner, OAR_CUMULATIVE_COLUMNS);
}

static void run_strips(const oar_cpu_job *job, int64_t task, const oar_task_memory *memory) {
  const oar_cumulative_kernel *kernel = &job->kernel->cumulative;
  const oar_axis_extents x = kernel->extents;
  oar_dtype dtype = oar_buffer_dtype(kernel->result);
  const oar_cumulative_microkernels *loops = job->loops->cumulative;
  oar_cumulative_microkernel *loop =
      (kernel->fold == OAR_MAP_add ? loops->sums : loops->products)[dtype];
  const char *in = oar_task_address(memory, kernel->x);
  char *out = oar_task_address(memory, kernel->result);
  bool reverse = kernel->reverse;
  int64_t element_size = (int64_t)oar_dtype_size(dtype), first_row = reverse ? x.size - 1 : 0;
  int64_t across = strips_across(x), end = oar_task_first_item(job, x.outer * across, task + 1);
  for (int64_t strip = oar_task_first_item(job, x.outer * across, task); strip < end; strip++) {
    int64_t column = strip % across * OAR_CUMULATIVE_COLUMNS;
    int64_t start = ((strip / across * x.size + first_row) * x.inner + column) * element_size;
    const oar_extent extent = {x.size, oar_min(x.inner - column, OAR_CUMULATIVE_COLUMNS)};
    loop(out + start, in + start, extent, reverse ? -x.inner : x.inner);
  }
}

void oar_cpu_prepare_cumulative(oar_cpu_job *job) {
  const oar_axis_extents x = job->kernel->cumulative.extents;
  int64_t elements = x.outer * x.size * x.inner;
  job->run = run_strips;
  job->task_count = oar_min(oar_ceil_div(elements, TASK_ELEMENTS), x.outer * strips_across(x));
  job->cycles = (double)elements * (x.inner == 1 ? 3 : 1);
}
