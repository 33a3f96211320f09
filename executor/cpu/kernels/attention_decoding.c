// Two GEMMs for each head, and between them a softmax for each query.
#include "executor/cpu/kernels/attention_decoding.h"

#include <float.h>
#include <math.h>

#include "executor/cpu/kernels/attention_operands.h"
#include "executor/cpu/kernels/blocked_gemm.h"
#include "executor/cpu/microkernels/attention.h"

enum { BLOCK = OAR_QUERY_BLOCK };

// The offsets of a task's arrays, in bytes. The GEMM's workspace comes before them.
typedef struct {
  size_t scores, result;
  size_t widened_rows;  // The head's keys, or later its values, if those have a half type.
  size_t end;
} scratch_layout;

static oar_dtype key_dtype(const oar_attention_kernel *kernel) {
  return oar_buffer_dtype(kernel->inputs[OAR_ATTENTION_K].buffer);
}

static scratch_layout lay_out_scratch(const oar_attention_kernel *kernel) {
  const oar_attention_shape *shape = &kernel->shape;
  int64_t result = shape->queries * oar_round_up(shape->value_size, OAR_GEMM_ROW_PADDING);
  int64_t widened = shape->keys * oar_max(shape->key_size, shape->value_size);
  scratch_layout layout = {
      .end = oar_blocked_gemm_workspace_bytes(shape->keys, (size_t)result * sizeof(float))};
  layout.scores =
      oar_reserve_floats(&layout.end, shape->queries * oar_round_up(shape->keys, BLOCK));
  layout.result = oar_reserve_floats(&layout.end, result);
  layout.widened_rows =
      oar_reserve_floats(&layout.end, oar_is_half(key_dtype(kernel)) ? widened : 0);
  return layout;
}

// The first rows of the keys or values that go with a head of queries. Those of a half type are
// converted, into `widened`.
static oar_head_rows key_rows(const oar_cpu_job *job, const oar_task_memory *memory,
                              oar_attention_input input, oar_score_range range, float *widened) {
  const oar_attention_kernel *kernel = &job->kernel->attention;
  const oar_operand *operand = &kernel->inputs[input];
  int64_t head = range.head / kernel->shape.group_size;
  if (!oar_is_half(key_dtype(kernel))) return oar_rows_of_head(memory, operand, head, 0);

  const oar_view *view = &operand->view;
  int64_t features = view->shape[view->rank - 1], stride = view->strides[view->rank - 2];
  const uint16_t *from = oar_task_address(memory, operand->buffer);
  from += oar_head_offset(view, head);
  oar_cast_microkernel *widen = job->microkernels->typed->casts[key_dtype(kernel)][OAR_FLOAT32];
  for (int64_t row = 0; row < range.keys; row++) {
    widen(widened + row * features, from + row * stride, features);
  }
  return (oar_head_rows){.data = widened, .stride = features, .features = features};
}

static void scale_block(const oar_attention_microkernels *micro, float *block, int64_t rows,
                        float factor) {
  float factors[BLOCK];
  for (int i = 0; i < BLOCK; i++) factors[i] = factor;
  micro->scale_columns(block, (oar_extent){.rows = rows, .columns = BLOCK}, factors);
}

