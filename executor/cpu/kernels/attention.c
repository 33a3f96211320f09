// The tasks of fused attention and its gradient. Each is a few GEMMs for each block of queries,
// around one call of the softmax microkernel. attention.h has the formulas.
#include "executor/cpu/kernels/attention.h"

#include <string.h>

#include "executor/cpu/kernels/attention_masks.h"
#include "executor/cpu/kernels/blocked_gemm.h"
#include "executor/cpu/kernels/long_sums.h"

enum {
  BLOCK = OAR_QUERY_BLOCK,
  FLOPS_PER_CYCLE = 16,  // For the estimate of the job's time.
};

// ---- Scratch memory -----------------------------------------------------------------------------

// The offsets of a task's arrays, in bytes. The GEMM's workspace comes before them.
typedef struct {
  size_t scores, score_gradients, bias, dropout_mask;  // The arrays of an oar_score_block.
  size_t query_rows;                                   // The block's padded rows of O or of dQ.
  // dK and then dV, with padded rows. The totals of their compensated sums follow, if they are
  // long.
  size_t key_sums;
  size_t widened_rows;  // The head's keys, or later its values, if those have a half type.
  size_t end;
} scratch_layout;

static int64_t padded(int64_t features) { return oar_round_up(features, OAR_GEMM_ROW_PADDING); }

static bool is_backward(const oar_attention_kernel *kernel) {
  return kernel->inputs[OAR_ATTENTION_RESULT_GRADIENT].buffer;
}

static bool has_bias(const oar_attention_kernel *kernel) {
  return kernel->inputs[OAR_ATTENTION_MASK].buffer;
}

static bool has_dropout(const oar_attention_kernel *kernel) {
  return kernel->inputs[OAR_ATTENTION_KEPT].buffer ||
         kernel->inputs[OAR_ATTENTION_RANDOM_KEY].buffer;
}

static bool has_few_queries(const oar_attention_shape *shape) {
  return oar_has_few_queries(shape->queries, shape->keys);
}

static oar_dtype key_dtype(const oar_attention_kernel *kernel) {
  return oar_buffer_dtype(kernel->inputs[OAR_ATTENTION_K].buffer);
}

static int64_t key_sum_count(const oar_attention_shape *shape) {
  return shape->keys * (padded(shape->key_size) + padded(shape->value_size));
}

// Makes room for `count` elements of four bytes, and returns their offset.
static size_t reserve(scratch_layout *layout, int64_t count) {
  size_t offset = layout->end;
  layout->end += (size_t)oar_round_up(count * (int64_t)sizeof(float), OAR_CACHE_LINE);
  return offset;
}

static scratch_layout lay_out_scratch(const oar_attention_kernel *kernel) {
  const oar_attention_shape *shape = &kernel->shape;
  int64_t scores = has_few_queries(shape) ? shape->queries * oar_round_up(shape->keys, BLOCK)
                                          : shape->keys * BLOCK;
  int64_t mask_words = oar_ceil_div(shape->keys, OAR_KEYS_PER_MASK_WORD) * BLOCK;
  int64_t features = oar_max(shape->key_size, shape->value_size);
  int64_t query_floats = BLOCK * padded(features);
  // Each block of queries adds one term to dK and dV.
  bool has_totals = shape->group_size * oar_ceil_div(shape->queries, BLOCK) > OAR_SUM_BLOCK;

  // Only the GEMMs that sum over the keys can have a K that is long enough for carries.
  scratch_layout layout = {
      .end = oar_blocked_gemm_workspace_bytes(shape->keys, (size_t)query_floats * sizeof(float))};
  layout.scores = reserve(&layout, scores);
  layout.score_gradients = reserve(&layout, is_backward(kernel) ? scores : 0);
  layout.bias = reserve(&layout, has_bias(kernel) ? scores : 0);
  layout.dropout_mask = reserve(&layout, has_dropout(kernel) ? mask_words : 0);
  layout.query_rows = reserve(&layout, query_floats);
  layout.key_sums =
      reserve(&layout, is_backward(kernel) ? (has_totals ? 2 : 1) * key_sum_count(shape) : 0);
  layout.widened_rows =
      reserve(&layout, oar_is_half(key_dtype(kernel)) ? shape->keys * features : 0);
  return layout;
}

// ---- A task's matrices --------------------------------------------------------------------------

typedef struct {
  const oar_cpu_job *job;
  const oar_attention_kernel *kernel;
  const oar_task_memory *memory;
  scratch_layout scratch;
  oar_prefetch_stack prefetches;
} attention_task;

