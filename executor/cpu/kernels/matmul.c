// A matmul's task: one GEMM for each matrix of the batch that its block touches, and then the
// epilogue. Its scratch memory holds the interpreter's slots, the GEMM's workspace and the block of
// the result, in that order.
#include "executor/cpu/kernels/matmul.h"

#include <limits.h>

#include "executor/cpu/kernels/blocked_gemm.h"
#include "executor/cpu/kernels/body_job.h"
#include "executor/cpu/kernels/interpreter.h"
#include "passes/print/kernel_listing.h"

enum {
  // A larger block would reuse its operands more, but with them it would outgrow the L2 cache.
  MAX_BLOCK_ELEMENTS = 1 << 15,
  // A block of a multiple of this many rows divides into full register tiles.
  ROW_MULTIPLE = 12,
  // Each block of a very long sum reads its operands from memory again. With fewer rows than this,
  // it would wait for them.
  VERY_LONG_ROW_MULTIPLE = 6 * ROW_MULTIPLE,
  MULTIPLY_ADDS_PER_CYCLE = 32,  // For the estimate of the job's time.
};

static oar_dtype operand_dtype(const oar_cpu_job *job) {
  return oar_buffer_dtype(job->kernel->matmul.left.buffer);
}

// ---- Scratch memory -----------------------------------------------------------------------------

// The elements from row to row of the result's block.
static int64_t result_stride(const oar_cpu_job *job) {
  const oar_body_job *details = job->details;
  int64_t columns = details->block.columns;
  return job->uses_blas ? columns : oar_round_up(columns, OAR_GEMM_ROW_PADDING);
}

static size_t result_bytes(const oar_cpu_job *job) {
  const oar_body_job *details = job->details;
  return (size_t)(details->block.rows * result_stride(job)) * oar_dtype_size(operand_dtype(job));
}

static size_t workspace_bytes(const oar_cpu_job *job) {
  return oar_blocked_gemm_workspace_bytes(oar_matmul_k(&job->kernel->matmul), result_bytes(job));
}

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

// The GEMM for a block's rows from `row` on, as far as they lie in one matrix of the batch. The
// caller says where its result goes.
static oar_gemm gemm_from_row(const oar_matmul_kernel *matmul, char *const *addresses,
                              const oar_domain_block *block, int64_t row) {
  int64_t m = matmul->left.view.shape[matmul->left.view.rank - 2];
  int64_t batch = row / m;
  int64_t row_in_matrix = row % m;
  int64_t rows = oar_min(block->row + block->extent.rows - row, m - row_in_matrix);
  return (oar_gemm){.left = matrix_of(&matmul->left, addresses, batch, row_in_matrix, 0),
                    .right = matrix_of(&matmul->right, addresses, batch, 0, block->column),
                    .extent = {.rows = rows, .columns = block->extent.columns},
                    .k = oar_matmul_k(matmul)};
}

// ---- Prefetching --------------------------------------------------------------------------------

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

// Pushes all that a task should prefetch, with the least urgent first.
static void push_prefetches(const oar_cpu_job *job, int64_t index, const oar_interpreter_task *task,
                            oar_prefetch_stack *prefetches) {
  const oar_body_job *details = job->details;
  const oar_matmul_kernel *matmul = &job->kernel->matmul;
  const oar_gemm own = gemm_from_row(matmul, task->addresses, &task->block, task->block.row);
  push_upcoming_rows(job, index, task->addresses, prefetches);

  // A thread runs consecutive tasks, so it will probably need the next one's operands.
  if (index + 1 < job->task_count) {
    oar_domain_block block = oar_domain_block_of_task(details, index + 1);
    const oar_gemm next = gemm_from_row(matmul, task->addresses, &block, block.row);
    if (next.left.data != own.left.data) {
      oar_prefetch_operand(prefetches, next.left, next.extent.rows, next.k);
    }
    if (next.right.data != own.right.data) {
      oar_prefetch_operand(prefetches, next.right, next.k, next.extent.columns);
    }
  }

  oar_interpreter_push_prefetches(&details->body, task, prefetches);

  // A transposed right operand is read in short pieces, which the hardware prefetcher misses.
  if (own.right.column_stride != 1)
    oar_prefetch_operand(prefetches, own.right, own.k, own.extent.columns);
}

