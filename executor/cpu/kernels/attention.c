// Attention, a head and a block of queries at a time.
//
// A block's scores lie with a row for each key, so that softmax works down the columns and no
// vector is ever folded. Keys that a causal block cannot see are left out. The gradient computes
// the probabilities again, which costs less than storing them.
#include "executor/cpu/kernels/job.h"
#include "executor/cpu/kernels/long_sums.h"

enum { BLOCK = OAR_QUERY_BLOCK };

// What a task works with. Its matrices have a row for each time.
typedef struct {
  const oar_cpu_job *job;
  const oar_attention_shape *shape;
  oar_matrix q, k, v, g;
  const float *mask;
  const uint8_t *kept;
  char *workspace;
  oar_prefetch_stack *ahead;
  float *bias, *sums;
  float *key_sums, *value_sums;  // Side by side, and followed by the totals of both.
  uint8_t *kept_words;
  oar_score_block block;
} head;

static int64_t padded_features(const oar_attention_shape *shape) {
  return oar_round_up(shape->head_size, OAR_GEMM_ROW_PADDING);
}

static int64_t block_floats(const oar_attention_shape *shape) {
  return oar_round_up(shape->length, 4) * BLOCK;
}

// Only the products that mix rows can be deep.
static size_t workspace_bytes(const oar_attention_shape *shape) {
  return oar_blocked_gemm_workspace_bytes(shape->length,
                                          (size_t)(BLOCK * padded_features(shape)) * sizeof(float));
}

// A block of queries adds one term to each key's sums.
static bool has_long_key_sums(const oar_attention_shape *shape) {
  return shape->length > (int64_t)OAR_SUM_BLOCK * BLOCK;
}

static oar_matrix from_row(oar_matrix m, int64_t row) {
  return (oar_matrix){(const float *)m.data + row * m.row_stride, m.row_stride, m.column_stride};
}

static oar_matrix transposed(oar_matrix m) {
  return (oar_matrix){m.data, m.column_stride, m.row_stride};
}

static void multiply(const head *h, oar_gemm product) {
  oar_blocked_gemm(h->job, OAR_FLOAT32, &product, h->ahead, h->workspace);
}

static void copy_out(const head *h, float *to, int64_t stride, const float *from, int64_t rows) {
  for (int64_t row = 0; row < rows; row++) {
    memcpy(to + row * stride, from + row * padded_features(h->shape),
           (size_t)h->shape->head_size * sizeof *to);
  }
}

static void lay_out_mask(const head *h, int64_t first, oar_extent extent) {
  const int64_t *strides = h->shape->mask.strides + h->shape->mask.rank - 2;
  for (int64_t query = 0; query < extent.columns; query++) {
    const float *from = h->mask + (first + query) * strides[0];
    for (int64_t key = 0; key < extent.rows; key++) {
      h->bias[key * BLOCK + query] = from[key * strides[1]];
    }
  }
}

static void lay_out_kept(const head *h, int64_t first, oar_extent extent) {
  const int64_t *strides = h->shape->dropout_mask.strides + h->shape->dropout_mask.rank - 2;
  for (int64_t query = 0; query < extent.columns; query++) {
    const uint8_t *from = h->kept + (first + query) * strides[0];
    uint8_t *to = h->kept_words + 4 * query;
    int64_t key = 0;
    for (; strides[1] == 1 && key + 4 <= extent.rows; key += 4) {
      memcpy(to + key * BLOCK, from + key, 4);
    }
    for (; key < extent.rows; key++) to[(key - key % 4) * BLOCK + key % 4] = from[key * strides[1]];
  }
}