static attention_task start_task(const oar_cpu_job *job, const oar_task_memory *memory) {
  const oar_attention_kernel *kernel = &job->kernel->attention;
  return (attention_task){
      .job = job, .kernel = kernel, .memory = memory, .scratch = lay_out_scratch(kernel)};
}

static void *in_scratch(const attention_task *t, size_t offset) {
  return t->memory->scratch + offset;
}

// One head of an input or a result, from some row on.
typedef struct {
  float *data;
  int64_t stride, features;
} head_rows;

static head_rows rows_of(const attention_task *t, const oar_operand *operand, int64_t head,
                         int64_t first_row) {
  const oar_view *view = &operand->view;
  int64_t features = view->shape[view->rank - 1];
  // A single row may have any stride, but BLAS takes none that is shorter than the row.
  int64_t stride = oar_max(view->strides[view->rank - 2], features);
  float *data = oar_task_address(t->memory, operand->buffer);
  return (head_rows){.data = data + oar_head_offset(view, head) + first_row * stride,
                     .stride = stride,
                     .features = features};
}

// Converts the first rows of a head of half keys or values, into scratch memory.
static head_rows widened_rows(const attention_task *t, const oar_operand *operand, int64_t head,
                              int64_t rows) {
  const oar_view *view = &operand->view;
  int64_t features = view->shape[view->rank - 1], stride = view->strides[view->rank - 2];
  const uint16_t *from = oar_task_address(t->memory, operand->buffer);
  from += oar_head_offset(view, head);
  float *to = in_scratch(t, t->scratch.widened_rows);
  oar_cast_microkernel *widen =
      t->job->microkernels->typed->casts[key_dtype(t->kernel)][OAR_FLOAT32];
  for (int64_t row = 0; row < rows; row++)
    widen(to + row * features, from + row * stride, features);
  return (head_rows){.data = to, .stride = features, .features = features};
}

// The rows of an input that go with a range of scores: those of its queries, or of its keys.
static head_rows input_rows(const attention_task *t, oar_attention_input input,
                            oar_score_range range) {
  const oar_operand *operand = &t->kernel->inputs[input];
  if (input != OAR_ATTENTION_K && input != OAR_ATTENTION_V) {
    return rows_of(t, operand, range.head, range.first_query);
  }
  int64_t key_head = range.head / t->kernel->shape.group_size;
  if (oar_is_half(key_dtype(t->kernel))) return widened_rows(t, operand, key_head, range.keys);
  return rows_of(t, operand, key_head, 0);
}

static oar_matrix row_major(const float *data, int64_t stride) {
  return (oar_matrix){.data = data, .row_stride = stride, .column_stride = 1};
}

static oar_matrix column_major(const float *data, int64_t stride) {
  return (oar_matrix){.data = data, .row_stride = 1, .column_stride = stride};
}

// Copies padded rows from scratch memory to one of the kernel's results.
static void copy_out(head_rows to, const float *from, int64_t rows) {
  for (int64_t row = 0; row < rows; row++) {
    memcpy(to.data + row * to.stride, from + row * padded(to.features),
           (size_t)to.features * sizeof *from);
  }
}

// ---- One block of queries -----------------------------------------------------------------------

static oar_score_range block_at(const oar_attention_shape *shape, int64_t head, int64_t first) {
  int64_t queries = oar_min(BLOCK, shape->queries - first);
  int64_t keys = shape->is_causal ? oar_min(first + queries, shape->keys) : shape->keys;
  return (oar_score_range){.head = head, .first_query = first, .queries = queries, .keys = keys};
}

static void multiply(attention_task *t, oar_gemm gemm) {
  oar_blocked_gemm(t->job, OAR_FLOAT32, &gemm, &t->prefetches, t->memory->scratch);
}

// Fills `out`, whose rows are `stride` apart, with the dot products of two inputs' rows.
static void dot_rows(attention_task *t, float *out, int64_t stride, head_rows left, head_rows right,
                     oar_extent extent) {
  multiply(t, (oar_gemm){.out = out,
                         .out_stride = stride,
                         .left = row_major(left.data, left.stride),
                         .right = column_major(right.data, right.stride),
                         .extent = extent,
                         .k = left.features});
}

// Rounds an operand of a GEMM to the half type of mixed precision, if there is one.
static void round_to_precision(const attention_task *t, float *x, int64_t count) {
  oar_dtype half = t->kernel->shape.precision;
  if (half == OAR_ANY_DTYPE || !x) return;
  const oar_typed_microkernels *typed = t->job->microkernels->typed;
  uint16_t halves[1024];
  for (int64_t done = 0; done < count; done += (int64_t)OAR_COUNT(halves)) {
    int64_t length = oar_min(count - done, (int64_t)OAR_COUNT(halves));
    typed->casts[OAR_FLOAT32][half](halves, x + done, length);
    typed->casts[half][OAR_FLOAT32](x + done, halves, length);
  }
}

