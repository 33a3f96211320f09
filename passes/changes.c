// What a pass has changed, as counts of ops by type.
#include "framework/block.h"
#include "passes/print.h"

typedef struct {
  const oar_op_def *def;
  long gained;
} change;

typedef OAR_LIST(change) changes;

// With the ops in its blocks. Returns how many that makes.
static size_t count_op(oar_arena *arena, changes *all, const oar_op *op, int sign) {
  size_t at = 0, total = 1;
  while (at < all->count && all->items[at].def != op->def) at++;
  if (at == all->count && !OAR_PUSH(arena, *all, (change){op->def})) return 0;
  all->items[at].gained += sign;
  for (size_t i = 0; i < oar_attribute_count(op->def); i++) {
    const oar_subgraph *block = oar_subgraph_of(&op->attributes[i]);
    if (!block) continue;
    OAR_EACH (inner, block->ops) total += count_op(arena, all, *inner, sign);
  }
  return total;
}

// Leaves out what nothing needs, which the next pass would seem to remove. Returns the total.
static size_t count_ops(oar_arena *arena, changes *all, const oar_graph *graph, int sign) {
  bool *needed = OAR_NEW(arena, bool, graph->value_count);
  bool *live = OAR_NEW(arena, bool, graph->ops.count);
  if (arena->failed) return 0;
  OAR_EACH (result, graph->results) needed[(*result)->id] = true;
  OAR_EACH (op, graph->ops) live[(*op)->index] = !(*op)->output_count;
  oar_graph_mark_live(graph, needed, live);
  size_t total = 0;
  OAR_EACH (op, graph->ops) {
    if (live[(*op)->index]) total += count_op(arena, all, *op, sign);
  }
  return total;
}

void oar_print_changes(const char *pass, const oar_graph *before, const oar_graph *after,
                       oar_text *out) {
  enum { INDENT = 2, WIDTH = 100 };
  oar_arena arena = {0};
  changes all = {0};
  if (before) count_ops(&arena, &all, before, -1);
  oar_text_printf(out, "%s: %zu ops", pass, count_ops(&arena, &all, after, 1));
  for (int sign = -1; sign <= 1; sign += 2) {
    size_t column = WIDTH;
    OAR_EACH (item, all) {
      if (item->gained * sign <= 0) continue;
      oar_phrase entry = oar_phrasef("  %+ld %s", item->gained, item->def->type);
      if (column + strlen(entry.text) > WIDTH) {
        oar_text_printf(out, "\n%*s", INDENT, "");
        column = INDENT;
      }
      oar_text_printf(out, "%s", entry.text);
      column += strlen(entry.text);
    }
  }
  oar_text_printf(out, "\n");
  out->failed |= arena.failed;
  oar_arena_free(&arena);
}