// ---- Tasks --------------------------------------------------------------------------------------

static void run_task(const oar_cpu_job *job, int64_t index, const oar_task_memory *memory) {
  const oar_body_job *details = job->details;
  char *workspace = memory->scratch + details->body.scratch_bytes;
  char *out = workspace + workspace_bytes(job);
  const oar_interpreter_task task = {.block = oar_domain_block_of_task(details, index),
                                     .addresses = memory->addresses,
                                     .scratch = memory->scratch,
                                     .fault = memory->fault,
                                     .matmul_result = out,
                                     .matmul_stride = result_stride(job)};
  oar_prefetch_stack prefetches = {0};
  if (!job->uses_blas) push_prefetches(job, index, &task, &prefetches);

  oar_dtype dtype = operand_dtype(job);
  int64_t row = task.block.row;
  while (row < task.block.row + task.block.extent.rows) {
    oar_gemm gemm = gemm_from_row(&job->kernel->matmul, task.addresses, &task.block, row);
    gemm.out = out;
    gemm.out_stride = task.matmul_stride;
    oar_blocked_gemm(job, dtype, &gemm, &prefetches, workspace);
    out += gemm.extent.rows * gemm.out_stride * (int64_t)oar_dtype_size(dtype);
    row += gemm.extent.rows;
  }
  oar_interpreter_run(&details->body, &task);
}

// ---- Preparation --------------------------------------------------------------------------------

// The more it costs a task to pack its part of the right operand, the more rows should share that.
static int64_t preferred_rows(const oar_view *right) {
  enum { IF_TRANSPOSED = 256, IF_COPIED = 96, IF_READ_IN_PLACE = 24 };
  if (right->strides[right->rank - 1] != 1) return IF_TRANSPOSED;
  return oar_stride_thrashes(right->strides[right->rank - 2]) ? IF_COPIED : IF_READ_IN_PLACE;
}

// BLAS takes sizes and strides as ints.
static bool fits_blas(const oar_view *view) {
  for (int axis = view->rank - 2; axis < view->rank; axis++) {
    if (view->shape[axis] > INT_MAX || view->strides[axis] > INT_MAX) return false;
  }
  return true;
}

oar_error *oar_cpu_prepare_matmul(oar_arena *arena, oar_cpu_job *job) {
  const oar_matmul_kernel *matmul = &job->kernel->matmul;
  int64_t k = oar_matmul_k(matmul);
  int64_t row_multiple = k > OAR_VERY_LONG_K ? VERY_LONG_ROW_MULTIPLE : ROW_MULTIPLE;
  const oar_domain_block_preferences preferences = {
      .extra_cycles = (double)k / MULTIPLY_ADDS_PER_CYCLE,
      .max_elements = MAX_BLOCK_ELEMENTS,
      .preferred_rows = oar_max(preferred_rows(&matmul->right.view), row_multiple),
      .row_multiple = row_multiple};
  OAR_TRY(oar_prepare_body_job(arena, &preferences, job));

  job->uses_blas = operand_dtype(job) != OAR_FLOAT32 || !job->microkernels->gemm;
  if (job->uses_blas && !(fits_blas(&matmul->left.view) && fits_blas(&matmul->right.view))) {
    return oar_errorf(OAR_ERROR_PROGRAM,
                      "%s: a matrix has a size or a stride beyond 2^31 - 1, which is the limit of "
                      "OpenBLAS",
                      oar_kernel_title(job->kernel).text);
  }
  job->run = run_task;
  job->scratch_bytes += workspace_bytes(job) + result_bytes(job);
  return NULL;
}
