// How a window dot or outer product is cut up: convolution_plan.c decides, and convolution.c runs.
//
// A task takes one panel of the result's channels, and some bands. A band is a few rows of an
// image, or a few small images. The task copies the band's part of x to its scratch memory, with a
// border of zeros, where every tap of every window lies at the sum of two offsets: the place's and
// the tap's. A dot then sums over the taps, and an outer product over the places. The band's own
// pixels, in the tile, stay in the cache while they are pooled or copied out.
//
// A transposed dot with a stride is several plain ones, its phases: each has its own taps, and
// gives every so many pixels.
//
// An infinity would turn into NaN where it meets the border's zeros, or in Winograd's differences.
// What is not finite is therefore computed a tap at a time, over the places that have that tap.
#ifndef OARLOCK_EXECUTOR_CPU_KERNELS_CONVOLUTION_CONFIG_H_
#define OARLOCK_EXECUTOR_CPU_KERNELS_CONVOLUTION_CONFIG_H_

#include "executor/cpu/kernels/window_job.h"

enum { OAR_WINOGRAD_PLANES = 16 };

typedef struct {
  int64_t up, down;  // From place to place: the pixels of the other image, and those of x.
  int64_t phases;
  int64_t places, band_places;  // Of a phase: in an image, and in a band.
  int64_t origin, span;         // Of the copy of x: where the first band's starts, and its size.
} oar_convolution_axis;

typedef struct {
  oar_window window;
  const oar_window_microkernels *loops;
  int64_t element_size;
  bool diagonal;  // Each channel is a group, and a panel has many.
  bool winograd;

  int64_t width, panels;  // The channels in a panel, padded, and the panels in a group.
  int64_t copied;         // The channels in the copy of x, with any padding.
  oar_convolution_axis axes[2];
  int64_t band_images, bands_in_image, bands, shares;  // Each panel has a task for each share.

  // Offsets into the copy of x.
  int64_t *place_offsets;
  int64_t *tap_offsets;   // For each input channel of each tap, phase by phase.
  int64_t *taps;          // The taps in that order.
  int64_t *phase_starts;  // Among them, and their number at the end.
  // For Winograd's method, offsets into a plane of the copy's transform.
  int64_t *square_offsets, *channel_offsets;

  int64_t bands_between_carries;  // Of an outer product's long sums.

  // Where things are in the scratch memory, in bytes.
  struct {
    size_t weights, bias, copy, tile;
    size_t weight_planes, input_planes, output_planes;
    size_t product_totals, weight_totals;  // Of long sums: within a product, and over the bands.
  } homes;
  int64_t weight_plane, input_plane, output_plane;  // In elements.
} oar_convolution_config;

// A tap of the places in one phase lies `offset` from a place's own pixel of x.
typedef struct {
  int64_t phase, offset;
} oar_tap_location;

oar_tap_location oar_locate_tap(const oar_window *w, int axis, int64_t tap);

void oar_convolution_run(const oar_cpu_job *job, int64_t task, const oar_task_memory *memory);

static inline int64_t oar_block_windows(const oar_convolution_config *c) {
  return c->band_images * c->axes[0].band_places * c->axes[1].band_places;
}

// In elements: the weights as a task holds them, and their transform.
static inline int64_t oar_weight_panel_size(const oar_convolution_config *c) {
  return oar_window_area(&c->window) * c->window.group_inputs * c->width;
}

static inline int64_t oar_weight_planes_size(const oar_convolution_config *c) {
  return OAR_WINOGRAD_PLANES * c->weight_plane;
}

#endif  // OARLOCK_EXECUTOR_CPU_KERNELS_CONVOLUTION_CONFIG_H_
