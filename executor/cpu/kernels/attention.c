// The tasks of fused attention and its gradient. Each is a few GEMMs for each block of queries,
// around one call of the softmax microkernel. attention.h has the formulas.
#include "executor/cpu/kernels/attention.h"

#include <string.h>

#include "executor/cpu/kernels/blocked_gemm.h"
#include "executor/cpu/kernels/long_sums.h"

enum {
  BLOCK = OAR_QUERY_BLOCK,
  QKV_PARTS = 3,         // qkv is [batch, length, QKV_PARTS, heads, head_size].
  KEYS_PER_LANE = 4,     // The keys whose dropout bytes lie together in an oar_score_block.
  FLOPS_PER_CYCLE = 16,  // For the estimate of the job's time.
};

// One head of one sequence, as a task works on it.
typedef struct {
  const oar_cpu_job *job;
  const oar_attention_shape *shape;
  oar_prefetch_stack *prefetches;

  // The head's part of the kernel's inputs. The matrices are [length, head_size].
  oar_matrix q, k, v, result_gradient;
  const float *mask;            // NULL if there is none.
  const uint8_t *dropout_mask;  // NULL if there is none.

  // The rest lies in scratch memory. The masks of the current block are packed as `block` needs.
  char *workspace;
  oar_score_block block;
  float *packed_mask;
  uint8_t *packed_dropout_mask;
  float *query_rows;  // [BLOCK, padded head_size]: the block's rows of O or of dQ.
  // dK and dV, each [length, padded head_size]. They are adjacent, and the totals of their
  // compensated sums follow.
  float *key_gradients, *value_gradients;
} head;

// ---- Sizes and addresses ------------------------------------------------------------------------

static int64_t padded_head_size(const oar_attention_shape *shape) {
  return oar_round_up(shape->head_size, OAR_GEMM_ROW_PADDING);
}

// The elements in each array of an oar_score_block.
static int64_t block_elements(const oar_attention_shape *shape) {
  return oar_round_up(shape->length, KEYS_PER_LANE) * BLOCK;
}

// Only the GEMMs that sum over the keys can have a K that is long enough for carries.
static size_t workspace_bytes(const oar_attention_shape *shape) {
  size_t result_bytes = (size_t)(BLOCK * padded_head_size(shape)) * sizeof(float);
  return oar_blocked_gemm_workspace_bytes(shape->length, result_bytes);
}

// Where head number `index`, counted through the batch, starts in a tensor of shape
// [batch, length, parts, heads, head_size].
static int64_t head_offset(const oar_attention_shape *shape, int64_t index, int64_t parts) {
  int64_t sequence = index / shape->heads;
  int64_t heads_before = sequence * shape->length * parts * shape->heads + index % shape->heads;
  return heads_before * shape->head_size;
}

static oar_matrix row_major(const float *data, int64_t row_stride) {
  return (oar_matrix){.data = data, .row_stride = row_stride, .column_stride = 1};
}

static oar_matrix from_row(oar_matrix m, int64_t row) {
  m.data = (const float *)m.data + row * m.row_stride;
  return m;
}

static oar_matrix transposed(oar_matrix m) {
  return (oar_matrix){.data = m.data, .row_stride = m.column_stride, .column_stride = m.row_stride};
}

