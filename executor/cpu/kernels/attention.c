// The tasks of fused attention and its gradient. attention.h has the formulas.
#include "executor/cpu/kernels/attention.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "executor/cpu/kernels/attention_decoding.h"
#include "executor/cpu/kernels/attention_operands.h"
#include "executor/cpu/kernels/long_sums.h"
#include "executor/cpu/microkernels/attention.h"

enum {
  BLOCK = OAR_QUERY_BLOCK,
  GROUP = OAR_COLUMN_GROUP,
  TILE_KEYS = 64,
  MAX_PREFETCHED_FLOATS = 1 << 16,  // Of one operand. More would not wait in the L2 cache.
  // The forward pass is cut into about this many tasks, if each then has enough blocks to repay
  // packing the keys and values.
  FORWARD_TASKS = 16,
  FEWEST_FORWARD_BLOCKS = 4,
  FLOPS_PER_CYCLE = 32,  // For the estimate of the job's time.
};

// Adding a finite score of any ordinary size to a mask's term below this leaves the term as it is.
#define ABSORBING_TERM (-1e38F)
// The exponential of anything below this is 0.
#define VANISHING_EXPONENT (-104.0F)

// ---- Scratch memory -----------------------------------------------------------------------------

// The offsets of a task's arrays, in bytes.
typedef struct {
  size_t keys, values;  // The head's K and V, in dense rows.
  size_t key_sums;      // dK and then dV, with padded rows, and the totals of their long sums.
  // These belong to the current block of queries.
  size_t scores, score_gradients, dropout_mask;
  size_t is_live;  // A bool for each group of keys: whether a tile that starts there matters.
  size_t mask_rows;
  size_t query_columns, gradient_columns;  // Q' times the scale, and dO'.
  size_t query_rows, gradient_rows;        // Q and dO, with padded rows.
  size_t query_sums;                       // O' or dQ', and the totals of their long sums.
  size_t end;
} scratch_layout;

static int64_t padded(int64_t features) { return oar_round_up(features, GROUP); }

static bool is_backward(const oar_attention_kernel *kernel) {
  return kernel->inputs[OAR_ATTENTION_RESULT_GRADIENT].buffer;
}

static bool has_mask(const oar_attention_kernel *kernel) {
  return kernel->inputs[OAR_ATTENTION_MASK].buffer;
}

static bool has_dropout(const oar_attention_kernel *kernel) {
  return kernel->inputs[OAR_ATTENTION_KEPT].buffer ||
         kernel->inputs[OAR_ATTENTION_RANDOM_KEY].buffer;
}

static int64_t key_sum_count(const oar_attention_shape *shape) {
  return shape->keys * (padded(shape->key_size) + padded(shape->value_size));
}

// The blocks of queries that attend to one head of keys.
static int64_t block_count(const oar_attention_shape *shape) {
  return shape->group_size * oar_ceil_div(shape->queries, BLOCK);
}

static scratch_layout lay_out_scratch(const oar_attention_kernel *kernel) {
  const oar_attention_shape *shape = &kernel->shape;
  int64_t backward = is_backward(kernel) ? 1 : 0, keys = shape->keys;
  int64_t key_sums = (block_count(shape) > OAR_SUM_BLOCK ? 2 : 1) * key_sum_count(shape);
  int64_t mask_words = oar_ceil_div(keys, OAR_KEYS_PER_MASK_WORD) * BLOCK;
  scratch_layout at = {0};
  size_t *end = &at.end;
  at.keys = oar_reserve_floats(end, keys * shape->key_size);
  at.values = oar_reserve_floats(end, keys * shape->value_size);
  at.key_sums = oar_reserve_floats(end, backward * key_sums);
  at.scores = oar_reserve_floats(end, keys * BLOCK);
  at.score_gradients = oar_reserve_floats(end, backward * keys * BLOCK);
  at.dropout_mask = oar_reserve_floats(end, has_dropout(kernel) ? mask_words : 0);
  at.is_live = oar_reserve_floats(end, oar_ceil_div(keys, GROUP * (int64_t)sizeof(float)));
  at.mask_rows = oar_reserve_floats(end, has_mask(kernel) ? BLOCK * TILE_KEYS : 0);
  at.query_columns = oar_reserve_floats(end, shape->key_size * BLOCK);
  at.gradient_columns = oar_reserve_floats(end, backward * shape->value_size * BLOCK);
  at.query_rows = oar_reserve_floats(end, backward * BLOCK * padded(shape->key_size));
  at.gradient_rows = oar_reserve_floats(end, backward * BLOCK * padded(shape->value_size));
  at.query_sums = oar_reserve_floats(end, 2 * oar_max(shape->key_size, shape->value_size) * BLOCK);
  return at;
}

