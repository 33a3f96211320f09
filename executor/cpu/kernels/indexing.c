// The tasks of gather and of the scatters. Consecutive indices, as of a dynamic slice, are moved as
// one block for each matrix. A scatter-add uses compensated summation for the rows that get many
// updates, such as a frequent token's in an embedding's gradient.
#include "executor/cpu/kernels/indexing.h"

#include <string.h>

#include "executor/cpu/kernels/fault.h"
#include "ops/primitive/summation.h"

enum {
  // A task moves about this much, which takes far longer than handing the task to a thread.
  TASK_BYTES = 32 << 10,
  // Each task of a scatter reads all the indices, so more tasks repeat more work.
  SCATTER_TASK_BYTES = 128 << 10,
  MAX_SCATTER_TASKS = 8,
  LONGEST_INLINE_ROW = 8,  // Adding this many elements takes less than a call of the microkernel.
  BYTES_PER_CYCLE = 4,     // For the estimate of the job's time.
  // Rows at random places in a larger matrix are prefetched, so that their cache misses overlap.
  CACHED_BYTES = 1 << 20,
  PREFETCHED_ROW_BYTES = 512,  // The processor's own prefetcher follows a longer row.
  GATHER_LOOKAHEAD = 32,       // How many indices ahead a gather prefetches.
  SCATTER_LOOKAHEAD = 16,      // How many of its own updates ahead a scatter's task does.
  SCATTER_BATCH = 1024,        // A scatter picks its task's rows from this many indices at a time.
};

// The `count` indices into the middle axis of x.
typedef struct {
  const oar_cpu_job *job;
  oar_axis_extents x;
  int64_t count, element_bytes, row_bytes;
  oar_dtype dtype, index_type;
  // These two are NULL unless a task is running.
  const oar_task_memory *memory;
  const void *indices;
} indexing;

static indexing indexing_of(const oar_cpu_job *job, const oar_task_memory *memory) {
  const oar_indexing_kernel *kernel = &job->kernel->indexing;
  oar_dtype dtype = job->kernel->op->outputs[0]->type.dtype;
  int64_t element_bytes = (int64_t)oar_dtype_size(dtype);
  return (indexing){.job = job,
                    .x = kernel->extents,
                    .count = kernel->index_count,
                    .element_bytes = element_bytes,
                    .row_bytes = kernel->extents.inner * element_bytes,
                    .dtype = dtype,
                    .index_type = oar_buffer_dtype(kernel->indices),
                    .memory = memory,
                    .indices = memory ? oar_task_address(memory, kernel->indices) : NULL};
}

__attribute__((cold, noinline)) static void report_index(const oar_cpu_job *job,
                                                         const oar_task_memory *memory, int64_t i,
                                                         int64_t index) {
  const oar_fault fault = {.op = job->kernel->op, .position = i, .value = (double)index};
  oar_keep_earliest_fault(memory->fault, &fault);
}

// The row that index number `i` selects, where a negative index counts from the end. If the index
// is out of range, this reports a fault and returns -1.
static inline int64_t indexed_row(const indexing *it, int64_t i) {
  // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): only a running task reads indices.
  int64_t index = it->index_type == OAR_INT64 ? ((const int64_t *)it->indices)[i]
                                              : oar_load_int(it->index_type, it->indices, i);
  int64_t row = index < 0 ? index + it->x.size : index;
  if ((uint64_t)row < (uint64_t)it->x.size) return row;
  report_index(it->job, it->memory, i, index);
  return -1;
}

// If the indices from `begin` up to `end` select consecutive rows, returns the first. Otherwise -1.
static int64_t first_of_consecutive_rows(const indexing *it, int64_t begin, int64_t end) {
  int64_t first = indexed_row(it, begin);
  for (int64_t i = begin + 1; i < end && first >= 0; i++) {
    if (indexed_row(it, i) != first + i - begin) return -1;
  }
  return first;
}

static inline bool is_cached(const indexing *it, int64_t rows) {
  return rows * it->row_bytes <= CACHED_BYTES;
}

