// Dead-code elimination, by backward liveness analysis.
//
// Every rewrite drops the ops that nothing reads, so a graph without loops needs no more than an
// empty one. A loop can also be dead in part: it loses the carried values and the stacked results
// that nothing reads, the ops that only those need, and the operands that the rest does not read.
#include "passes/graph/dce.h"

#include "ops/primitive/loop.h"
#include "passes/graph/passes.h"
#include "passes/graph/rewrite.h"

// ---- Liveness ----
//
// A table of `needed` flags is indexed by the ids of the values of a graph, or of one body.

static bool is_live(const oar_op *op, const bool *needed) {
  for (size_t i = 0; i < op->output_count; i++) {
    if (needed[op->outputs[i]->id]) return true;
  }
  return !op->output_count;
}

static void mark_needed(oar_arena *arena, oar_op *const *ops, size_t count, bool *needed);

// Returns the table of a loop's body, or NULL if memory ran out. A carried value that the body
// needs must be computed in turn, so the sweep repeats until it finds no more of those.
static bool *find_needed_in_body(oar_arena *arena, const oar_op *op, const bool *needed_outside) {
  const oar_loop loop = oar_loop_of(op);
  const oar_subgraph *body = oar_loop_body(op);
  bool *needed = OAR_NEW(arena, bool, body->value_count);
  if (!needed) return NULL;
  for (size_t i = 0; i < op->output_count; i++) {
    if (!needed_outside[op->outputs[i]->id]) continue;
    needed[body->results.items[i]->id] = true;
    if (i < loop.carried.count) needed[body->arguments.items[i]->id] = true;
  }
  if (loop.stops_early) needed[body->arguments.items[0]->id] = true;

  for (bool has_grown = true; has_grown;) {
    mark_needed(arena, body->ops.items, body->ops.count, needed);
    has_grown = false;
    for (size_t i = 0; i < loop.carried.count; i++) {
      bool *is_next_needed = &needed[body->results.items[i]->id];
      if (!needed[body->arguments.items[i]->id] || *is_next_needed) continue;
      *is_next_needed = has_grown = true;
    }
  }
  return needed;
}

static void mark_needed(oar_arena *arena, oar_op *const *ops, size_t count, bool *needed) {
  for (size_t index = count; index-- > 0;) {
    const oar_op *op = ops[index];
    if (!is_live(op, needed)) continue;
    const bool *in_body = oar_is_loop(op) ? find_needed_in_body(arena, op, needed) : NULL;
    for (size_t i = 0; i < op->input_count; i++) {
      if (in_body && i >= OAR_LOOP_OPERANDS) {
        const oar_value *argument = oar_loop_body(op)->arguments.items[i - OAR_LOOP_OPERANDS];
        if (!in_body[argument->id]) continue;
      }
      if (op->inputs[i]) needed[op->inputs[i]->id] = true;
    }
  }
}

bool *oar_find_needed_values(const oar_graph *graph, oar_arena *arena) {
  bool *needed = OAR_NEW(arena, bool, graph->value_count);
  if (!needed) return NULL;
  OAR_EACH (result, graph->results) needed[(*result)->id] = true;
  mark_needed(arena, graph->ops.items, graph->ops.count, needed);
  return needed;
}

// ---- Copying what is live ----

typedef struct {
  const bool *needed;
  oar_value **copies;
} scope;

typedef struct {
  const oar_op *op;
  const scope *outside;
  scope inside;
} live_loop;

static bool keeps_argument(const live_loop *self, size_t index) {
  return self->inside.needed[oar_loop_body(self->op)->arguments.items[index]->id];
}

static bool keeps_output(const live_loop *self, size_t index) {
  if (index < oar_loop_of(self->op).carried.count) return keeps_argument(self, index);
  return self->outside->needed[self->op->outputs[index]->id];
}

static void copy_live_loop(oar_builder *b, const oar_op *op, const scope *outside);

