// Configures a convolution: it chooses the algorithm, the panels, the slices and the blocks, and
// from those makes the indirection buffers, lays out the scratch memory and cuts the job into
// tasks. Nothing here depends on the instruction set, or on the size of the processor's caches.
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
  // A block grows to this size, if its windows are dilated so that it shares many rows.
  MAX_DILATED_BLOCK_WINDOWS = 1024,
  // A slice of the direct algorithm has about this many rows of weights, and at least as many
  // channels as a panel.
  SLICE_WEIGHT_ROWS = 1152,

  // With fewer input channels, Winograd's transforms cost more than they save.
  MIN_WINOGRAD_INPUTS = 16,
  MAX_SUBKERNELS = 4,
  // The transformed weights stay in the L2 cache if they have at most this many elements. Larger
  // ones are transformed again for each block, in slices, which is faster than loading them.
  MAX_WEIGHT_PLANES_SIZE = 36 * 64 * 64,
  SLICED_WEIGHT_PLANES_SIZE = 36 * 32 * 64,
  // A block has at least this many tiles if it transforms the weights, or adds to their gradient.
  MIN_TILES_PER_WEIGHT_PASS = 32,

  // A task's GEMMs should take this many times as long as packing its weights does.
  MIN_WORK_PER_PACKING = 24,
  MIN_CHUNKED_TASKS = 8,
};

// Rough costs in cycles, for a vector of OAR_CHANNEL_PADDING channels.
#define MULTIPLY_ADD_CYCLES 0.55
#define TRANSFORM_CYCLES 3.0  // For each element of a tile in the Winograd domain.
#define PACKING_CYCLES 7.0
// This limit keeps sizes from overflowing. Only extreme strides, padding or dilation reach it.
#define MAX_PACKED_ELEMENTS 0x1p36

static bool is_weight_gradient(const oar_convolution_config *config) {
  return config->window.kind == OAR_WINDOW_WEIGHT_GRADIENT;
}

// ---- Panels, slices and blocks ------------------------------------------------------------------

static void choose_panels(oar_convolution_config *config) {
  const oar_window *w = &config->window;
  config->panel_width =
      oar_round_up(oar_equal_part_size(w->group_outputs, MAX_PANEL_WIDTH), OAR_CHANNEL_PADDING);
  config->group_panels = oar_ceil_div(w->group_outputs, config->panel_width);
  int64_t sharing =
      oar_min(OAR_CHANNEL_PADDING / w->group_outputs, MAX_PANEL_WIDTH / w->group_inputs);
  config->panel_groups = oar_max(sharing, 1);
  while (w->groups % config->panel_groups) config->panel_groups--;
  config->panels = config->group_panels * w->groups / config->panel_groups;
}

// The channels of x that a panel reads.
static int64_t panel_inputs(const oar_convolution_config *config) {
  return config->panel_groups * config->window.group_inputs;
}

static int64_t max_slice_inputs(const oar_convolution_config *config) {
  const oar_window *w = &config->window;
  if (!config->uses_winograd) {
    return oar_max(SLICE_WEIGHT_ROWS / oar_window_area(w), MAX_PANEL_WIDTH);
  }
  int64_t per_input = config->subkernels * config->planes * config->panel_width;
  int64_t resident = MAX_WEIGHT_PLANES_SIZE / per_input;
  if (is_weight_gradient(config)) return oar_min(resident, OAR_LONGEST_PLAIN_SUM);
  if (panel_inputs(config) <= resident) return resident;
  return oar_min(SLICED_WEIGHT_PLANES_SIZE / per_input, OAR_LONGEST_PLAIN_SUM);
}

static void choose_slices(oar_convolution_config *config) {
  int64_t inputs = panel_inputs(config);
  int64_t even = oar_equal_part_size(inputs, max_slice_inputs(config));
  config->slice_inputs = oar_min(oar_round_up(even, OAR_CHANNEL_PADDING), inputs);
  config->slices = oar_ceil_div(inputs, config->slice_inputs);

  // Winograd's transforms read whole vectors. Pixels that are many vectors long are made an odd
  // number of them, so that one channel's values spread over all the sets of the L1 cache.
  config->packed_channels = config->slice_inputs;
  if (config->uses_winograd || config->slice_inputs >= MAX_PANEL_WIDTH) {
    config->packed_channels = oar_round_up(config->slice_inputs, OAR_CHANNEL_PADDING);
  }
  if (config->packed_channels >= MAX_PANEL_WIDTH) config->packed_channels |= OAR_CHANNEL_PADDING;
}