// ---- A task and its current block ---------------------------------------------------------------

typedef struct {
  const oar_cpu_job *job;
  const oar_attention_kernel *kernel;
  const oar_attention_shape *shape;
  const oar_attention_microkernels *micro;
  const oar_task_memory *memory;
  scratch_layout scratch;
  oar_prefetch_list prefetches;
  int64_t index, key_head, part,
      parts;  // The task takes one part of the blocks of one head of keys.

  oar_score_range block;
  bool is_masked;  // Whether the block needs the kernel's masks.
  oar_softmax_statistics statistics;
} attention_task;

static float *in_scratch(const attention_task *t, size_t offset) {
  return (float *)(t->memory->scratch + offset);
}

// A block's rows of an input that has a row for each query.
static oar_head_rows query_rows(const attention_task *t, oar_attention_input input,
                                oar_score_range block) {
  return oar_rows_of_head(t->memory, &t->kernel->inputs[input], block.head, block.first_query);
}

// The task's part of a result, from some row on.
static oar_head_rows result_rows(const attention_task *t, int result, int64_t head, int64_t row) {
  oar_head_rows rows = oar_rows_of_head(t->memory, &t->kernel->results[result], head, row);
  rows.data += t->part * t->shape->part_strides[result];
  return rows;
}

static void multiply(attention_task *t, oar_gemm gemm) {
  t->micro->multiply(&gemm, &t->prefetches);
}

static oar_score_range block_at(const oar_attention_shape *shape, int64_t key_head,
                                int64_t number) {
  int64_t first = number / shape->group_size * BLOCK;
  int64_t queries = oar_min(BLOCK, shape->queries - first);
  return (oar_score_range){
      .head = key_head * shape->group_size + number % shape->group_size,
      .first_query = first,
      .queries = queries,
      .keys = shape->is_causal ? oar_min(first + queries, shape->keys) : shape->keys,
      .is_causal = shape->is_causal};
}

// The number of a part's first block from `number` on, or else the count of blocks. The blocks are
// dealt to the parts back and forth, which evens out the work under a causal mask.
static int64_t next_block(const attention_task *t, int64_t part, int64_t number) {
  for (; number < block_count(t->shape); number++) {
    int64_t place = (block_count(t->shape) - 1 - number) % (2 * t->parts);
    if (oar_min(place, 2 * t->parts - 1 - place) == part) break;
  }
  return number;
}

// ---- Tiles --------------------------------------------------------------------------------------

static bool is_on_diagonal(const attention_task *t, const oar_score_tile *tile) {
  return t->block.is_causal && tile->first_key >= t->block.first_query;
}

// The tile of the block that starts at a key. The tiles along a causal mask's diagonal are a
// staircase, each of whose steps leaves out a group of queries.
static oar_score_tile tile_at(const attention_task *t, int64_t key) {
  oar_score_tile tile = {
      .scores = in_scratch(t, t->scratch.scores),
      .gradients = is_backward(t->kernel) ? in_scratch(t, t->scratch.score_gradients) : NULL,
      .dropout_mask =
          has_dropout(t->kernel) ? (uint32_t *)in_scratch(t, t->scratch.dropout_mask) : NULL,
      .dropout_scale = t->shape->dropout_scale,
      .first_key = key,
      .end_column = padded(t->block.queries)};
  bool is_step = is_on_diagonal(t, &tile);
  tile.end_key = oar_min(key + (is_step ? GROUP : TILE_KEYS), t->block.keys);
  tile.first_column = is_step ? key - t->block.first_query : 0;
  return tile;
}

