// Gathers and scatters, in tasks. What needs no speed is left to the reference kernels.
#include "executor/cpu/kernels/job.h"
#include "ops/primitive/shape_inference.h"

enum { TASK_BYTES = 32 << 10, MOST_SCATTER_TASKS = 8 };

// `count` indices into the middle axis of x.
typedef struct {
  oar_axis_extents x;
  int64_t count, row_bytes;
  oar_dtype index_type;
  const void *indices;
} indexing;

static indexing indexing_of(const oar_indexing_kernel *kernel) {
  int64_t element_size = (int64_t)oar_dtype_size(oar_buffer_dtype(kernel->x));
  return (indexing){.x = kernel->extents,
                    .count = kernel->index_count,
                    .row_bytes = kernel->extents.inner * element_size,
                    .index_type = oar_buffer_dtype(kernel->indices)};
}

// Index `i`, counted from the start. If it is out of range, that is noted, and -1 returned.
static int64_t resolve(const oar_cpu_job *job, const indexing *it, int64_t i, oar_fault *fault) {
  int64_t index = oar_load_int(it->index_type, it->indices, i);
  if (index >= -it->x.size && index < it->x.size) return index < 0 ? index + it->x.size : index;
  oar_keep_earliest_fault(fault, &(oar_fault){job->kernel->op, i, (double)index});
  return -1;
}

static void gather(const oar_cpu_job *job, int64_t task, const oar_task_memory *memory) {
  indexing it = indexing_of(&job->kernel->indexing);
  it.indices = oar_task_address(memory, job->kernel->indexing.indices);
  const char *x = oar_task_address(memory, job->kernel->indexing.x);
  char *result = oar_task_address(memory, job->kernel->indexing.result);
  int64_t rows = it.x.outer * it.count, end = oar_task_first_item(job, rows, task + 1);
  for (int64_t row = oar_task_first_item(job, rows, task); row < end; row++) {
    int64_t index = resolve(job, &it, row % it.count, memory->fault);
    if (index < 0) continue;
    memcpy(result + row * it.row_bytes, x + (row / it.count * it.x.size + index) * it.row_bytes,
           (size_t)it.row_bytes);
  }
}

// A row that takes many updates is a long sum. It gets its totals at its first carry.
typedef struct {
  int64_t terms;
  char *totals;
} row_count;

// A task's scratch memory has a count for each row of one matrix, and then the totals.
typedef struct {
  int64_t counted_rows, carried_rows;  // Both are 0 if no sum can be long.
} scatter_scratch;

static scatter_scratch scratch_of(const oar_cpu_job *job, const indexing *it) {
  bool rounds = oar_is_floating(oar_buffer_dtype(job->kernel->indexing.result));
  if (!rounds || it->count <= OAR_LONGEST_PLAIN_SUM) return (scatter_scratch){0};
  int64_t rows = oar_min(it->x.size, oar_task_first_item(job, it->x.outer * it->x.size, 1));
  return (scatter_scratch){rows, oar_min(rows, it->count / OAR_SUM_BLOCK)};
}

// Adds one matrix of updates, in order, to the rows from `first` up to `end` of a result's matrix.
static void add_updates(const oar_cpu_job *job, const indexing *it, const char *updates,
                        char *result, int64_t first, int64_t end, const oar_task_memory *memory) {
  oar_dtype dtype = oar_buffer_dtype(job->kernel->indexing.result);
  oar_map_microkernel *add = job->loops->typed->maps[dtype][OAR_MAP_add];
  int64_t counted = oar_min(scratch_of(job, it).counted_rows, end - first);
  row_count *counts = (row_count *)memory->scratch;
  memset(counts, 0, (size_t)counted * sizeof *counts);
  char *next_totals = (char *)(counts + counted);
  for (int64_t i = 0; i < it->count; i++) {
    int64_t row = resolve(job, it, i, memory->fault);
    if (row < first || row >= end) continue;
    char *sums = result + row * it->row_bytes;
    add(sums, (const void *[]){sums, updates + i * it->row_bytes}, -1, it->x.inner);
    if (!counted || ++counts[row - first].terms % OAR_SUM_BLOCK) continue;
    char **totals = &counts[row - first].totals;
    if (!*totals) {
      *totals = memset(next_totals, 0, (size_t)it->row_bytes);
      next_totals += it->row_bytes;
    }
    job->loops->typed->carries[dtype](*totals, sums, it->x.inner);
  }
  for (int64_t i = 0; i < counted; i++) {
    char *sums = result + (first + i) * it->row_bytes;
    if (counts[i].totals) add(sums, (const void *[]){sums, counts[i].totals}, -1, it->x.inner);
  }
}

