// What a pass has changed, as counts of ops by type.
#include "passes/print/changes.h"

#include "framework/ir/block.h"

struct oar_op_count {
  const oar_op_def *def;
  long before, now;
};

// With the ops in its blocks. Returns how many that makes.
static size_t count_op(oar_arena *arena, oar_op_counts *census, const oar_op *op) {
  size_t at = 0, total = 1;
  while (at < census->count && census->items[at].def != op->def) at++;
  if (at == census->count && !OAR_PUSH(arena, *census, (struct oar_op_count){op->def})) return 0;
  census->items[at].now++;
  for (size_t i = 0; i < oar_attribute_count(op->def); i++) {
    const oar_subgraph *block = oar_subgraph_of(&op->attributes[i]);
    if (!block) continue;
    OAR_EACH (inner, block->ops) total += count_op(arena, census, *inner);
  }
  return total;
}

// Leaves out what nothing needs, which the next pass would seem to remove. Returns the total.
static size_t count_ops(oar_arena *arena, oar_op_counts *census, const oar_graph *graph) {
  OAR_EACH (item, *census) *item = (struct oar_op_count){item->def, .before = item->now};
  bool *needed = OAR_NEW(arena, bool, graph->value_count);
  bool *live = OAR_NEW(arena, bool, graph->ops.count);
  if (arena->failed) return 0;
  oar_graph_mark_live_in_step(graph, needed, live);
  size_t total = 0;
  OAR_EACH (op, graph->ops) {
    if (live[(*op)->index]) total += count_op(arena, census, *op);
  }
  return total;
}

void oar_print_changes(const char *pass, const oar_graph *graph, oar_arena *arena,
                       oar_op_counts *census, oar_text *out) {
  enum { INDENT = 2, WIDTH = 100 };
  oar_text_printf(out, "%s: %zu ops", pass, count_ops(arena, census, graph));
  for (int sign = -1; sign <= 1; sign += 2) {
    size_t column = WIDTH;
    OAR_EACH (item, *census) {
      long gained = item->now - item->before;
      if (gained * sign <= 0) continue;
      oar_phrase entry = oar_phrasef("  %+ld %s", gained, item->def->type);
      if (column + strlen(entry.text) > WIDTH) {
        oar_text_printf(out, "\n%*s", INDENT, "");
        column = INDENT;
      }
      oar_text_printf(out, "%s", entry.text);
      column += strlen(entry.text);
    }
  }
  oar_text_printf(out, "\n");
  out->failed |= arena->failed;
}
