// A matmul's task: one GEMM for each matrix of the batch that its block touches, and then the
// epilogue. Its scratch memory holds the epilogue's, the GEMM's workspace and the block of the
// result, in that order. If K is split, the block lies in the job's shared memory instead.
#include "executor/cpu/kernels/matmul.h"

#include <limits.h>
#include <stdatomic.h>

#include "executor/cpu/kernels/amx.h"
#include "executor/cpu/kernels/blocked_gemm.h"
#include "executor/cpu/kernels/body_job.h"
#include "executor/cpu/kernels/interpreter.h"
#include "executor/cpu/kernels/matmul_tiling.h"
#include "passes/print/kernel_listing.h"

// The job's `details`. Its tasks take every block for the first part of K, then every block for the
// second, and so on. So a thread reads the same range of a batch that it has in other kernels.
typedef struct {
  const oar_body_job *epilogue;
  oar_dtype dtype;  // That of the result.
  oar_gemm_operands operands;
  const oar_amx *amx;
  bool prefetches_operands, prefetches_epilogue;
  int64_t block_count, k_parts, k_part;
  int64_t result_stride;  // The elements from row to row of a block.
  size_t result_bytes, workspace_bytes;
  atomic_int *finished_parts;  // For each block, if K is split. They are 0 between runs.
  oar_matrix packed_right;     // Its strides, if the job has a prologue.
} matmul_job;

// ---- Operands -----------------------------------------------------------------------------------

// Matrix number `batch` of an operand, from the given row and column on.
static oar_matrix matrix_of(const oar_operand *operand, char *const *addresses, int64_t batch,
                            int64_t row, int64_t column) {
  const oar_view *view = &operand->view;
  int64_t row_stride = view->strides[view->rank - 2];
  int64_t column_stride = view->strides[view->rank - 1];
  int64_t at = view->offset + row * row_stride + column * column_stride;
  for (int axis = view->rank - 3; axis >= 0; axis--) {
    at += batch % view->shape[axis] * view->strides[axis];
    batch /= view->shape[axis];
  }
  int64_t size = (int64_t)oar_dtype_size(oar_buffer_dtype(operand->buffer));
  return (oar_matrix){.data = addresses[operand->buffer->id] + at * size,
                      .row_stride = row_stride,
                      .column_stride = column_stride};
}

// What a prologue packs, from the given row and column on.
static oar_matrix packed_matrix_of(const oar_cpu_job *prologue, const oar_task_memory *memory,
                                   int64_t row, int64_t column) {
  const matmul_job *details = prologue->details;
  oar_matrix packed = details->packed_right;
  int64_t size = (int64_t)oar_dtype_size(oar_buffer_dtype(prologue->kernel->matmul.right.buffer));
  int64_t at = row * packed.row_stride + column * packed.column_stride;
  packed.data = memory->shared + prologue->shared_offset + at * size;
  return packed;
}

// What one task multiplies.
typedef struct {
  int64_t block_index, part;
  oar_domain_block block;
} task_work;

static task_work work_of(const matmul_job *details, int64_t task) {
  int64_t part = task < details->block_count ? 0 : task / details->block_count;
  int64_t block_index = task - part * details->block_count;
  return (task_work){.block_index = block_index,
                     .part = part,
                     .block = oar_domain_block_of_task(details->epilogue, block_index)};
}

// The GEMM for a block's rows from `row` on, as far as they lie in one matrix of the batch. The
// caller says where its result goes.
static oar_gemm gemm_from_row(const oar_cpu_job *job, const oar_task_memory *memory,
                              const task_work *work, int64_t row) {
  const matmul_job *details = job->details;
  const oar_matmul_kernel *matmul = &job->kernel->matmul;
  const oar_domain_block *block = &work->block;
  int64_t m = matmul->left.view.shape[matmul->left.view.rank - 2];
  int64_t batch = row / m, row_in_matrix = row % m, k = work->part * details->k_part;
  int64_t rows = oar_min(block->row + block->extent.rows - row, m - row_in_matrix);
  return (oar_gemm){
      .out_stride = details->result_stride,
      .left = matrix_of(&matmul->left, memory->addresses, batch, row_in_matrix, k),
      .right = job->prologue
                   ? packed_matrix_of(job->prologue, memory, k, block->column)
                   : matrix_of(&matmul->right, memory->addresses, batch, k, block->column),
      .extent = {.rows = rows, .columns = block->extent.columns},
      .k = oar_min(oar_matmul_k(matmul) - k, details->k_part),
      .is_part_of_very_long_sum = oar_matmul_k(matmul) > OAR_VERY_LONG_K,
      .operands = details->operands,
      .amx = details->amx,
      .right_is_packed = job->prologue != NULL,
      .prefetches_operands = details->prefetches_operands};
}