// Each task has some of the result's rows.
static void scatter_add(const oar_cpu_job *job, int64_t task, const oar_task_memory *memory) {
  const oar_kernel *kernel = job->kernel;
  indexing it = indexing_of(&kernel->indexing);
  it.indices = oar_task_address(memory, kernel->indexing.indices);
  const char *x = oar_task_address(memory, kernel->indexing.x);
  const char *updates = oar_task_address(memory, kernel->indexing.updates);
  char *result = oar_task_address(memory, kernel->indexing.result);
  int64_t rows = it.x.outer * it.x.size;
  int64_t first = oar_task_first_item(job, rows, task),
          end = oar_task_first_item(job, rows, task + 1);
  memcpy(result + first * it.row_bytes, x + first * it.row_bytes,
         (size_t)((end - first) * it.row_bytes));
  for (int64_t outer = first / it.x.size; outer * it.x.size < end; outer++) {
    int64_t top = outer * it.x.size;
    add_updates(job, &it, updates + outer * it.count * it.row_bytes, result + top * it.row_bytes,
                oar_max(first - top, 0), oar_min(end - top, it.x.size), memory);
  }
}

static void run_reference(const oar_cpu_job *job, int64_t task, const oar_task_memory *memory) {
  (void)task;
  const oar_kernel *kernel = job->kernel;
  const oar_op *op = kernel->op;
  void **inputs = job->details, **outputs = inputs + op->input_count;
  for (size_t i = 0; i < op->input_count; i++) {
    if (kernel->inputs.items[i]) inputs[i] = oar_task_address(memory, kernel->inputs.items[i]);
  }
  for (size_t i = 0; i < op->output_count; i++)
    outputs[i] = oar_task_address(memory, kernel->outputs.items[i]);
  op->def->reference(op, inputs, outputs, memory->fault);
}

oar_error *oar_cpu_prepare_reference(oar_arena *arena, oar_cpu_job *job) {
  job->run = run_reference;
  job->details = OAR_NEW(arena, void *, job->kernel->inputs.count + job->kernel->outputs.count);
  return job->details ? NULL : oar_out_of_memory();
}

// With an empty result there are only indices to check, which the reference kernel does.
oar_error *oar_cpu_prepare_gather(oar_arena *arena, oar_cpu_job *job) {
  if (!job->kernel->indexing.result->bytes) return oar_cpu_prepare_reference(arena, job);
  const indexing it = indexing_of(&job->kernel->indexing);
  int64_t rows = it.x.outer * it.count;
  int64_t bytes = rows * it.row_bytes;
  job->run = gather;
  job->task_count = oar_min(oar_ceil_div(bytes, TASK_BYTES), rows);
  job->cycles = (double)bytes / 4;
  return NULL;
}

oar_error *oar_cpu_prepare_scatter_add(oar_arena *arena, oar_cpu_job *job) {
  if (!job->kernel->indexing.result->bytes) return oar_cpu_prepare_reference(arena, job);
  const indexing it = indexing_of(&job->kernel->indexing);
  int64_t bytes = it.x.outer * (it.count + it.x.size) * it.row_bytes;
  int64_t most_tasks = oar_min(it.x.outer * it.x.size, MOST_SCATTER_TASKS);
  job->run = scatter_add;
  job->task_count = oar_min(oar_ceil_div(bytes, TASK_BYTES), most_tasks);
  job->cycles = (double)bytes / 4;
  const scatter_scratch scratch = scratch_of(job, &it);
  job->scratch_bytes = (size_t)scratch.counted_rows * sizeof(row_count) +
                       (size_t)(scratch.carried_rows * it.row_bytes);
  return NULL;
}
