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

// What is needed of a graph, or of one body. The flags only ever become true, and a body is swept
// again only if more is needed of it. So the time does not grow exponentially with the nesting.
typedef struct liveness {
  bool *needed;             // By value id. NULL for a body that no sweep has reached.
  struct liveness *bodies;  // By the index of a loop.
} liveness;

static liveness new_liveness(oar_arena *arena, size_t value_count, size_t op_count) {
  return (liveness){.needed = OAR_NEW(arena, bool, value_count),
                    .bodies = OAR_NEW(arena, liveness, op_count)};
}

// Returns whether the value was not needed before.
static bool need(const liveness *self, const oar_value *value) {
  bool is_new = !self->needed[value->id];
  self->needed[value->id] = true;
  return is_new;
}

static bool is_live(const oar_op *op, const bool *needed) {
  for (size_t i = 0; i < op->output_count; i++) {
    if (needed[op->outputs[i]->id]) return true;
  }
  return !op->output_count;
}

static void sweep(oar_arena *arena, oar_op *const *ops, size_t count, const liveness *self);

// A carried value that a body needs must be computed in turn, so the sweep repeats until it finds
// no more of those.
static void sweep_body(oar_arena *arena, const oar_op *op, const liveness *outside) {
  const oar_loop loop = oar_loop_of(op);
  const oar_subgraph *body = oar_loop_body(op);
  liveness *inside = &outside->bodies[op->index];
  bool has_grown = !inside->needed;
  if (has_grown) *inside = new_liveness(arena, body->value_count, body->ops.count);
  if (arena->failed) return;
  for (size_t i = 0; i < op->output_count; i++) {
    if (!outside->needed[op->outputs[i]->id]) continue;
    has_grown |= need(inside, body->results.items[i]);
    if (i < loop.carried.count) need(inside, body->arguments.items[i]);
  }
  if (loop.stops_early) need(inside, body->arguments.items[0]);

  while (has_grown && !arena->failed) {
    sweep(arena, body->ops.items, body->ops.count, inside);
    has_grown = false;
    for (size_t i = 0; i < loop.carried.count; i++) {
      if (!inside->needed[body->arguments.items[i]->id]) continue;
      has_grown |= need(inside, body->results.items[i]);
    }
  }
}

static bool needs_input(const oar_op *op, size_t input, const liveness *outside) {
  if (!op->inputs[input]) return false;
  if (!oar_is_loop(op) || input < OAR_LOOP_OPERANDS) return true;
  const oar_value *argument = oar_loop_body(op)->arguments.items[input - OAR_LOOP_OPERANDS];
  return outside->bodies[op->index].needed[argument->id];
}

static void sweep(oar_arena *arena, oar_op *const *ops, size_t count, const liveness *self) {
  for (size_t index = count; index-- > 0;) {
    const oar_op *op = ops[index];
    if (!is_live(op, self->needed)) continue;
    if (oar_is_loop(op)) sweep_body(arena, op, self);
    if (arena->failed) return;
    for (size_t i = 0; i < op->input_count; i++) {
      if (needs_input(op, i, self)) need(self, op->inputs[i]);
    }
  }
}

static liveness find_liveness(const oar_graph *graph, oar_arena *arena) {
  const liveness self = new_liveness(arena, graph->value_count, graph->ops.count);
  if (arena->failed) return self;
  OAR_EACH (result, graph->results) need(&self, *result);
  sweep(arena, graph->ops.items, graph->ops.count, &self);
  return self;
}

bool *oar_find_needed_values(const oar_graph *graph, oar_arena *arena) {
  bool *needed = find_liveness(graph, arena).needed;
  return arena->failed ? NULL : needed;
}

// ---- Copying what is live ----

typedef struct {
  liveness live;
  oar_value **copies;
} scope;

typedef struct {
  const oar_op *op;
  const scope *outside;
  scope inside;
} live_loop;

static bool keeps_argument(const live_loop *self, size_t index) {
  return self->inside.live.needed[oar_loop_body(self->op)->arguments.items[index]->id];
}

static bool keeps_output(const live_loop *self, size_t index) {
  if (index < oar_loop_of(self->op).carried.count) return keeps_argument(self, index);
  return self->outside->live.needed[self->op->outputs[index]->id];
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
    if (!is_live(*op, self->inside.live.needed)) continue;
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
      .inside = {.live = outside->live.bodies[op->index],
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
  const scope top = {.live = find_liveness(graph, arena),
                     .copies = OAR_NEW(arena, oar_value *, graph->value_count)};
  if (!oar_builder_ok(b)) return;
  OAR_EACH (op, graph->ops) {
    if (!oar_builder_ok(b) || !is_live(*op, top.live.needed)) continue;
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
