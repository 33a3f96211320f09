#include "executor/cpu/kernels/job.h"

#include <limits.h>

#include "executor/cpu/kernels/blas.h"
#include "executor/cpu/kernels/long_sums.h"
#include "ops/primitive/map.h"
#include "passes/print/kernel_listing.h"

enum {
  ENOUGH_TASKS = 8,
  SHORTEST_TASK = 8000,         // In cycles. Handing one over costs a few hundred.
  ELEMENTWISE_BLOCK = 1 << 15,  // In elements, as is the next.
  PRODUCT_BLOCK = 1 << 15,      // With its factors' parts, it fits the second-level cache.
  LARGEST_PREFETCHED_FACTOR = 1 << 17,
  COLUMN_GRAIN = 64,
  ROW_GRAIN = 12,
  VAST_DEPTH = 1 << 16,  // More than a layer's width or a vocabulary: a sum over a data set.
};

static oar_dtype product_dtype(const oar_kernel *kernel) {
  return kernel->matmul.left.buffer->value->type.dtype;
}

static double cycles_per_element(const oar_kernel *kernel) {
  double cycles =
      kernel->kind == OAR_KERNEL_MATMUL ? (double)oar_matmul_k(&kernel->matmul) / 32 : 0;
  OAR_EACH (instruction, oar_kernel_body(kernel)->code) {
    bool is_dear =
        instruction->opcode == OAR_DO_RANDOM_BITS ||
        (instruction->opcode == OAR_DO_MAP && oar_map_is_transcendental(instruction->map));
    cycles += instruction->per_row ? 0 : is_dear ? 0.6 : 0.06;
  }
  return cycles;
}

// Parts of at most about `most`, in whole grains, as equal as can be.
static int64_t even_part(int64_t whole, int64_t most, int64_t grain) {
  int64_t parts = oar_ceil_div(whole, oar_max(most, grain));
  return oar_min(whole, oar_round_up(oar_ceil_div(whole, parts), grain));
}

// A task that copies its part of the right factor should use it on many rows.
static int64_t wanted_height(const oar_kernel *kernel) {
  const int64_t *strides = kernel->matmul.right.view.strides + kernel->matmul.right.view.rank - 2;
  return strides[1] != 1 ? 256 : oar_stride_thrashes(strides[0]) ? 96 : 24;
}

static oar_extent choose_block(const oar_kernel *kernel, double cycles) {
  const oar_fused_body *body = oar_kernel_body(kernel);
  int64_t rows = body->rows, columns = body->columns;
  int64_t tasks = cycles < 2. * SHORTEST_TASK                  ? 1
                  : cycles < ENOUGH_TASKS * 1. * SHORTEST_TASK ? (int64_t)(cycles / SHORTEST_TASK)
                                                               : ENOUGH_TASKS;
  int64_t elements = oar_min(oar_ceil_div(rows * columns, tasks),
                             kernel->kind == OAR_KERNEL_MATMUL ? PRODUCT_BLOCK : ELEMENTWISE_BLOCK);
  if (body->reduces == OAR_REDUCES_COLUMNS) {
    int64_t widest = oar_min(elements / rows, OAR_TILE_ELEMENTS);
    return (oar_extent){rows, even_part(columns, widest, COLUMN_GRAIN)};
  }
  oar_extent block = {rows, columns};
  if (body->reduces != OAR_REDUCES_ROWS) {
    int64_t widest =
        elements / (kernel->kind == OAR_KERNEL_MATMUL ? oar_min(rows, wanted_height(kernel)) : 1);
    block.columns = even_part(columns, widest, COLUMN_GRAIN);
  }
  block.rows =
      even_part(rows, elements / block.columns, kernel->kind == OAR_KERNEL_MATMUL ? ROW_GRAIN : 1);
  return block;
}

static int64_t product_stride(const oar_cpu_job *job) {
  int64_t columns = job->block.columns;
  return job->uses_blas ? columns : oar_round_up(columns, OAR_GEMM_ROW_PADDING);
}

static bool fits_blas(const oar_view *view) {
  for (int axis = view->rank - 2; axis < view->rank; axis++) {
    if (view->shape[axis] > INT_MAX || view->strides[axis] > INT_MAX) return false;
  }
  return true;
}

// A deep product keeps its totals after what its kernel uses.
size_t oar_blocked_gemm_workspace_bytes(int64_t depth, size_t result_bytes) {
  int64_t totals = depth > OAR_K_BETWEEN_CARRIES ? (int64_t)result_bytes : 0;
  return OAR_GEMM_PACKING_BYTES + (size_t)oar_round_up(totals, OAR_CACHE_LINE);
}

// Of one task's part of the product.
static size_t product_bytes(const oar_cpu_job *job) {
  size_t element_size = oar_dtype_size(product_dtype(job->kernel));
  return (size_t)(job->block.rows * product_stride(job)) * element_size;
}