// ---- Tasks --------------------------------------------------------------------------------------

// Pushes a task's share of the rows that the loop's next iteration will read and write.
static void push_upcoming_rows(const oar_cpu_job *job, int64_t index, char *const *addresses,
                               oar_prefetch_stack *prefetches) {
  OAR_EACH (item, job->upcoming_rows) {
    const oar_buffer *row = *item;
    int64_t first = oar_task_first_item(job, (int64_t)row->bytes, index);
    int64_t bytes = oar_task_first_item(job, (int64_t)row->bytes, index + 1) - first;
    int64_t step = row->loop->reverse ? -row->row_stride : row->row_stride;
    uintptr_t start = (uintptr_t)addresses[row->id] + (uintptr_t)(step + first);
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the last row's successor lies beyond the buffer.
    oar_push_prefetch(prefetches, (const void *)start, 1, bytes, bytes);
  }
}

// Runs the GEMMs of task number `index`. Each is told of the next, to prefetch its operands. A
// thread runs consecutive tasks, so the last one's next is the first of the following task.
static void multiply(const oar_cpu_job *job, int64_t index, const oar_task_memory *memory,
                     const task_work *work, char *out, oar_prefetch_stack *prefetches) {
  const matmul_job *details = job->details;
  char *workspace = memory->scratch + details->epilogue->body.scratch_bytes;
  int64_t row = work->block.row, end = row + work->block.extent.rows;
  oar_gemm next = gemm_from_row(job, memory, work, row);
  while (row < end) {
    oar_gemm gemm = next;
    row += gemm.extent.rows;
    if (row < end) {
      next = gemm_from_row(job, memory, work, row);
      gemm.next = &next;
    } else if (details->prefetches_operands && index + 1 < job->task_count) {
      const task_work following = work_of(details, index + 1);
      next = gemm_from_row(job, memory, &following, following.block.row);
      gemm.next = &next;
    }
    gemm.out = out;
    oar_blocked_gemm(job, details->dtype, &gemm, prefetches, workspace);
    out += gemm.extent.rows * gemm.out_stride * (int64_t)oar_dtype_size(details->dtype);
  }
}

// Where a block's sum over one part of K lies.
static char *partial_sums(const oar_cpu_job *job, const oar_task_memory *memory, int64_t block,
                          int64_t part) {
  const matmul_job *details = job->details;
  size_t index = (size_t)(block * details->k_parts + part);
  return memory->shared + job->shared_offset + index * details->result_bytes;
}

// Counts a part of K as finished. The task that finishes a block's last adds the parts up pairwise,
// which is the same order whichever task that is, and gets the sums. The others get NULL.
static const char *join_parts(const oar_cpu_job *job, const oar_task_memory *memory,
                              const task_work *work) {
  const matmul_job *details = job->details;
  int64_t block = work->block_index;
  if (atomic_fetch_add(&details->finished_parts[block], 1) + 1 < details->k_parts) return NULL;
  details->finished_parts[block] = 0;

  oar_map_microkernel *add = job->microkernels->typed->maps[details->dtype][OAR_MAP_add];
  for (int64_t span = 1; span < details->k_parts; span *= 2) {
    for (int64_t part = 0; part < details->k_parts; part += 2 * span) {
      char *sums = partial_sums(job, memory, block, part);
      const void *terms[] = {sums, partial_sums(job, memory, block, part + span)};
      add(sums, terms, OAR_NO_UNIFORM_ARGUMENT, work->block.extent.rows * details->result_stride);
    }
  }
  return partial_sums(job, memory, block, 0);
}