#define EACH_TILE(tile, t)                                                      \
  for (oar_score_tile tile = tile_at(t, 0); (tile).first_key < (t)->block.keys; \
       (tile) = tile_at(t, (tile).end_key))

static oar_extent extent_of(const oar_score_tile *tile) {
  return (oar_extent){.rows = tile->end_key - tile->first_key,
                      .columns = tile->end_column - tile->first_column};
}

// Where the tile starts in an array that is laid out as the scores.
static float *corner_of(const oar_score_tile *tile, float *array) {
  return array + tile->first_key * BLOCK + tile->first_column;
}

static bool *is_live(const attention_task *t, const oar_score_tile *tile) {
  return (bool *)in_scratch(t, t->scratch.is_live) + tile->first_key / GROUP;
}

// Writes or adds to a tile of `out` the dot products of K's or V's rows with some columns.
static void dot_products(attention_task *t, const oar_score_tile *tile, float *out, size_t rows,
                         size_t columns, int64_t features, bool accumulates) {
  multiply(
      t, (oar_gemm){.out = corner_of(tile, out),
                    .out_stride = BLOCK,
                    .left = oar_by_rows(in_scratch(t, rows) + tile->first_key * features, features),
                    .right = oar_by_rows(in_scratch(t, columns) + tile->first_column, BLOCK),
                    .extent = extent_of(tile),
                    .k = features,
                    .accumulates = accumulates});
}

// ---- Softmax ------------------------------------------------------------------------------------

static void fill(float *columns, float x) {
  for (int i = 0; i < BLOCK; i++) columns[i] = x;
}

// Starts a tile's scores as the sum of the masks. The columns beyond the last query see no key.
static void load_masks(const attention_task *t, const oar_score_tile *tile) {
  const oar_operand *masks = &t->kernel->inputs[OAR_ATTENTION_MASK];
  bool has_rows = false;  // A padding mask is the same for all queries, so one row serves them.
  for (int i = 0; i < OAR_ATTENTION_MASK_COUNT && masks[i].buffer; i++) {
    has_rows |= masks[i].view.strides[masks[i].view.rank - 2] != 0;
  }
  const oar_extent extent = {.rows = t->block.queries - tile->first_column,
                             .columns = tile->end_key - tile->first_key};
  const oar_score_range range = {.head = t->block.head,
                                 .first_query = t->block.first_query + tile->first_column,
                                 .queries = has_rows ? extent.rows : 1,
                                 .first_key = tile->first_key,
                                 .keys = extent.columns};
  float *rows = in_scratch(t, t->scratch.mask_rows);
  oar_read_masks(t->job, t->memory, range, rows, TILE_KEYS, false);
  t->micro->transpose_in(corner_of(tile, tile->scores), rows, has_rows ? TILE_KEYS : 0, extent,
                         -INFINITY);
}

