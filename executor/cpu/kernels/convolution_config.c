// Configures a convolution: it chooses the algorithm, the panels and the blocks, and from those
// makes the indirection buffers, lays out the scratch memory and divides the blocks into chunks.
#include "executor/cpu/kernels/convolution_config.h"

#include "executor/cpu/kernels/long_sums.h"
#include "executor/cpu/kernels/window_job.h"
#include "passes/print/kernel_listing.h"

enum {
  // A panel this wide fills the widest register tile. A wider one would pack x less often, but
  // would take more of the cache and make fewer tasks.
  MAX_PANEL_WIDTH = 64,
  // With about this many windows, a block and all that is made from it fit the L2 cache. A smaller
  // block would spend more on the rows of x that it shares with its neighbours.
  BLOCK_WINDOWS = 256,
  // With fewer channels in or out, Winograd's transforms cost more than they save.
  MIN_WINOGRAD_CHANNELS = 16,
  // These are for the estimate of the job's time, and count the flops of the direct algorithm.
  DIRECT_FLOPS_PER_CYCLE = 48,
  WINOGRAD_FLOPS_PER_CYCLE = 96,
};

// An image of odd size wastes part of its last tiles. Winograd's algorithm is used only if that
// makes it compute less than this many times the pixels.
#define MAX_WINOGRAD_WASTE 1.5
// A depthwise convolution loads a vector for each multiply-add, and reaches about this much of the
// usual speed.
#define DEPTHWISE_EFFICIENCY 0.25
// This limit keeps sizes from overflowing. Only extreme strides, padding or dilation reach it.
#define MAX_PACKED_ELEMENTS 0x1p36

// ---- The algorithm, panels and blocks -----------------------------------------------------------

// F(2x2, 3x3) takes 16 multiplications for 2x2 pixels, where the direct algorithm takes 36.
static bool suits_winograd(const oar_window *w) {
  double waste = 1;
  for (const oar_window_axis *axis = w->axes; axis < w->axes + 2; axis++) {
    if (axis->kernel_size != 3 || axis->stride != 1 || axis->dilation != 1) return false;
    waste *= (double)oar_round_up(axis->out_size, 2) / (double)axis->out_size;
  }
  return oar_min(w->group_inputs, w->group_outputs) >= MIN_WINOGRAD_CHANNELS &&
         waste < MAX_WINOGRAD_WASTE;
}

// The size of the parts, if `whole` is cut into as few as `limit` allows and all are about equal.
static int64_t equal_part_size(int64_t whole, int64_t limit) {
  return oar_ceil_div(whole, oar_ceil_div(whole, limit));
}

static void choose_panels(oar_convolution_config *config) {
  const oar_window *w = &config->window;
  int64_t channels = config->is_depthwise ? w->groups : w->group_outputs;
  config->panel_width =
      oar_round_up(equal_part_size(channels, MAX_PANEL_WIDTH), OAR_CHANNEL_PADDING);
  config->group_panels = oar_ceil_div(channels, config->panel_width);
  config->panels = config->is_depthwise ? config->group_panels : config->group_panels * w->groups;

  // The packed input is padded only for the algorithms that read it as vectors.
  if (config->is_depthwise) {
    config->packed_channels = config->panel_width;
  } else if (config->uses_winograd) {
    config->packed_channels = oar_round_up(w->group_inputs, OAR_CHANNEL_PADDING);
  } else {
    config->packed_channels = w->group_inputs;
  }
}

oar_tap_location oar_locate_tap(const oar_window *w, int axis, int64_t tap) {
  const oar_window_axis *a = &w->axes[axis];
  int64_t shift = tap * a->dilation - a->padding;
  if (!w->transposed) return (oar_tap_location){.phase = 0, .offset = shift};
  // This tap takes pixel j of x to output pixel j * stride + shift, which is i * stride + phase.
  int64_t phase = (shift % a->stride + a->stride) % a->stride;
  return (oar_tap_location){.phase = phase, .offset = (phase - shift) / a->stride};
}

