// Depthwise convolution and its weight gradient, on one row of windows (oar_depthwise_row). This is
// a part of window_template.h.
//
// One vector of channels of a strip of windows stays in registers while the loops visit the taps.
// Within a run of taps, each pixel of x is loaded once, and meets every window that covers it. A
// pixel in the padding is skipped, so no zeros stand in for it and the image is read where it lies.
#ifndef OARLOCK_EXECUTOR_CPU_MICROKERNELS_DEPTHWISE_H_
#define OARLOCK_EXECUTOR_CPU_MICROKERNELS_DEPTHWISE_H_

#include "executor/cpu/microkernels/window_vector.h"

enum { STRIP = OAR_DEPTHWISE_STRIP, MAX_RUN_LENGTH = 7 };

typedef struct {
  int64_t first, windows;
  int64_t channel, lanes;  // The first channel, and how many of a vector's lanes are in use.
  int run_length;
  bool sums_weights;  // Whether this is the weight gradient.
} strip;

// Has a bit for each pixel that a run of taps reads for the strip, which is set if it is inside x.
ALWAYS_INLINE unsigned pixels_inside(strip s, const oar_depthwise_tap *across) {
  int64_t pixels = s.windows + s.run_length - 1;
  int64_t first = oar_min(oar_max(across->first - s.first, 0), pixels);
  int64_t end = oar_min(oar_max(across->end - s.first, 0), pixels);
  return ((1U << end) - 1) & ~((1U << first) - 1);
}

// Takes the terms of one run of taps. `outputs` are the windows' sums, or their gradients.
ALWAYS_INLINE void take_run(const oar_depthwise_row *p, strip s, vector *outputs, int64_t at,
                            TYPE *weights, const oar_depthwise_tap *across, unsigned inside) {
  vector taps[MAX_RUN_LENGTH];
  UNROLLED for (int t = 0; t < s.run_length; t++) {
    taps[t] = s.sums_weights ? (vector){0} : *(vector *)(weights + across[t].weight_offset);
  }
  UNROLLED for (int pixel = 0; pixel < STRIP + s.run_length - 1; pixel++) {
    if (__builtin_expect(inside >> pixel & 1, 1)) {
      vector x = load((const TYPE *)p->x + at, s.lanes);
      UNROLLED for (int t = 0; t < s.run_length; t++) {
        int window = pixel - t;
        if (window < 0 || window >= STRIP) continue;
        if (s.sums_weights) {
          taps[t] = multiply_add(x, outputs[window], taps[t]);
        } else {
          outputs[window] = multiply_add(x, taps[t], outputs[window]);
        }
      }
    }
    at += p->x_stride;
  }
  if (!s.sums_weights) return;
  UNROLLED for (int t = 0; t < s.run_length; t++) {
    *(vector *)(weights + across[t].weight_offset) += taps[t];
  }
}

ALWAYS_INLINE void prefetch_strip(const void *base, int64_t at, int64_t stride) {
  uintptr_t address = (uintptr_t)base + (uintptr_t)at * sizeof(TYPE);
  UNROLLED for (int i = 0; i < STRIP; i++) {
    prefetch_to_l2(address);
    address += (uintptr_t)stride * sizeof(TYPE);
  }
}