// Computes the block's scaled and masked scores, and finds each query's largest.
static void compute_scores(attention_task *t) {
  const oar_head_rows q = query_rows(t, OAR_ATTENTION_Q, t->block);
  float *columns = in_scratch(t, t->scratch.query_columns);
  float scales[BLOCK], absorbing[BLOCK];
  fill(scales, t->shape->scale);
  fill(absorbing, ABSORBING_TERM);
  t->micro->transpose_in(columns, q.data, q.stride, (oar_extent){t->block.queries, q.features}, 0);
  t->micro->scale_columns(columns, (oar_extent){q.features, padded(t->block.queries)}, scales);

  // For a query that sees no key the largest stays finite, so that subtracting it makes no NaN.
  t->statistics = (oar_softmax_statistics){0};
  fill(t->statistics.largest, -FLT_MAX);
  EACH_TILE(tile, t) {
    if (t->is_masked) load_masks(t, &tile);
    if (!t->is_masked || !t->micro->is_below(&tile, absorbing)) {
      dot_products(t, &tile, tile.scores, t->scratch.keys, t->scratch.query_columns, q.features,
                   t->is_masked);
    }
    if (is_on_diagonal(t, &tile)) t->micro->mask_diagonal(&tile);
    t->micro->find_largest(&tile, &t->statistics);
  }
}

// The sums of an array that each tile adds one term to.
typedef struct {
  oar_long_sums sums;
  int64_t terms;
} tile_sums;

static tile_sums start_sums(const attention_task *t, float *sums, float *totals, int64_t count) {
  memset(sums, 0, (size_t)count * sizeof *sums);
  return (tile_sums){.sums = {.microkernels = t->job->microkernels,
                              .dtype = OAR_FLOAT32,
                              .count = count,
                              .sums = sums,
                              .totals = totals}};
}

static void count_term(tile_sums *s, int64_t terms_between_carries) {
  if (s->terms && s->terms % terms_between_carries == 0) oar_carry_sums(&s->sums);
  s->terms++;
}

// Replaces the scores by their exponentials, and the sums of those by their reciprocals. In the
// backward pass it computes dP too. A tile whose exponentials a mask makes all 0 is left out, here
// and from then on.
static void compute_exponentials(attention_task *t) {
  float vanishing[BLOCK], totals[2 * BLOCK];
  for (int i = 0; i < BLOCK; i++) vanishing[i] = t->statistics.largest[i] + VANISHING_EXPONENT;
  if (has_dropout(t->kernel)) {
    uint32_t *bits = (uint32_t *)in_scratch(t, t->scratch.dropout_mask);
    oar_pack_dropout_mask(t->job, t->memory, t->block, bits);
  }
  _Static_assert(offsetof(oar_softmax_statistics, weighted_sums) ==
                     offsetof(oar_softmax_statistics, sums) + BLOCK * sizeof(float),
                 "both kinds of sums are carried as one array");
  float *both = (float *)((char *)&t->statistics + offsetof(oar_softmax_statistics, sums));
  tile_sums sums = start_sums(t, both, totals, OAR_COUNT(totals));
  EACH_TILE(tile, t) {
    *is_live(t, &tile) = !t->is_masked || !t->micro->is_below(&tile, vanishing);
    if (!*is_live(t, &tile)) continue;
    if (tile.gradients) {
      dot_products(t, &tile, tile.gradients, t->scratch.values, t->scratch.gradient_columns,
                   t->shape->value_size, false);
    }
    count_term(&sums, OAR_K_BLOCKS_BETWEEN_CARRIES);
    t->micro->exponentiate(&tile, &t->statistics);
  }
  oar_finish_sums(&sums.sums);
  for (int i = 0; i < BLOCK; i++) {
    t->statistics.sums[i] = oar_softmax_normalizer(t->statistics.sums[i]);
  }
}

// ---- Sums over the keys and over the queries ----------------------------------------------------

static tile_sums start_query_sums(const attention_task *t, int64_t features) {
  float *sums = in_scratch(t, t->scratch.query_sums);
  return start_sums(t, sums, sums + features * BLOCK, features * BLOCK);
}

// Adds K' or V' times a tile of `weights` to dQ' or O'.
static void sum_over_keys(attention_task *t, const oar_score_tile *tile, float *weights,
                          size_t rows, tile_sums *sums) {
  const oar_extent extent = extent_of(tile);
  int64_t features = sums->sums.count / BLOCK;
  count_term(sums, OAR_K_BLOCKS_BETWEEN_CARRIES);
  multiply(t, (oar_gemm){.out = (float *)sums->sums.sums + tile->first_column,
                         .out_stride = BLOCK,
                         .left = oar_by_columns(in_scratch(t, rows) + tile->first_key * features,
                                                features),
                         .right = oar_by_rows(corner_of(tile, weights), BLOCK),
                         .extent = {.rows = features, .columns = extent.columns},
                         .k = extent.rows,
                         .accumulates = true});
}