static void build_live_body(oar_builder *b, oar_value *const *arguments, size_t count, void *user) {
  (void)count;
  const live_loop *self = user;
  const oar_subgraph *body = oar_loop_body(self->op);
  oar_value **copies = self->inside.copies;
  for (size_t i = 0; i < body->arguments.count; i++) {
    if (keeps_argument(self, i)) copies[body->arguments.items[i]->id] = *arguments++;
  }
  OAR_EACH (op, body->ops) {
    if (!is_live(*op, self->inside.needed)) continue;
    if (oar_is_loop(*op)) {
      copy_live_loop(b, *op, &self->inside);
    } else {
      oar_clone_op(b, *op, copies);
    }
  }
  for (size_t i = 0; i < body->results.count; i++) {
    if (keeps_output(self, i)) oar_output(b, copies[body->results.items[i]->id]);
  }
}

// Returns the copies of those of a run of the loop's operands that the body needs.
static oar_value_span live_operands(oar_builder *b, const live_loop *self, oar_value_span all) {
  size_t first = (size_t)(all.items - self->op->inputs) - OAR_LOOP_OPERANDS;
  oar_value_list kept = {0};
  for (size_t i = 0; i < all.count; i++) {
    if (!keeps_argument(self, first + i)) continue;
    OAR_PUSH(&b->graph->arena, kept, self->outside->copies[all.items[i]->id]);
  }
  return oar_span_of(kept);
}

static void copy_live_loop(oar_builder *b, const oar_op *op, const scope *outside) {
  oar_arena *arena = &b->graph->arena;
  live_loop self = {
      .op = op,
      .outside = outside,
      .inside = {.needed = find_needed_in_body(arena, op, outside->needed),
                 .copies = OAR_NEW(arena, oar_value *, oar_loop_body(op)->value_count)}};
  if (!oar_builder_ok(b)) return;
  oar_loop loop = oar_loop_of(op);
  if (loop.count) loop.count = outside->copies[loop.count->id];
  loop.carried = live_operands(b, &self, loop.carried);
  loop.scanned = live_operands(b, &self, loop.scanned);
  loop.invariants = live_operands(b, &self, loop.invariants);
  loop.has_residuals = loop.replays = false;

  b->scope.source_info = op->source_info;
  oar_value *const *outputs = oar_emit_loop(b, &loop, build_live_body, &self);
  for (size_t i = 0; outputs && i < op->output_count; i++) {
    if (keeps_output(&self, i)) outside->copies[op->outputs[i]->id] = *outputs++;
  }
}

static void copy_live_graph(oar_builder *b, void *context) {
  const oar_graph *graph = context;
  oar_arena *arena = &b->graph->arena;
  const bool *needed = oar_find_needed_values(graph, arena);
  const scope top = {.needed = needed, .copies = OAR_NEW(arena, oar_value *, graph->value_count)};
  if (!oar_builder_ok(b)) return;
  OAR_EACH (op, graph->ops) {
    if (!oar_builder_ok(b) || !is_live(*op, needed)) continue;
    if (oar_is_loop(*op)) {
      copy_live_loop(b, *op, &top);
    } else {
      oar_copy_op(b, *op, top.copies);
    }
  }
  if (oar_builder_ok(b)) oar_copy_names_and_results(b->graph, graph, top.copies);
}

static bool has_loop(const oar_graph *graph) {
  OAR_EACH (op, graph->ops) {
    if (oar_is_loop(*op)) return true;
  }
  return false;
}

oar_error *oar_dce_pass(oar_graph **graph, const oar_pass_context *context) {
  (void)context;
  if (!has_loop(*graph)) return oar_rewrite(*graph, &(oar_rewriter){0});
  const oar_rewriter rewriter = {
      .mark_roots = oar_keep_nothing, .finish = copy_live_graph, .context = *graph};
  return oar_rewrite_and_replace(graph, &rewriter);
}