// Fills in the block for the queries from `first` on, and returns its [keys, queries].
static oar_extent attention_softmax(head *h, int64_t first) {
  const oar_attention_shape *shape = h->shape;
  int64_t queries = oar_min(BLOCK, shape->length - first);
  oar_extent extent = {shape->is_causal ? first + queries : shape->length, queries};
  multiply(h, (oar_gemm){h->block.scores, BLOCK, h->k, transposed(from_row(h->q, first)), extent,
                         shape->head_size});
  if (h->block.slopes) {
    multiply(h, (oar_gemm){h->block.slopes, BLOCK, h->v, transposed(from_row(h->g, first)), extent,
                           shape->head_size});
  }
  if (h->mask) lay_out_mask(h, first, extent);
  if (h->kept) lay_out_kept(h, first, extent);
  h->block.keys = extent.rows;
  h->block.diagonal = shape->is_causal ? first : shape->length;
  h->job->loops->attention_softmax(&h->block);
  return extent;
}

// For each query, the rows of `rows` added up with the block's `weights`.
static void mix_rows(const head *h, const float *weights, oar_extent block, oar_matrix rows,
                     float *to, int64_t stride) {
  multiply(h, (oar_gemm){h->sums,
                         padded_features(h->shape),
                         {weights, 1, BLOCK},
                         rows,
                         {block.columns, h->shape->head_size},
                         block.rows});
  copy_out(h, to, stride, h->sums, block.columns);
}

// The same for each key, on top of earlier blocks' sums.
static void add_to_keys(const head *h, const float *weights, oar_extent block, oar_matrix rows,
                        float *sums, bool accumulates) {
  multiply(h, (oar_gemm){sums,
                         padded_features(h->shape),
                         {weights, BLOCK, 1},
                         rows,
                         {block.rows, h->shape->head_size},
                         block.columns,
                         accumulates});
}

// Where head `index` starts in a tensor of [sequences, time, parts, heads, features].
static int64_t start_of(const oar_attention_shape *shape, int64_t index, int64_t parts) {
  int64_t sequence = index / shape->heads;
  return (sequence * shape->length * parts * shape->heads + index % shape->heads) *
         shape->head_size;
}

static head head_of(const oar_cpu_job *job, const oar_task_memory *memory, int64_t index,
                    oar_prefetch_stack *ahead) {
  const oar_attention_shape *shape = &job->kernel->attention.shape;
  const oar_attention_kernel *kernel = &job->kernel->attention;
  int64_t width = shape->heads * shape->head_size,
          first_score = index * shape->length * shape->length;
  const float *qkv = oar_task_address(memory, kernel->qkv);
  qkv += start_of(shape, index, 3);
  head h = {job,
            shape,
            {qkv, 3 * width, 1},
            {qkv + width, 3 * width, 1},
            {qkv + 2 * width, 3 * width, 1},
            .workspace = memory->scratch,
            .ahead = ahead};
  h.block = (oar_score_block){.scores = (float *)(memory->scratch + workspace_bytes(shape)),
                              .scale = shape->scale,
                              .gain = shape->dropout_scale};
  float *slopes = h.block.scores + block_floats(shape);
  h.bias = slopes + block_floats(shape);
  h.kept_words = (uint8_t *)(h.bias + block_floats(shape));
  h.sums = (float *)(h.kept_words + block_floats(shape));
  h.key_sums = h.sums + BLOCK * padded_features(shape);
  h.value_sums = h.key_sums + shape->length * padded_features(shape);
  if (shape->mask.rank) {
    h.mask = oar_task_address(memory, kernel->mask);
    h.mask += oar_view_locate(&shape->mask, first_score);
    h.block.bias = h.bias;
  }
  if (shape->dropout_mask.rank) {
    h.kept = oar_task_address(memory, kernel->dropout_mask);
    h.kept += oar_view_locate(&shape->dropout_mask, first_score);
    h.block.kept = h.kept_words;
  }
  if (kernel->gradient) {
    const float *g = oar_task_address(memory, kernel->gradient);
    h.g = (oar_matrix){g + start_of(shape, index, 1), width, 1};
    h.block.slopes = slopes;
  }
  return h;
}

// A task for each block of queries.
static void attend(const oar_cpu_job *job, int64_t task, const oar_task_memory *memory) {
  const oar_attention_shape *shape = &job->kernel->attention.shape;
  int64_t blocks = oar_ceil_div(shape->length, BLOCK), width = shape->heads * shape->head_size;
  int64_t first = task % blocks * BLOCK;
  oar_prefetch_stack ahead = {0};
  head h = head_of(job, memory, task / blocks, &ahead);
  float *result = oar_task_address(memory, job->kernel->attention.result);
  result += start_of(shape, task / blocks, 1) + first * width;
  mix_rows(&h, h.block.scores, attention_softmax(&h, first), h.v, result, width);
}