// GCC drops the calls of a function that only prefetches, unless it has inlined them first.
__attribute__((always_inline)) static inline void prefetch_row(const indexing *it,
                                                               const char *row) {
  for (int64_t at = 0; at < oar_min(it->row_bytes, PREFETCHED_ROW_BYTES); at += OAR_CACHE_LINE) {
    __builtin_prefetch(row + at);
  }
}

static void check_indices(const oar_cpu_job *job, int64_t task, const oar_task_memory *memory) {
  (void)task;
  const indexing it = indexing_of(job, memory);
  for (int64_t i = 0; i < it.count; i++) {
    if (indexed_row(&it, i) < 0) return;
  }
}

// ---- Gather -------------------------------------------------------------------------------------

// Copies a row of x whose elements are not all adjacent.
static void copy_strided_row(const indexing *it, const char *row, char *to) {
  const oar_view *view = &it->job->kernel->indexing.row;
  int64_t run = view->strides[view->rank - 1] == 1 ? view->shape[view->rank - 1] : 1;
  for (int64_t i = 0; i < it->x.inner; i += run) {
    memcpy(to + i * it->element_bytes, row + oar_view_locate(view, i) * it->element_bytes,
           (size_t)(run * it->element_bytes));
  }
}

// Copies dense rows. Once inlined, `bytes` may be a constant, and a short row then takes no call.
__attribute__((always_inline)) static inline void copy_rows_of(const indexing *shared,
                                                               const char *from, int64_t stride,
                                                               int64_t begin, int64_t end, char *to,
                                                               int64_t bytes) {
  const indexing it = *shared;  // A copy, which the stores below cannot alias.
  bool prefetches = !is_cached(&it, it.x.size);
  for (int64_t i = begin, ahead = begin; i < end; i++, to += bytes) {
    for (; prefetches && ahead < oar_min(i + GATHER_LOOKAHEAD, end); ahead++) {
      prefetch_row(&it, from + oar_max(indexed_row(&it, ahead), 0) * stride);
    }
    int64_t row = indexed_row(&it, i);
    if (row >= 0) memcpy(to, from + row * stride, (size_t)bytes);
  }
}

// Copies the rows of one matrix that the indices from `begin` up to `end` select.
static void copy_dense_rows(const indexing *it, const char *from, int64_t stride, int64_t begin,
                            int64_t end, char *to) {
  switch (it->row_bytes) {
    case 4: copy_rows_of(it, from, stride, begin, end, to, 4); break;
    case 8: copy_rows_of(it, from, stride, begin, end, to, 8); break;
    case 16: copy_rows_of(it, from, stride, begin, end, to, 16); break;
    case 32: copy_rows_of(it, from, stride, begin, end, to, 32); break;
    default: copy_rows_of(it, from, stride, begin, end, to, it->row_bytes);
  }
}

// A task computes some consecutive rows of the result, which may span several matrices.
static void run_gather(const oar_cpu_job *job, int64_t task, const oar_task_memory *memory) {
  const oar_indexing_kernel *kernel = &job->kernel->indexing;
  const indexing it = indexing_of(job, memory);
  const char *x = oar_task_address(memory, kernel->x);
  char *result = oar_task_address(memory, kernel->result);
  bool has_dense_rows = oar_view_is_dense(&kernel->row, it.x.inner);
  bool has_dense_matrices = has_dense_rows && kernel->row_stride == it.x.inner;
  int64_t stride = kernel->row_stride * it.element_bytes;

  int64_t first = oar_task_first_item(job, it.x.outer * it.count, task);
  int64_t last = oar_task_first_item(job, it.x.outer * it.count, task + 1);
  int64_t block = -1;      // The first of the consecutive rows that a matrix gives, or -1.
  bool was_whole = false;  // Whether the previous matrix took all the indices.
  for (int64_t matrix = first / it.count; matrix * it.count < last; matrix++) {
    int64_t top = matrix * it.count;
    int64_t begin = oar_max(first - top, 0), end = oar_min(last - top, it.count);
    bool is_whole = end - begin == it.count;
    if (has_dense_matrices && !(is_whole && was_whole)) {
      block = first_of_consecutive_rows(&it, begin, end);
    }
    was_whole = is_whole;

    const char *from = x + oar_view_locate(&kernel->matrices, matrix) * it.element_bytes;
    char *to = result + (top + begin) * it.row_bytes;
    if (block >= 0) {
      memcpy(to, from + block * stride, (size_t)((end - begin) * it.row_bytes));
    } else if (has_dense_rows) {
      copy_dense_rows(&it, from, stride, begin, end, to);
    } else {
      for (int64_t i = begin; i < end; i++, to += it.row_bytes) {
        int64_t row = indexed_row(&it, i);
        if (row >= 0) copy_strided_row(&it, from + row * stride, to);
      }
    }
  }
}