// Adds a tile of `weights` times Q or dO to dK or dV, whose rows have `width` floats.
static void sum_over_queries(attention_task *t, const oar_score_tile *tile, float *weights,
                             size_t rows, float *sums, int64_t width) {
  multiply(t,
           (oar_gemm){.out = sums + tile->first_key * width,
                      .out_stride = width,
                      .left = oar_by_rows(corner_of(tile, weights), BLOCK),
                      .right = oar_by_rows(in_scratch(t, rows) + tile->first_column * width, width),
                      .extent = {.rows = extent_of(tile).rows, .columns = width},
                      .k = t->block.queries - tile->first_column,
                      .accumulates = true});
}

// Writes O' or dQ' to the block's rows of the kernel's first result.
static void store_query_sums(const attention_task *t, const tile_sums *sums) {
  const oar_head_rows to = result_rows(t, 0, t->block.head, t->block.first_query);
  t->micro->transpose_out(to.data, to.stride, sums->sums.sums,
                          (oar_extent){t->block.queries, to.features});
}

static void round_tile(const attention_task *t, const oar_score_tile *tile, float *array) {
  oar_round_to_precision(t->job, array + tile->first_key * BLOCK, extent_of(tile).rows * BLOCK);
}

// ---- Blocks -------------------------------------------------------------------------------------

// It is cheaper to normalise O than P, but mixed precision must round P as it is in the end.
static void attend(attention_task *t) {
  compute_scores(t);
  compute_exponentials(t);
  float *factors = t->statistics.sums;
  for (int i = 0; has_dropout(t->kernel) && i < BLOCK; i++) factors[i] *= t->shape->dropout_scale;

  bool rounds = t->shape->precision != OAR_ANY_DTYPE;
  tile_sums result = start_query_sums(t, t->shape->value_size);
  EACH_TILE(tile, t) {
    if (!*is_live(t, &tile)) continue;
    if (rounds) {
      t->micro->scale_columns(corner_of(&tile, tile.scores), extent_of(&tile),
                              factors + tile.first_column);
      round_tile(t, &tile, tile.scores);
    }
    sum_over_keys(t, &tile, tile.scores, t->scratch.values, &result);
  }
  oar_finish_sums(&result.sums);
  const oar_extent extent = {.rows = t->shape->value_size, .columns = padded(t->block.queries)};
  if (!rounds) t->micro->scale_columns(result.sums.sums, extent, factors);
  store_query_sums(t, &result);
}

static void differentiate(attention_task *t, float *dk, float *dv) {
  const oar_head_rows q = query_rows(t, OAR_ATTENTION_Q, t->block);
  const oar_head_rows g = query_rows(t, OAR_ATTENTION_RESULT_GRADIENT, t->block);
  const oar_extent q_extent = {t->block.queries, q.features};
  const oar_extent g_extent = {t->block.queries, g.features};
  float *q_rows = in_scratch(t, t->scratch.query_rows);
  float *g_rows = in_scratch(t, t->scratch.gradient_rows);
  t->micro->copy(q_rows, padded(q.features), q.data, q.stride, q_extent, true);
  t->micro->copy(g_rows, padded(g.features), g.data, g.stride, g_extent, true);
  t->micro->transpose_in(in_scratch(t, t->scratch.gradient_columns), g_rows, padded(g.features),
                         g_extent, 0);
  compute_scores(t);
  compute_exponentials(t);

  tile_sums dq = start_query_sums(t, q.features);
  EACH_TILE(tile, t) {
    if (!*is_live(t, &tile)) continue;
    t->micro->differentiate(&tile, &t->statistics, t->shape->scale);
    round_tile(t, &tile, tile.scores);
    round_tile(t, &tile, tile.gradients);
    sum_over_queries(t, &tile, tile.scores, t->scratch.gradient_rows, dv, padded(g.features));
    sum_over_queries(t, &tile, tile.gradients, t->scratch.query_rows, dk, padded(q.features));
    sum_over_keys(t, &tile, tile.gradients, t->scratch.keys, &dq);
  }
  oar_finish_sums(&dq.sums);
  store_query_sums(t, &dq);
}

