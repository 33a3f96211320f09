// The tasks of gather and scatter-add. A scatter uses compensated summation for the rows that get
// many updates, such as a frequent token's in an embedding's gradient.
#include "executor/cpu/kernels/indexing.h"

#include <string.h>

#include "executor/cpu/kernels/fault.h"
#include "executor/cpu/kernels/reference.h"
#include "ops/primitive/summation.h"

enum {
  // A task moves about this much, which takes far longer than handing the task to a thread.
  TASK_BYTES = 32 << 10,
  // Each task of a scatter reads all the indices, so more tasks repeat more work.
  MAX_SCATTER_TASKS = 8,
  BYTES_PER_CYCLE = 4,  // For the estimate of the job's time.
};

// The `count` indices into the middle axis of x.
typedef struct {
  oar_axis_extents x;
  int64_t count, row_bytes;
  oar_dtype index_type;
  const void *indices;  // Set only while a task runs.
} indexing;

static indexing indexing_of(const oar_indexing_kernel *kernel) {
  int64_t element_size = (int64_t)oar_dtype_size(oar_buffer_dtype(kernel->x));
  return (indexing){.x = kernel->extents,
                    .count = kernel->index_count,
                    .row_bytes = kernel->extents.inner * element_size,
                    .index_type = oar_buffer_dtype(kernel->indices)};
}

// The row that index number `i` selects, where a negative index counts from the end. If the index
// is out of range, this reports a fault and returns -1.
static int64_t indexed_row(const oar_cpu_job *job, const indexing *it, int64_t i,
                           oar_fault *earliest) {
  int64_t index = oar_load_int(it->index_type, it->indices, i);
  if (index >= -it->x.size && index < it->x.size) return index < 0 ? index + it->x.size : index;
  const oar_fault fault = {.op = job->kernel->op, .position = i, .value = (double)index};
  oar_keep_earliest_fault(earliest, &fault);
  return -1;
}

// ---- Gather -------------------------------------------------------------------------------------

static void run_gather(const oar_cpu_job *job, int64_t task, const oar_task_memory *memory) {
  const oar_indexing_kernel *kernel = &job->kernel->indexing;
  indexing it = indexing_of(kernel);
  it.indices = oar_task_address(memory, kernel->indices);
  const char *x = oar_task_address(memory, kernel->x);
  char *result = oar_task_address(memory, kernel->result);

  int64_t rows = it.x.outer * it.count;
  int64_t end = oar_task_first_item(job, rows, task + 1);
  for (int64_t row = oar_task_first_item(job, rows, task); row < end; row++) {
    int64_t row_in_matrix = indexed_row(job, &it, row % it.count, memory->fault);
    if (row_in_matrix < 0) continue;
    int64_t x_row = row / it.count * it.x.size + row_in_matrix;
    memcpy(result + row * it.row_bytes, x + x_row * it.row_bytes, (size_t)it.row_bytes);
  }
}

oar_error *oar_cpu_prepare_gather(oar_arena *arena, oar_cpu_job *job) {
  // With an empty result there are only indices to check, which the reference kernel does.
  if (!job->kernel->indexing.result->bytes) return oar_cpu_prepare_reference(arena, job);
  const indexing it = indexing_of(&job->kernel->indexing);
  int64_t rows = it.x.outer * it.count;
  int64_t bytes = rows * it.row_bytes;
  job->run = run_gather;
  job->task_count = oar_min(oar_ceil_div(bytes, TASK_BYTES), rows);
  job->cycles = (double)bytes / BYTES_PER_CYCLE;
  return NULL;
}

// ---- Scatter-add --------------------------------------------------------------------------------

// The progress of one row's compensated sum.
typedef struct {
  int64_t terms;
  char *totals;  // NULL until the row's first carry, since most rows never have one.
} row_sum;

// A task's scratch memory holds `tracked_rows` of row_sum, and then up to `carried_rows` rows of
// totals. Both are 0 if no sum can need compensation.
typedef struct {
  int64_t tracked_rows, carried_rows;
} scatter_scratch;

static scatter_scratch scratch_of(const oar_cpu_job *job, const indexing *it) {
  bool rounds = oar_is_floating(oar_buffer_dtype(job->kernel->indexing.result));
  if (!rounds || it->count <= OAR_LONGEST_PLAIN_SUM) return (scatter_scratch){0};
  // A task works on one matrix at a time, and no task has more rows than the first.
  int64_t rows = oar_min(it->x.size, oar_task_first_item(job, it->x.outer * it->x.size, 1));
  return (scatter_scratch){.tracked_rows = rows,
                           .carried_rows = oar_min(rows, it->count / OAR_SUM_BLOCK)};
}

