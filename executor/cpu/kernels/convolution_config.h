// Everything about a convolution that can be worked out before it runs: its algorithm, its panels,
// slices and blocks, its indirection buffers and the layout of its scratch memory. convolution.h
// defines the terms.
#ifndef OARLOCK_EXECUTOR_CPU_KERNELS_CONVOLUTION_CONFIG_H_
#define OARLOCK_EXECUTOR_CPU_KERNELS_CONVOLUTION_CONFIG_H_

#include "base/arena.h"
#include "executor/cpu/kernels/job.h"
#include "executor/cpu/kernels/window_epilogue.h"
#include "executor/cpu/kernels/window_taps.h"
#include "executor/cpu/microkernels/window.h"

// The height or the width of a convolution. Windows are counted within one phase.
typedef struct {
  // The pixels from one window to the next, in x and in the output. A plain convolution has its
  // stride in x, and a transposed one has it in the output.
  int64_t in_stride, out_stride;
  int64_t phases;   // 1 unless the convolution is transposed.
  int64_t windows;  // Windows in an image. Winograd's algorithm rounds up to whole tiles.
  // A Winograd tile has `tile_windows` windows, which are `tile_spacing` apart. That is the
  // dilation, and so many tiles are interleaved. Both are 1 on an axis that is not transformed.
  int64_t tile_windows, tile_spacing;
  int64_t block_windows;  // Windows in a block, which always spans the width.
  // The coordinate in x at which the first block's packed input starts. It is negative in padding.
  int64_t packed_start;
  int64_t packed_size;  // The pixels of a block's packed input, with its border.
} oar_convolution_axis;

// The offsets for a slice of some number of input channels.
typedef struct {
  int64_t *tap_offsets;  // Into the packed input, for each channel of each of the config's `taps`.
  int64_t
      *weight_rows;  // Into the packed weights, for each tap of each channel as they are stored.
} oar_slice_offsets;

// The `details` of a convolution's job.
typedef struct {
  oar_window window;
  const oar_window_microkernels *microkernels;
  int64_t element_size;
  oar_prepared_body epilogue;

  bool uses_winograd;
  oar_winograd_method winograd;
  // Winograd's algorithm turns a convolution into one GEMM for each element of a transformed tile.
  // A plane is the matrix that holds one such element of every tile.
  int64_t planes;
  // With a stride, it takes the taps that are a stride apart as a kernel of their own. Each such
  // subkernel has its own planes of the weights. In a transposed convolution it is a phase, and has
  // its own output planes too.
  int64_t subkernels;

  int64_t panel_width;   // The channels in a panel, padded to whole vectors.
  int64_t panels;        // The panels of all the groups together.
  int64_t group_panels;  // The panels of one group.
  // Groups that are too narrow to fill a vector share a panel, as one group whose weights are block
  // diagonal. Their inputs then make one slice.
  int64_t panel_groups;
  int64_t slice_inputs;     // The channels in a slice. A group's last slice may have fewer.
  int64_t slices;           // The slices of one group.
  int64_t packed_channels;  // The channels in a pixel of the packed input, with any padding.

  oar_convolution_axis axes[2];
  int64_t block_images;      // The images in a block.
  int64_t blocks_per_image;  // 1 if a block has whole images.
  int64_t blocks;            // The blocks of the whole batch.
  int64_t chunks;            // The ranges of blocks that are given to different tasks.
  // Compensated sums are carried after this many slices, or for a weight gradient this many blocks.
  int64_t steps_between_carries;

  // The taps' row-major numbers, sorted by phase, and within each in the order in which they lie in
  // x. Those that no phase uses come last.
  int64_t *taps;
  int64_t *phase_starts;  // Where each phase starts in `taps`, and then where the last one ends.

  int64_t *window_offsets;  // Into the packed input, for each window of a block.
  oar_slice_offsets full_slice;
  oar_slice_offsets short_slice;  // A group's last slice, or one of the groups that share a panel.
  struct {
    int64_t *input, *output;  // Where each tile of a block starts, in those two slots.
    int64_t *weights;         // Where the tile of each channel of a slice starts in the weights.
    int64_t *rows, *columns;  // The offsets of an input plane's tiles and channels.
  } tile_offsets;

  // Offsets into a task's scratch memory, in bytes.
  struct {
    // [slices, taps, inputs, panel_width]: the panel's weights, or the gradient of one slice.
    size_t weights;
    size_t bias;    // [panel_width]
    size_t input;   // [block_images, packed rows, packed columns, packed_channels]
    size_t output;  // [phases, block_images, rows of windows, columns of windows, panel_width]
    size_t row;     // A row of the result with its phases interleaved, for an epilogue.
    size_t weight_planes, input_planes, output_planes;  // The Winograd transforms, of one slice.
    size_t gemm_totals;  // The totals of the compensated sums within one GEMM.
    size_t step_totals;  // The totals of those over the slices, or over the blocks.
  } slots;
  size_t scratch_bytes;
  int64_t weight_plane_stride, input_plane_stride, output_plane_stride;  // In elements.

  double cycles;  // A rough estimate of the time of all the tasks.
} oar_convolution_config;

// Configures the job's kernel. `*config` points into `arena`. Fails if the packed input would be
// too large.
oar_error *oar_configure_convolution(oar_arena *arena, const oar_cpu_job *job,
                                     oar_convolution_config *config);

static inline int64_t oar_convolution_phases(const oar_convolution_config *config) {
  return config->axes[0].phases * config->axes[1].phases;
}

// The windows in one phase of a full block.
static inline int64_t oar_block_windows(const oar_convolution_config *config) {
  return config->block_images * config->axes[0].block_windows * config->axes[1].block_windows;
}

// The windows in a Winograd tile.
static inline int64_t oar_tile_windows(const oar_convolution_config *config) {
  return config->axes[0].tile_windows * config->axes[1].tile_windows;
}

// The elements in the Winograd transforms of a slice of the weights, and of the output block.
static inline int64_t oar_weight_planes_size(const oar_convolution_config *config) {
  return config->subkernels * config->planes * config->weight_plane_stride;
}

static inline int64_t oar_output_planes_size(const oar_convolution_config *config) {
  return oar_convolution_phases(config) * config->planes * config->output_plane_stride;
}

// The elements in a full slice of the packed weights.
static inline int64_t oar_weight_slice_size(const oar_convolution_config *config) {
  return oar_window_area(&config->window) * config->slice_inputs * config->panel_width;
}

static inline int64_t oar_output_block_size(const oar_convolution_config *config) {
  return oar_convolution_phases(config) * oar_block_windows(config) * config->panel_width;
}

#endif  // OARLOCK_EXECUTOR_CPU_KERNELS_CONVOLUTION_CONFIG_H_
