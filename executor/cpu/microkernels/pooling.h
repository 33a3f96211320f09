// Max pooling, sum pooling and unpooling of a run of windows (oar_pooling_run). This is a part of
// window_template.h.
//
// One vector of a window's channels stays in a register while the loops visit the window's taps.
// All five microkernels are specialisations of pool_run().
#ifndef OARLOCK_EXECUTOR_CPU_MICROKERNELS_POOLING_H_
#define OARLOCK_EXECUTOR_CPU_MICROKERNELS_POOLING_H_

#include <string.h>

#include "executor/cpu/microkernels/window_vector.h"
#include "ops/primitive/summation.h"

typedef enum { MAXIMUM, SUM, LONG_SUM, UNPOOL, LONG_UNPOOL } pooling_kind;

// Positions are int32 in memory, but as wide as TYPE in registers, so that one mask serves both.
typedef int32_t stored_positions __attribute__((vector_size(WIDTH * sizeof(int32_t))));

ALWAYS_INLINE lanes load_positions(const int32_t *from, int64_t count) {
  lanes loaded = load_bytes(from, (size_t)count * sizeof *from);
  stored_positions positions;
  memcpy(&positions, &loaded, sizeof positions);
  return __builtin_convertvector(positions, lanes);
}

ALWAYS_INLINE void store_positions(int32_t *to, lanes positions, int64_t count) {
  stored_positions narrowed = __builtin_convertvector(positions, stored_positions);
  memcpy(&positions, &narrowed, sizeof narrowed);
  store_bytes(to, positions, (size_t)count * sizeof *to);
}

ALWAYS_INLINE lanes blend(lanes mask, lanes if_set, lanes if_clear) {
  return (mask & if_set) | (~mask & if_clear);
}

// Keeps the lanes whose position is `position`, and zeroes the others. A mask gives 0 even for a
// NaN, which multiplying by 0 would not.
ALWAYS_INLINE vector keep_at(vector values, lanes positions, int32_t position) {
  return (vector)((positions == position) & (lanes)values);
}

// Gives `term` to one tap of the image.
ALWAYS_INLINE void unpool_to(pooling_kind kind, const oar_pooling_run *run, TYPE *tap, vector term,
                             int64_t count) {
  if (kind == UNPOOL) {
    if (!run->overwrites) term += load(tap, count);
    store(tap, term, count);
    return;
  }
  TYPE *error = (TYPE *)run->rounding_errors + (tap - (TYPE *)run->image);
  vector total = load(tap, count);
  vector recent = term + load(error, count);
  carry(&total, &recent);
  store(tap, total, count);
  store(error, recent, count);
}

// Pools or unpools `count` channels, at most a vector, of a window of height x width taps. `window`
// is their first tap, and `at` is their offset in the pooled image.
ALWAYS_INLINE void pool_vector(pooling_kind kind, const oar_pooling_run *run, TYPE *window,
                               int64_t at, int64_t count, int64_t height, int64_t width) {
  TYPE *pooled = (TYPE *)run->pooled + at;
  bool reads_positions = kind != MAXIMUM && run->positions;
  lanes positions = reads_positions ? load_positions(run->positions + at, count) : (lanes){0} - 1;
  bool unpools = kind == UNPOOL || kind == LONG_UNPOOL;
  vector value = unpools ? load(pooled, count) : (vector){0};
  vector carried = {0};
  for (int32_t i = 0; i < height; i++) {
    for (int32_t j = 0; j < width; j++) {
      TYPE *tap = window + i * run->tap_strides[0] + j * run->tap_strides[1];
      int32_t position = run->first_position + i * run->window_width + j;
      if (unpools) {
        vector term = reads_positions ? keep_at(value, positions, position) : value;
        unpool_to(kind, run, tap, term, count);
        continue;
      }
      vector x = load(tap, count);
      if (kind != MAXIMUM) {
        value += reads_positions ? keep_at(x, positions, position) : x;
        if (kind == LONG_SUM && (i * width + j + 1) % OAR_SUM_BLOCK == 0) carry(&carried, &value);
        continue;
      }
      // The first tap wins in every lane. A later one wins where it is larger, or is NaN.
      // NOLINTNEXTLINE(misc-redundant-expression): only a NaN differs from itself.
      lanes wins = i || j ? (x > value) | (x != x) : (lanes){0} - 1;
      value = (vector)blend(wins, (lanes)x, (lanes)value);
      positions = blend(wins, (lanes){0} + position, positions);
    }
  }
  if (kind == LONG_SUM) value += carried;
  if (!unpools) store(pooled, value, count);
  if (kind == MAXIMUM) store_positions(run->positions + at, positions, count);
}

ALWAYS_INLINE void pool_run(pooling_kind kind, const oar_pooling_run *original) {
  const oar_pooling_run run = *original;  // A local copy cannot alias the stores.
  for (int64_t pixel = 0; pixel < run.count; pixel++) {
    TYPE *window = (TYPE *)run.image + pixel * run.image_stride;
    int64_t at = pixel * run.pooled_stride;
    int64_t c = 0;
    // A 2x2 window is unrolled, since looping over its taps would cost as much as pooling them.
    for (; run.taps[0] == 2 && run.taps[1] == 2 && c + WIDTH <= run.channels; c += WIDTH) {
      pool_vector(kind, &run, window + c, at + c, WIDTH, 2, 2);
    }
    for (; c + WIDTH <= run.channels; c += WIDTH) {
      pool_vector(kind, &run, window + c, at + c, WIDTH, run.taps[0], run.taps[1]);
    }
    if (c < run.channels) {
      pool_vector(kind, &run, window + c, at + c, run.channels - c, run.taps[0], run.taps[1]);
    }
  }
}

static void maximum(const oar_pooling_run *run) { pool_run(MAXIMUM, run); }
static void sum(const oar_pooling_run *run) { pool_run(SUM, run); }
static void unpool(const oar_pooling_run *run) { pool_run(UNPOOL, run); }
static void long_sum(const oar_pooling_run *run) { pool_run(LONG_SUM, run); }
static void long_unpool(const oar_pooling_run *run) { pool_run(LONG_UNPOOL, run); }

#endif  // OARLOCK_EXECUTOR_CPU_MICROKERNELS_POOLING_H_
