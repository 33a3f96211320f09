// An oar_amx, written in terms of the AMX instructions. The file that includes this defines those:
//
//   LOAD_CONFIG(config), RELEASE()                       ldtilecfg, tilerelease
//   ZERO(tile)                                           tilezero
//   LOAD(tile, from, stride), STORE(tile, to, stride)    tileloadd, tilestored, with strides in
//   bytes DOT(sums, left, right)                               tdpbf16ps
//
// A tile is named by a literal digit. All eight are 16 rows of 16 lanes: 0 to 3 hold a 2 x 2 square
// of sums, 4 and 5 the left operand, and 6 and 7 the right.
#ifndef OARLOCK_EXECUTOR_CPU_KERNELS_AMX_TEMPLATE_H_
#define OARLOCK_EXECUTOR_CPU_KERNELS_AMX_TEMPLATE_H_

#include <stdalign.h>

#include "executor/cpu/microkernels/microkernels.h"

static void configure_tiles(void) {
  static const struct {
    alignas(64) uint8_t palette;
    uint8_t start_row, reserved[14];
    uint16_t row_bytes[16];
    uint8_t rows[16];
  } config = {.palette = 1,
              .row_bytes = {64, 64, 64, 64, 64, 64, 64, 64},
              .rows = {16, 16, 16, 16, 16, 16, 16, 16}};
  LOAD_CONFIG(&config);
}

static void multiply_square(float *sums, const float *left, int64_t left_stride, const float *right,
                            int64_t right_stride, int64_t lanes) {
  const int64_t tile = OAR_AMX_SQUARE / 2, size = sizeof(float);
  ZERO(0);
  ZERO(1);
  ZERO(2);
  ZERO(3);
  for (int64_t lane = 0; lane < lanes; lane += tile) {
    LOAD(4, left + lane, left_stride * size);
    LOAD(6, right + lane * right_stride, right_stride * size);
    DOT(0, 4, 6);
    LOAD(7, right + lane * right_stride + tile, right_stride * size);
    DOT(1, 4, 7);
    LOAD(5, left + tile * left_stride + lane, left_stride * size);
    DOT(2, 5, 6);
    DOT(3, 5, 7);
  }
  float *lower = sums + tile * OAR_AMX_SQUARE;
  STORE(0, sums, OAR_AMX_SQUARE * size);
  STORE(1, sums + tile, OAR_AMX_SQUARE * size);
  STORE(2, lower, OAR_AMX_SQUARE * size);
  STORE(3, lower + tile, OAR_AMX_SQUARE * size);
}

static void release_tiles(void) { RELEASE(); }

static const oar_amx amx_tiles = {
    .configure = configure_tiles, .multiply = multiply_square, .release = release_tiles};

#endif  // OARLOCK_EXECUTOR_CPU_KERNELS_AMX_TEMPLATE_H_