void oar_cpu_prepare_gather(oar_cpu_job *job) {
  const indexing it = indexing_of(job, NULL);
  int64_t rows = it.x.outer * it.count;
  int64_t bytes = rows * it.row_bytes;
  job->run = check_indices;
  if (!bytes || !job->kernel->indexing.result) return;
  job->run = run_gather;
  job->task_count = oar_min(oar_ceil_div(bytes, TASK_BYTES), rows);
  job->cycles = (double)bytes / BYTES_PER_CYCLE;
}

// ---- Scatters -----------------------------------------------------------------------------------

// The part of one matrix that a task has to itself: the rows of x from `begin` up to `end`.
typedef struct {
  char *x;
  const char *updates;
  int64_t begin, end;
} matrix_part;

static void add_elements(const indexing *it, char *sums, const char *terms, int64_t count) {
  const void *arguments[] = {sums, terms};
  it->job->microkernels->typed->maps[it->dtype][OAR_MAP_add](sums, arguments,
                                                             OAR_NO_UNIFORM_ARGUMENT, count);
}

// Applies `rows` updates, from number `i` on, to as many rows of x, from `row` on.
static inline void apply_updates(const indexing *it, const matrix_part *part, int64_t i,
                                 int64_t row, int64_t rows) {
  char *to = part->x + row * it->row_bytes;
  const char *from = part->updates + i * it->row_bytes;
  if (it->job->kernel->kind == OAR_KERNEL_SCATTER) {
    memcpy(to, from, (size_t)(rows * it->row_bytes));
  } else if (it->dtype == OAR_FLOAT32 && rows * it->x.inner <= LONGEST_INLINE_ROW) {
    for (int64_t e = 0; e < rows * it->x.inner; e++) ((float *)to)[e] += ((const float *)from)[e];
  } else {
    add_elements(it, to, from, rows * it->x.inner);
  }
}

// The progress of one row's compensated sum.
typedef struct {
  int64_t row;
  int64_t terms;  // 0 while the slot is free.
  char *totals;   // NULL until the row's first carry, since most rows never have one.
} row_sum;

// A task's scratch memory holds a hash table with `slots` of row_sum, and then up to `carried_rows`
// rows of totals. Both are 0 if no sum can need compensation, and neither grows with x.
typedef struct {
  int64_t slots, carried_rows;
} scatter_scratch;

// The scratch memory for a part of `rows` rows.
static scatter_scratch scratch_for(const indexing *it, int64_t rows) {
  bool rounds = it->job->kernel->kind == OAR_KERNEL_SCATTER_ADD && oar_is_floating(it->dtype);
  if (!rounds || it->count <= OAR_LONGEST_PLAIN_SUM) return (scatter_scratch){0};
  return (scatter_scratch){.slots = oar_min(rows, 2 * it->count),
                           .carried_rows = oar_min(rows, it->count / OAR_SUM_BLOCK)};
}

// Finds a row's slot. Each row of a small part has its own. Otherwise the table is at most half
// full, and is searched by Fibonacci hashing and linear probing.
static row_sum *sum_of_row(row_sum *table, int64_t slots, const matrix_part *part, int64_t row) {
  if (slots == part->end - part->begin) return &table[row - part->begin];
  uint64_t hash = (uint64_t)row * 0x9e3779b97f4a7c15;
  int64_t slot = (int64_t)((unsigned __int128)hash * (uint64_t)slots >> 64);
  while (table[slot].terms && table[slot].row != row) slot = slot + 1 < slots ? slot + 1 : 0;
  return &table[slot];
}