// Locates a head's inputs, and lays out the scratch memory that scratch_bytes() counts.
static head head_of(const oar_cpu_job *job, const oar_task_memory *memory, int64_t index,
                    oar_prefetch_stack *prefetches) {
  const oar_attention_kernel *kernel = &job->kernel->attention;
  const oar_attention_shape *shape = &kernel->shape;
  int64_t width = shape->heads * shape->head_size;
  const float *qkv = oar_task_address(memory, kernel->qkv);
  qkv += head_offset(shape, index, QKV_PARTS);
  head h = {.job = job,
            .shape = shape,
            .prefetches = prefetches,
            .q = row_major(qkv, QKV_PARTS * width),
            .k = row_major(qkv + width, QKV_PARTS * width),
            .v = row_major(qkv + 2 * width, QKV_PARTS * width),
            .workspace = memory->scratch,
            .block = {.scale = shape->scale, .dropout_scale = shape->dropout_scale}};

  h.block.scores = (float *)(memory->scratch + workspace_bytes(shape));
  float *score_gradients = h.block.scores + block_elements(shape);
  h.packed_mask = score_gradients + block_elements(shape);
  h.packed_dropout_mask = (uint8_t *)(h.packed_mask + block_elements(shape));
  h.query_rows = (float *)(h.packed_dropout_mask + block_elements(shape));
  h.key_gradients = h.query_rows + BLOCK * padded_head_size(shape);
  h.value_gradients = h.key_gradients + shape->length * padded_head_size(shape);

  int64_t first_score = index * shape->length * shape->length;
  if (shape->mask.rank) {
    h.mask = oar_task_address(memory, kernel->mask);
    h.mask += oar_view_locate(&shape->mask, first_score);
    h.block.bias = h.packed_mask;
  }
  if (shape->dropout_mask.rank) {
    h.dropout_mask = oar_task_address(memory, kernel->dropout_mask);
    h.dropout_mask += oar_view_locate(&shape->dropout_mask, first_score);
    h.block.dropout_mask = h.packed_dropout_mask;
  }
  if (kernel->gradient) {
    const float *gradient = oar_task_address(memory, kernel->gradient);
    h.result_gradient = row_major(gradient + head_offset(shape, index, 1), width);
    h.block.score_gradients = score_gradients;
  }
  return h;
}

// ---- One block of queries -----------------------------------------------------------------------
//
// `first` is the block's first query, and `extent` is [the keys that it sees, its queries].

static void multiply(const head *h, oar_gemm gemm) {
  oar_blocked_gemm(h->job, OAR_FLOAT32, &gemm, h->prefetches, h->workspace);
}

// Copies padded rows from scratch memory to rows of the kernel's result that lie `stride` apart.
static void copy_out(const head *h, float *to, int64_t stride, const float *from, int64_t rows) {
  for (int64_t row = 0; row < rows; row++) {
    memcpy(to + row * stride, from + row * padded_head_size(h->shape),
           (size_t)h->shape->head_size * sizeof *to);
  }
}

static void pack_mask(const head *h, int64_t first, oar_extent extent) {
  const oar_view *view = &h->shape->mask;
  int64_t query_stride = view->strides[view->rank - 2];
  int64_t key_stride = view->strides[view->rank - 1];
  for (int64_t query = 0; query < extent.columns; query++) {
    const float *from = h->mask + (first + query) * query_stride;
    for (int64_t key = 0; key < extent.rows; key++) {
      h->packed_mask[key * BLOCK + query] = from[key * key_stride];
    }
  }
}

static void pack_dropout_mask(const head *h, int64_t first, oar_extent extent) {
  const oar_view *view = &h->shape->dropout_mask;
  int64_t query_stride = view->strides[view->rank - 2];
  int64_t key_stride = view->strides[view->rank - 1];
  for (int64_t query = 0; query < extent.columns; query++) {
    const uint8_t *from = h->dropout_mask + (first + query) * query_stride;
    uint8_t *to = h->packed_dropout_mask + KEYS_PER_LANE * query;
    int64_t key = 0;
    for (; key_stride == 1 && key + KEYS_PER_LANE <= extent.rows; key += KEYS_PER_LANE) {
      memcpy(to + key * BLOCK, from + key, KEYS_PER_LANE);
    }
    for (; key < extent.rows; key++) {
      int64_t byte = key % KEYS_PER_LANE;
      to[(key - byte) * BLOCK + byte] = from[key * key_stride];
    }
  }
}

// Fills an array of the score block with the dot products of `keys`' rows and `queries`' rows.
static void dot_rows(const head *h, float *out, oar_matrix keys, oar_matrix queries,
                     oar_extent extent) {
  multiply(h, (oar_gemm){.out = out,
                         .out_stride = BLOCK,
                         .left = keys,
                         .right = transposed(queries),
                         .extent = extent,
                         .k = h->shape->head_size});
}

