#include "executor/cpu/job.h"

#include <limits.h>

#include "executor/cpu/blas.h"
#include "passes/print.h"

enum {
  ENOUGH_TASKS = 8,
  SHORTEST_TASK = 8000,         // In cycles. Handing one over costs a few hundred.
  ELEMENTWISE_BLOCK = 1 << 15,  // In elements, as is the next.
  PRODUCT_BLOCK = 1 << 15,      // With its factors' parts, it fits the second-level cache.
  COLUMN_GRAIN = 64,
  ROW_GRAIN = 12,
};

static int64_t depth_of(const oar_kernel *kernel) {
  return kernel->left.view.shape[kernel->left.view.rank - 1];
}

static oar_dtype product_dtype(const oar_kernel *kernel) {
  return kernel->left.buffer->value->type.dtype;
}

static double cycles_per_element(const oar_kernel *kernel) {
  double cycles = kernel->multiplies ? (double)depth_of(kernel) / 32 : 0;
  OAR_EACH (instruction, kernel->body) {
    bool is_dear = instruction->opcode == OAR_DO_RANDOM_BITS ||
                   (instruction->opcode == OAR_DO_MAP && instruction->map >= OAR_MAP_sqrt &&
                    instruction->map <= OAR_MAP_cos);
    cycles += instruction->per_row ? 0 : is_dear ? 0.6 : 0.06;
  }
  return cycles;
}

// Parts of at most about `most`, in whole grains, as equal as can be.
static int64_t even_part(int64_t whole, int64_t most, int64_t grain) {
  int64_t parts = oar_divide_up(whole, oar_larger(most, grain));
  return oar_smaller(whole, oar_round_up(oar_divide_up(whole, parts), grain));
}

static oar_extent choose_block(const oar_kernel *kernel, double cycles) {
  int64_t rows = kernel->rows, columns = kernel->columns;
  int64_t tasks = cycles < 2. * SHORTEST_TASK                  ? 1
                  : cycles < ENOUGH_TASKS * 1. * SHORTEST_TASK ? (int64_t)(cycles / SHORTEST_TASK)
                                                               : ENOUGH_TASKS;
  int64_t elements = oar_smaller(oar_divide_up(rows * columns, tasks),
                                 kernel->multiplies ? PRODUCT_BLOCK : ELEMENTWISE_BLOCK);
  if (kernel->reduces_columns) {
    int64_t widest = oar_smaller(elements / rows, OAR_TILE_ELEMENTS);
    return (oar_extent){rows, even_part(columns, widest, COLUMN_GRAIN)};
  }
  oar_extent block = {rows, columns};
  if (!kernel->reduces_rows) {
    int64_t widest = elements;
    if (kernel->multiplies) {
      // Each task repacks its part of a transposed right factor, and so should use it on many rows.
      const oar_view *right = &kernel->right.view;
      widest = elements / oar_smaller(rows, right->strides[right->rank - 1] == 1 ? 24 : 256);
    }
    block.columns = even_part(columns, widest, COLUMN_GRAIN);
  }
  block.rows = even_part(rows, elements / block.columns, kernel->multiplies ? ROW_GRAIN : 1);
  return block;
}

static int64_t product_stride(const oar_job *job) {
  int64_t columns = job->block.columns;
  return job->uses_blas ? columns : oar_round_up(columns, OAR_PRODUCT_PADDING);
}

static bool fits_blas(const oar_view *view) {
  for (int axis = view->rank - 2; axis < view->rank; axis++) {
    if (view->shape[axis] > INT_MAX || view->strides[axis] > INT_MAX) return false;
  }
  return true;
}

// Scratch memory holds the body's, then the product's workspace, then the task's part of the
// product.
static oar_error *prepare_product(oar_job *job, const oar_loops *loops) {
  const oar_kernel *kernel = job->kernel;
  oar_dtype dtype = product_dtype(kernel);
  job->uses_blas = dtype != OAR_FLOAT32 || !loops->multiply;
  if (job->uses_blas && !(fits_blas(&kernel->left.view) && fits_blas(&kernel->right.view))) {
    return oar_errorf(OAR_ERROR_PROGRAM, "%s: a matrix has a size beyond 2^31",
                      oar_kernel_title(kernel).text);
  }
  job->scratch_bytes += OAR_PRODUCT_WORKSPACE_BYTES +
                        (size_t)(job->block.rows * product_stride(job)) * oar_dtype_size(dtype);
  return NULL;
}

