// Counts a graph's live ops by type after each pass, and prints the differences.
#include "passes/print/changes.h"

#include <string.h>

#include "framework/ir/block.h"

struct oar_op_count {
  const oar_op_def *def;
  long before, after;  // The count before the latest pass, and after it.
};

// The entry for an op type, which is added if it is new. NULL if memory ran out.
static struct oar_op_count *entry_for(oar_arena *arena, oar_op_counts *counts,
                                      const oar_op_def *def) {
  OAR_EACH (entry, *counts) {
    if (entry->def == def) return entry;
  }
  if (!OAR_PUSH(arena, *counts, (struct oar_op_count){.def = def})) return NULL;
  return &counts->items[counts->count - 1];
}

// Counts an op and the ops in its blocks, and returns how many those are.
static size_t count_op(oar_arena *arena, oar_op_counts *counts, const oar_op *op) {
  struct oar_op_count *entry = entry_for(arena, counts, op->def);
  if (!entry) return 0;
  entry->after++;
  size_t total = 1;
  for (size_t i = 0; i < oar_attribute_count(op->def); i++) {
    const oar_subgraph *block = oar_subgraph_of(&op->attributes[i]);
    if (!block) continue;
    OAR_EACH (inner, block->ops) total += count_op(arena, counts, *inner);
  }
  return total;
}

// Counts the graph's ops afresh, and returns their total. Dead ops are left out, or else the next
// pass, which drops them in passing, would get the credit for them.
static size_t count_graph(oar_arena *arena, oar_op_counts *counts, const oar_graph *graph) {
  OAR_EACH (entry, *counts) {
    entry->before = entry->after;
    entry->after = 0;
  }
  bool *needed = OAR_NEW(arena, bool, graph->value_count);
  bool *live = OAR_NEW(arena, bool, graph->ops.count);
  if (arena->failed) return 0;
  oar_graph_mark_live_in_step(graph, needed, live);
  size_t total = 0;
  OAR_EACH (op, graph->ops) {
    if (live[(*op)->index]) total += count_op(arena, counts, *op);
  }
  return total;
}

typedef enum { REMOVED, ADDED } direction;

// Lists the types whose counts moved in one direction, as "-2 relu", on wrapped, indented lines.
static void print_differences(const oar_op_counts *counts, direction wanted, oar_text *out) {
  enum { INDENT = 2, WIDTH = 100 };
  size_t column = WIDTH;  // The first item always starts a line.
  OAR_EACH (entry, *counts) {
    long difference = entry->after - entry->before;
    bool is_wanted = wanted == ADDED ? difference > 0 : difference < 0;
    if (!is_wanted) continue;
    oar_phrase item = oar_phrasef("  %+ld %s", difference, entry->def->type);
    if (column + strlen(item.text) > WIDTH) {
      oar_text_printf(out, "\n%*s", INDENT, "");
      column = INDENT;
    }
    oar_text_printf(out, "%s", item.text);
    column += strlen(item.text);
  }
}

void oar_print_changes(const char *pass, const oar_graph *graph, oar_arena *arena,
                       oar_op_counts *counts, oar_text *out) {
  oar_text_printf(out, "%s: %zu ops", pass, count_graph(arena, counts, graph));
  print_differences(counts, REMOVED, out);
  print_differences(counts, ADDED, out);
  oar_text_printf(out, "\n");
  if (arena->failed) out->failed = true;
}