// Leaves P in the score block, and in the backward pass dS too. Returns the block's extent.
static oar_extent compute_probabilities(head *h, int64_t first) {
  const oar_attention_shape *shape = h->shape;
  int64_t queries = oar_min(BLOCK, shape->length - first);
  int64_t keys = shape->is_causal ? first + queries : shape->length;
  const oar_extent extent = {.rows = keys, .columns = queries};

  dot_rows(h, h->block.scores, h->k, from_row(h->q, first), extent);
  if (h->block.score_gradients) {
    dot_rows(h, h->block.score_gradients, h->v, from_row(h->result_gradient, first), extent);
  }
  if (h->mask) pack_mask(h, first, extent);
  if (h->dropout_mask) pack_dropout_mask(h, first, extent);
  h->block.keys = keys;
  h->block.diagonal = shape->is_causal ? first : shape->length;
  h->job->microkernels->attention_softmax(&h->block);
  return extent;
}

// Writes weights' x rows, which has a row for each query, to the kernel's result. `weights` is an
// array of the score block, and `rows` has a row for each key.
static void sum_over_keys(const head *h, const float *weights, oar_extent extent, oar_matrix rows,
                          float *to, int64_t stride) {
  multiply(h, (oar_gemm){.out = h->query_rows,
                         .out_stride = padded_head_size(h->shape),
                         .left = transposed(row_major(weights, BLOCK)),
                         .right = rows,
                         .extent = {.rows = extent.columns, .columns = h->shape->head_size},
                         .k = extent.rows});
  copy_out(h, to, stride, h->query_rows, extent.columns);
}

// Writes or adds weights x rows, which has a row for each key, to `sums`. `weights` is an array of
// the score block, and `rows` has a row for each query.
static void sum_over_queries(const head *h, const float *weights, oar_extent extent,
                             oar_matrix rows, float *sums, bool accumulates) {
  multiply(h, (oar_gemm){.out = sums,
                         .out_stride = padded_head_size(h->shape),
                         .left = row_major(weights, BLOCK),
                         .right = rows,
                         .extent = {.rows = extent.rows, .columns = h->shape->head_size},
                         .k = extent.columns,
                         .accumulates = accumulates});
}

// ---- Tasks --------------------------------------------------------------------------------------

static void run_forward(const oar_cpu_job *job, int64_t task, const oar_task_memory *memory) {
  const oar_attention_shape *shape = &job->kernel->attention.shape;
  int64_t width = shape->heads * shape->head_size;
  int64_t blocks = oar_ceil_div(shape->length, BLOCK);
  int64_t index = task / blocks;
  int64_t first = task % blocks * BLOCK;
  oar_prefetch_stack prefetches = {0};
  head h = head_of(job, memory, index, &prefetches);
  float *result = oar_task_address(memory, job->kernel->attention.result);
  result += head_offset(shape, index, 1) + first * width;

  oar_extent extent = compute_probabilities(&h, first);
  sum_over_keys(&h, h.block.scores, extent, h.v, result, width);
}

// Pushes a head's part of qkv, which has left the cache since the forward pass, and its part of the
// gradient of qkv, which has never been there.
static void push_head(const oar_cpu_job *job, const oar_task_memory *memory, int64_t index,
                      oar_prefetch_stack *prefetches) {
  const oar_attention_kernel *kernel = &job->kernel->attention;
  const oar_attention_shape *shape = &kernel->shape;
  int64_t row_bytes = shape->head_size * (int64_t)sizeof(float);
  int64_t rows = QKV_PARTS * shape->length;
  int64_t stride = shape->heads * row_bytes;
  int64_t offset = head_offset(shape, index, QKV_PARTS);
  const float *result = oar_task_address(memory, kernel->result);
  const float *qkv = oar_task_address(memory, kernel->qkv);
  oar_push_prefetch(prefetches, result + offset, rows, row_bytes, stride);
  oar_push_prefetch(prefetches, qkv + offset, rows, row_bytes, stride);
}