// Returns a block that has the range's masks, with `width` floats for each key. Its scores are at
// the start of their scratch array.
static oar_score_block masked_block(const attention_task *t, oar_score_range range, int64_t width) {
  const oar_attention_shape *shape = &t->kernel->shape;
  float *bias = has_bias(t->kernel) ? in_scratch(t, t->scratch.bias) : NULL;
  uint32_t *dropout_mask = has_dropout(t->kernel) ? in_scratch(t, t->scratch.dropout_mask) : NULL;
  if (bias) oar_pack_bias(t->job, t->memory, range, bias, width);
  if (dropout_mask) oar_pack_dropout_mask(t->job, t->memory, range, dropout_mask);
  return (oar_score_block){.scores = in_scratch(t, t->scratch.scores),
                           .bias = bias,
                           .dropout_mask = dropout_mask,
                           .keys = range.keys,
                           .diagonal = shape->is_causal ? range.first_query : shape->keys,
                           .scale = shape->scale,
                           .dropout_scale = shape->dropout_scale};
}

// Returns a block with P, and in the backward pass with dS too.
static oar_score_block compute_probabilities(attention_task *t, oar_score_range range) {
  const oar_extent extent = {.rows = range.keys, .columns = range.queries};
  oar_score_block block = masked_block(t, range, BLOCK);
  dot_rows(t, block.scores, BLOCK, input_rows(t, OAR_ATTENTION_K, range),
           input_rows(t, OAR_ATTENTION_Q, range), extent);
  if (is_backward(t->kernel)) {
    block.score_gradients = in_scratch(t, t->scratch.score_gradients);
    dot_rows(t, block.score_gradients, BLOCK, input_rows(t, OAR_ATTENTION_V, range),
             input_rows(t, OAR_ATTENTION_RESULT_GRADIENT, range), extent);
  }
  t->job->microkernels->attention_softmax(&block);
  round_to_precision(t, block.scores, range.keys * BLOCK);
  round_to_precision(t, block.score_gradients, range.keys * BLOCK);
  return block;
}

// Writes weights x input to the range's rows of the kernel's first result, which is O or dQ.
// `weights` is [queries, keys].
static void sum_over_keys(attention_task *t, oar_matrix weights, oar_attention_input input,
                          oar_score_range range) {
  const head_rows rows = input_rows(t, input, range);
  float *sums = in_scratch(t, t->scratch.query_rows);
  multiply(t, (oar_gemm){.out = sums,
                         .out_stride = padded(rows.features),
                         .left = weights,
                         .right = row_major(rows.data, rows.stride),
                         .extent = {.rows = range.queries, .columns = rows.features},
                         .k = range.keys});
  copy_out(rows_of(t, &t->kernel->results[0], range.head, range.first_query), sums, range.queries);
}

// Writes or adds weights x input, which has a row for each key, to `sums`. `weights` is an array of
// the score block.
static void sum_over_queries(attention_task *t, const float *weights, oar_attention_input input,
                             oar_score_range range, float *sums, bool accumulates) {
  const head_rows rows = input_rows(t, input, range);
  multiply(t, (oar_gemm){.out = sums,
                         .out_stride = padded(rows.features),
                         .left = row_major(weights, BLOCK),
                         .right = row_major(rows.data, rows.stride),
                         .extent = {.rows = range.keys, .columns = rows.features},
                         .k = range.queries,
                         .accumulates = accumulates});
}

// ---- Tasks --------------------------------------------------------------------------------------

static void run_forward(const oar_cpu_job *job, int64_t task, const oar_task_memory *memory) {
  attention_task t = start_task(job, memory);
  int64_t blocks = oar_ceil_div(t.kernel->shape.queries, BLOCK);
  const oar_score_range range = block_at(&t.kernel->shape, task / blocks, task % blocks * BLOCK);
  const oar_score_block block = compute_probabilities(&t, range);
  sum_over_keys(&t, column_major(block.scores, BLOCK), OAR_ATTENTION_V, range);
}

