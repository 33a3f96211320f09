// The tasks of SpMM and SDDMM.
#include "executor/cpu/kernels/sparse_matmul.h"

#include <string.h>

#include "ops/primitive/sparse_matmul.h"
#include "ops/primitive/summation.h"

enum {
  TASK_ELEMENTS = 1 << 16,  // A task handles about this many elements of messages, or more.
  // Each task of SpMM reads all the targets, which costs as much as this many elements of each.
  ELEMENTS_PER_TARGET = 16,
  MAX_SPMM_TASKS = 16,
  ELEMENTS_PER_CYCLE = 2,     // For the estimate of the job's time.
  LOOKAHEAD = 8,              // How many edges ahead the rows are prefetched.
  PREFETCHED_ELEMENTS = 128,  // The processor's own prefetcher follows a longer row.
  LANES = 4,
  MAX_VECTORS = 8,  // Half of the baseline's registers.
  // These two count elements.
  TWO_VECTORS = 2 * LANES,
  WIDE_BLOCK = MAX_VECTORS * LANES,
};

typedef float vector __attribute__((vector_size(LANES * sizeof(float)), aligned(sizeof(float))));

typedef struct {
  int64_t count, target_rows, heads, width, row_length;
  // Only a running task has these.
  const float *from, *to, *weights;
  const int64_t *sources, *targets;
  float *result;
} edge_list;

static edge_list sizes_of(const oar_kernel *kernel) {
  const oar_size *shape = kernel->op->inputs[OAR_EDGE_TO]->type.shape;
  return (edge_list){.count = kernel->op->inputs[OAR_EDGE_SOURCES]->type.shape[0],
                     .target_rows = shape[0],
                     .heads = shape[1],
                     .width = shape[2],
                     .row_length = shape[1] * shape[2]};
}

static edge_list edges_of(const oar_cpu_job *job, const oar_task_memory *memory) {
  const oar_kernel *kernel = job->kernel;
  edge_list edges = sizes_of(kernel);
  oar_buffer *const *inputs = kernel->inputs.items;
  edges.from = oar_task_address(memory, inputs[OAR_EDGE_FROM]);
  edges.sources = oar_task_address(memory, inputs[OAR_EDGE_SOURCES]);
  edges.to = oar_task_address(memory, inputs[OAR_EDGE_TO]);
  edges.targets = oar_task_address(memory, inputs[OAR_EDGE_TARGETS]);
  if (kernel->inputs.count > OAR_EDGE_WEIGHTS && inputs[OAR_EDGE_WEIGHTS]) {
    edges.weights = oar_task_address(memory, inputs[OAR_EDGE_WEIGHTS]);
  }
  edges.result = oar_task_address(memory, kernel->outputs.items[0]);
  return edges;
}

// GCC drops the calls of a function that only prefetches, unless it has inlined them first.
__attribute__((always_inline)) static inline void prefetch(const float *row, int64_t length) {
  for (int64_t i = 0; i < oar_min(length, PREFETCHED_ELEMENTS); i += OAR_CACHE_LINE / sizeof *row) {
    __builtin_prefetch(row + i);
  }
}

// ---- SpMM ---------------------------------------------------------------------------------------

typedef struct {
  int32_t number, source;
} sorted_edge;

// A task's scratch memory.
typedef struct {
  float *totals;        // One row, for a compensated sum.
  int32_t *ends;        // For each of the task's rows, where its edges end in `sorted`.
  int32_t *picked;      // The task's edges, in their order.
  sorted_edge *sorted;  // The same by target, and within a target in their order.
} spmm_scratch;

// Sorts the edges that lead to `rows` rows from `first` on, and returns how many there are.
static int32_t sort_edges(const edge_list *edges, int64_t first, int64_t rows, spmm_scratch s) {
  int32_t count = 0;
  for (int32_t edge = 0; edge < edges->count; edge++) {
    s.picked[count] = edge;  // A branch here would often be mispredicted.
    count += (uint64_t)(edges->targets[edge] - first) < (uint64_t)rows;
  }
  memset(s.ends, 0, (size_t)rows * sizeof *s.ends);
  for (int32_t i = 0; i < count; i++) s.ends[edges->targets[s.picked[i]] - first]++;
  for (int32_t row = 0, start = 0; row < rows; row++) {
    int32_t degree = s.ends[row];
    s.ends[row] = start;  // Placing the row's edges moves this to their end.
    start += degree;
  }
  for (int32_t i = 0; i < count; i++) {
    int32_t edge = s.picked[i];
    s.sorted[s.ends[edges->targets[edge] - first]++] =
        (sorted_edge){.number = edge, .source = (int32_t)edges->sources[edge]};
  }
  return count;
}

// Adds some edges' messages to `vectors` vectors of a head's sums, which stay in registers. Once
// inlined, `vectors` is a constant.
__attribute__((always_inline)) static inline void add_columns(const edge_list *edges,
                                                              const sorted_edge *list,
                                                              int32_t count, int64_t head,
                                                              int64_t column, int vectors,
                                                              float *row) {
  const float *from = edges->from + column, *weights = edges->weights;
  int64_t length = edges->row_length, heads = edges->heads;
  vector sums[MAX_VECTORS], *results = (vector *)(row + column);
#pragma GCC unroll 8
  for (int v = 0; v < vectors; v++) sums[v] = results[v];
  for (int32_t i = 0; i < count; i++) {
    const vector *terms = (const vector *)(from + list[i].source * length);
    float weight = weights ? weights[list[i].number * heads + head] : 1;
#pragma GCC unroll 8
    for (int v = 0; v < vectors; v++) sums[v] += weight * terms[v];
  }
#pragma GCC unroll 8
  for (int v = 0; v < vectors; v++) results[v] = sums[v];
}