// Turns one query's scores into probabilities, and pads them with zeros to a multiple of BLOCK. The
// keys are dealt out to the columns of a block, so only the maximum and the sum cross lanes.
static void softmax_row(const oar_cpu_job *job, const oar_task_memory *memory,
                        oar_score_range range, float *scores) {
  const oar_attention_microkernels *micro = job->microkernels->attention;
  int64_t rows = oar_ceil_div(range.keys, BLOCK);
  scale_block(micro, scores, rows, job->kernel->attention.shape.scale);
  oar_read_masks(job, memory, range, scores, 0, true);
  for (int64_t key = range.keys; key < rows * BLOCK; key++) scores[key] = -INFINITY;

  oar_score_tile tile = {.scores = scores, .end_key = rows, .end_column = BLOCK};
  oar_softmax_statistics statistics = {0};
  for (int i = 0; i < BLOCK; i++) statistics.largest[i] = -FLT_MAX;
  micro->find_largest(&tile, &statistics);
  float largest = -FLT_MAX;
  for (int i = 0; i < BLOCK; i++) {
    largest = statistics.largest[i] > largest ? statistics.largest[i] : largest;
  }
  for (int i = 0; i < BLOCK; i++) statistics.largest[i] = largest;

  double sum = 0;
  for (; tile.first_key < rows; tile.first_key = tile.end_key) {
    tile.end_key = oar_min(tile.first_key + OAR_SUM_BLOCK, rows);
    micro->exponentiate(&tile, &statistics);
    for (int i = 0; i < BLOCK; i++) sum += statistics.sums[i];
    memset(statistics.sums, 0, sizeof statistics.sums);
  }
  scale_block(micro, scores, rows, oar_softmax_normalizer((float)sum));
}

static void run_head(const oar_cpu_job *job, int64_t head, const oar_task_memory *memory) {
  const oar_attention_kernel *kernel = &job->kernel->attention;
  const oar_attention_shape *shape = &kernel->shape;
  const scratch_layout layout = lay_out_scratch(kernel);
  float *scores = (float *)(memory->scratch + layout.scores);
  float *widened = (float *)(memory->scratch + layout.widened_rows);
  const oar_score_range all = {.head = head,
                               .queries = shape->queries,
                               .keys = shape->is_causal ? shape->queries : shape->keys};
  int64_t stride = oar_round_up(all.keys, BLOCK);
  oar_prefetch_stack prefetches = {0};

  const oar_head_rows q = oar_rows_of_head(memory, &kernel->inputs[OAR_ATTENTION_Q], head, 0);
  const oar_head_rows k = key_rows(job, memory, OAR_ATTENTION_K, all, widened);
  const oar_gemm dot_products = {.out = scores,
                                 .out_stride = stride,
                                 .left = oar_by_rows(q.data, q.stride),
                                 .right = oar_by_columns(k.data, k.stride),
                                 .extent = {.rows = all.queries, .columns = all.keys},
                                 .k = q.features};
  oar_blocked_gemm(job, OAR_FLOAT32, &dot_products, &prefetches, memory->scratch);

  for (int64_t query = 0; query < all.queries; query++) {
    // A row's padding takes in the few keys that a causal mask hides.
    const oar_score_range one = {.head = head,
                                 .first_query = query,
                                 .queries = 1,
                                 .keys = shape->is_causal ? query + 1 : all.keys};
    softmax_row(job, memory, one, scores + query * stride);
  }
  oar_round_to_precision(job, scores, all.queries * stride);

  const oar_head_rows v = key_rows(job, memory, OAR_ATTENTION_V, all, widened);
  const oar_gemm sums = {.out = memory->scratch + layout.result,
                         .out_stride = oar_round_up(v.features, OAR_GEMM_ROW_PADDING),
                         .left = oar_by_rows(scores, stride),
                         .right = oar_by_rows(v.data, v.stride),
                         .extent = {.rows = all.queries, .columns = v.features},
                         .k = all.keys};
  oar_blocked_gemm(job, OAR_FLOAT32, &sums, &prefetches, memory->scratch);
  const oar_head_rows result = oar_rows_of_head(memory, &kernel->results[0], head, 0);
  job->microkernels->attention->copy(result.data, result.stride, sums.out, sums.out_stride,
                                     sums.extent, false);
}

void oar_cpu_prepare_attention_decoding(oar_cpu_job *job) {
  job->run = run_head;
  job->task_count = job->kernel->attention.shape.heads;
  job->scratch_bytes = lay_out_scratch(&job->kernel->attention).end;
  job->uses_blas = !job->microkernels->gemm;
}
