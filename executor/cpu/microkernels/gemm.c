// The GEMM for AVX2 and AVX-512, blocked as in GotoBLAS and BLIS, whose names it uses.
//
// Caches: the loops around the microkernel (gemm_tile.h) take, from the outside in, MC rows, at
// most KC of K, and NR columns. That KC x NR panel of the right operand stays in L1 while every
// register tile of the MC rows uses it, and the MC x KC block of the left operand stays in L2.
//
// Prefetching: panels and blocks are short pieces of many rows, which the hardware prefetcher
// misses. So the microkernel fetches the next ones into L2 while it works on these.
//
// Packing: a task's GEMM is too small to repay packing everything. A float32 operand is read where
// it lies unless its layout is bad for the microkernel: see choose_left() and choose_right().
//
// Accuracy: each block of K is summed from zero and only then added to the result, which rounds far
// less than one long chain of additions. The blocks are the same for every instruction set.
#include "executor/cpu/microkernels/gemm_amx.h"
#include "executor/cpu/microkernels/gemm_packing.h"
#include "executor/cpu/microkernels/gemm_tile.h"
#include "executor/cpu/microkernels/isa.h"
#include "ops/primitive/summation.h"

#ifdef HAS_WIDE_FMA

enum {
  // A longer block of K would store to the result less often, but would round more, and its panel
  // would outgrow L1.
  KC = OAR_LONGEST_PLAIN_SUM,
  // More rows would reuse a packed panel more often, but their block would crowd L2.
  MC = 264,
  LINE_FLOATS = OAR_CACHE_LINE / sizeof(float),

  // The right operand is prefetched in strips of this many columns, which are one panel or several.
  STRIP = 64,
  // The caller's prefetches wait until this much of K is left, or the operands would evict them.
  K_OF_CALLERS_PREFETCHES = 4 * KC,
  SLOWEST_PACE = 8,  // The fewest bytes by which one prefetch advances.
};

_Static_assert(sizeof(float) * (NR * KC + (MC + LINE_FLOATS) * (KC + LINE_FLOATS)) <=
                   OAR_GEMM_PACKING_BYTES,
               "the packing memory must hold a right panel and a left block");
_Static_assert(sizeof(float) * (NR * KC + (MC + LINE_FLOATS + MC + OAR_AMX_SQUARE) * KC / 2) <=
                   OAR_GEMM_PACKING_BYTES,
               "for AMX, it must hold a left block of pairs both ways round");

// ---- Blocks -------------------------------------------------------------------------------------

static lane_format format_of(oar_gemm_operands operands) {
  switch (operands) {
    case OAR_GEMM_FLOAT32: break;
    case OAR_GEMM_FLOAT16: return WIDENED_FLOAT16;
    case OAR_GEMM_BFLOAT16: return WIDENED_BFLOAT16;
    case OAR_GEMM_BFLOAT16_DOT: return VECTOR_BYTES == 64 ? PAIRED_BFLOAT16 : WIDENED_BFLOAT16;
  }
  return FLOAT32;
}

// The operands of at most MC rows and KC of K.
typedef struct {
  operand_block left, right;
} gemm_block;

static bool uses_amx(const oar_gemm *gemm) { return VECTOR_BYTES == 64 && gemm->amx; }

// The blocks of K are about equal, so that the last is not a sliver. AMX takes whole tiles of
// pairs.
static int64_t k_block_of(const oar_gemm *gemm) {
  int64_t k = gemm->k, multiple = uses_amx(gemm) ? 2 * LINE_FLOATS : LINE_FLOATS;
  return k <= KC ? k : oar_round_up(oar_ceil_div(k, oar_ceil_div(k, KC)), multiple);
}

static gemm_block block_at(const oar_gemm *gemm, int64_t row, int64_t k, int64_t k_block) {
  const oar_matrix left = gemm->left, right = gemm->right;
  int64_t size = element_bytes(format_of(gemm->operands));
  int64_t left_offset = row * left.row_stride + k * left.column_stride;
  k_block = oar_min(gemm->k - k, k_block);
  return (gemm_block){.left = {.data = (const char *)left.data + left_offset * size,
                               .lines = oar_min(gemm->extent.rows - row, MC),
                               .k = k_block,
                               .line_stride = left.row_stride * size,
                               .k_stride = left.column_stride * size},
                      .right = {.data = (const char *)right.data + k * right.row_stride * size,
                                .lines = gemm->extent.columns,
                                .k = k_block,
                                .line_stride = right.column_stride * size,
                                .k_stride = right.row_stride * size}};
}

