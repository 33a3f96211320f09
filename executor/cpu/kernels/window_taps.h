// Where the taps of a convolution's windows lie, on one axis. convolution.h defines the terms.
#ifndef OARLOCK_EXECUTOR_CPU_KERNELS_WINDOW_TAPS_H_
#define OARLOCK_EXECUTOR_CPU_KERNELS_WINDOW_TAPS_H_

#include "ops/primitive/window.h"

// The blocks, windows or taps from `first` up to `end`.
typedef struct {
  int64_t first, end;
} oar_index_range;

// A tap belongs to `phase`. Window i of that phase reads it from x at i * stride + offset, or in a
// transposed convolution at i + offset.
typedef struct {
  int64_t phase, offset;
} oar_tap_location;

static inline oar_tap_location oar_locate_tap(const oar_window *w, int axis, int64_t tap) {
  const oar_window_axis *a = &w->axes[axis];
  int64_t shift = tap * a->dilation - a->padding;
  if (!w->transposed) return (oar_tap_location){.phase = 0, .offset = shift};
  // This tap takes pixel j of x to output pixel j * stride + shift, which is i * stride + phase.
  int64_t phase = (shift % a->stride + a->stride) % a->stride;
  return (oar_tap_location){.phase = phase, .offset = (phase - shift) / a->stride};
}

// The least offset of any tap, and the greatest. A transposed convolution has its taps in reverse.
static inline int64_t oar_first_tap_offset(const oar_window *w, int axis) {
  return oar_locate_tap(w, axis, w->transposed ? w->axes[axis].kernel_size - 1 : 0).offset;
}

static inline int64_t oar_last_tap_offset(const oar_window *w, int axis) {
  return oar_locate_tap(w, axis, w->transposed ? 0 : w->axes[axis].kernel_size - 1).offset;
}

// The windows for which a tap lies inside x. The range may reach beyond those that exist.
static inline oar_index_range oar_windows_inside(const oar_window *w, int axis,
                                                 oar_tap_location tap) {
  const oar_window_axis *a = &w->axes[axis];
  int64_t stride = w->transposed ? 1 : a->stride;
  return (oar_index_range){.first = oar_ceil_div(oar_max(-tap.offset, 0), stride),
                           .end = oar_ceil_div(oar_max(a->in_size - tap.offset, 0), stride)};
}

#endif  // OARLOCK_EXECUTOR_CPU_KERNELS_WINDOW_TAPS_H_
