// Everything about a convolution that can be worked out before it runs: its algorithm, its panels
// and blocks, its indirection buffers and the layout of its scratch memory. convolution.h defines
// the terms.
#ifndef OARLOCK_EXECUTOR_CPU_KERNELS_CONVOLUTION_CONFIG_H_
#define OARLOCK_EXECUTOR_CPU_KERNELS_CONVOLUTION_CONFIG_H_

#include "base/arena.h"
#include "executor/cpu/kernels/job.h"
#include "executor/cpu/microkernels/window.h"
#include "ops/primitive/window.h"

enum {
  // Winograd's algorithm turns a convolution into one GEMM for each of the 4x4 elements of a
  // transformed tile. A plane is the matrix that holds one such element of every tile.
  OAR_WINOGRAD_PLANES = 16,
  OAR_WINOGRAD_TILE_WINDOWS = 4,  // A tile gives 2x2 output pixels.
};

// The height or the width of a convolution. Windows are counted within one phase.
typedef struct {
  // The pixels from one window to the next, in x and in the output. A plain convolution has its
  // stride in x, and a transposed one has it in the output.
  int64_t in_stride, out_stride;
  int64_t phases;         // 1 unless the convolution is transposed.
  int64_t windows;        // Windows in an image. Winograd's algorithm rounds up to whole tiles.
  int64_t block_windows;  // Windows in a block, which always spans the width.
  // The coordinate in x at which the first block's packed input starts. It is negative in padding.
  int64_t packed_start;
  int64_t packed_size;  // The pixels of a block's packed input, with its border.
} oar_convolution_axis;

// The `details` of a convolution's job.
typedef struct {
  oar_window window;
  const oar_window_microkernels *microkernels;
  int64_t element_size;
  // Each channel is a group of its own. A panel then spans many groups, to fill its vectors.
  bool is_depthwise;
  bool uses_winograd;

  int64_t panel_width;      // The channels in a panel, padded to whole vectors.
  int64_t panels;           // The panels of all the groups together.
  int64_t group_panels;     // The panels of one group, or all of them if `is_depthwise`.
  int64_t packed_channels;  // The channels in a pixel of the packed input, with any padding.

  oar_convolution_axis axes[2];
  int64_t block_images;      // The images in a block.
  int64_t blocks_per_image;  // 1 if a block has whole images.
  int64_t blocks;            // The blocks of the whole batch.
  int64_t chunks;            // There is a task for each panel of each chunk.
  // A weight gradient carries its compensated sums after this many blocks.
  int64_t blocks_between_carries;

  int64_t *taps;          // The taps' row-major numbers, sorted by phase.
  int64_t *phase_starts;  // Where each phase starts in `taps`, and then where the last one ends.

  // The indirection buffers of the direct algorithm, which hold offsets into the packed input.
  int64_t *window_offsets;  // An offset for each window of a block.
  int64_t *tap_offsets;     // For each input channel of each tap, in the order of `taps`.
  // The indirection buffers of Winograd's algorithm, which hold offsets into an input plane.
  int64_t *tile_offsets, *channel_offsets;

  // Offsets into a task's scratch memory, in bytes.
  struct {
    size_t weights;  // [taps, group_inputs, panel_width]: the panel's weights, or their gradient.
    size_t bias;     // [panel_width]
    size_t input;    // [block_images, packed rows, packed columns, packed_channels]
    size_t output;   // [phases, block_images, rows of windows, columns of windows, panel_width]
    size_t weight_planes, input_planes, output_planes;  // The Winograd transforms of those.
    size_t gemm_totals;    // The totals of the compensated sums within one GEMM.
    size_t weight_totals;  // The totals of a weight gradient's compensated sums over the blocks.
  } slots;
  size_t scratch_bytes;
  int64_t weight_plane_stride, input_plane_stride, output_plane_stride;  // In elements.

  double cycles;  // A rough estimate of the time of all the tasks.
} oar_convolution_config;

// Configures the job's kernel. `*config` points into `arena`. Fails if the packed input would be
// too large.
oar_error *oar_configure_convolution(oar_arena *arena, const oar_cpu_job *job,
                                     oar_convolution_config *config);

// On one axis, a tap belongs to `phase`. Window i of that phase reads it from x at
// i * in_stride + offset.
typedef struct {
  int64_t phase, offset;
} oar_tap_location;

oar_tap_location oar_locate_tap(const oar_window *w, int axis, int64_t tap);

static inline int64_t oar_convolution_phases(const oar_convolution_config *config) {
  return config->axes[0].phases * config->axes[1].phases;
}

// The windows in one phase of a full block.
static inline int64_t oar_block_windows(const oar_convolution_config *config) {
  return config->block_images * config->axes[0].block_windows * config->axes[1].block_windows;
}

// The elements in a panel of the weights.
static inline int64_t oar_weight_panel_size(const oar_convolution_config *config) {
  return oar_window_area(&config->window) * config->window.group_inputs * config->panel_width;
}

// The elements in the Winograd transform of a panel of the weights.
static inline int64_t oar_weight_planes_size(const oar_convolution_config *config) {
  return OAR_WINOGRAD_PLANES * config->weight_plane_stride;
}

#endif  // OARLOCK_EXECUTOR_CPU_KERNELS_CONVOLUTION_CONFIG_H_