static size_t workspace_bytes(const oar_cpu_job *job) {
  return oar_blocked_gemm_workspace_bytes(oar_matmul_k(&job->kernel->matmul), product_bytes(job));
}

// Scratch memory holds the body's, then the product's workspace, then the task's part of the
// product.
static oar_error *prepare_product(oar_cpu_job *job, const oar_microkernels *loops) {
  const oar_kernel *kernel = job->kernel;
  oar_dtype dtype = product_dtype(kernel);
  job->uses_blas = dtype != OAR_FLOAT32 || !loops->multiply;
  if (job->uses_blas &&
      !(fits_blas(&kernel->matmul.left.view) && fits_blas(&kernel->matmul.right.view))) {
    return oar_errorf(OAR_ERROR_PROGRAM, "%s: a matrix has a size beyond 2^31",
                      oar_kernel_title(kernel).text);
  }
  job->scratch_bytes += workspace_bytes(job) + product_bytes(job);
  return NULL;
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

static oar_domain_block region_of(const oar_cpu_job *job, int64_t index) {
  const oar_fused_body *body = job->body.source;
  int64_t across = oar_ceil_div(body->columns, job->block.columns);
  oar_domain_block region = {index / across * job->block.rows, index % across * job->block.columns};
  region.extent = (oar_extent){oar_min(job->block.rows, body->rows - region.row),
                               oar_min(job->block.columns, body->columns - region.column)};
  return region;
}

// The product for a region's rows from `row` on, as far as they lie in one matrix of the batch.
static oar_gemm part_of(const oar_kernel *kernel, char *const *addresses,
                        const oar_domain_block *region, int64_t row) {
  int64_t height = kernel->matmul.left.view.shape[kernel->matmul.left.view.rank - 2];
  int64_t rows = oar_min(region->row + region->extent.rows - row, height - row % height);
  return (oar_gemm){
      .left = matrix_of(&kernel->matmul.left, addresses, row / height, row % height, 0),
      .right = matrix_of(&kernel->matmul.right, addresses, row / height, 0, region->column),
      .extent = {rows, region->extent.columns},
      .depth = oar_matmul_k(&kernel->matmul)};
}

static void look_ahead_at_factor(oar_prefetch_stack *ahead, oar_matrix m, int64_t rows,
                                 int64_t columns) {
  const int64_t size = sizeof(float);
  if (rows * columns > LARGEST_PREFETCHED_FACTOR) return;
  if (m.column_stride == 1) {
    oar_push_prefetch(ahead, m.data, (oar_extent){rows, columns * size}, m.row_stride * size);
  } else {
    oar_push_prefetch(ahead, m.data, (oar_extent){columns, rows * size}, m.column_stride * size);
  }
}

// In the order of need: a transposed right factor, which is read in short pieces that the processor
// does not foresee; the body's operands; and the factors of the task that this thread has next.
static void plan_prefetches(const oar_cpu_job *job, int64_t index, const oar_interpreter_task *task,
                            oar_prefetch_stack *ahead) {
  const oar_gemm own = part_of(job->kernel, task->addresses, &task->region, task->region.row);
  if (index + 1 < job->task_count) {
    oar_domain_block region = region_of(job, index + 1);
    const oar_gemm next = part_of(job->kernel, task->addresses, &region, region.row);
    if (next.left.data != own.left.data)
      look_ahead_at_factor(ahead, next.left, next.extent.rows, next.depth);
    if (next.right.data != own.right.data)
      look_ahead_at_factor(ahead, next.right, next.depth, next.extent.columns);
  }
  oar_interpreter_push_prefetches(&job->body, task, ahead);
  if (own.right.column_stride != 1)
    look_ahead_at_factor(ahead, own.right, own.depth, own.extent.columns);
}

// The part of a product that sums over at most `most` of its depth, from `first` on.
static oar_gemm slice_depth(oar_gemm p, oar_dtype dtype, int64_t first, int64_t most) {
  int64_t size = (int64_t)oar_dtype_size(dtype);
  p.left.data = (const char *)p.left.data + first * p.left.column_stride * size;
  p.right.data = (const char *)p.right.data + first * p.right.row_stride * size;
  p.depth = oar_min(p.depth - first, most);
  p.accumulates |= first > 0;
  return p;
}

// The job's own kernel cuts the depth into slabs itself, but BLAS may add up all that it is given
// in one chain. A vast depth gets thinner slabs, which take a fifth more time for a third of the
// error.
void oar_blocked_gemm(const oar_cpu_job *job, oar_dtype dtype, const oar_gemm *product,
                      oar_prefetch_stack *ahead, void *workspace) {
  oar_long_sums sums = {.loops = job->loops,
                        .dtype = dtype,
                        .count = product->extent.rows * product->out_stride,
                        .sums = product->out,
                        .totals = (char *)workspace + OAR_GEMM_PACKING_BYTES};
  bool is_vast = product->depth > VAST_DEPTH;
  int64_t slab = is_vast ? OAR_SUM_BLOCK : OAR_LONGEST_PLAIN_SUM;
  int64_t between_carries = OAR_K_BLOCKS_BETWEEN_CARRIES * slab;
  int64_t step = job->uses_blas || is_vast ? slab : between_carries;
  for (int64_t k = 0; k < product->depth; k += step) {
    if (k && k % between_carries == 0) oar_carry_sums(&sums);
    const oar_gemm part = slice_depth(*product, dtype, k, step);
    if (job->uses_blas) {
      oar_blas_gemm(dtype, &part);
    } else {
      job->loops->multiply(&part, ahead, workspace);
    }
  }
  oar_finish_sums(&sums);
}

static void multiply(const oar_cpu_job *job, int64_t index, oar_interpreter_task *task) {
  const oar_domain_block *region = &task->region;
  char *workspace = task->scratch + job->body.scratch_bytes;
  char *out = workspace + workspace_bytes(job);
  task->product = out;
  task->product_stride = product_stride(job);

  oar_dtype dtype = product_dtype(job->kernel);
  oar_prefetch_stack ahead = {0};
  if (!job->uses_blas) plan_prefetches(job, index, task, &ahead);
  for (int64_t row = region->row; row < region->row + region->extent.rows;) {
    oar_gemm part = part_of(job->kernel, task->addresses, region, row);
    part.out = out;
    part.out_stride = task->product_stride;
    oar_blocked_gemm(job, dtype, &part, &ahead, workspace);
    out += part.extent.rows * part.out_stride * (int64_t)oar_dtype_size(dtype);
    row += part.extent.rows;
  }
}

static void run_body(const oar_cpu_job *job, int64_t index, const oar_task_memory *memory) {
  oar_interpreter_task task = {region_of(job, index), memory->addresses, memory->scratch,
                               .fault = memory->fault};
  if (job->kernel->kind == OAR_KERNEL_MATMUL) multiply(job, index, &task);
  oar_interpreter_run(&job->body, &task);
}

static oar_error *prepare_body(oar_arena *arena, oar_cpu_job *job) {
  const oar_kernel *kernel = job->kernel;
  const oar_fused_body *body = oar_kernel_body(kernel);
  job->run = run_body;
  job->cycles = cycles_per_element(kernel) * (double)(body->rows * body->columns);
  job->block = choose_block(kernel, job->cycles);
  job->task_count =
      oar_ceil_div(body->rows, job->block.rows) * oar_ceil_div(body->columns, job->block.columns);
  if (!oar_interpreter_prepare(arena, kernel, job->loops, job->block.columns, &job->body)) {
    return oar_out_of_memory();
  }
  job->scratch_bytes = job->body.scratch_bytes;
  return NULL;
}

oar_error *oar_cpu_prepare_job(oar_arena *arena, const oar_kernel *kernel,
                               const oar_microkernels *loops, oar_cpu_job *job) {
  *job = (oar_cpu_job){.kernel = kernel, .loops = loops, .task_count = 1};
  switch (kernel->kind) {
    case OAR_KERNEL_FUSED: return prepare_body(arena, job);
    case OAR_KERNEL_MATMUL: OAR_TRY(prepare_body(arena, job)); return prepare_product(job, loops);
    case OAR_KERNEL_CONVOLUTION:
    case OAR_KERNEL_CONVOLUTION_WEIGHT_GRADIENT: return oar_cpu_prepare_convolution(arena, job);
    case OAR_KERNEL_POOLING: return oar_cpu_prepare_pooling(arena, job);
    case OAR_KERNEL_ATTENTION: oar_cpu_prepare_attention(job); break;
    case OAR_KERNEL_ATTENTION_GRADIENT: oar_cpu_prepare_attention_gradient(job); break;
    case OAR_KERNEL_GATHER: return oar_cpu_prepare_gather(arena, job);
    case OAR_KERNEL_SCATTER_ADD: return oar_cpu_prepare_scatter_add(arena, job);
    case OAR_KERNEL_CUMULATIVE: oar_cpu_prepare_cumulative(job); break;
    case OAR_KERNEL_ALL_REDUCE: break;  // The communicator runs it, not the thread pool.
    case OAR_KERNEL_CONCAT:
    case OAR_KERNEL_UNSLICE:
    case OAR_KERNEL_HOST_CALL:
    case OAR_KERNEL_REFERENCE: return oar_cpu_prepare_reference(arena, job);
  }
  return NULL;
}