// ---- Tasks --------------------------------------------------------------------------------------

static void prefetch(attention_task *t, oar_head_rows from, int64_t rows) {
  oar_prefetch_list *list = &t->prefetches;
  uintptr_t stride = (uintptr_t)from.stride * sizeof(float);
  uintptr_t span = (uintptr_t)oar_min(rows, MAX_PREFETCHED_FLOATS / from.features) * stride;
  uintptr_t start = (uintptr_t)from.data, end = (uintptr_t)(from.data + from.features);
  for (; start < end && list->count < (int)OAR_COUNT(list->strips); start += OAR_STRIP_BYTES) {
    list->strips[list->count++] =
        (oar_prefetch_strip){.next = start, .end = start + span, .stride = stride};
  }
}

// Moves to a block, and lists the memory that comes next: the block's result, and the next block's
// inputs. After the last block come the task's other results, and the inputs of the next task,
// which this thread is likely to take.
static void start_block(attention_task *t, int64_t number) {
  const oar_attention_shape *shape = t->shape;
  t->block = block_at(shape, t->key_head, number);
  t->is_masked = has_mask(t->kernel) && !oar_narrow_to_mask(t->job, t->memory, &t->block);
  t->prefetches.next = t->prefetches.count = 0;
  prefetch(t, result_rows(t, 0, t->block.head, t->block.first_query), t->block.queries);

  int64_t key_head = t->key_head, next = next_block(t, t->part, number + 1);
  if (next == block_count(shape)) {
    for (int i = OAR_ATTENTION_K; is_backward(t->kernel) && i <= OAR_ATTENTION_V; i++) {
      prefetch(t, result_rows(t, i, key_head, 0), shape->keys);
    }
    if (t->index + 1 == t->job->task_count) return;
    key_head = (t->index + 1) / t->parts;
    next = next_block(t, (t->index + 1) % t->parts, 0);
    for (int i = OAR_ATTENTION_K; i <= OAR_ATTENTION_V; i++) {
      prefetch(t, oar_rows_of_head(t->memory, &t->kernel->inputs[i], key_head, 0), shape->keys);
    }
  }
  const oar_score_range block = block_at(shape, key_head, next);
  prefetch(t, query_rows(t, OAR_ATTENTION_Q, block), block.queries);
  if (!is_backward(t->kernel)) return;
  prefetch(t, query_rows(t, OAR_ATTENTION_RESULT_GRADIENT, block), block.queries);
}

#define EACH_BLOCK(number, t)                                                            \
  for (int64_t number = next_block(t, (t)->part, 0); (number) < block_count((t)->shape); \
       (number) = next_block(t, (t)->part, (number) + 1))

// The rows of a head lie far apart, where they would evict each other from the caches.
static void pack_keys(const attention_task *t, oar_attention_input input, size_t to) {
  const oar_head_rows from = oar_rows_of_head(t->memory, &t->kernel->inputs[input], t->key_head, 0);
  t->micro->copy(in_scratch(t, to), from.features, from.data, from.stride,
                 (oar_extent){t->shape->keys, from.features}, false);
}