static void run_backward(const oar_cpu_job *job, int64_t task, const oar_task_memory *memory) {
  const oar_attention_shape *shape = &job->kernel->attention.shape;
  int64_t width = shape->heads * shape->head_size;
  int64_t stride = QKV_PARTS * width;
  oar_prefetch_stack prefetches = {0};
  if (task + 1 < job->task_count) push_head(job, memory, task + 1, &prefetches);
  head h = head_of(job, memory, task, &prefetches);
  float *dq = oar_task_address(memory, job->kernel->attention.result);
  dq += head_offset(shape, task, QKV_PARTS);
  float *dk = dq + width;
  float *dv = dk + width;

  int64_t sum_count = 2 * shape->length * padded_head_size(shape);
  oar_long_sums sums = {.microkernels = job->microkernels,
                        .dtype = OAR_FLOAT32,
                        .count = sum_count,
                        .sums = h.key_gradients,
                        .totals = h.key_gradients + sum_count};
  // The last block goes first. It sees every key, so it initialises all of dK and dV.
  int64_t last = (shape->length - 1) / BLOCK * BLOCK;
  for (int64_t first = last, done = 0; first >= 0; first -= BLOCK, done++) {
    bool accumulates = done > 0;
    if (accumulates && done % OAR_SUM_BLOCK == 0) oar_carry_sums(&sums);
    oar_extent extent = compute_probabilities(&h, first);
    const float *p = h.block.scores, *ds = h.block.score_gradients;
    sum_over_keys(&h, ds, extent, h.k, dq + first * stride, stride);
    sum_over_queries(&h, ds, extent, from_row(h.q, first), h.key_gradients, accumulates);
    sum_over_queries(&h, p, extent, from_row(h.result_gradient, first), h.value_gradients,
                     accumulates);
  }
  oar_finish_sums(&sums);
  copy_out(&h, dk, stride, h.key_gradients, shape->length);
  copy_out(&h, dv, stride, h.value_gradients, shape->length);
}

// ---- Preparation --------------------------------------------------------------------------------

// The size of what head_of() lays out, with or without the totals of dK and dV.
static size_t scratch_bytes(const oar_attention_shape *shape, bool has_totals) {
  int64_t block_floats = 3 * block_elements(shape);  // The scores, their gradients and the mask.
  int64_t dropout_bytes = block_elements(shape);
  int64_t key_rows = (has_totals ? 4 : 2) * shape->length;
  int64_t row_floats = (BLOCK + key_rows) * padded_head_size(shape);
  return workspace_bytes(shape) + (size_t)(block_floats + row_floats) * sizeof(float) +
         (size_t)dropout_bytes;
}

void oar_cpu_prepare_attention(oar_cpu_job *job) {
  const oar_attention_shape *shape = &job->kernel->attention.shape;
  job->run = run_forward;
  job->task_count = shape->batch * shape->heads * oar_ceil_div(shape->length, BLOCK);
  job->cycles = oar_attention_flops(job->kernel->op) / FLOPS_PER_CYCLE;
  job->scratch_bytes = scratch_bytes(shape, false);
  job->uses_blas = !job->microkernels->gemm;
}

void oar_cpu_prepare_attention_gradient(oar_cpu_job *job) {
  const oar_attention_shape *shape = &job->kernel->attention.shape;
  // Each block of queries adds one term to dK and dV.
  bool needs_carries = shape->length > (int64_t)OAR_SUM_BLOCK * BLOCK;
  job->run = run_backward;
  job->task_count = shape->batch * shape->heads;
  job->cycles = oar_attention_flops(job->kernel->op) / FLOPS_PER_CYCLE;
  job->scratch_bytes = scratch_bytes(shape, needs_carries);
  job->uses_blas = !job->microkernels->gemm;
}