// Counts an axis's phases and windows, for a block that spans the whole axis.
static void count_windows(oar_convolution_config *config, int index) {
  const oar_window_axis *w = &config->window.axes[index];
  oar_convolution_axis *axis = &config->axes[index];
  axis->in_stride = config->window.transposed ? 1 : w->stride;
  axis->out_stride = config->window.transposed ? w->stride : 1;
  axis->phases = oar_min(axis->out_stride, w->out_size);
  axis->windows = oar_ceil_div(w->out_size, axis->out_stride);
  if (config->uses_winograd) axis->windows = oar_round_up(axis->windows, 2);
  axis->block_windows = axis->windows;
}

static void choose_blocks(oar_convolution_config *config) {
  const oar_window *w = &config->window;
  oar_convolution_axis *y = &config->axes[0];
  int64_t max_rows = oar_max(BLOCK_WINDOWS / config->axes[1].windows, 1);

  // Small images share a block, as long as each partial sum of a weight gradient still gets one.
  config->block_images = oar_max(1, oar_min(max_rows / y->windows, w->batch / w->partial_sums));

  // A block must not end within the windows of a fused pooling, or within a Winograd tile.
  int64_t row_multiple = w->transposed ? 1 : w->axes[0].pool_size;
  if (config->uses_winograd && row_multiple % 2 != 0) row_multiple *= 2;
  int64_t rows = oar_round_up(equal_part_size(y->windows, max_rows), row_multiple);
  y->block_windows = oar_min(rows, y->windows);

  config->blocks_per_image = oar_ceil_div(y->windows, y->block_windows);
  config->blocks = oar_ceil_div(w->batch, config->block_images) * config->blocks_per_image;
}

// Finds the range of an axis that the taps of the first block's windows cover.
static void size_packed_input(oar_convolution_config *config, int index) {
  const oar_window *w = &config->window;
  oar_convolution_axis *axis = &config->axes[index];
  int64_t first = oar_locate_tap(w, index, 0).offset;
  int64_t last = oar_locate_tap(w, index, w->axes[index].kernel_size - 1).offset;
  int64_t start = oar_min(first, last);
  int64_t end = (axis->block_windows - 1) * axis->in_stride + oar_max(first, last) + 1;
  bool is_width = index == 1;
  if (is_width) {  // Rows of x are packed whole, even if no window reads their ends.
    start = oar_min(start, 0);
    end = oar_max(end, w->axes[index].in_size);
  }
  axis->packed_start = start;
  axis->packed_size = end - start;
}

// ---- Indirection buffers ------------------------------------------------------------------------

static void list_windows(oar_convolution_config *config) {
  const oar_convolution_axis *y = &config->axes[0], *x = &config->axes[1];
  for (int64_t i = 0; i < oar_block_windows(config); i++) {
    int64_t image = i / x->block_windows / y->block_windows;
    int64_t row = i / x->block_windows % y->block_windows;
    int64_t column = i % x->block_windows;
    int64_t packed_row = image * y->packed_size + row * y->in_stride;
    int64_t pixel = packed_row * x->packed_size + column * x->in_stride;
    config->window_offsets[i] = pixel * config->packed_channels;
  }
}

enum { NO_PHASE = -1 };

// Locates a tap on both axes at once. Its offset is in pixels of the packed input. Its phase is
// NO_PHASE if the output is too small to have a pixel of that phase.
static oar_tap_location locate_in_packed_input(const oar_convolution_config *config, int64_t tap) {
  const oar_window *w = &config->window;
  const oar_convolution_axis *y = &config->axes[0], *x = &config->axes[1];
  oar_tap_location down = oar_locate_tap(w, 0, tap / w->axes[1].kernel_size);
  oar_tap_location across = oar_locate_tap(w, 1, tap % w->axes[1].kernel_size);
  bool has_phase = down.phase < y->phases && across.phase < x->phases;
  return (oar_tap_location){
      .phase = has_phase ? down.phase * x->phases + across.phase : NO_PHASE,
      .offset = (down.offset - y->packed_start) * x->packed_size + across.offset - x->packed_start};
}