static void run_task(const oar_cpu_job *job, int64_t index, const oar_task_memory *memory) {
  const matmul_job *details = job->details;
  const oar_prepared_body *epilogue = &details->epilogue->body;
  const task_work work = work_of(details, index);
  oar_interpreter_task task = {.block = work.block,
                               .addresses = memory->addresses,
                               .scratch = memory->scratch,
                               .fault = memory->fault,
                               .matmul_stride = details->result_stride};
  if (details->k_parts > 1) {
    char *out = partial_sums(job, memory, work.block_index, work.part);
    multiply(job, index, memory, &work, out, NULL);
    task.matmul_result = join_parts(job, memory, &work);
  } else {
    char *out = memory->scratch + epilogue->scratch_bytes + details->workspace_bytes;
    oar_prefetch_stack prefetches = {0};
    push_upcoming_rows(job, index, memory->addresses, &prefetches);
    if (details->prefetches_epilogue) oar_interpreter_push_prefetches(epilogue, &task, &prefetches);
    multiply(job, index, memory, &work, out, &prefetches);
    task.matmul_result = out;
  }
  if (task.matmul_result) oar_interpreter_run(epilogue, &task);
}

// ---- Packing before a loop ----------------------------------------------------------------------

enum { PACKED_COLUMN_MULTIPLE = 64 };

// The prologue's task packs its share of the right operand's columns.
static void pack_right(const oar_cpu_job *prologue, int64_t task, const oar_task_memory *memory) {
  const matmul_job *details = prologue->details;
  const oar_matmul_kernel *matmul = &prologue->kernel->matmul;
  int64_t column = task * PACKED_COLUMN_MULTIPLE;
  const oar_gemm gemm = {
      .right = matrix_of(&matmul->right, memory->addresses, 0, 0, column),
      .extent = {.columns = oar_min(matmul->epilogue.columns - column, PACKED_COLUMN_MULTIPLE)},
      .k = oar_matmul_k(matmul),
      .operands = details->operands};
  void *to = (void *)packed_matrix_of(prologue, memory, 0, column).data;
  prologue->microkernels->pack_gemm_right(&gemm, to);
}

// Whether the right operand is one matrix that is the same in all of a loop's iterations, and wide
// enough to gain from packing. A matmul with more rows repays its own packing.
static bool is_worth_packing_once(const oar_cpu_job *job) {
  enum { MIN_ITERATIONS = 8, MAX_ROWS = 256 };
  const oar_matmul_kernel *matmul = &job->kernel->matmul;
  const oar_view *right = &matmul->right.view;
  if (!job->loop || job->loop->loop.length < MIN_ITERATIONS || job->uses_blas) return false;
  int64_t rows = job->block.rows ? job->block.rows : matmul->epilogue.rows;
  if (right->rank > 2 || rows > MAX_ROWS) return false;
  if (right->shape[1] <= PACKED_COLUMN_MULTIPLE && right->strides[1] == 1) return false;
  OAR_EACH (input, job->loop->inputs) {
    if (*input == matmul->right.buffer) return true;
  }
  return false;
}

// Gives the job a prologue, unless the packed operand would take more than `job->prologue_room`.
static oar_error *add_prologue(oar_arena *arena, oar_cpu_job *job, matmul_job *details) {
  const oar_matmul_kernel *matmul = &job->kernel->matmul;
  const oar_gemm gemm = {.k = oar_matmul_k(matmul), .operands = details->operands};
  details->packed_right = job->microkernels->pack_gemm_right(&gemm, NULL);
  int64_t tasks = oar_ceil_div(matmul->epilogue.columns, PACKED_COLUMN_MULTIPLE);
  size_t bytes = (size_t)(tasks * PACKED_COLUMN_MULTIPLE * details->packed_right.column_stride) *
                 oar_dtype_size(oar_buffer_dtype(matmul->right.buffer));
  if (bytes > job->prologue_room) return NULL;
  job->prologue = OAR_NEW(arena, oar_cpu_job, 1);
  if (!job->prologue) return oar_out_of_memory();
  *job->prologue = (oar_cpu_job){.kernel = job->kernel,
                                 .microkernels = job->microkernels,
                                 .run = pack_right,
                                 .details = details,
                                 .task_count = tasks,
                                 .cycles = (double)bytes / sizeof(float),
                                 .shared_bytes = bytes};
  return NULL;
}

// ---- Preparation --------------------------------------------------------------------------------