static void add_messages(const edge_list *edges, const sorted_edge *list, int32_t count,
                         float *row) {
  for (int64_t head = 0; head < edges->heads; head++) {
    int64_t column = head * edges->width, end = column + edges->width;
    for (; column + WIDE_BLOCK <= end; column += WIDE_BLOCK) {
      add_columns(edges, list, count, head, column, MAX_VECTORS, row);
    }
    for (; column + TWO_VECTORS <= end; column += TWO_VECTORS) {
      add_columns(edges, list, count, head, column, 2, row);
    }
    for (int32_t i = 0; i < count && column < end; i++) {
      const float *terms = edges->from + list[i].source * edges->row_length;
      float weight = edges->weights ? edges->weights[list[i].number * edges->heads + head] : 1;
      for (int64_t e = column; e < end; e++) row[e] += weight * terms[e];
    }
  }
}

static void run_spmm(const oar_cpu_job *job, int64_t task, const oar_task_memory *memory) {
  const edge_list edges = edges_of(job, memory);
  int64_t first = oar_task_first_item(job, edges.target_rows, task);
  int64_t rows = oar_task_first_item(job, edges.target_rows, task + 1) - first;
  size_t row_bytes = (size_t)edges.row_length * sizeof(float);
  spmm_scratch s = {.totals = (float *)memory->scratch};
  s.ends = (int32_t *)(memory->scratch + row_bytes);
  s.picked = s.ends + rows;
  s.sorted = (sorted_edge *)(s.picked + edges.count);
  int32_t count = sort_edges(&edges, first, rows, s);

  for (int32_t row = 0, next = 0, ahead = 0; row < rows; row++) {
    float *sums = edges.result + (first + row) * edges.row_length;
    memcpy(sums, edges.to + (first + row) * edges.row_length, row_bytes);
    bool is_long = s.ends[row] - next >= OAR_SUM_BLOCK;
    if (is_long) memset(s.totals, 0, row_bytes);
    while (next < s.ends[row]) {
      int32_t terms = (int32_t)oar_min(s.ends[row] - next, OAR_SUM_BLOCK);
      for (; ahead < oar_min(next + terms + LOOKAHEAD, count); ahead++) {
        prefetch(edges.from + s.sorted[ahead].source * edges.row_length, edges.row_length);
        if (edges.weights) __builtin_prefetch(edges.weights + s.sorted[ahead].number * edges.heads);
      }
      add_messages(&edges, s.sorted + next, terms, sums);
      next += terms;
      if (terms < OAR_SUM_BLOCK) break;
      job->microkernels->typed->carries[OAR_FLOAT32](s.totals, sums, edges.row_length);
    }
    for (int64_t e = 0; is_long && e < edges.row_length; e++) sums[e] += s.totals[e];
  }
}

void oar_cpu_prepare_spmm(oar_cpu_job *job) {
  const edge_list edges = sizes_of(job->kernel);
  int64_t elements = edges.count * edges.row_length;
  int64_t most = oar_min(oar_max(edges.row_length / ELEMENTS_PER_TARGET, 1) * 2, MAX_SPMM_TASKS);
  job->run = run_spmm;
  job->task_count =
      oar_min(oar_ceil_div(elements, TASK_ELEMENTS), oar_min(most, edges.target_rows));
  job->cycles = (double)elements / ELEMENTS_PER_CYCLE;
  int64_t rows = oar_task_first_item(job, edges.target_rows, 1);
  job->scratch_bytes = (size_t)edges.row_length * sizeof(float) +
                       (size_t)(rows + edges.count) * sizeof(int32_t) +
                       (size_t)edges.count * sizeof(sorted_edge);
}

// ---- SDDMM --------------------------------------------------------------------------------------

// Two vectors of partial sums keep each chain within OAR_LONGEST_PLAIN_SUM terms or so.
static inline float dot(const float *x, const float *y, int64_t count) {
  vector even = {0}, odd = {0};
  int64_t i = 0;
  for (; i + TWO_VECTORS <= count; i += TWO_VECTORS) {
    even += *(const vector *)&x[i] * *(const vector *)&y[i];
    odd += *(const vector *)&x[i + LANES] * *(const vector *)&y[i + LANES];
  }
  even += odd;
  float sum = (even[0] + even[2]) + (even[1] + even[3]);
  for (; i < count; i++) sum += x[i] * y[i];
  return sum;
}

static void run_sddmm(const oar_cpu_job *job, int64_t task, const oar_task_memory *memory) {
  const edge_list edges = edges_of(job, memory);
  int64_t end = oar_task_first_item(job, edges.count, task + 1), length = edges.row_length;
  for (int64_t edge = oar_task_first_item(job, edges.count, task); edge < end; edge++) {
    int64_t later = oar_min(edge + LOOKAHEAD, end - 1);
    prefetch(edges.from + edges.sources[later] * length, length);
    prefetch(edges.to + edges.targets[later] * length, length);
    const float *x = edges.from + edges.sources[edge] * length;
    const float *y = edges.to + edges.targets[edge] * length;
    for (int64_t head = 0; head < edges.heads; head++, x += edges.width, y += edges.width) {
      edges.result[edge * edges.heads + head] = dot(x, y, edges.width);
    }
  }
}

void oar_cpu_prepare_sddmm(oar_cpu_job *job) {
  const edge_list edges = sizes_of(job->kernel);
  int64_t elements = edges.count * edges.row_length;
  job->run = run_sddmm;
  job->task_count = oar_min(oar_ceil_div(elements, TASK_ELEMENTS), edges.count);
  job->cycles = (double)elements / ELEMENTS_PER_CYCLE;
}