// Orders the taps by a counting sort on their phase. next[p] is where phase p's next tap goes. It
// ends up at the start of phase p + 1, so with `next` one entry on, the sort leaves `phase_starts`
// filled in. That array starts as zeros, and has one entry to spare.
static void list_taps(oar_convolution_config *config) {
  const oar_window *w = &config->window;
  int64_t *next = config->phase_starts + 1;
  for (int64_t tap = 0; tap < oar_window_area(w); tap++) {
    int64_t phase = locate_in_packed_input(config, tap).phase;
    if (phase != NO_PHASE) next[phase + 1]++;
  }
  for (int64_t phase = 1; phase < oar_convolution_phases(config); phase++) {
    next[phase] += next[phase - 1];
  }
  for (int64_t tap = 0; tap < oar_window_area(w); tap++) {
    oar_tap_location location = locate_in_packed_input(config, tap);
    if (location.phase == NO_PHASE) continue;
    int64_t at = next[location.phase]++;
    config->taps[at] = tap;
    for (int64_t i = 0; i < w->group_inputs; i++) {
      config->tap_offsets[at * w->group_inputs + i] = location.offset * config->packed_channels + i;
    }
  }
}

// Returns the offsets 0, stride, 2 * stride and so on, or NULL if memory ran out.
static int64_t *evenly_spaced(oar_arena *arena, int64_t count, int64_t stride) {
  int64_t *offsets = OAR_NEW(arena, int64_t, (size_t)count);
  for (int64_t i = 0; offsets && i < count; i++) offsets[i] = i * stride;
  return offsets;
}

static oar_error *make_indirection_buffers(oar_arena *arena, oar_convolution_config *config) {
  const oar_window *w = &config->window;
  config->window_offsets = OAR_NEW(arena, int64_t, (size_t)oar_block_windows(config));
  config->tap_offsets = OAR_NEW(arena, int64_t, (size_t)(oar_window_area(w) * w->group_inputs));
  config->taps = OAR_NEW(arena, int64_t, (size_t)oar_window_area(w));
  config->phase_starts = OAR_NEW(arena, int64_t, (size_t)oar_convolution_phases(config) + 2);
  if (config->uses_winograd) {
    int64_t tiles = oar_block_windows(config) / OAR_WINOGRAD_TILE_WINDOWS;
    config->tile_offsets = evenly_spaced(arena, tiles, config->packed_channels);
    config->channel_offsets = evenly_spaced(arena, w->group_inputs, 1);
  }
  if (arena->failed) return oar_out_of_memory();
  list_windows(config);
  list_taps(config);
  return NULL;
}

// ---- Scratch memory -----------------------------------------------------------------------------

// Adds a slot at the end of the scratch memory, and returns its offset.
static size_t add_slot(oar_convolution_config *config, int64_t elements) {
  size_t offset = config->scratch_bytes;
  config->scratch_bytes += (size_t)oar_round_up(elements * config->element_size, OAR_CACHE_LINE);
  return offset;
}

// A transform touches all the planes at once. A stride that is an odd multiple of the channel
// padding keeps them from falling in the same cache set.
static int64_t plane_stride(int64_t elements) { return elements | OAR_CHANNEL_PADDING; }

static void add_slots(oar_convolution_config *config) {
  int64_t packed_pixels =
      config->block_images * config->axes[0].packed_size * config->axes[1].packed_size;
  int64_t output_pixels = oar_convolution_phases(config) * oar_block_windows(config);
  config->slots.weights = add_slot(config, oar_weight_panel_size(config));
  config->slots.bias = add_slot(config, config->panel_width);
  // A task finds the size of the input's slot from where the output's starts.
  config->slots.input = add_slot(config, packed_pixels * config->packed_channels);
  config->slots.output = add_slot(config, output_pixels * config->panel_width);
  if (!config->uses_winograd) return;

  int64_t tiles = oar_block_windows(config) / OAR_WINOGRAD_TILE_WINDOWS;
  config->weight_plane_stride = plane_stride(config->window.group_inputs * config->panel_width);
  config->input_plane_stride = plane_stride(tiles * config->packed_channels);
  config->output_plane_stride = plane_stride(tiles * config->panel_width);
  config->slots.weight_planes = add_slot(config, oar_weight_planes_size(config));
  config->slots.input_planes = add_slot(config, OAR_WINOGRAD_PLANES * config->input_plane_stride);
  config->slots.output_planes = add_slot(config, OAR_WINOGRAD_PLANES * config->output_plane_stride);
}

