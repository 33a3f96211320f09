// A task of cumsum or cumprod calls the microkernel once for each of its strips.
#include "executor/cpu/kernels/cumulative.h"

// A task takes about this many elements, which outweighs the cost of handing it to a thread.
enum { TASK_ELEMENTS = 1 << 14 };

static int64_t strips_per_matrix(oar_axis_extents x) {
  return oar_ceil_div(x.inner, OAR_CUMULATIVE_COLUMNS);
}

static void run_task(const oar_cpu_job *job, int64_t task, const oar_task_memory *memory) {
  const oar_cumulative_kernel *kernel = &job->kernel->cumulative;
  const oar_axis_extents x = kernel->extents;
  oar_dtype dtype = oar_buffer_dtype(kernel->result);
  int64_t element_size = (int64_t)oar_dtype_size(dtype);
  const oar_cumulative_microkernels *microkernels = job->microkernels->cumulative;
  oar_cumulative_microkernel *fold =
      kernel->fold == OAR_MAP_add ? microkernels->sums[dtype] : microkernels->products[dtype];
  const char *in = oar_task_address(memory, kernel->x);
  char *out = oar_task_address(memory, kernel->result);
  int64_t first_row = kernel->reverse ? x.size - 1 : 0;
  int64_t row_stride = kernel->reverse ? -x.inner : x.inner;

  int64_t per_matrix = strips_per_matrix(x);
  int64_t strips = x.outer * per_matrix;
  int64_t end = oar_task_first_item(job, strips, task + 1);
  for (int64_t strip = oar_task_first_item(job, strips, task); strip < end; strip++) {
    int64_t matrix = strip / per_matrix;
    int64_t column = strip % per_matrix * OAR_CUMULATIVE_COLUMNS;
    int64_t start = ((matrix * x.size + first_row) * x.inner + column) * element_size;
    const oar_extent extent = {.rows = x.size,
                               .columns = oar_min(x.inner - column, OAR_CUMULATIVE_COLUMNS)};
    fold(out + start, in + start, extent, row_stride);
  }
}

void oar_cpu_prepare_cumulative(oar_cpu_job *job) {
  const oar_axis_extents x = job->kernel->cumulative.extents;
  int64_t elements = x.outer * x.size * x.inner;
  // In a single column, each addition has to wait for the one before it.
  double cycles_per_element = x.inner == 1 ? 3 : 1;
  job->run = run_task;
  job->task_count = oar_min(oar_ceil_div(elements, TASK_ELEMENTS), x.outer * strips_per_matrix(x));
  job->cycles = (double)elements * cycles_per_element;
}
