// A search through the few sensible blocks, for the one that a simple model finds fastest.
//
// Each task fetches, and perhaps packs, its rows of the left operand and its columns of the right.
// So large, square blocks waste the least, as long as they fit the L2 cache, and are numerous and
// equal enough to keep several threads busy.
#include "executor/cpu/kernels/matmul_tiling.h"

#include <math.h>

#include "executor/cpu/kernels/body_job.h"
#include "ops/primitive/summation.h"

enum {
  // The tasks should divide evenly among this many threads, and so among 2 or 4 as well.
  TARGET_TASKS = 8,
  MIN_TASK_CYCLES = 8000,  // Handing a task to a thread costs a few hundred cycles.
  // A larger block would reuse its operands more, but with them it would outgrow the L2 cache.
  MAX_BLOCK_ELEMENTS = 1 << 15,
  MAX_BLOCK_COLUMNS = 1024,
  SPANNING_BLOCK_ROWS = 120,
  COLUMN_MULTIPLE = 64,  // Whole cache lines, and whole panels of the GEMM.
  MULTIPLY_ADDS_PER_CYCLE = 32,

  MIN_K_PART = 512,  // A shorter part would not repay the joining of the partial sums.
  MAX_LAYER_WIDTH = 1 << 14,
};

static bool is_transposed(const oar_operand *operand) {
  return operand->view.strides[operand->view.rank - 1] != 1;
}

static int64_t round_down_to_power_of_two(int64_t number) {
  int64_t power = 1;
  while (2 * power <= number) power *= 2;
  return power;
}

// Splits K if the result alone has too few large blocks, as a small weight's gradient does. A layer
// is not split, so that a sample's result does not depend on the size of its batch.
int64_t oar_matmul_k_parts(const oar_matmul_kernel *matmul) {
  int64_t k = oar_matmul_k(matmul);
  if (!is_transposed(&matmul->left) && k <= MAX_LAYER_WIDTH) return 1;
  int64_t elements = matmul->epilogue.rows * matmul->epilogue.columns;
  int64_t blocks = oar_ceil_div(elements, MAX_BLOCK_ELEMENTS);
  return round_down_to_power_of_two(oar_min(TARGET_TASKS / blocks, k / MIN_K_PART));
}

// ---- The model ----------------------------------------------------------------------------------

// The cycles that a task spends on each row, column and element of its block.
typedef struct {
  double row, column, element;
} task_costs;

static task_costs costs_of(const oar_matmul_kernel *matmul, int64_t k, bool right_is_packed) {
  // For each element of an operand.
  const double fetch = 0.15, copy = 0.15, transpose = 0.3;
  const double start_of_row = 20;  // The epilogue prefers long rows.
  const oar_fused_body *body = &matmul->epilogue;
  bool is_half = oar_is_half(oar_buffer_dtype(matmul->left.buffer));
  double left = fetch + (is_half || is_transposed(&matmul->left) ? copy : 0);
  double right = fetch;
  if (!right_is_packed) right += is_transposed(&matmul->right) ? transpose : is_half ? copy : 0;
  double epilogue = oar_body_cycles(body) / (double)(body->rows * body->columns);
  return (task_costs){.row = left * (double)k + start_of_row,
                      .column = right * (double)k,
                      .element = (double)k / MULTIPLY_ADDS_PER_CYCLE + epilogue};
}

// The cycles of the tasks that cover `extent`, in a grid of `blocks`.
static double cycles_of(const task_costs *costs, oar_extent extent, oar_extent blocks) {
  const double start_of_task = 500;
  double rows = (double)extent.rows, down = (double)blocks.rows, across = (double)blocks.columns;
  double columns = (double)oar_round_up(extent.columns, OAR_GEMM_ROW_PADDING);
  return rows * across * costs->row + columns * down * costs->column +
         rows * columns * costs->element + down * across * start_of_task;
}

static double task_cycles(const task_costs *costs, oar_extent block) {
  return cycles_of(costs, block, (oar_extent){.rows = 1, .columns = 1});
}

// A block shares the L2 cache with all that its epilogue loads and stores. A layer with a short K
// gains little from a large block, so it leaves room for those.
static int64_t max_block_elements(const oar_matmul_kernel *matmul) {
  enum { SHORT_K = 256, CACHED_ELEMENTS = 1 << 16, MAX_ARRAYS = 8 };
  const oar_fused_body *body = &matmul->epilogue;
  if (is_transposed(&matmul->left) || oar_matmul_k(matmul) > SHORT_K) return MAX_BLOCK_ELEMENTS;
  int64_t arrays = 2;  // The block itself, and the operands.
  OAR_EACH (instruction, body->code) {
    const oar_buffer *buffer = instruction->operand.buffer;
    if (buffer && buffer->bytes >= sizeof(float) * (size_t)(body->rows * body->columns)) arrays++;
  }
  return CACHED_ELEMENTS / oar_min(arrays, MAX_ARRAYS);
}