// Adds slots for the totals of whichever sums are long enough to need compensation.
static void add_slots_for_totals(oar_convolution_config *config) {
  const oar_window *w = &config->window;
  bool is_weight_gradient = w->kind == OAR_WINDOW_WEIGHT_GRADIENT;
  int64_t weight_rows = oar_window_area(w) * w->group_inputs;
  int64_t windows = oar_block_windows(config);
  int64_t gemm_rows = is_weight_gradient ? weight_rows : windows;
  int64_t gemm_k = is_weight_gradient ? windows : weight_rows;
  if (gemm_k > OAR_K_BETWEEN_CARRIES) {
    config->slots.gemm_totals = add_slot(config, gemm_rows * config->panel_width);
  }

  int64_t terms_per_block = config->uses_winograd ? windows / OAR_WINOGRAD_TILE_WINDOWS : windows;
  config->blocks_between_carries = oar_ceil_div(OAR_K_BETWEEN_CARRIES, terms_per_block);
  int64_t blocks_per_task = oar_ceil_div(config->blocks, w->partial_sums);
  if (is_weight_gradient && blocks_per_task > config->blocks_between_carries) {
    int64_t sums =
        config->uses_winograd ? oar_weight_planes_size(config) : oar_weight_panel_size(config);
    config->slots.weight_totals = add_slot(config, sums);
  }
}

// ---- Tasks --------------------------------------------------------------------------------------

static double estimate_cycles(const oar_convolution_config *config) {
  const oar_window *w = &config->window;
  double lanes_used =
      (double)w->group_outputs / (double)(config->group_panels * config->panel_width);
  double efficiency = config->is_depthwise ? DEPTHWISE_EFFICIENCY : lanes_used;
  double flops_per_cycle =
      config->uses_winograd ? WINOGRAD_FLOPS_PER_CYCLE : DIRECT_FLOPS_PER_CYCLE;
  return oar_window_flops(w) / efficiency / flops_per_cycle;
}

static int64_t choose_chunks(const oar_convolution_config *config) {
  if (config->window.kind == OAR_WINDOW_WEIGHT_GRADIENT) return config->window.partial_sums;
  return oar_min(oar_ceil_div(oar_window_task_count(config->cycles), config->panels),
                 config->blocks);
}

oar_error *oar_configure_convolution(oar_arena *arena, const oar_cpu_job *job,
                                     oar_convolution_config *config) {
  const oar_window_kernel *kernel = &job->kernel->window;
  const oar_window *w = &kernel->geometry;
  *config = (oar_convolution_config){
      .window = *w,
      .microkernels = oar_window_microkernels_of(job),
      .element_size = (int64_t)oar_dtype_size(oar_buffer_dtype(kernel->result)),
      .is_depthwise = w->groups > 1 && w->group_inputs == 1 && w->group_outputs == 1,
      .uses_winograd = suits_winograd(w)};
  choose_panels(config);
  for (int i = 0; i < 2; i++) count_windows(config, i);
  choose_blocks(config);
  for (int i = 0; i < 2; i++) size_packed_input(config, i);

  double packed_pixels = (double)config->axes[0].packed_size * (double)config->axes[1].packed_size;
  if (packed_pixels * (double)config->packed_channels > MAX_PACKED_ELEMENTS) {
    return oar_errorf(OAR_ERROR_PROGRAM,
                      "%s: the windows span too large an area; use a smaller stride, padding or "
                      "dilation",
                      oar_kernel_title(job->kernel).text);
  }
  OAR_TRY(make_indirection_buffers(arena, config));
  add_slots(config);
  add_slots_for_totals(config);
  config->cycles = estimate_cycles(config);
  config->chunks = choose_chunks(config);
  return NULL;
}