// The windows in each run of interleaved tiles.
static int64_t tile_period(const oar_convolution_axis *axis) {
  return axis->tile_windows * axis->tile_spacing;
}

// Counts an axis's phases and windows, for a block that spans the whole axis.
static void count_windows(oar_convolution_config *config, int index) {
  const oar_window_axis *w = &config->window.axes[index];
  oar_convolution_axis *axis = &config->axes[index];
  bool is_transformed = config->uses_winograd && w->kernel_size > 1;
  axis->tile_windows = is_transformed ? oar_winograd_outputs(config->winograd) : 1;
  axis->tile_spacing = is_transformed ? w->dilation : 1;
  axis->in_stride = config->window.transposed ? 1 : w->stride;
  axis->out_stride = config->window.transposed ? w->stride : 1;
  axis->phases = oar_min(axis->out_stride, w->out_size);
  axis->windows = oar_round_up(oar_ceil_div(w->out_size, axis->out_stride), tile_period(axis));
  axis->block_windows = axis->windows;
}

static int64_t wanted_block_windows(const oar_convolution_config *config) {
  const oar_window_axis *y = &config->window.axes[0];
  int64_t windows = BLOCK_WINDOWS;
  if (config->uses_winograd && (config->slices > 1 || is_weight_gradient(config))) {
    windows = oar_max(windows, MIN_TILES_PER_WEIGHT_PASS * oar_tile_windows(config));
  }
  if (y->dilation == 1) return windows;
  int64_t shared_rows = oar_min((y->kernel_size - 1) * y->dilation, MAX_DILATED_BLOCK_WINDOWS);
  return oar_max(windows,
                 oar_min(shared_rows * config->axes[1].windows, MAX_DILATED_BLOCK_WINDOWS));
}

static void choose_blocks(oar_convolution_config *config) {
  const oar_window *w = &config->window;
  oar_convolution_axis *y = &config->axes[0];
  int64_t max_rows = oar_max(wanted_block_windows(config) / config->axes[1].windows, 1);

  // Small images share a block, as long as each partial sum of a weight gradient still gets one.
  int64_t max_images = oar_max(1, oar_min(max_rows / y->windows, w->batch / w->partial_sums));
  config->block_images = oar_equal_part_size(w->batch, max_images);

  // A block must not end within the windows of a fused pooling, or within a Winograd tile.
  int64_t row_multiple = tile_period(y);
  while (!w->transposed && row_multiple % w->axes[0].pool_size) row_multiple += tile_period(y);
  int64_t rows = oar_round_up(oar_equal_part_size(y->windows, max_rows), row_multiple);
  y->block_windows = oar_min(rows, y->windows);

  config->blocks_per_image = oar_ceil_div(y->windows, y->block_windows);
  config->blocks = oar_ceil_div(w->batch, config->block_images) * config->blocks_per_image;
}

// ---- The algorithm ------------------------------------------------------------------------------

static double panel_vectors(const oar_convolution_config *config) {
  return (double)config->panel_width / OAR_CHANNEL_PADDING;
}

// The cycles that it takes to make a panel of the weights ready for the GEMMs, once.
static double packing_cycles(const oar_convolution_config *config) {
  double per_vector = (double)oar_window_area(&config->window) * PACKING_CYCLES +
                      (double)(config->subkernels * config->planes) * TRANSFORM_CYCLES;
  return per_vector * (double)panel_inputs(config) * panel_vectors(config);
}

static double estimate_cycles(const oar_convolution_config *config) {
  const oar_window *w = &config->window;
  double inputs = (double)panel_inputs(config), outputs = panel_vectors(config);
  double windows =
      (double)w->batch * (double)config->axes[0].windows * (double)config->axes[1].windows;
  double gemm = inputs * outputs * MULTIPLY_ADD_CYCLES;
  double per_panel = windows * (double)oar_window_area(w) * gemm;
  if (config->uses_winograd) {
    double output_share = w->transposed ? 1 : 1 / (double)config->subkernels;
    double transforms = (inputs / OAR_CHANNEL_PADDING + outputs * output_share) * TRANSFORM_CYCLES;
    double per_plane = windows / (double)oar_tile_windows(config) * (gemm + transforms);
    if (config->slices > 1) {
      per_plane += (double)(config->blocks - 1) * inputs * outputs * TRANSFORM_CYCLES;
    }
    per_panel = (double)(config->subkernels * config->planes) * per_plane;
  }
  return (per_panel + packing_cycles(config)) * (double)config->panels;
}