// ---- The search ---------------------------------------------------------------------------------

typedef struct {
  const oar_matmul_kernel *matmul;
  task_costs costs;
  int64_t threads;  // How many should share the blocks.
  int64_t max_elements;
  oar_extent best;
  double best_cycles;
} search;

// The time that some threads take for `count` tasks, in units of the time for perfect shares.
static double imbalance(int64_t count, int64_t threads) {
  return (double)oar_round_up(count, threads) / (double)count;
}

// A block is judged mostly on two threads, and a little on `s->threads`. Work stealing evens out
// tasks that differ in size, except for a part of the largest.
static void try_block(search *s, oar_extent block) {
  const oar_fused_body *body = &s->matmul->epilogue;
  const oar_extent whole = {.rows = body->rows, .columns = body->columns};
  const oar_extent blocks = {.rows = oar_ceil_div(whole.rows, block.rows),
                             .columns = oar_ceil_div(whole.columns, block.columns)};
  int64_t count = blocks.rows * blocks.columns;
  double work = cycles_of(&s->costs, whole, blocks), average = work / (double)count;
  double slowdown =
      0.9 * imbalance(count, oar_min(s->threads, 2)) + 0.1 * imbalance(count, s->threads);
  double cycles = work * slowdown + task_cycles(&s->costs, block) - average;
  if (cycles >= s->best_cycles) return;
  s->best = block;
  s->best_cycles = cycles;
}

// The height that cuts the result into at most `parts`. It suits the register tiles, and takes
// whole matrices of a batch if it can. It must take whole slabs.
static int64_t height_of(const oar_matmul_kernel *matmul, int64_t parts) {
  const oar_fused_body *body = &matmul->epilogue;
  const oar_view *left = &matmul->left.view;
  int64_t height = oar_ceil_div(body->rows, parts), m = left->shape[left->rank - 2];
  if (body->slab_rows) return oar_min(oar_round_up(height, body->slab_rows), body->rows);
  if (height >= m) return oar_round_up(height, m);
  return oar_min(oar_round_up(height, is_transposed(&matmul->left) ? 16 : 4), m);
}

// Tries the tallest blocks of this width that fit the cache, and a few shorter ones.
static void try_width(search *s, int64_t width) {
  const oar_fused_body *body = &s->matmul->epilogue;
  if (!body->reduces_rows && width > COLUMN_MULTIPLE && body->slab_rows * width > s->max_elements)
    return;
  int64_t max_height = s->max_elements / oar_round_up(width, OAR_GEMM_ROW_PADDING);
  // A block that must span long rows may outgrow the limit, since it reads all the right operand.
  if (body->reduces_rows) max_height = oar_max(max_height, SPANNING_BLOCK_ROWS);
  int64_t fewest = oar_ceil_div(body->rows, max_height);
  for (int64_t parts = fewest; parts < fewest + s->threads; parts++) {
    try_block(s, (oar_extent){.rows = height_of(s->matmul, parts), .columns = width});
  }
}

oar_matmul_tiling oar_tile_matmul(const oar_matmul_kernel *matmul, bool right_is_packed) {
  const oar_fused_body *body = &matmul->epilogue;
  int64_t k = oar_matmul_k(matmul), k_parts = oar_matmul_k_parts(matmul);
  int64_t k_part = oar_min(oar_round_up(oar_ceil_div(k, k_parts), OAR_SUM_BLOCK), k);

  search s = {.matmul = matmul,
              .costs = costs_of(matmul, k_part, right_is_packed),
              .max_elements = max_block_elements(matmul),
              .best_cycles = INFINITY};
  double cycles = task_cycles(&s.costs, (oar_extent){.rows = body->rows, .columns = body->columns});
  int64_t most_blocks = TARGET_TASKS / k_parts;
  s.threads =
      round_down_to_power_of_two((int64_t)fmin(cycles / MIN_TASK_CYCLES, (double)most_blocks));

  // A block spans the rows if the epilogue reduces them.
  if (body->reduces_rows || body->columns <= MAX_BLOCK_COLUMNS) {
    try_width(&s, body->columns);
  }
  if (!body->reduces_rows) {
    int64_t widest = oar_min(body->columns - 1, MAX_BLOCK_COLUMNS);
    for (int64_t width = COLUMN_MULTIPLE; width <= widest; width += COLUMN_MULTIPLE) {
      try_width(&s, width);
    }
  }
  return (oar_matmul_tiling){
      .block = s.best, .k_parts = k_parts, .k_part = k_part, .cycles = cycles * (double)k_parts};
}