// BLAS takes sizes and strides as ints.
static bool fits_blas(const oar_view *view) {
  for (int axis = view->rank - 2; axis < view->rank; axis++) {
    if (view->shape[axis] > INT_MAX || view->strides[axis] > INT_MAX) return false;
  }
  return true;
}

// Intel's processors take longer for a dot product of bfloat16 than for its two multiply-adds.
static bool has_fast_bfloat16_dot(void) {
#ifdef __x86_64__
  return __builtin_cpu_supports("avx512bf16") && __builtin_cpu_is("amd");
#else
  return false;
#endif
}

static void choose_instructions(const oar_cpu_job *job, oar_dtype dtype, matmul_job *details) {
  if (dtype == OAR_FLOAT16) details->operands = OAR_GEMM_FLOAT16;
  if (dtype != OAR_BFLOAT16) return;
  details->amx = job->may_use_amx ? oar_usable_amx() : NULL;
  bool takes_pairs = details->amx || has_fast_bfloat16_dot();
  details->operands = takes_pairs ? OAR_GEMM_BFLOAT16_DOT : OAR_GEMM_BFLOAT16;
}

// Cuts the job into tasks, and lays out their memory.
static oar_error *prepare_tasks(oar_arena *arena, oar_cpu_job *job, matmul_job *details) {
  const oar_matmul_tiling tiling = oar_tile_matmul(&job->kernel->matmul, job->prologue != NULL);
  const oar_extent block = job->block.rows ? job->block : tiling.block;
  OAR_TRY(oar_prepare_body_job(arena, block, job));
  details->epilogue = job->details;
  details->block_count = job->task_count;
  details->k_parts = tiling.k_parts;
  details->k_part = tiling.k_part;
  details->result_stride =
      job->uses_blas ? block.columns : oar_round_up(block.columns, OAR_GEMM_ROW_PADDING);
  details->result_bytes = (size_t)oar_round_up(
      block.rows * details->result_stride * (int64_t)oar_dtype_size(details->dtype),
      OAR_CACHE_LINE);
  details->workspace_bytes =
      oar_blocked_gemm_workspace_bytes(oar_matmul_k(&job->kernel->matmul), details->result_bytes);

  job->run = run_task;
  job->details = details;
  job->cycles = tiling.cycles;
  job->task_count *= tiling.k_parts;
  job->scratch_bytes += details->workspace_bytes;
  if (tiling.k_parts == 1) {
    job->scratch_bytes += details->result_bytes;
    return NULL;
  }
  job->shared_bytes = (size_t)job->task_count * details->result_bytes;
  details->finished_parts = OAR_NEW(arena, atomic_int, (size_t)details->block_count);
  return details->finished_parts ? NULL : oar_out_of_memory();
}

oar_error *oar_cpu_prepare_matmul(oar_arena *arena, oar_cpu_job *job) {
  // Anything smaller is probably in the cache.
  enum { MIN_PREFETCHED_BYTES = 64 << 10, MIN_PREFETCHED_RESULTS = 1 << 13 };
  const oar_matmul_kernel *matmul = &job->kernel->matmul;
  oar_dtype dtype = oar_buffer_dtype(matmul->left.buffer);
  job->uses_blas = oar_matmul_uses_blas(matmul, job->microkernels);
  if (job->uses_blas && !(fits_blas(&matmul->left.view) && fits_blas(&matmul->right.view))) {
    return oar_errorf(OAR_ERROR_PROGRAM,
                      "%s: a matrix has a size or a stride beyond 2^31 - 1, which is the limit of "
                      "OpenBLAS",
                      oar_kernel_title(job->kernel).text);
  }
  matmul_job *details = OAR_NEW(arena, matmul_job, 1);
  if (!details) return oar_out_of_memory();
  *details = (matmul_job){
      .dtype = oar_is_half(dtype) ? OAR_FLOAT32 : dtype,
      .operands = OAR_GEMM_FLOAT32,
      .prefetches_epilogue =
          matmul->epilogue.rows * matmul->epilogue.columns >= MIN_PREFETCHED_RESULTS,
      .prefetches_operands =
          matmul->left.buffer->bytes + matmul->right.buffer->bytes >= MIN_PREFETCHED_BYTES};
  choose_instructions(job, dtype, details);
  if (is_worth_packing_once(job)) OAR_TRY(add_prologue(arena, job, details));
  return prepare_tasks(arena, job, details);
}