// The updates of one batch of indices that fall in a part.
typedef struct {
  int64_t count;
  int64_t numbers[SCATTER_BATCH], rows[SCATTER_BATCH];
} picked_updates;

// Picks from the batch that starts at index number `first`. A branch on whether each index leads
// into the part would be mispredicted for most of those that do.
static void pick_updates(const indexing *it, const matrix_part *part, int64_t first,
                         picked_updates *picked) {
  const indexing local = *it;  // A copy, which the stores below cannot alias.
  int64_t count = 0, end = oar_min(first + SCATTER_BATCH, it->count);
  uint64_t begin = (uint64_t)part->begin, size = (uint64_t)(part->end - part->begin);
  for (int64_t i = first; i < end; i++) {
    int64_t row = indexed_row(&local, i);
    picked->numbers[count] = i;
    picked->rows[count] = row;
    count += (uint64_t)row - begin < size;
  }
  picked->count = count;
}

// Counts a term that has been added to a row, and carries the row's sum after each block of them.
// `carried_rows` counts the rows that have totals.
static void count_term(const indexing *it, const matrix_part *part, int64_t slots, int64_t row,
                       int64_t *carried_rows) {
  row_sum *table = (row_sum *)it->memory->scratch;
  row_sum *sum = sum_of_row(table, slots, part, row);
  sum->row = row;
  if (++sum->terms % OAR_SUM_BLOCK != 0) return;
  if (!sum->totals) {
    sum->totals = (char *)(table + slots) + (*carried_rows)++ * it->row_bytes;
    memset(sum->totals, 0, (size_t)it->row_bytes);
  }
  it->job->microkernels->typed->carries[it->dtype](sum->totals, part->x + row * it->row_bytes,
                                                   it->x.inner);
}

// Applies a matrix's updates to a part of it, in order.
static void scatter_rows(const indexing *it, const matrix_part *part) {
  int64_t slots = scratch_for(it, part->end - part->begin).slots;
  row_sum *table = (row_sum *)it->memory->scratch;
  if (slots) memset(table, 0, (size_t)slots * sizeof *table);
  int64_t carried_rows = 0;

  // The processor's own prefetcher follows updates that share cache lines.
  bool prefetches =
      !is_cached(it, it->x.size) || (!is_cached(it, it->count) && it->row_bytes >= OAR_CACHE_LINE);
  picked_updates picked;
  for (int64_t first = 0; first < it->count; first += SCATTER_BATCH) {
    pick_updates(it, part, first, &picked);
    for (int64_t k = 0, ahead = 0; k < picked.count; k++) {
      for (; prefetches && ahead < oar_min(k + SCATTER_LOOKAHEAD, picked.count); ahead++) {
        prefetch_row(it, part->x + picked.rows[ahead] * it->row_bytes);
        prefetch_row(it, part->updates + picked.numbers[ahead] * it->row_bytes);
      }
      apply_updates(it, part, picked.numbers[k], picked.rows[k], 1);
      if (slots) count_term(it, part, slots, picked.rows[k], &carried_rows);
    }
  }

  for (int64_t slot = 0; carried_rows && slot < slots; slot++) {
    const row_sum *sum = &table[slot];
    if (sum->totals) add_elements(it, part->x + sum->row * it->row_bytes, sum->totals, it->x.inner);
  }
}

// Whether the same few updates go to single float32 elements of many matrices, as in the gradient
// of a gather along the last axis, and no element gets enough of them to need compensation. If so,
// stores them.
static bool picks_plain_elements(const indexing *it, picked_updates *picked) {
  if (it->job->kernel->kind != OAR_KERNEL_SCATTER_ADD || it->dtype != OAR_FLOAT32) return false;
  if (it->x.inner != 1 || it->count > SCATTER_BATCH || it->x.outer < it->job->task_count)
    return false;
  pick_updates(it, &(matrix_part){.end = it->x.size}, 0, picked);
  uint16_t terms[SCATTER_BATCH] = {0};  // Rows that share a counter can only overstate it.
  for (int64_t k = 0; k < picked->count; k++) {
    if (++terms[picked->rows[k] % SCATTER_BATCH] == OAR_SUM_BLOCK) return false;
  }
  return true;
}

