// Code hoisting. The ops are placed in their order. Before a scatter is, a backward search from
// each later reader of its first input collects the ops that are not yet placed. Unless the search
// meets the scatter itself, those ops are placed first. No op moves ahead of one that communicates.
#include "passes/schedule/old_readers.h"

#include <stdlib.h>

#include "ops/primitive/indexing.h"
#include "ops/primitive/loop.h"
#include "passes/graph/views.h"
#include "passes/schedule/fault_order.h"

// The searches may follow this many edges for each op, which keeps the stage linear.
enum { EDGES_PER_OP = 64 };

typedef OAR_LIST(oar_op *) op_list;

typedef struct {
  oar_arena *scratch;
  oar_op **ops;  // In their original order, which their indices give until the end.
  size_t count;
  op_list *readers;  // By value id: the ops that read the value, or any view of it.

  // These two are indexed by op.
  bool *is_placed;
  const oar_op **found_for;  // The scatter whose search last reached the op.

  op_list placed, found;
  size_t next_communication;  // The index of the next op that communicates, or `count`.
  size_t budget;
} hoister;

// The op that gives a value, or NULL for an argument of a body.
static oar_op *producer_of(const hoister *h, const oar_value *value) {
  size_t index = value->op->index;
  return index < h->count && h->ops[index] == value->op ? value->op : NULL;
}

static void place(hoister *h, oar_op *op) {
  h->is_placed[op->index] = true;
  OAR_PUSH(h->scratch, h->placed, op);
}

// Adds an op to the search for a scatter. Returns false if the search must give up.
static bool reach(hoister *h, const oar_op *scatter, oar_op *op) {
  if (!h->budget) return false;
  h->budget--;
  if (!op || h->is_placed[op->index] || h->found_for[op->index] == scatter) return true;
  if (op == scatter || op->index >= h->next_communication) return false;
  h->found_for[op->index] = scatter;
  return OAR_PUSH(h->scratch, h->found, op);
}

// Collects the later readers of `x`, and what they need. Returns whether all those can move.
static bool find_readers(hoister *h, const oar_op *scatter, const oar_value *x) {
  h->found.count = 0;
  OAR_EACH (reader, h->readers[x->id]) {
    if (*reader != scatter && !reach(h, scatter, *reader)) return false;
  }
  for (size_t next = 0; next < h->found.count; next++) {
    const oar_op *op = h->found.items[next];
    for (size_t i = 0; i < op->input_count; i++) {
      if (op->inputs[i] && !reach(h, scatter, producer_of(h, op->inputs[i]))) return false;
    }
  }
  return true;
}

static int by_index(const void *left, const void *right) {
  return (*(oar_op *const *)left)->index < (*(oar_op *const *)right)->index ? -1 : 1;
}

static void hoist_readers(hoister *h, const oar_op *scatter) {
  const oar_value *x = oar_under_reshapes(scatter->inputs[OAR_INDEXED]);
  const oar_op_def *source = x->op->def;
  bool is_always_copied =
      source->is_view || source->kind == OAR_KIND_INPUT || source->kind == OAR_KIND_CONSTANT;
  if (is_always_copied || !find_readers(h, scatter, x) || !h->found.count) return;
  qsort((void *)h->found.items, h->found.count, sizeof(oar_op *), by_index);
  OAR_EACH (op, h->found) place(h, *op);
}

// An update reads after all the other ops, wherever it stands.
static void list_readers(hoister *h, oar_op *op) {
  if (!op->output_count || op->def->is_view) return;
  for (size_t i = 0; i < op->input_count; i++) {
    if (op->inputs[i]) OAR_PUSH(h->scratch, h->readers[oar_under_views(op->inputs[i])->id], op);
  }
}

static void reorder(oar_op **ops, size_t count, size_t value_count, oar_arena *scratch) {
  bool has_scatters = false;
  for (size_t i = 0; i < count; i++) {
    has_scatters |= oar_is_scatter(ops[i]);
    const oar_subgraph *body = oar_is_loop(ops[i]) ? oar_loop_body(ops[i]) : NULL;
    if (body) reorder(body->ops.items, body->ops.count, body->value_count, scratch);
  }
  if (!has_scatters) return;

  hoister h = {.scratch = scratch,
               .ops = ops,
               .count = count,
               .readers = OAR_NEW(scratch, op_list, value_count),
               .is_placed = OAR_NEW(scratch, bool, count),
               .found_for = OAR_NEW(scratch, const oar_op *, count),
               .budget = EDGES_PER_OP * count};
  for (size_t i = 0; i < count && !scratch->failed; i++) list_readers(&h, ops[i]);
  for (size_t i = 0; i < count && !scratch->failed; i++) {
    size_t *next = &h.next_communication;
    while (*next < count && (*next < i || !oar_op_communicates(ops[*next]))) ++*next;
    if (h.is_placed[i]) continue;
    if (oar_is_scatter(ops[i])) hoist_readers(&h, ops[i]);
    place(&h, ops[i]);
  }
  for (size_t i = 0; i < h.placed.count && !scratch->failed; i++) {
    ops[i] = h.placed.items[i];
    ops[i]->index = i;
  }
}

void oar_hoist_old_readers(oar_graph *graph, oar_arena *scratch) {
  reorder(graph->ops.items, graph->ops.count, graph->value_count, scratch);
}