// The scores have a row for each query here, so that the softmax is vectorised along the keys.
static void run_few_queries(const oar_cpu_job *job, int64_t task, const oar_task_memory *memory) {
  attention_task t = start_task(job, memory);
  const oar_score_range range = block_at(&t.kernel->shape, task, 0);
  float *scores = in_scratch(&t, t.scratch.scores);
  int64_t stride = oar_round_up(range.keys, BLOCK);
  dot_rows(&t, scores, stride, input_rows(&t, OAR_ATTENTION_Q, range),
           input_rows(&t, OAR_ATTENTION_K, range),
           (oar_extent){.rows = range.queries, .columns = range.keys});
  for (int64_t query = 0; query < range.queries; query++) {
    // The softmax zeroes a row's padding, which takes in the few keys that a causal mask hides.
    int64_t keys = t.kernel->shape.is_causal ? query + 1 : range.keys;
    const oar_score_range one = {.head = task, .first_query = query, .queries = 1, .keys = keys};
    oar_score_block row = masked_block(&t, one, 1);
    row.scores = scores + query * stride;
    job->microkernels->row_softmax(&row);
  }
  round_to_precision(&t, scores, range.queries * stride);
  sum_over_keys(&t, row_major(scores, stride), OAR_ATTENTION_V, range);
}

// Pushes the Q, K and V that a task of the backward pass starts with, or their gradients.
static void push_qkv(attention_task *t, const oar_operand *qkv, int64_t key_head) {
  const int64_t size = sizeof(float);
  for (int part = OAR_ATTENTION_V; part >= OAR_ATTENTION_Q; part--) {
    const oar_view *view = &qkv[part].view;
    int64_t head = part == OAR_ATTENTION_Q ? key_head * t->kernel->shape.group_size : key_head;
    const head_rows rows = rows_of(t, &qkv[part], head, 0);
    oar_push_prefetch(&t->prefetches, rows.data, view->shape[view->rank - 2], rows.features * size,
                      rows.stride * size);
  }
}

static void run_backward(const oar_cpu_job *job, int64_t task, const oar_task_memory *memory) {
  attention_task t = start_task(job, memory);
  const oar_attention_shape *shape = &t.kernel->shape;
  if (task + 1 < job->task_count) {
    // The inputs have left the cache since the forward pass, and the results have never been there.
    push_qkv(&t, t.kernel->results, task + 1);
    push_qkv(&t, t.kernel->inputs, task + 1);
  }
  float *dk = in_scratch(&t, t.scratch.key_sums);
  float *dv = dk + shape->keys * padded(shape->key_size);
  oar_long_sums sums = {.microkernels = job->microkernels,
                        .dtype = OAR_FLOAT32,
                        .count = key_sum_count(shape),
                        .sums = dk,
                        .totals = dk + key_sum_count(shape)};

  // The last block goes first. It sees the most keys, and initialises their rows of dK and dV.
  int64_t last = (shape->queries - 1) / BLOCK * BLOCK;
  bool has_unseen_keys = shape->is_causal && shape->keys > shape->queries;
  if (has_unseen_keys) memset(dk, 0, (size_t)sums.count * sizeof *dk);
  int64_t done = 0;
  for (int64_t head = task * shape->group_size; head < (task + 1) * shape->group_size; head++) {
    for (int64_t first = last; first >= 0; first -= BLOCK, done++) {
      bool accumulates = done > 0;
      if (accumulates && done % OAR_SUM_BLOCK == 0) oar_carry_sums(&sums);
      const oar_score_range range = block_at(shape, head, first);
      const oar_score_block block = compute_probabilities(&t, range);
      sum_over_keys(&t, column_major(block.score_gradients, BLOCK), OAR_ATTENTION_K, range);
      sum_over_queries(&t, block.score_gradients, OAR_ATTENTION_Q, range, dk, accumulates);
      sum_over_queries(&t, block.scores, OAR_ATTENTION_RESULT_GRADIENT, range, dv, accumulates);
    }
  }
  oar_finish_sums(&sums);
  copy_out(rows_of(&t, &t.kernel->results[OAR_ATTENTION_K], task, 0), dk, shape->keys);
  copy_out(rows_of(&t, &t.kernel->results[OAR_ATTENTION_V], task, 0), dv, shape->keys);
}

// ---- Preparation --------------------------------------------------------------------------------

static void prepare_job(oar_cpu_job *job) {
  const oar_op *op = job->kernel->op;
  job->cycles = op->def->flops(op) / FLOPS_PER_CYCLE;
  job->scratch_bytes = lay_out_scratch(&job->kernel->attention).end;
  job->uses_blas = !job->microkernels->gemm;
}

void oar_cpu_prepare_attention(oar_cpu_job *job) {
  const oar_attention_kernel *kernel = &job->kernel->attention;
  prepare_job(job);
  job->run = has_few_queries(&kernel->shape) ? run_few_queries : run_forward;
  job->task_count = kernel->shape.heads * oar_ceil_div(kernel->shape.queries, BLOCK);
}

void oar_cpu_prepare_attention_gradient(oar_cpu_job *job) {
  const oar_attention_shape *shape = &job->kernel->attention.shape;
  prepare_job(job);
  job->run = run_backward;
  job->task_count = shape->heads / shape->group_size;
}