// Cuts up the convolution for the algorithm that `config` names.
static void cut_up(oar_convolution_config *config) {
  choose_slices(config);
  for (int i = 0; i < 2; i++) count_windows(config, i);
  choose_blocks(config);
  config->cycles = estimate_cycles(config);
}

static int64_t count_subkernels(const oar_window *w) {
  return w->axes[0].stride * w->axes[1].stride;
}

// Returns the method's planes, or 0 if it does not apply.
static int64_t count_planes(const oar_window *w, oar_winograd_method method) {
  if (oar_window_area(w) == 1 || count_subkernels(w) > MAX_SUBKERNELS) return 0;
  int64_t planes = 1;
  for (const oar_window_axis *axis = w->axes; axis < w->axes + 2; axis++) {
    if (axis->kernel_size == 1 && axis->stride == 1) continue;
    if (axis->kernel_size != oar_winograd_taps(method) * axis->stride) return 0;
    if (axis->stride > 1 && (axis->dilation > 1 || axis->out_size < axis->stride)) return 0;
    planes *= oar_winograd_points(method);
  }
  // A block holds a whole run of interleaved tiles.
  int64_t period = oar_winograd_outputs(method) * w->axes[0].dilation;
  bool is_too_dilated =
      w->axes[0].dilation > 1 && period * w->axes[1].out_size > MAX_DILATED_BLOCK_WINDOWS;
  return is_too_dilated ? 0 : planes;
}

// A larger tile saves more multiplications, but wastes more at the edges of a small image.
static void choose_algorithm(oar_convolution_config *config) {
  choose_panels(config);
  cut_up(config);
  if (panel_inputs(config) < MIN_WINOGRAD_INPUTS) return;
  for (oar_winograd_method method = OAR_WINOGRAD_F3_2; method <= OAR_WINOGRAD_F2_5; method++) {
    oar_convolution_config candidate = *config;
    candidate.uses_winograd = true;
    candidate.winograd = method;
    candidate.subkernels = count_subkernels(&config->window);
    candidate.planes = count_planes(&config->window, method);
    if (!candidate.planes) continue;
    cut_up(&candidate);
    if (candidate.cycles < config->cycles) *config = candidate;
  }
}

// ---- Indirection buffers ------------------------------------------------------------------------

// Finds the range of an axis that the taps of the first block's windows cover.
static void size_packed_input(oar_convolution_config *config, int index) {
  const oar_window *w = &config->window;
  oar_convolution_axis *axis = &config->axes[index];
  int64_t start = oar_first_tap_offset(w, index);
  int64_t end = (axis->block_windows - 1) * axis->in_stride + oar_last_tap_offset(w, index) + 1;
  bool is_width = index == 1;
  if (is_width) {  // Rows of x are packed whole, even if no window reads their ends.
    start = oar_min(start, 0);
    end = oar_max(end, w->axes[index].in_size);
  }
  axis->packed_start = start;
  axis->packed_size = end - start;
}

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

// The first window of a tile, on one axis.
static int64_t tile_start(const oar_convolution_axis *axis, int64_t tile) {
  return tile / axis->tile_spacing * tile_period(axis) + tile % axis->tile_spacing;
}

static void list_tiles(oar_convolution_config *config) {
  const oar_convolution_axis *y = &config->axes[0], *x = &config->axes[1];
  int64_t tiles_across = x->block_windows / x->tile_windows;
  for (int64_t i = 0; i < oar_block_windows(config) / oar_tile_windows(config); i++) {
    int64_t window =
        tile_start(y, i / tiles_across) * x->block_windows + tile_start(x, i % tiles_across);
    config->tile_offsets.input[i] = config->window_offsets[window];
    config->tile_offsets.output[i] = window * config->panel_width;
  }
}

