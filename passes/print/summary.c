// Prints a model's summary. FLOPs are counted on the scheduled kernels, and each kernel's are
// traced back, through its op's source information, to the layer that the user wrote.
#include "passes/print/summary.h"

#include <inttypes.h>

#include "base/text.h"
#include "passes/print/cost.h"

enum { NAME, TYPE, RESULT, PARAMETERS, FLOPS, COLUMNS };
static const bool is_right_aligned[COLUMNS] = {[PARAMETERS] = true, [FLOPS] = true};
enum { MAX_COLUMN_WIDTH = 60, COLUMN_GAP = 2 };

typedef struct {
  const char *cells[COLUMNS];
} row;

typedef struct {
  oar_arena arena;
  oar_hash_table flops;  // Maps a layer's name to its FLOPs.
  bool *is_listed;       // For each op that is a parameter, whether it has a row yet.
  OAR_LIST(row) rows;
} layer_table;

// ---- Quantities ---------------------------------------------------------------------------------

static oar_phrase flops_phrase(double flops) {
  return oar_scaled_phrase(flops, 1000, (const char *const[]){"", " k", " M", " G", " T"});
}

static void add_to_layer(layer_table *t, const oar_kernel *kernel, double flops) {
  const oar_source_info *layer = kernel->op->source_info;
  if (!layer || !layer->name) return;
  double *total = oar_hash_table_get(&t->flops, layer->name);
  if (!total) {
    total = OAR_NEW(&t->arena, double, 1);
    if (!total || !oar_hash_table_put(&t->arena, &t->flops, layer->name, total)) return;
  }
  *total += flops;
}

// Returns the FLOPs of running some waves `runs` times. If `t` is not NULL, also adds each kernel's
// to its layer there.
static double count_wave_flops(const oar_wave_list *waves, double runs, layer_table *t) {
  double total = 0;
  OAR_EACH (wave, *waves) {
    for (const oar_kernel *kernel = wave->kernels; kernel < wave->kernels + wave->count; kernel++) {
      if (kernel->kind == OAR_KERNEL_LOOP) {
        total += count_wave_flops(&kernel->loop.waves, runs * (double)kernel->loop.length, t);
        continue;
      }
      double flops = runs * oar_kernel_cost(kernel).flops;
      total += flops;
      if (t && flops > 0) add_to_layer(t, kernel, flops);
    }
  }
  return total;
}

static double count_flops(const oar_schedule *schedule, layer_table *t) {
  return count_wave_flops(&schedule->waves, 1, t);
}

// ---- The table of layers ------------------------------------------------------------------------

static const char *result_cell(layer_table *t, const oar_op *op) {
  if (!op->output_count) return "";
  return oar_arena_printf(&t->arena, "%s%s", oar_dtype_name(op->outputs[0]->type.dtype),
                          oar_value_shape_phrase(op->outputs[0]).text);
}

static void add_parameter(layer_table *t, const oar_op *op, bool is_under_layer) {
  t->is_listed[op->index] = true;
  const row line = {{
      [NAME] = oar_arena_printf(&t->arena, "%s%s", is_under_layer ? "  " : "", op->name),
      [TYPE] = op->state->trainable ? "parameter" : "untrained",
      [RESULT] = result_cell(t, op),
      [PARAMETERS] = oar_arena_printf(&t->arena, "%" PRId64, oar_element_count(&op->state->type)),
      [FLOPS] = "",
  }};
  OAR_PUSH(&t->arena, t->rows, line);
}

// A parameter is listed under the first layer that reads it.
static void add_layer(layer_table *t, const oar_op *op) {
  const double *flops = op->name ? oar_hash_table_get(&t->flops, op->name) : NULL;
  const row line = {{
      [NAME] = op->name,
      [TYPE] = op->def->type,
      [RESULT] = result_cell(t, op),
      [PARAMETERS] = "",
      [FLOPS] = flops ? oar_arena_string(&t->arena, flops_phrase(*flops).text) : "",
  }};
  OAR_PUSH(&t->arena, t->rows, line);
  for (size_t i = 0; i < op->input_count; i++) {
    const oar_op *source = op->inputs[i] ? op->inputs[i]->op : NULL;
    if (source && source->state && !t->is_listed[source->index]) add_parameter(t, source, true);
  }
}

// The number of characters in UTF-8 text.
static int width_of(const char *text) {
  int width = 0;
  for (; *text; text++) {
    bool is_continuation = (*text & 0xc0) == 0x80;
    if (!is_continuation) width++;
  }
  return width;
}

static void print_row(const row *line, const int *widths, oar_text *out) {
  int spaces = 0;  // Spaces are held back until text follows them, so that no line ends in any.
  for (int i = 0; i < COLUMNS; i++) {
    int padding = (int)oar_max(widths[i] - width_of(line->cells[i]), 0);
    if (is_right_aligned[i]) spaces += padding;
    if (*line->cells[i]) {
      oar_text_printf(out, "%*s%s", spaces, "", line->cells[i]);
      spaces = 0;
    }
    if (!is_right_aligned[i]) spaces += padding;
    spaces += COLUMN_GAP;
  }
  oar_text_printf(out, "\n");
}