// The block that will be multiplied after the one at `row` and `k`. It has no lines if none will.
static gemm_block block_after(const oar_gemm *gemm, int64_t row, int64_t k, int64_t k_block) {
  if (k + k_block < gemm->k) return block_at(gemm, row, k + k_block, k_block);
  if (row + MC < gemm->extent.rows) return block_at(gemm, row + MC, 0, k_block);
  return gemm->next ? block_at(gemm->next, 0, 0, k_block_of(gemm->next)) : (gemm_block){0};
}

// At most `count` of a block's lines, from `first` on.
static operand_block some_lines(operand_block block, int64_t first, int64_t count) {
  if (first) block.data += first * block.line_stride;
  block.lines = oar_min(block.lines - first, count);
  return block;
}

// ---- Packing ------------------------------------------------------------------------------------

// A stride of an odd number of cache lines uses every set of the cache.
static int64_t unaliased_stride(int64_t lanes) {
  return oar_round_up(lanes, LINE_FLOATS) | LINE_FLOATS;
}

static void pack_side_by_side(lane_format format, float *to, int64_t to_stride,
                              operand_block block) {
  PACK(pack_across_lines, format, to, to_stride, block);
}

// Packs at most NR lines as [lanes, NR], with zeros up to a multiple of WIDTH lanes if they are
// pairs.
static void pack_panel(lane_format format, float *to, operand_block panel) {
  if (panel.line_stride == element_bytes(format)) {
    pack_side_by_side(format, to, NR, panel);
    int64_t lanes = lanes_of(format, panel.k), padding = oar_round_up(lanes, WIDTH) - lanes;
    if (format == PAIRED_BFLOAT16) memset(to + lanes * NR, 0, (size_t)padding * NR * sizeof *to);
  } else {
    PACK(pack_transposed, format, to, NR, panel);
  }
}

// Points `p` at a right panel. One of float32 is packed if it is transposed or ends within a
// vector, and is copied by the first tile if its rows have gaps and other tiles will read it too.
static void choose_right(panel_gemm *p, const oar_gemm *gemm, operand_block panel, float *packed) {
  lane_format format = format_of(gemm->operands);
  p->right = (const float *)panel.data;
  p->right_stride = NR;
  p->right_copy = NULL;
  if (gemm->right_is_packed) return;
  bool is_readable =
      format == FLOAT32 && gemm->right.column_stride == 1 && panel.lines % WIDTH == 0;
  bool is_narrow_and_thrashes =
      panel.lines < NR && oar_stride_thrashes(gemm->right.row_stride) && p->rows > 8L * MR;
  if (!is_readable || is_narrow_and_thrashes) {
    pack_panel(format, packed, panel);
    p->right = packed;
    return;
  }
  p->right_stride = gemm->right.row_stride;
  if (panel.lines == NR && p->right_stride > NR && p->rows > 8) p->right_copy = packed;
}

// AMX reads the left operand by rows. This turns a block that `p` has as [lanes, rows] around. Its
// lanes are at most NR, since they are pairs.
static void transpose_left(panel_gemm *p, float *to) {
  const operand_block lanes = {.data = (const char *)p->left,
                               .lines = p->lanes,
                               .k = p->rows,
                               .line_stride = p->left_k_stride * (int64_t)sizeof(float),
                               .k_stride = sizeof(float)};
  pack_panel(FLOAT32, to, lanes);
  p->left = to;
  p->left_row_stride = NR;
  p->left_k_stride = 1;
}