// Locates a tap on both axes at once. Its offset is in pixels of the packed input. If the output is
// too small to have a pixel of its phase, it gets the phase after the last.
static oar_tap_location locate_in_packed_input(const oar_convolution_config *config, int64_t tap) {
  const oar_window *w = &config->window;
  const oar_convolution_axis *y = &config->axes[0], *x = &config->axes[1];
  oar_tap_location down = oar_locate_tap(w, 0, tap / w->axes[1].kernel_size);
  oar_tap_location across = oar_locate_tap(w, 1, tap % w->axes[1].kernel_size);
  bool has_phase = down.phase < y->phases && across.phase < x->phases;
  return (oar_tap_location){
      .phase = has_phase ? down.phase * x->phases + across.phase : oar_convolution_phases(config),
      .offset = (down.offset - y->packed_start) * x->packed_size + across.offset - x->packed_start};
}

// Orders the taps by a counting sort on their phase. next[p] is where phase p's next tap goes. It
// ends up at the start of phase p + 1, so with `next` one entry on, the sort leaves `phase_starts`
// filled in. That array starts as zeros, and has two entries to spare.
static void list_taps(oar_convolution_config *config) {
  int64_t area = oar_window_area(&config->window);
  int64_t *next = config->phase_starts + 1;
  for (int64_t tap = 0; tap < area; tap++) next[locate_in_packed_input(config, tap).phase + 1]++;
  for (int64_t phase = 1; phase <= oar_convolution_phases(config); phase++) {
    next[phase] += next[phase - 1];
  }
  for (int64_t i = 0; i < area; i++) {
    int64_t tap = config->window.transposed ? area - 1 - i : i;
    config->taps[next[locate_in_packed_input(config, tap).phase]++] = tap;
  }
}

static oar_slice_offsets list_slice(oar_arena *arena, const oar_convolution_config *config,
                                    int64_t inputs) {
  int64_t area = oar_window_area(&config->window);
  const oar_slice_offsets slice = {.tap_offsets = OAR_NEW(arena, int64_t, (size_t)(area * inputs)),
                                   .weight_rows = OAR_NEW(arena, int64_t, (size_t)(area * inputs))};
  for (int64_t at = 0; at < area && !arena->failed; at++) {
    int64_t tap = config->taps[at], pixel = locate_in_packed_input(config, tap).offset;
    for (int64_t i = 0; i < inputs; i++) {
      slice.tap_offsets[at * inputs + i] = pixel * config->packed_channels + i;
      slice.weight_rows[i * area + tap] = (at * inputs + i) * config->panel_width;
    }
  }
  return slice;
}

static oar_error *make_indirection_buffers(oar_arena *arena, oar_convolution_config *config) {
  const oar_window *w = &config->window;
  config->window_offsets = OAR_NEW(arena, int64_t, (size_t)oar_block_windows(config));
  config->taps = OAR_NEW(arena, int64_t, (size_t)oar_window_area(w));
  config->phase_starts = OAR_NEW(arena, int64_t, (size_t)oar_convolution_phases(config) + 3);
  if (config->uses_winograd) {
    int64_t tiles = oar_block_windows(config) / oar_tile_windows(config);
    config->tile_offsets.input = OAR_NEW(arena, int64_t, (size_t)tiles);
    config->tile_offsets.output = OAR_NEW(arena, int64_t, (size_t)tiles);
    config->tile_offsets.weights =
        oar_evenly_spaced(arena, config->slice_inputs, config->panel_width);
    config->tile_offsets.rows = oar_evenly_spaced(arena, tiles, config->packed_channels);
    config->tile_offsets.columns = oar_evenly_spaced(arena, config->slice_inputs, 1);
  }
  if (arena->failed) return oar_out_of_memory();
  list_windows(config);
  list_taps(config);
  if (config->uses_winograd) list_tiles(config);
  int64_t rest = w->group_inputs % config->slice_inputs;
  config->full_slice = list_slice(arena, config, config->slice_inputs);
  if (rest) config->short_slice = list_slice(arena, config, rest);
  return arena->failed ? oar_out_of_memory() : NULL;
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
  int64_t slices = is_weight_gradient(config) ? 1 : config->slices;
  config->slots.weights = add_slot(config, slices * oar_weight_slice_size(config));
  config->slots.bias = add_slot(config, config->panel_width);
  // A task finds the size of the input's slot from where the output's starts.
  config->slots.input = add_slot(config, packed_pixels * config->packed_channels);
  config->slots.output = add_slot(config, oar_output_block_size(config));
  if (config->epilogue.source && oar_convolution_phases(config) > 1) {
    config->slots.row = add_slot(config, config->window.axes[1].out_size * config->panel_width);
  }
  if (!config->uses_winograd) return;

  int64_t tiles = oar_block_windows(config) / oar_tile_windows(config);
  config->weight_plane_stride = plane_stride(config->slice_inputs * config->panel_width);
  config->input_plane_stride = plane_stride(tiles * config->packed_channels);
  config->output_plane_stride = plane_stride(tiles * config->panel_width);
  config->slots.weight_planes = add_slot(config, oar_weight_planes_size(config));
  config->slots.input_planes = add_slot(config, config->planes * config->input_plane_stride);
  config->slots.output_planes = add_slot(config, oar_output_planes_size(config));
}

