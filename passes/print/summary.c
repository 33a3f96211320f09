#include "passes/print/summary.h"

#include <inttypes.h>

#include "base/text.h"
#include "passes/print/cost.h"

enum { NAME, TYPE, RESULT, PARAMETERS, FLOPS, COLUMNS };
enum { WIDEST_COLUMN = 60 };

typedef struct {
  const char *cells[COLUMNS];
} row;

typedef struct {
  oar_arena arena;
  oar_hash_table flops;  // By origin.
  bool *is_listed;       // By op: a parameter, once it has a row.
  OAR_LIST(row) rows;
} table;

// ---- Quantities ---------------------------------------------------------------------------------

static oar_phrase flops_phrase(double flops) {
  return oar_scaled_phrase(flops, 1000, (const char *const[]){"", " k", " M", " G", " T"});
}

// If there is a table, it gets each op's share.
static double count_flops(const oar_schedule *schedule, table *t) {
  double total = 0;
  OAR_EACH (wave, schedule->waves) {
    for (const oar_kernel *kernel = wave->kernels; kernel < wave->kernels + wave->count; kernel++) {
      double flops = oar_kernel_cost(kernel).flops;
      total += flops;
      const oar_source_info *const *source_info = t && flops ? &kernel->op->source_info : NULL;
      if (!source_info) continue;
      double *share = oar_hash_table_find(&t->flops, source_info, sizeof(void *));
      if (!share) share = OAR_NEW(&t->arena, double, 1);
      if (share &&
          oar_hash_table_insert(&t->arena, &t->flops, source_info, sizeof(void *), share)) {
        *share += flops;
      }
    }
  }
  return total;
}

// ---- The table of layers ------------------------------------------------------------------------

static const char *result_cell(table *t, const oar_op *op) {
  if (!op->output_count) return "";
  return oar_arena_printf(&t->arena, "%s%s", oar_dtype_name(op->outputs[0]->type.dtype),
                          oar_value_shape_phrase(op->outputs[0]).text);
}

static void add_parameter(table *t, const oar_op *op, bool is_under_layer) {
  t->is_listed[op->index] = true;
  row line = {{oar_arena_printf(&t->arena, "%s%s", is_under_layer ? "  " : "", op->name),
               op->state->trainable ? "parameter" : "untrained", result_cell(t, op),
               oar_arena_printf(&t->arena, "%" PRId64, oar_element_count(&op->state->type)), ""}};
  OAR_PUSH(&t->arena, t->rows, line);
}

// A parameter is listed under the first layer that reads it.
static void add_layer(table *t, const oar_op *op) {
  const double *flops = oar_hash_table_find(&t->flops, &op->source_info, sizeof(void *));
  row line = {{op->name, op->def->type, result_cell(t, op), "",
               flops ? oar_arena_string(&t->arena, flops_phrase(*flops).text) : ""}};
  OAR_PUSH(&t->arena, t->rows, line);
  for (size_t i = 0; i < op->input_count; i++) {
    const oar_op *source = op->inputs[i] ? op->inputs[i]->op : NULL;
    if (source && source->state && !t->is_listed[source->index]) add_parameter(t, source, true);
  }
}

static int width_of(const char *text) {
  int width = 0;
  for (; *text; text++) width += (*text & 0xc0) != 0x80;
  return width;
}

static void print_rows(const table *t, oar_text *out) {
  int widths[COLUMNS] = {0};
  OAR_EACH (line, t->rows) {
    for (int i = 0; i < COLUMNS; i++) {
      widths[i] = (int)oar_max(widths[i], oar_min(width_of(line->cells[i]), WIDEST_COLUMN));
    }
  }
  OAR_EACH (line, t->rows) {
    int gap = 0;  // Owed, so that no line ends in spaces.
    for (int i = 0; i < COLUMNS; i++) {
      int spare = (int)oar_max(widths[i] - width_of(line->cells[i]), 0);
      if (i >= PARAMETERS) gap += spare;
      if (*line->cells[i]) {
        oar_text_printf(out, "%*s%s", gap, "", line->cells[i]);
        gap = 0;
      }
      gap += 2 + (i < PARAMETERS ? spare : 0);
    }
    oar_text_printf(out, "\n");
  }
}

static void print_layers(const oar_summary *summary, oar_text *out) {
  const oar_graph *graph = summary->program->graph;
  table t = {0};
  t.is_listed = OAR_NEW(&t.arena, bool, graph->ops.count);
  if (summary->inference.schedule) count_flops(summary->inference.schedule, &t);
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

static void print_plan(const char *title, const oar_planned_step *step, size_t weights,
                       size_t optimizers, oar_text *out) {
  if (!step->schedule) return;
  size_t feeds = 0;
  OAR_EACH (buffer, step->schedule->buffers) {
    if ((*buffer)->role == OAR_BUFFER_FEED) feeds += (*buffer)->bytes;
  }
  oar_text_printf(out, "%-13s  %8s  %9s  %9s  %10s  %11s  %9s\n", title,
                  flops_phrase(count_flops(step->schedule, NULL)).text,
                  oar_bytes_phrase((double)(weights + optimizers + step->arena_bytes + feeds)).text,
                  oar_bytes_phrase((double)weights).text,
                  optimizers ? oar_bytes_phrase((double)optimizers).text : "",
                  oar_bytes_phrase((double)step->arena_bytes).text,
                  oar_bytes_phrase((double)feeds).text);
}

void oar_print_summary(const oar_summary *summary, oar_text *out) {
  if (*summary->program->name) {
    size_t start = out->size;
    oar_text_printf(out, "%s", summary->program->name);
    oar_text_make_printable(out, start);
    oar_text_printf(out, "\n\n");
  }
  print_layers(summary, out);
  int64_t total = 0, trainable = 0;
  size_t weights = 0, optimizers = 0;
  OAR_EACH (op, summary->complete->ops) {
    const oar_state *state = (*op)->state;
    if (state && state->role == OAR_STATE_OPTIMIZER) optimizers += oar_byte_count(&state->type);
    if (!state || state->role != OAR_STATE_PARAMETER) continue;
    weights += oar_byte_count(&state->type);
    total += oar_element_count(&state->type);
    trainable += state->trainable ? oar_element_count(&state->type) : 0;
  }
  oar_text_printf(out, "\n%" PRId64 " parameters, of which %" PRId64 " are trainable\n\n", total,
                  trainable);
  OAR_EACH (item, summary->sizes->others) {
    oar_text_printf(out, "%s is taken to be %" PRId64 "\n", item->name,
                    oar_assumed_size(summary->sizes, item->name));
  }
  oar_phrase batch = oar_phrasef("batch of %" PRId64, summary->sizes->batch);
  if (summary->inference.schedule || summary->training.schedule) {
    oar_text_printf(out, "%-13s  %8s  %9s  %9s  %10s  %11s  %9s\n", batch.text, "FLOPs", "memory",
                    "weights", "optimizers", "temporaries", "inputs");
  }
  print_plan("inference", &summary->inference, weights, 0, out);
  print_plan("training step", &summary->training, weights, optimizers, out);
  if (summary->failure) {
    oar_text_printf(out, "no plan for a %s: %s\n", batch.text, oar_error_message(summary->failure));
  }
}