oar_error *oar_job_prepare(oar_arena *arena, const oar_kernel *kernel, const oar_loops *loops,
                           oar_job *job) {
  *job = (oar_job){kernel, 1};
  if (kernel->op) {
    job->pointers = OAR_NEW(arena, void *, kernel->op->input_count + kernel->op->output_count);
    return job->pointers ? NULL : oar_out_of_memory();
  }
  job->cycles = cycles_per_element(kernel) * (double)(kernel->rows * kernel->columns);
  job->block = choose_block(kernel, job->cycles);
  job->task_count = oar_divide_up(kernel->rows, job->block.rows) *
                    oar_divide_up(kernel->columns, job->block.columns);
  if (!oar_body_prepare(arena, kernel, loops, job->block.columns, &job->body)) {
    return oar_out_of_memory();
  }
  job->scratch_bytes = job->body.scratch_bytes;
  return kernel->multiplies ? prepare_product(job, loops) : NULL;
}

// One matrix of a factor's batch, from the given row and column.
static oar_matrix matrix_of(const oar_operand *factor, char *const *addresses, int64_t batch,
                            int64_t row, int64_t column) {
  const oar_view *view = &factor->view;
  const int64_t *strides = view->strides + view->rank - 2;
  int64_t at = view->offset + row * strides[0] + column * strides[1];
  for (int axis = view->rank - 2; axis-- > 0; batch /= view->shape[axis]) {
    at += batch % view->shape[axis] * view->strides[axis];
  }
  int64_t size = (int64_t)oar_dtype_size(factor->buffer->value->type.dtype);
  return (oar_matrix){addresses[factor->buffer->id] + at * size, strides[0], strides[1]};
}

// A transposed right factor is read in short pieces of many rows, which no prefetcher follows.
static void look_ahead_at_weights(const oar_multiplication *part, oar_lookahead *ahead) {
  int64_t count = part->extent.columns * part->depth;
  if (part->right.column_stride != part->depth || count > 4L * PRODUCT_BLOCK) return;
  oar_look_ahead(ahead, part->right.data, count * (int64_t)sizeof(float));
}

static void multiply(const oar_job *job, oar_body_task *task) {
  const oar_kernel *kernel = job->kernel;
  const oar_region *region = &task->region;
  char *workspace = task->scratch + job->body.scratch_bytes;
  char *out = workspace + OAR_PRODUCT_WORKSPACE_BYTES;
  int64_t stride = product_stride(job);
  task->product = out;
  task->product_stride = stride;

  oar_dtype dtype = product_dtype(kernel);
  int64_t height = kernel->left.view.shape[kernel->left.view.rank - 2];
  oar_lookahead ahead = {0};
  oar_body_look_ahead(&job->body, task, &ahead);
  for (int64_t row = region->row, end = row + region->extent.rows; row < end;) {
    const oar_multiplication part = {
        out,
        stride,
        matrix_of(&kernel->left, task->addresses, row / height, row % height, 0),
        matrix_of(&kernel->right, task->addresses, row / height, 0, region->column),
        {oar_smaller(end - row, height - row % height), region->extent.columns},
        depth_of(kernel)};
    if (job->uses_blas) {
      oar_blas_multiply(dtype, &part);
    } else {
      look_ahead_at_weights(&part, &ahead);
      job->body.loops->multiply(&part, &ahead, workspace);
    }
    out += part.extent.rows * stride * (int64_t)oar_dtype_size(dtype);
    row += part.extent.rows;
  }
}

static void run_alone(const oar_job *job, char *const *addresses, oar_fault *fault) {
  const oar_kernel *kernel = job->kernel;
  const oar_op *op = kernel->op;
  void **inputs = job->pointers, **outputs = inputs + op->input_count;
  for (size_t i = 0; i < op->input_count; i++) {
    if (kernel->inputs[i]) inputs[i] = addresses[kernel->inputs[i]->id];
  }
  for (size_t i = 0; i < op->output_count; i++) outputs[i] = addresses[kernel->outputs[i]->id];
  op->def->reference(op, inputs, outputs, fault);
}

void oar_job_run(const oar_job *job, int64_t index, char *const *addresses, char *scratch,
                 oar_fault *fault) {
  const oar_kernel *kernel = job->kernel;
  if (kernel->op) {
    run_alone(job, addresses, fault);
    return;
  }
  int64_t across = oar_divide_up(kernel->columns, job->block.columns);
  oar_body_task task = {{index / across * job->block.rows, index % across * job->block.columns},
                        addresses,
                        scratch,
                        .fault = fault};
  task.region.extent =
      (oar_extent){oar_smaller(job->block.rows, kernel->rows - task.region.row),
                   oar_smaller(job->block.columns, kernel->columns - task.region.column)};
  if (kernel->multiplies) multiply(job, &task);
  oar_body_run(&job->body, &task);
}
