#include "passes/print/dot.h"

#include <ctype.h>

typedef struct {
  oar_arena arena;
  oar_hash_table members;  // How many boxes have each prefix of a name.
  bool *is_result;         // By op.
  oar_text *out;
} drawing;

// Graphviz would take a backslash for an escape, and an ampersand for the start of an entity.
static void put_text(oar_text *out, const char *text, size_t size) {
  for (const char *at = text; at < text + size; at++) {
    if (*at == '"' || *at == '\\') oar_text_append(out, "\\", 1);
    oar_text_append(out, (unsigned char)*at < ' ' ? "?" : at, 1);
    if (*at == '&') oar_text_printf(out, "amp;");
  }
}

static void put_string(oar_text *out, const char *text) { put_text(out, text, strlen(text)); }

// Boxes for constants and states would bury the flow of the data.
static bool has_box(const oar_op *op) { return !op->state && op->def->kind != OAR_KIND_CONSTANT; }

// ---- Frames -------------------------------------------------------------------------------------

static const char *full_name(const oar_op *op) { return op->name ? op->name : ""; }

// The length of the next call's name within "blocks.0.attention.fc", after `size`. 0 if none is.
static size_t next_prefix(const char *name, size_t size) {
  for (const char *dot = *name ? strchr(name + size + 1, '.') : NULL; dot;
       dot = strchr(dot + 1, '.')) {
    if (!isdigit((unsigned char)dot[1])) return (size_t)(dot - name);
  }
  return 0;
}

static void count_members(drawing *d, const char *name) {
  for (size_t size = 0; (size = next_prefix(name, size));) {
    size_t *count = oar_hash_table_find(&d->members, name, size);
    if (!count) count = OAR_NEW(&d->arena, size_t, 1);
    if (count && oar_hash_table_insert(&d->arena, &d->members, name, size, count)) ++*count;
  }
}

// Graphviz joins the subgraphs of one name. Returns how many it opened.
static int open_frames(const drawing *d, const char *name) {
  int opened = 0;
  for (size_t size = 0; (size = next_prefix(name, size));) {
    const size_t *count = oar_hash_table_find(&d->members, name, size);
    if (!count || *count < 2) break;
    oar_text_printf(d->out, "subgraph \"cluster ");
    put_text(d->out, name, size);
    oar_text_printf(d->out, "\" { label=\"");
    put_text(d->out, name, size);
    oar_text_printf(d->out, "\"; ");
    opened++;
  }
  return opened;
}

// ---- Boxes --------------------------------------------------------------------------------------

static void put_type(oar_text *out, const oar_value *value) {
  oar_dtype dtype = value->type.dtype;
  if (dtype != OAR_FLOAT32) oar_text_printf(out, "%s", oar_dtype_name(dtype));
  put_string(out, oar_value_shape_phrase(value).text);
}

static void put_label(oar_text *out, const oar_op *op) {
  const char *name = op->name ? op->name : op->output_count ? op->outputs[0]->name : NULL;
  if (name) put_string(out, name);
  oar_text_printf(out, "%s", name ? "\\n" : "");
  put_string(out, op->def->type);
  for (size_t i = 0; i < op->output_count && i < OAR_MAX_PORTS; i++) {
    const oar_value *output = op->outputs[i];
    if (i && !output->name) continue;
    oar_text_printf(out, i ? ", " : " → ");
    bool has_own_name = output->name && name && strcmp(output->name, name) != 0;
    if (has_own_name) put_string(out, output->name);
    if (has_own_name) oar_text_printf(out, " ");
    put_type(out, output);
  }
  for (size_t i = 0; i < op->input_count; i++) {
    if (!op->inputs[i] || !op->inputs[i]->op->state) continue;
    oar_text_printf(out, "\\n");
    const char *state = op->inputs[i]->op->name;
    size_t size = strlen(full_name(op));
    bool is_own = size && strncmp(state, op->name, size) == 0 && state[size] == '.';
    put_string(out, is_own ? state + size + 1 : state);
    oar_text_printf(out, " ");
    put_type(out, op->inputs[i]);
  }
}

static const char *colour_of(const oar_op *op) {
  if (op->def->kind == OAR_KIND_INPUT) return "#dcefdc";
  for (size_t i = 0; i < op->input_count; i++) {
    if (op->inputs[i] && op->inputs[i]->op->state) return "#d9e8f7";
  }
  return "#f4f4f4";
}

static void draw_op(const drawing *d, const oar_op *op) {
  oar_text_printf(d->out, "  ");
  int frames = open_frames(d, full_name(op));
  oar_text_printf(d->out, "n%zu [label=\"", op->index);
  put_label(d->out, op);
  oar_text_printf(d->out, "\" fillcolor=\"%s\"%s]", colour_of(op),
                  d->is_result[op->index] ? " penwidth=2.5" : "");
  while (frames--) oar_text_printf(d->out, " }");
  oar_text_printf(d->out, "\n");
  for (size_t i = 0; i < op->input_count; i++) {
    if (!op->inputs[i] || !has_box(op->inputs[i]->op)) continue;
    oar_text_printf(d->out, "  n%zu -> n%zu\n", op->inputs[i]->op->index, op->index);
  }
}

void oar_print_dot(const oar_graph *graph, const char *title, oar_text *out) {
  drawing d = {.out = out};
  d.is_result = OAR_NEW(&d.arena, bool, graph->ops.count);
  OAR_EACH (op, graph->ops) {
    if (has_box(*op)) count_members(&d, full_name(*op));
  }
  out->failed |= d.arena.failed;
  if (!d.arena.failed) {
    OAR_EACH (result, graph->results) d.is_result[(*result)->op->index] = true;
    oar_text_printf(out, "strict digraph {\n  label=\"");
    put_string(out, title);
    oar_text_printf(out,
                    "\" labelloc=t labeljust=l fontname=Helvetica fontsize=12 ranksep=0.25\n"
                    "  newrank=true style=rounded pencolor=\"#999999\"\n"
                    "  node [shape=box style=\"rounded,filled\" color=\"#555555\" "
                    "fontname=Helvetica fontsize=11 margin=\"0.15,0.06\"]\n"
                    "  edge [color=\"#555555\" arrowsize=0.6]\n");
    OAR_EACH (op, graph->ops) {
      if (has_box(*op)) draw_op(&d, *op);
    }
    oar_text_printf(out, "}\n");
  }
  oar_arena_free(&d.arena);
}