static void add_picked_elements(const matrix_part *part, const picked_updates *picked) {
  float *x = (float *)part->x;
  const float *updates = (const float *)part->updates;
  for (int64_t k = 0; k < picked->count; k++) x[picked->rows[k]] += updates[picked->numbers[k]];
}

// A task owns some consecutive rows of x, which may span several matrices.
static void run_scatter(const oar_cpu_job *job, int64_t task, const oar_task_memory *memory) {
  const oar_indexing_kernel *kernel = &job->kernel->indexing;
  const indexing it = indexing_of(job, memory);
  const char *updates = oar_task_address(memory, kernel->updates);
  char *x = oar_task_address(memory, kernel->result);

  int64_t block = first_of_consecutive_rows(&it, 0, it.count);
  picked_updates shared;
  bool has_shared = block < 0 && picks_plain_elements(&it, &shared);
  int64_t first = oar_task_first_item(job, it.x.outer * it.x.size, task);
  int64_t last = oar_task_first_item(job, it.x.outer * it.x.size, task + 1);
  for (int64_t matrix = first / it.x.size; matrix * it.x.size < last; matrix++) {
    int64_t top = matrix * it.x.size;
    const matrix_part part = {.x = x + top * it.row_bytes,
                              .updates = updates + matrix * it.count * it.row_bytes,
                              .begin = oar_max(first - top, 0),
                              .end = oar_min(last - top, it.x.size)};
    if (has_shared && part.end - part.begin == it.x.size) {
      add_picked_elements(&part, &shared);
    } else if (block < 0) {
      scatter_rows(&it, &part);
    } else {
      int64_t begin = oar_max(block, part.begin), end = oar_min(block + it.count, part.end);
      if (begin < end) apply_updates(&it, &part, begin - block, begin, end - begin);
    }
  }
}

void oar_cpu_prepare_scatter(oar_cpu_job *job) {
  const indexing it = indexing_of(job, NULL);
  int64_t rows = it.x.outer * it.x.size;
  int64_t bytes = it.x.outer * it.count * it.row_bytes;
  job->run = check_indices;
  if (!bytes || !rows) return;
  job->run = run_scatter;
  // Adding a short row that is in the cache takes little longer than reading its index.
  bool is_short = it.x.outer == 1 && is_cached(&it, rows) && it.row_bytes < OAR_CACHE_LINE;
  int64_t most = oar_min(rows, is_short ? 2 : MAX_SCATTER_TASKS);
  job->task_count = oar_min(oar_ceil_div(bytes, SCATTER_TASK_BYTES), most);
  job->cycles = 2 * (double)bytes / BYTES_PER_CYCLE;
  // A task works on one matrix at a time, and no task has more rows than the first.
  const scatter_scratch scratch =
      scratch_for(&it, oar_min(it.x.size, oar_task_first_item(job, rows, 1)));
  job->scratch_bytes =
      (size_t)scratch.slots * sizeof(row_sum) + (size_t)(scratch.carried_rows * it.row_bytes);
}

// An index that repeats has the same old row each time, so the order does not matter.
void oar_cpu_undo_scatter(const oar_indexing_kernel *scatter, char *const *addresses) {
  const oar_axis_extents x = scatter->extents;
  int64_t row_bytes = x.inner * (int64_t)oar_dtype_size(oar_buffer_dtype(scatter->result));
  const char *old_row = addresses[scatter->old_rows->id];
  for (int64_t matrix = 0; row_bytes && matrix < x.outer; matrix++) {
    for (int64_t i = 0; i < scatter->index_count; i++, old_row += row_bytes) {
      int64_t index =
          oar_load_int(oar_buffer_dtype(scatter->indices), addresses[scatter->indices->id], i);
      int64_t row = matrix * x.size + (index < 0 ? index + x.size : index);
      memcpy(addresses[scatter->result->id] + row * row_bytes, old_row, (size_t)row_bytes);
    }
  }
}