static void start_task(attention_task *t, const oar_cpu_job *job, int64_t task,
                       const oar_task_memory *memory) {
  t->job = job;
  t->kernel = &job->kernel->attention;
  t->shape = &t->kernel->shape;
  t->micro = job->microkernels->attention;
  t->memory = memory;
  t->scratch = lay_out_scratch(t->kernel);
  t->parts = job->task_count / (t->shape->heads / t->shape->group_size);
  t->index = task;
  t->key_head = task / t->parts;
  t->part = task % t->parts;
  pack_keys(t, OAR_ATTENTION_K, t->scratch.keys);
  pack_keys(t, OAR_ATTENTION_V, t->scratch.values);
}

static void run_forward(const oar_cpu_job *job, int64_t task, const oar_task_memory *memory) {
  attention_task t;
  start_task(&t, job, task, memory);
  EACH_BLOCK(number, &t) {
    start_block(&t, number);
    attend(&t);
  }
}

static void store_key_sums(const attention_task *t, oar_attention_input input, const float *sums) {
  const oar_head_rows to = result_rows(t, input, t->key_head, 0);
  t->micro->copy(to.data, to.stride, sums, padded(to.features),
                 (oar_extent){t->shape->keys, to.features}, false);
}

// If each part has a dQ of its own, that holds zeros for the other parts' blocks.
static void clear_other_blocks(const attention_task *t) {
  if (!t->shape->part_strides[OAR_ATTENTION_Q]) return;
  for (int64_t number = 0; number < block_count(t->shape); number++) {
    if (next_block(t, t->part, number) == number) continue;
    const oar_score_range block = block_at(t->shape, t->key_head, number);
    const oar_head_rows to = result_rows(t, OAR_ATTENTION_Q, block.head, block.first_query);
    for (int64_t row = 0; row < block.queries; row++) {
      memset(to.data + row * to.stride, 0, (size_t)to.features * sizeof(float));
    }
  }
}

static void run_backward(const oar_cpu_job *job, int64_t task, const oar_task_memory *memory) {
  attention_task t;
  start_task(&t, job, task, memory);
  float *dk = in_scratch(&t, t.scratch.key_sums);
  float *dv = dk + t.shape->keys * padded(t.shape->key_size);
  tile_sums sums = start_sums(&t, dk, dk + key_sum_count(t.shape), key_sum_count(t.shape));
  EACH_BLOCK(number, &t) {
    start_block(&t, number);
    count_term(&sums, OAR_SUM_BLOCK);
    differentiate(&t, dk, dv);
  }
  oar_finish_sums(&sums.sums);
  store_key_sums(&t, OAR_ATTENTION_K, dk);
  store_key_sums(&t, OAR_ATTENTION_V, dv);
  clear_other_blocks(&t);
}

// ---- Preparation --------------------------------------------------------------------------------

static void prepare_job(oar_cpu_job *job, int64_t parts) {
  const oar_attention_kernel *kernel = &job->kernel->attention;
  const oar_op *op = job->kernel->op;
  job->cycles = op->def->flops(op) / FLOPS_PER_CYCLE;
  job->scratch_bytes = lay_out_scratch(kernel).end;
  job->task_count = kernel->shape.heads / kernel->shape.group_size * parts;
}

void oar_cpu_prepare_attention(oar_cpu_job *job) {
  const oar_attention_shape *shape = &job->kernel->attention.shape;
  int64_t key_heads = shape->heads / shape->group_size, parts = 1;
  // An odd number of tasks is worth cutting finer, because it would leave a thread idle.
  while (key_heads * parts < FORWARD_TASKS &&
         2 * parts * (key_heads * parts % 2 ? 1 : FEWEST_FORWARD_BLOCKS) <= block_count(shape)) {
    parts *= 2;
  }
  prepare_job(job, parts);
  job->run = run_forward;
  if (oar_has_few_queries(shape->queries, shape->keys)) oar_cpu_prepare_attention_decoding(job);
}

void oar_cpu_prepare_attention_gradient(oar_cpu_job *job) {
  prepare_job(job, job->kernel->attention.shape.parts);
  job->run = run_backward;
}
