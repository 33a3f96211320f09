// What a pass has changed, as counts of ops by type.
#include "passes/print.h"

typedef struct {
  const oar_op_def *def;
  long gained;
} change;

typedef OAR_LIST(change) changes;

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
    if (!live[(*op)->index]) continue;
    size_t i = 0;
    while (i < all->count && all->items[i].def != (*op)->def) i++;
    if (i == all->count && !OAR_PUSH(arena, *all, (change){(*op)->def})) return 0;
    all->items[i].gained += sign;
    total++;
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