// Adds one matrix of updates, in order, to the rows from `first` up to `end` of a result's matrix.
static void add_updates(const oar_cpu_job *job, const indexing *it, const char *updates,
                        char *result, int64_t first, int64_t end, const oar_task_memory *memory) {
  oar_dtype dtype = oar_buffer_dtype(job->kernel->indexing.result);
  oar_map_microkernel *add = job->microkernels->typed->maps[dtype][OAR_MAP_add];
  int64_t tracked_rows = oar_min(scratch_of(job, it).tracked_rows, end - first);
  row_sum *tracked = (row_sum *)memory->scratch;
  memset(tracked, 0, (size_t)tracked_rows * sizeof *tracked);
  char *unused_totals = (char *)(tracked + tracked_rows);

  for (int64_t i = 0; i < it->count; i++) {
    int64_t row = indexed_row(job, it, i, memory->fault);
    if (row < first || row >= end) continue;
    char *sums = result + row * it->row_bytes;
    const void *terms[] = {sums, updates + i * it->row_bytes};
    add(sums, terms, OAR_NO_UNIFORM_ARGUMENT, it->x.inner);
    if (tracked_rows == 0) continue;

    row_sum *sum = &tracked[row - first];
    sum->terms++;
    if (sum->terms % OAR_SUM_BLOCK != 0) continue;
    if (!sum->totals) {
      sum->totals = unused_totals;
      unused_totals += it->row_bytes;
      memset(sum->totals, 0, (size_t)it->row_bytes);
    }
    job->microkernels->typed->carries[dtype](sum->totals, sums, it->x.inner);
  }

  for (int64_t i = 0; i < tracked_rows; i++) {
    if (!tracked[i].totals) continue;
    char *sums = result + (first + i) * it->row_bytes;
    const void *terms[] = {sums, tracked[i].totals};
    add(sums, terms, OAR_NO_UNIFORM_ARGUMENT, it->x.inner);
  }
}

static void run_scatter_add(const oar_cpu_job *job, int64_t task, const oar_task_memory *memory) {
  const oar_indexing_kernel *kernel = &job->kernel->indexing;
  indexing it = indexing_of(kernel);
  it.indices = oar_task_address(memory, kernel->indices);
  const char *x = oar_task_address(memory, kernel->x);
  const char *updates = oar_task_address(memory, kernel->updates);
  char *result = oar_task_address(memory, kernel->result);

  int64_t rows = it.x.outer * it.x.size;
  int64_t first = oar_task_first_item(job, rows, task);
  int64_t end = oar_task_first_item(job, rows, task + 1);
  memcpy(result + first * it.row_bytes, x + first * it.row_bytes,
         (size_t)((end - first) * it.row_bytes));
  for (int64_t matrix = first / it.x.size; matrix * it.x.size < end; matrix++) {
    int64_t top = matrix * it.x.size;
    add_updates(job, &it, updates + matrix * it.count * it.row_bytes, result + top * it.row_bytes,
                oar_max(first - top, 0), oar_min(end - top, it.x.size), memory);
  }
}

oar_error *oar_cpu_prepare_scatter_add(oar_arena *arena, oar_cpu_job *job) {
  // With an empty result there are only indices to check, which the reference kernel does.
  if (!job->kernel->indexing.result->bytes) return oar_cpu_prepare_reference(arena, job);
  const indexing it = indexing_of(&job->kernel->indexing);
  int64_t bytes = it.x.outer * (it.count + it.x.size) * it.row_bytes;
  int64_t max_tasks = oar_min(it.x.outer * it.x.size, MAX_SCATTER_TASKS);
  job->run = run_scatter_add;
  job->task_count = oar_min(oar_ceil_div(bytes, TASK_BYTES), max_tasks);
  job->cycles = (double)bytes / BYTES_PER_CYCLE;
  const scatter_scratch scratch = scratch_of(job, &it);
  job->scratch_bytes = (size_t)scratch.tracked_rows * sizeof(row_sum) +
                       (size_t)(scratch.carried_rows * it.row_bytes);
  return NULL;
}