// The forward pass's tensors have long left the cache, and the result has never been in it.
static void look_ahead_at_head(const oar_cpu_job *job, const oar_task_memory *memory, int64_t index,
                               oar_prefetch_stack *ahead) {
  const oar_attention_shape *shape = &job->kernel->attention.shape;
  const int64_t size = sizeof(float), stride = shape->heads * shape->head_size * size;
  const oar_buffer *packed[] = {job->kernel->attention.result, job->kernel->attention.qkv};
  for (size_t i = 0; i < 2; i++) {
    const float *start =
        (const float *)oar_task_address(memory, packed[i]) + start_of(shape, index, 3);
    oar_push_prefetch(ahead, start, (oar_extent){3 * shape->length, shape->head_size * size},
                      stride);
  }
}

// A task for each head. The last block, which sees every key, goes first.
static void attend_backward(const oar_cpu_job *job, int64_t task, const oar_task_memory *memory) {
  const oar_attention_shape *shape = &job->kernel->attention.shape;
  int64_t width = shape->heads * shape->head_size, last = (shape->length - 1) / BLOCK * BLOCK;
  oar_prefetch_stack ahead = {0};
  if (task + 1 < job->task_count) look_ahead_at_head(job, memory, task + 1, &ahead);
  head h = head_of(job, memory, task, &ahead);
  float *dq =
      (float *)oar_task_address(memory, job->kernel->attention.result) + start_of(shape, task, 3);
  int64_t count = 2 * shape->length * padded_features(shape);
  oar_long_sums sums = {.loops = job->loops,
                        .dtype = OAR_FLOAT32,
                        .count = count,
                        .sums = h.key_sums,
                        .totals = h.key_sums + count};
  for (int64_t first = last, terms = 0; first >= 0; first -= BLOCK, terms++) {
    if (terms && terms % OAR_SUM_BLOCK == 0) oar_carry_sums(&sums);
    oar_extent block = attention_softmax(&h, first);
    mix_rows(&h, h.block.slopes, block, h.k, dq + first * 3 * width, 3 * width);
    add_to_keys(&h, h.block.slopes, block, from_row(h.q, first), h.key_sums, first < last);
    add_to_keys(&h, h.block.scores, block, from_row(h.g, first), h.value_sums, first < last);
  }
  oar_finish_sums(&sums);
  copy_out(&h, dq + width, 3 * width, h.key_sums, shape->length);
  copy_out(&h, dq + 2 * width, 3 * width, h.value_sums, shape->length);
}

// `key_sum_count` is how many [time, features] sums a task keeps.
static void prepare_either(oar_cpu_job *job, int64_t key_sum_count) {
  const oar_attention_shape *shape = &job->kernel->attention.shape;
  job->cycles = oar_attention_flops(job->kernel->op) / 16;
  job->uses_blas = !job->loops->multiply;
  int64_t sums = (BLOCK + key_sum_count * shape->length) * padded_features(shape);
  job->scratch_bytes = workspace_bytes(shape) + (size_t)block_floats(shape) +
                       (size_t)(3 * block_floats(shape) + sums) * sizeof(float);
}

void oar_cpu_prepare_attention(oar_cpu_job *job) {
  const oar_attention_shape *shape = &job->kernel->attention.shape;
  job->run = attend;
  job->task_count = shape->batch * shape->heads * oar_ceil_div(shape->length, BLOCK);
  prepare_either(job, 2);
}

void oar_cpu_prepare_attention_gradient(oar_cpu_job *job) {
  const oar_attention_shape *shape = &job->kernel->attention.shape;
  job->run = attend_backward;
  job->task_count = shape->batch * shape->heads;
  prepare_either(job, has_long_key_sums(shape) ? 4 : 2);
}