// Adds slots for the totals of whichever sums are long enough to need compensation. A transform has
// more elements than what it is made from, so the slots also serve the tap-by-tap algorithm.
static void add_slots_for_totals(oar_convolution_config *config) {
  const oar_window *w = &config->window;
  int64_t sums, k, steps;
  if (is_weight_gradient(config)) {
    sums = oar_max(oar_weight_slice_size(config), oar_weight_planes_size(config));
    k = oar_block_windows(config);
    steps = oar_ceil_div(config->blocks, w->partial_sums);
  } else {
    sums = oar_max(oar_output_block_size(config), oar_output_planes_size(config));
    k = oar_window_area(w) * config->slice_inputs;
    steps = config->slices;
  }
  if (k > OAR_K_BETWEEN_CARRIES) config->slots.gemm_totals = add_slot(config, sums);

  if (config->uses_winograd) {
    k = is_weight_gradient(config) ? k / oar_tile_windows(config)
                                   : config->slice_inputs * config->subkernels;
  }
  config->steps_between_carries =
      oar_min(oar_ceil_div(OAR_K_BETWEEN_CARRIES, k), OAR_K_BLOCKS_BETWEEN_CARRIES);
  if (steps > config->steps_between_carries) config->slots.step_totals = add_slot(config, sums);
}

// ---- Tasks --------------------------------------------------------------------------------------

static int64_t choose_chunks(const oar_convolution_config *config) {
  if (is_weight_gradient(config)) return config->window.partial_sums;
  int64_t tasks = oar_window_task_count(config->cycles);
  double worthwhile = config->cycles / (MIN_WORK_PER_PACKING * packing_cycles(config));
  while (tasks > MIN_CHUNKED_TASKS && (double)tasks > worthwhile) tasks -= MIN_CHUNKED_TASKS;
  return oar_min(oar_ceil_div(tasks, config->panels), config->blocks);
}

oar_error *oar_configure_convolution(oar_arena *arena, const oar_cpu_job *job,
                                     oar_convolution_config *config) {
  *config =
      (oar_convolution_config){.window = job->kernel->window.geometry,
                               .microkernels = oar_window_microkernels_of(job),
                               .element_size = (int64_t)oar_dtype_size(oar_window_dtype(job))};
  choose_algorithm(config);
  for (int i = 0; i < 2; i++) size_packed_input(config, i);

  double packed_pixels = (double)config->axes[0].packed_size * (double)config->axes[1].packed_size;
  if (packed_pixels * (double)config->packed_channels > MAX_PACKED_ELEMENTS) {
    return oar_errorf(OAR_ERROR_PROGRAM,
                      "%s: the windows span too large an area; use a smaller stride, padding or "
                      "dilation",
                      oar_kernel_title(job->kernel).text);
  }
  OAR_TRY(make_indirection_buffers(arena, config));
  int64_t channels =
      oar_min(config->panel_width, config->panel_groups * config->window.group_outputs);
  if (!oar_prepare_window_epilogue(arena, job, channels, &config->epilogue))
    return oar_out_of_memory();
  config->scratch_bytes = oar_window_epilogue_bytes(&config->epilogue);
  add_slots(config);
  add_slots_for_totals(config);
  config->chunks = choose_chunks(config);
  return NULL;
}