// Points `p` at a left block. One of float32 is packed only if it is transposed, would thrash the
// L2 cache, and will be read for more than one strip.
static void choose_left(panel_gemm *p, const oar_gemm *gemm, operand_block block, float *packed) {
  enum { L2_ALIASING_FLOATS = 1024 };
  lane_format format = format_of(gemm->operands);
  const oar_matrix left = gemm->left;
  bool is_transposed = left.column_stride != 1;
  bool thrashes = is_transposed && left.column_stride % L2_ALIASING_FLOATS == 0;
  if (format == FLOAT32 && (!thrashes || gemm->extent.columns <= STRIP)) {
    p->left = (const float *)block.data;
    p->left_row_stride = left.row_stride;
    p->left_k_stride = left.column_stride;
  } else if (is_transposed) {
    p->left = packed;
    p->left_row_stride = 1;
    p->left_k_stride = unaliased_stride(block.lines);
    pack_side_by_side(format, packed, p->left_k_stride, block);
    if (uses_amx(gemm)) transpose_left(p, packed + (ptrdiff_t)(MC + LINE_FLOATS) * KC / 2);
  } else {
    p->left = packed;
    p->left_row_stride = unaliased_stride(p->lanes);
    p->left_k_stride = 1;
    PACK(pack_along_lines, format, packed, p->left_row_stride, block);
  }
}

oar_matrix FOR_ISA(oar_pack_gemm_right)(const oar_gemm *gemm, void *to) {
  lane_format format = format_of(gemm->operands);
  const operand_block whole = block_at(gemm, 0, 0, gemm->k).right;
  int64_t lanes = oar_round_up(lanes_of(format, whole.k), LINE_FLOATS);
  for (int64_t column = 0; to && column < whole.lines; column += NR) {
    pack_panel(format, (float *)to + column * lanes, some_lines(whole, column, NR));
  }
  // These strides lead to the start of any panel, at any even k.
  int64_t elements_per_lane = (int64_t)sizeof(float) / element_bytes(format);
  return (oar_matrix){.data = to,
                      .row_stride = format == PAIRED_BFLOAT16 ? NR : NR * elements_per_lane,
                      .column_stride = lanes * elements_per_lane};
}

// ---- Prefetching --------------------------------------------------------------------------------

// Pushes part number `part` out of `parts` of a block, by whichever of its axes is contiguous.
static void push_block(oar_prefetch_stack *prefetches, operand_block block, int64_t part,
                       int64_t parts) {
  bool is_side_by_side = block.line_stride < block.k_stride;
  int64_t runs = is_side_by_side ? block.k : block.lines;
  int64_t stride = is_side_by_side ? block.k_stride : block.line_stride;
  int64_t bytes = is_side_by_side ? block.lines * block.line_stride : block.k * block.k_stride;
  int64_t first = runs * part / parts, count = runs * (part + 1) / parts - first;
  if (count) oar_push_prefetch(prefetches, block.data + first * stride, count, bytes, stride);
}

// Pushes a strip of the right operand. Each of its panels is contiguous if it has been packed.
static void push_strip(oar_prefetch_stack *prefetches, const oar_gemm *gemm, operand_block strip) {
  if (!gemm->right_is_packed) {
    push_block(prefetches, strip, 0, 1);
  } else if (strip.lines) {
    oar_push_prefetch(prefetches, strip.data, oar_ceil_div(strip.lines, NR),
                      strip.k * strip.k_stride, NR * strip.line_stride);
  }
}

static int64_t bytes_to_prefetch(const oar_prefetch_stack *prefetches) {
  if (has_run_out(prefetches)) return 0;
  int64_t bytes = oar_max((int64_t)(prefetches->row_end - prefetches->next), 0);
  for (int i = 0; i < prefetches->count; i++) {
    bytes += prefetches->ranges[i].rows * prefetches->ranges[i].bytes;
  }
  return bytes;
}

// Prefetches that come faster than memory can serve them would stall the arithmetic. This sets the
// slowest pace at which one strip gets through the urgent ones, and its share of the later ones.
static void set_pace(const panel_gemm *p, int64_t columns, int64_t strips_left) {
  int64_t bytes = bytes_to_prefetch(p->urgent);
  if (p->later != p->urgent) bytes += bytes_to_prefetch(p->later) / strips_left;
  int64_t updates = oar_ceil_div(p->rows, MR) * oar_ceil_div(columns, NR) * p->lanes;
  int64_t pace = SLOWEST_PACE;
  while (pace < OAR_CACHE_LINE && pace * updates < bytes * K_PER_PREFETCH) pace *= 2;
  if (!has_run_out(p->later)) p->later->pace = (uintptr_t)pace;
  if (!has_run_out(p->urgent)) p->urgent->pace = (uintptr_t)pace;
}

