// Writes a graph as DOT. Functions have been inlined by then, so the calls are recovered from the
// ops' dotted names: "blocks.0.attention.fc" is in the call "blocks.0.attention", which is in the
// call "blocks.0". Each call becomes a cluster, which Graphviz draws as a frame.
#include "passes/print/dot.h"

#include <ctype.h>
#include <string.h>

#include "framework/ir/op_def.h"

static const char green[] = "#dcefdc", blue[] = "#d9e8f7", grey[] = "#f4f4f4";

typedef struct {
  oar_arena arena;
  oar_hash_table box_counts;  // By a call's name: a size_t, which counts the boxes in that call.
  bool *gives_result;         // By op index: whether the op gives one of the graph's results.
  oar_text *out;
} drawing;

// Appends text inside a quoted string. Graphviz would take a backslash for an escape, and an
// ampersand for the start of an entity. A control character becomes "?".
static void put_escaped(oar_text *out, const char *text, size_t size) {
  for (size_t i = 0; i < size; i++) {
    char c = text[i];
    if (c == '"' || c == '\\') {
      oar_text_printf(out, "\\%c", c);
    } else if (c == '&') {
      oar_text_printf(out, "&amp;");
    } else {
      oar_text_append(out, (unsigned char)c < ' ' ? "?" : &c, 1);
    }
  }
}

static void put_string(oar_text *out, const char *text) { put_escaped(out, text, strlen(text)); }

// Constants and states get no boxes, since those would bury the flow of the data.
static bool has_box(const oar_op *op) { return !op->state && op->def->kind != OAR_KIND_CONSTANT; }

static const char *name_or_empty(const oar_op *op) { return op->name ? op->name : ""; }

// ---- Clusters -----------------------------------------------------------------------------------

// The length of the shortest prefix of `name` that names a call and is longer than `length`, or 0
// if there is none. A number after a dot is a part of the call's name, as in "blocks.0".
static size_t next_call_prefix(const char *name, size_t length) {
  if (!*name) return 0;
  for (const char *dot = strchr(name + length + 1, '.'); dot; dot = strchr(dot + 1, '.')) {
    if (!isdigit((unsigned char)dot[1])) return (size_t)(dot - name);
  }
  return 0;
}

// Counts one more box in each call that an op's name puts it in.
static void count_box(drawing *d, const char *name) {
  for (size_t length = next_call_prefix(name, 0); length; length = next_call_prefix(name, length)) {
    size_t *count = oar_hash_table_find(&d->box_counts, name, length);
    if (!count) count = OAR_NEW(&d->arena, size_t, 1);
    if (!count || !oar_hash_table_insert(&d->arena, &d->box_counts, name, length, count)) return;
    (*count)++;
  }
}

// Opens a cluster for each call around an op, unless the op is alone in it, and returns how many it
// opened. Graphviz merges subgraphs of one name, so each op can open and close its own.
static int open_clusters(const drawing *d, const char *name) {
  int opened = 0;
  for (size_t length = next_call_prefix(name, 0); length; length = next_call_prefix(name, length)) {
    const size_t *count = oar_hash_table_find(&d->box_counts, name, length);
    if (!count || *count < 2) break;
    oar_text_printf(d->out, "subgraph \"cluster ");
    put_escaped(d->out, name, length);
    oar_text_printf(d->out, "\" { label=\"");
    put_escaped(d->out, name, length);
    oar_text_printf(d->out, "\"; ");
    opened++;
  }
  return opened;
}

// ---- Labels -------------------------------------------------------------------------------------

// Most values are float32, so that element type goes without saying.
static void put_type(oar_text *out, const oar_value *value) {
  oar_dtype dtype = value->type.dtype;
  if (dtype != OAR_FLOAT32) oar_text_printf(out, "%s", oar_dtype_name(dtype));
  put_string(out, oar_value_shape_phrase(value).text);
}

// The op's name, or failing that its first output's. NULL if neither has one.
static const char *heading_of(const oar_op *op) {
  if (op->name) return op->name;
  return op->output_count ? op->outputs[0]->name : NULL;
}

