// Runs the GEMM's AMX path on an emulation of the tile instructions, which follows Intel's manual.
#include "executor/cpu/kernels/amx.h"

#include <string.h>

#include "executor/cpu/instruction_set.h"
#include "tests/testing.h"

// ---- The emulation ------------------------------------------------------------------------------

enum { TILES = 8, MAX_ROWS = 16, MAX_LANES = 16 };

typedef struct {
  int rows, lanes;  // They are 0 while the tiles are not configured.
  union {
    float floats[MAX_ROWS][MAX_LANES];
    uint16_t halves[MAX_ROWS][2 * MAX_LANES];
  };
} tile_register;

static tile_register tiles[TILES];

// The palette is byte 0. Each tile's bytes in a row are a word from byte 16 on, and its rows are a
// byte from byte 48 on. All else must be 0.
static void load_config(const uint8_t *config) {
  assert_int_equal(config[0], 1);
  for (int i = 1; i < 64; i++) {
    bool is_used = (i >= 16 && i < 16 + 2 * TILES) || (i >= 48 && i < 48 + TILES);
    assert_true(is_used || config[i] == 0);
  }
  for (int i = 0; i < TILES; i++) {
    int bytes = config[16 + 2 * i] | config[17 + 2 * i] << 8;
    tiles[i] = (tile_register){.rows = config[48 + i], .lanes = bytes / 4};
    assert_true(tiles[i].rows <= MAX_ROWS && bytes <= 4 * MAX_LANES && bytes % 4 == 0);
  }
}

static tile_register *configured(int number) {
  assert_true(tiles[number].rows > 0);
  return &tiles[number];
}

static void load(tile_register *t, const char *from, int64_t stride) {
  for (int i = 0; i < t->rows; i++) memcpy(t->floats[i], from + i * stride, 4 * (size_t)t->lanes);
}

static void store(const tile_register *t, char *to, int64_t stride) {
  for (int i = 0; i < t->rows; i++) memcpy(to + i * stride, t->floats[i], 4 * (size_t)t->lanes);
}

static float widen(uint16_t half) {
  const uint32_t bits = (uint32_t)half << 16;
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

// The even and the odd terms are summed apart, and then join the tile's sum together.
static void dot(tile_register *sums, const tile_register *left, const tile_register *right) {
  assert_true(sums->rows == left->rows && left->lanes == right->rows &&
              sums->lanes == right->lanes);
  for (int m = 0; m < sums->rows; m++) {
    for (int n = 0; n < sums->lanes; n++) {
      float parts[2] = {0, 0};
      for (int k = 0; k < 2 * left->lanes; k++) {
        parts[k % 2] += widen(left->halves[m][k]) * widen(right->halves[k / 2][2 * n + k % 2]);
      }
      sums->floats[m][n] += parts[0] + parts[1];
    }
  }
}

#define LOAD_CONFIG(config) load_config((const uint8_t *)(config))
#define RELEASE() memset(tiles, 0, sizeof tiles)
#define ZERO(tile) memset(configured(tile)->floats, 0, sizeof tiles[tile].floats)
#define LOAD(tile, from, stride) load(configured(tile), (const char *)(from), stride)
#define STORE(tile, to, stride) store(configured(tile), (char *)(to), stride)
#define DOT(sums, left, right) dot(configured(sums), configured(left), configured(right))

#include "executor/cpu/kernels/amx_template.h"

// ---- Tests --------------------------------------------------------------------------------------

static const oar_microkernels *avx512_or_skip(void) {
  const oar_microkernels *microkernels = oar_target_microkernels();
  if (strcmp(microkernels->name, "avx512") != 0) skip();
  return microkernels;
}

static void multiply_too_little(float *sums, const float *left, int64_t left_stride,
                                const float *right, int64_t right_stride, int64_t lanes) {
  multiply_square(sums, left, left_stride, right, right_stride, oar_min(lanes, 32));
}

TEST(the_self_check_accepts_only_correct_tiles) {
  avx512_or_skip();
  assert_true(oar_amx_is_correct(&amx_tiles));
  oar_amx wrong = amx_tiles;
  wrong.multiply = multiply_too_little;
  assert_false(oar_amx_is_correct(&wrong));
}

static void *filled_with_nan(oar_arena *arena, int64_t bytes) {
  return memset(OAR_NEW(arena, char, (size_t)bytes), 0xff, (size_t)bytes);
}

static oar_matrix small_integers(oar_arena *arena, int rows, int columns, bool is_transposed) {
  uint16_t *data = OAR_NEW(arena, uint16_t, (size_t)rows * (size_t)columns);
  for (int i = 0; i < rows * columns; i++) oar_store_float(OAR_BFLOAT16, data, i, i * 7 % 13 - 6);
  return (oar_matrix){.data = data,
                      .row_stride = is_transposed ? 1 : columns,
                      .column_stride = is_transposed ? rows : 1};
}

static float element_of(oar_matrix matrix, int64_t row, int64_t column) {
  return widen(
      ((const uint16_t *)matrix.data)[row * matrix.row_stride + column * matrix.column_stride]);
}

static void assert_exact(int m, int n, int k, int layout) {
  const oar_microkernels *microkernels = avx512_or_skip();
  oar_arena arena = {0};
  int64_t stride = oar_round_up(n, OAR_GEMM_ROW_PADDING);
  float *out = filled_with_nan(&arena, m * stride * 4);
  const oar_matrix right = small_integers(&arena, k, n, layout & 2);
  oar_gemm gemm = {.out = out,
                   .out_stride = stride,
                   .left = small_integers(&arena, m, k, layout & 1),
                   .right = right,
                   .extent = {.rows = m, .columns = n},
                   .k = k,
                   .operands = OAR_GEMM_BFLOAT16_DOT,
                   .amx = &amx_tiles,
                   .prefetches_operands = true};
  if (layout & 4) {
    int64_t bytes =
        2 * microkernels->pack_gemm_right(&gemm, NULL).column_stride * oar_round_up(n, 64);
    gemm.right = microkernels->pack_gemm_right(&gemm, filled_with_nan(&arena, bytes));
    gemm.right_is_packed = true;
  }
  microkernels->gemm(&gemm, NULL, filled_with_nan(&arena, OAR_GEMM_PACKING_BYTES));
  assert_int_equal(tiles[0].rows, 0);

  for (int i = 0; i < m * n; i++) {
    float sum = 0;
    for (int j = 0; j < k; j++)
      sum += element_of(gemm.left, i / n, j) * element_of(right, j, i % n);
    assert_true(out[i / n * stride + i % n] == sum);
  }
  oar_arena_free(&arena);
}

TEST(every_layout_gives_the_exact_product) {
  static const int cases[][3] = {
      {1, 1, 1}, {33, 17, 31}, {16, 130, 161}, {5, 49, 290}, {281, 7, 128}};
  for (size_t i = 0; i < OAR_COUNT(cases); i++) {
    for (int layout = 0; layout < 8; layout++)
      assert_exact(cases[i][0], cases[i][1], cases[i][2], layout);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(the_self_check_accepts_only_correct_tiles),
      cmocka_unit_test(every_layout_gives_the_exact_product),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