static void print_rows(const layer_table *t, oar_text *out) {
  int widths[COLUMNS] = {0};
  OAR_EACH (line, t->rows) {
    for (int i = 0; i < COLUMNS; i++) {
      widths[i] = (int)oar_max(widths[i], oar_min(width_of(line->cells[i]), MAX_COLUMN_WIDTH));
    }
  }
  OAR_EACH (line, t->rows) print_row(line, widths, out);
}

// A layer is a named op that is neither a parameter nor a constant. Parameters that no layer reads
// come last.
static void print_layers(const oar_summary *summary, oar_text *out) {
  const oar_graph *graph = summary->program->graph;
  layer_table t = {0};
  t.is_listed = OAR_NEW(&t.arena, bool, graph->ops.count);
  if (summary->inference) count_flops(summary->inference, &t);
  OAR_PUSH(&t.arena, t.rows, (row){{"name", "op", "result", "parameters", "FLOPs"}});
  OAR_EACH (op, graph->ops) {
    bool is_layer = (*op)->name && !(*op)->state && (*op)->def->kind != OAR_KIND_CONSTANT;
    if (is_layer && t.is_listed) add_layer(&t, *op);
  }
  OAR_EACH (op, graph->ops) {
    if ((*op)->state && t.is_listed && !t.is_listed[(*op)->index]) add_parameter(&t, *op, false);
  }
  if (!t.arena.failed) print_rows(&t, out);
  out->failed |= t.arena.failed;
  oar_arena_free(&t.arena);
}

// ---- Totals -------------------------------------------------------------------------------------

typedef struct {
  int64_t parameters, trainable;  // These count elements.
  size_t weight_bytes, optimizer_bytes;
} state_totals;

static state_totals count_state(const oar_graph *complete) {
  state_totals totals = {0};
  OAR_EACH (op, complete->ops) {
    const oar_state *state = (*op)->state;
    if (!state) continue;
    if (state->role == OAR_STATE_OPTIMIZER) totals.optimizer_bytes += oar_byte_count(&state->type);
    if (state->role != OAR_STATE_PARAMETER) continue;
    totals.weight_bytes += oar_byte_count(&state->type);
    totals.parameters += oar_element_count(&state->type);
    if (state->trainable) totals.trainable += oar_element_count(&state->type);
  }
  return totals;
}

#define STEP_ROW "%-13s  %8s  %9s  %9s  %10s  %11s  %9s\n"

static void print_step(const char *title, const oar_schedule *step, size_t weight_bytes,
                       size_t optimizer_bytes, oar_text *out) {
  if (!step) return;
  size_t feed_bytes = 0;
  OAR_EACH (buffer, step->buffers) {
    if ((*buffer)->role == OAR_BUFFER_FEED) feed_bytes += (*buffer)->bytes;
  }
  size_t total_bytes = weight_bytes + optimizer_bytes + step->arena_bytes + feed_bytes;
  oar_text_printf(
      out, STEP_ROW, title, flops_phrase(count_flops(step, NULL)).text,
      oar_bytes_phrase((double)total_bytes).text, oar_bytes_phrase((double)weight_bytes).text,
      optimizer_bytes ? oar_bytes_phrase((double)optimizer_bytes).text : "",
      oar_bytes_phrase((double)step->arena_bytes).text, oar_bytes_phrase((double)feed_bytes).text);
}

static void print_steps(const oar_summary *summary, const state_totals *totals, oar_text *out) {
  OAR_EACH (item, summary->sizes->others) {
    oar_text_printf(out, "%s is taken to be %" PRId64 "\n", item->name,
                    oar_assumed_size(summary->sizes, item->name));
  }
  oar_phrase batch = oar_phrasef("batch of %" PRId64, summary->sizes->batch);
  if (summary->inference || summary->training) {
    oar_text_printf(out, STEP_ROW, batch.text, "FLOPs", "memory", "weights", "optimizers",
                    "temporaries", "inputs");
  }
  print_step("inference", summary->inference, totals->weight_bytes, 0, out);
  print_step("training step", summary->training, totals->weight_bytes, totals->optimizer_bytes,
             out);
  if (summary->failure) {
    oar_text_printf(out, "no plan for a %s: %s\n", batch.text, oar_error_message(summary->failure));
  }
}

void oar_print_summary(const oar_summary *summary, oar_text *out) {
  if (*summary->program->name) {
    size_t start = out->size;
    oar_text_printf(out, "%s", summary->program->name);
    oar_text_make_printable(out, start);
    oar_text_printf(out, "\n\n");
  }
  print_layers(summary, out);
  const state_totals totals = count_state(summary->complete);
  oar_text_printf(out, "\n%" PRId64 " parameters, of which %" PRId64 " are trainable\n\n",
                  totals.parameters, totals.trainable);
  print_steps(summary, &totals, out);
}