// Lists what to prefetch during the strip that starts at `column`: the next strip, and before that
// a share of the next left block.
static void list_next_operands(oar_prefetch_stack *prefetches, const oar_gemm *gemm,
                               const gemm_block *block, const gemm_block *next, int64_t column) {
  prefetches->count = 0;
  prefetches->next = prefetches->row_end = 0;
  int64_t columns = block->right.lines;
  if (next->left.data != block->left.data) {
    push_block(prefetches, next->left, column / STRIP, oar_ceil_div(columns, STRIP));
  }
  if (!gemm->prefetches_operands) {
    prefetches->next = next_prefetch_row(prefetches);  // It has run out.
  } else if (column + STRIP < columns) {
    push_strip(prefetches, gemm, some_lines(block->right, column + STRIP, STRIP));
  } else if (next->right.data != block->right.data) {
    push_strip(prefetches, gemm, some_lines(next->right, 0, STRIP));
  }
}

// ---- Cache blocking -----------------------------------------------------------------------------

// These two stay out of line, so that the microkernel has all the registers to itself.
__attribute__((noinline)) static void multiply_floats(const panel_gemm *p, int64_t vectors) {
  multiply_panel(p, vectors, false);
}

__attribute__((noinline)) static void multiply_pairs(const panel_gemm *p, int64_t vectors) {
  multiply_panel(p, vectors, true);
}

static void multiply(const oar_gemm *gemm, const panel_gemm *p, int64_t columns) {
  int64_t vectors = oar_ceil_div(columns, WIDTH);
  if (uses_amx(gemm)) {
    multiply_panel_by_amx(gemm->amx, p, vectors);
  } else if (format_of(gemm->operands) == PAIRED_BFLOAT16) {
    multiply_pairs(p, vectors);
  } else {
    multiply_floats(p, vectors);
  }
}

void FOR_ISA(oar_gemm)(const oar_gemm *gemm, oar_prefetch_stack *prefetches, void *packing) {
  const oar_extent extent = gemm->extent;
  const lane_format format = format_of(gemm->operands);
  const int64_t k_block = k_block_of(gemm), strips = oar_ceil_div(extent.columns, STRIP);
  float *packed_right = packing;
  float *packed_left = packed_right + (ptrdiff_t)NR * KC;
  oar_prefetch_stack operands;
  if (uses_amx(gemm)) gemm->amx->configure();

  for (int64_t row = 0; row < extent.rows; row += MC) {
    for (int64_t k = 0; k < gemm->k; k += k_block) {
      const gemm_block block = block_at(gemm, row, k, k_block);
      const gemm_block next =
          gemm->prefetches_operands ? block_after(gemm, row, k, k_block) : (gemm_block){0};
      bool is_near_end = gemm->k - k <= K_OF_CALLERS_PREFETCHES;
      panel_gemm p = {.out_stride = gemm->out_stride,
                      .rows = block.left.lines,
                      .lanes = lanes_of(format, block.left.k),
                      .accumulates = k > 0 || gemm->accumulates,
                      .urgent = &operands,
                      .later = prefetches && is_near_end ? prefetches : &operands};
      int64_t blocks_left =
          oar_ceil_div(gemm->k - k, k_block) * oar_ceil_div(extent.rows - row, MC);
      choose_left(&p, gemm, block.left, packed_left);

      for (int64_t column = 0; column < extent.columns; column += NR) {
        if (column % STRIP == 0) {
          list_next_operands(&operands, gemm, &block, &next, column);
          set_pace(&p, oar_min(extent.columns - column, STRIP),
                   blocks_left * strips - column / STRIP);
        }
        const operand_block panel = some_lines(block.right, column, NR);
        choose_right(&p, gemm, panel, packed_right);
        p.out = (float *)gemm->out + row * p.out_stride + column;
        multiply(gemm, &p, panel.lines);
      }
    }
  }
  if (uses_amx(gemm)) gemm->amx->release();
}

#endif  // HAS_WIDE_FMA