ALWAYS_INLINE void run_strip(const oar_depthwise_row *p, strip s) {
  TYPE *output = (TYPE *)p->output + (s.first - p->first) * p->output_stride + s.channel;
  int64_t corner = p->x_start + s.first * p->x_stride + s.channel;
  if (s.channel * (int64_t)sizeof(TYPE) % OAR_CACHE_LINE == 0) {
    for (int64_t i = 0; i < p->x_prefetch_count; i++) {
      prefetch_strip(p->x, corner + p->x_prefetches[i], p->x_stride);
    }
    prefetch_strip(output, p->output_prefetch, p->output_stride);
  }

  vector outputs[STRIP], carried[STRIP];
  const vector bias = p->bias ? load((const TYPE *)p->bias + s.channel, s.lanes) : (vector){0};
  UNROLLED for (int i = 0; i < STRIP; i++) {
    outputs[i] = bias;
    if (s.sums_weights && i < s.windows) outputs[i] = load(output + i * p->output_stride, s.lanes);
  }

  // Only a run length of 1 is used for windows that are large enough to need compensation.
  const bool compensates = s.run_length == 1 && !s.sums_weights;
  int64_t terms = 0;
  const oar_depthwise_tap *end_across = p->taps[1] + p->tap_counts[1];
  const unsigned first_inside = p->tap_counts[1] ? pixels_inside(s, p->taps[1]) : 0;
  for (const oar_depthwise_tap *down = p->taps[0]; down < p->taps[0] + p->tap_counts[0]; down++) {
    for (const oar_depthwise_tap *across = p->taps[1]; across < end_across;
         across += s.run_length) {
      unsigned inside = across == p->taps[1] ? first_inside : pixels_inside(s, across);
      take_run(p, s, outputs, corner + down->x_offset + across->x_offset,
               (TYPE *)p->weights + down->weight_offset + s.channel, across, inside);
      if (!compensates || ++terms % OAR_LONGEST_PLAIN_SUM) continue;
      if (terms == OAR_LONGEST_PLAIN_SUM) memset(carried, 0, sizeof carried);
      UNROLLED for (int i = 0; i < STRIP; i++) carry(&carried[i], &outputs[i]);
    }
  }

  if (s.sums_weights) return;
  if (terms >= OAR_LONGEST_PLAIN_SUM) {
    UNROLLED for (int i = 0; i < STRIP; i++) outputs[i] += carried[i];
  }
  UNROLLED for (int i = 0; i < STRIP; i++) {
    if (i < s.windows) store(output + i * p->output_stride, outputs[i], s.lanes);
  }
}

// Takes the whole vectors of channels, or with `is_tail` what is left after them.
ALWAYS_INLINE void run_strips(const oar_depthwise_row *original, bool sums_weights, int run_length,
                              bool is_tail) {
  const oar_depthwise_row p = *original;  // A local copy cannot alias the stores.
  int64_t whole = p.channels / WIDTH * WIDTH;
  strip s = {.lanes = is_tail ? p.channels % WIDTH : WIDTH,
             .run_length = run_length,
             .sums_weights = sums_weights};
  for (s.first = p.first; s.first < p.end; s.first += STRIP) {
    s.windows = oar_min(p.end - s.first, STRIP);
    for (s.channel = is_tail ? whole : 0; s.channel < (is_tail ? p.channels : whole);
         s.channel += WIDTH) {
      run_strip(&p, s);
    }
  }
}

#define SPECIALISE(name, sums_weights, run_length)                          \
  SPECIALISATION name(const oar_depthwise_row *p) {                         \
    run_strips(p, sums_weights, run_length, false);                         \
    if (p->channels % WIDTH) run_strips(p, sums_weights, run_length, true); \
  }
SPECIALISE(convolve_by_1, false, 1)
SPECIALISE(convolve_by_3, false, 3)
SPECIALISE(convolve_by_5, false, 5)
SPECIALISE(convolve_by_7, false, 7)
SPECIALISE(sum_weights_by_1, true, 1)
SPECIALISE(sum_weights_by_3, true, 3)
SPECIALISE(sum_weights_by_5, true, 5)
SPECIALISE(sum_weights_by_7, true, 7)
#undef SPECIALISE

// Every run length gives the same bits.
ALWAYS_INLINE int run_length_of(const oar_depthwise_row *row) {
  return IS_WORTH_SPECIALISING ? row->run_length : 1;
}

static void depthwise(const oar_depthwise_row *row) {
  switch (run_length_of(row)) {
    case 3: convolve_by_3(row); break;
    case 5: convolve_by_5(row); break;
    case 7: convolve_by_7(row); break;
    default: convolve_by_1(row);
  }
}

static void depthwise_weight_gradient(const oar_depthwise_row *row) {
  switch (run_length_of(row)) {
    case 3: sum_weights_by_3(row); break;
    case 5: sum_weights_by_5(row); break;
    case 7: sum_weights_by_7(row); break;
    default: sum_weights_by_1(row);
  }
}

#endif  // OARLOCK_EXECUTOR_CPU_MICROKERNELS_DEPTHWISE_H_