// Shows the first output and any others that have names. A name is left out if it is the heading.
static void put_outputs(oar_text *out, const oar_op *op, const char *heading) {
  for (size_t i = 0; i < op->output_count && i < OAR_MAX_PORTS; i++) {
    const oar_value *output = op->outputs[i];
    if (i > 0 && !output->name) continue;
    oar_text_printf(out, i > 0 ? ", " : " → ");
    if (output->name && heading && strcmp(output->name, heading) != 0) {
      put_string(out, output->name);
      oar_text_printf(out, " ");
    }
    put_type(out, output);
  }
}

static bool is_state(const oar_value *input) { return input && input->op->state; }

// Shows each state that an op reads on a line. Within the op "fc", "fc.weight" is just "weight".
static void put_states(oar_text *out, const oar_op *op) {
  size_t length = strlen(name_or_empty(op));
  for (size_t i = 0; i < op->input_count; i++) {
    if (!is_state(op->inputs[i])) continue;
    const char *state = op->inputs[i]->op->name;
    bool is_own = length && strncmp(state, op->name, length) == 0 && state[length] == '.';
    oar_text_printf(out, "\\n");
    put_string(out, is_own ? state + length + 1 : state);
    oar_text_printf(out, " ");
    put_type(out, op->inputs[i]);
  }
}

static void put_label(oar_text *out, const oar_op *op) {
  const char *heading = heading_of(op);
  if (heading) {
    put_string(out, heading);
    oar_text_printf(out, "\\n");
  }
  put_string(out, op->def->type);
  put_outputs(out, op, heading);
  put_states(out, op);
}

// ---- Boxes and arrows ---------------------------------------------------------------------------

static const char *colour_of(const oar_op *op) {
  if (op->def->kind == OAR_KIND_INPUT) return green;
  for (size_t i = 0; i < op->input_count; i++) {
    if (is_state(op->inputs[i])) return blue;
  }
  return grey;
}

static void draw_op(const drawing *d, const oar_op *op) {
  oar_text_printf(d->out, "  ");
  int clusters = open_clusters(d, name_or_empty(op));
  oar_text_printf(d->out, "n%zu [label=\"", op->index);
  put_label(d->out, op);
  const char *bold = d->gives_result[op->index] ? " penwidth=2.5" : "";
  oar_text_printf(d->out, "\" fillcolor=\"%s\"%s]", colour_of(op), bold);
  for (int i = 0; i < clusters; i++) oar_text_printf(d->out, " }");
  oar_text_printf(d->out, "\n");

  for (size_t i = 0; i < op->input_count; i++) {
    if (!op->inputs[i] || !has_box(op->inputs[i]->op)) continue;
    oar_text_printf(d->out, "  n%zu -> n%zu\n", op->inputs[i]->op->index, op->index);
  }
}

// The digraph is strict, so an op that reads another twice gets only one arrow from it.
static void draw_graph(const drawing *d, const oar_graph *graph, const char *title) {
  oar_text_printf(d->out, "strict digraph {\n  label=\"");
  put_string(d->out, title);
  oar_text_printf(d->out,
                  "\" labelloc=t labeljust=l fontname=Helvetica fontsize=12 ranksep=0.25\n"
                  "  newrank=true style=rounded pencolor=\"#999999\"\n"
                  "  node [shape=box style=\"rounded,filled\" color=\"#555555\" "
                  "fontname=Helvetica fontsize=11 margin=\"0.15,0.06\"]\n"
                  "  edge [color=\"#555555\" arrowsize=0.6]\n");
  OAR_EACH (op, graph->ops) {
    if (has_box(*op)) draw_op(d, *op);
  }
  oar_text_printf(d->out, "}\n");
}

void oar_print_dot(const oar_graph *graph, const char *title, oar_text *out) {
  drawing d = {.out = out};
  d.gives_result = OAR_NEW(&d.arena, bool, graph->ops.count);
  OAR_EACH (op, graph->ops) {
    if (has_box(*op)) count_box(&d, name_or_empty(*op));
  }
  if (d.arena.failed) {
    out->failed = true;
  } else {
    OAR_EACH (result, graph->results) d.gives_result[(*result)->op->index] = true;
    draw_graph(&d, graph, title);
  }
  oar_arena_free(&d.arena);
}
