// Moves the scatters of a branch out of it, if they write a state:
//
//     if c: s = scatter(s, i, u)   ->   if c: (i', u') = (i, u) else zeros
//                                       s = where(c, scatter(s, i', u'), s)
//
// A loop cannot write state, so the branch would work on a copy. The select_rows pass later makes
// the `where` cost only the updates. A branch is a loop of at most one iteration.
#include "framework/ir/emit.h"
#include "ops/primitive/indexing.h"
#include "ops/primitive/loop.h"
#include "ops/primitive/map.h"
#include "passes/graph/constants.h"
#include "passes/graph/rewrite.h"
#include "passes/graph/views.h"
#include "passes/sparse/passes.h"

typedef OAR_LIST(const oar_op *) scatter_list;

typedef struct {
  const oar_op *op;
  scatter_list *chains;  // For each carried value, the scatters to move out, last first.
} branch;

// Follows a chain of scatters back, also through the `where` of an earlier branch.
static bool comes_from_state(const oar_value *value) {
  enum { IF_FALSE = 2 };
  for (;;) {
    const oar_op *op = oar_scatter_chain_start(value)->op;
    if (!oar_is_map(op, OAR_MAP_where)) return op->state != NULL;
    value = op->inputs[IF_FALSE];
  }
}

// Returns the scatters that make a carried value's result out of its argument. The list is empty
// unless they are all that changes a state, and nothing else in the body reads their results.
static scatter_list liftable_chain(oar_arena *arena, const oar_op *op, const size_t *use_counts,
                                   size_t carried) {
  const oar_subgraph *body = oar_loop_body(op);
  const oar_value *initial = op->inputs[OAR_LOOP_OPERANDS + carried];
  if (!comes_from_state(initial) || !oar_element_count(&initial->type)) return (scatter_list){0};
  const oar_value *value = body->results.items[carried];
  const oar_value *start = oar_scatter_chain_start(value);
  if (start != body->arguments.items[carried]) return (scatter_list){0};
  scatter_list chain = {0};
  for (; value != start; value = value->op->inputs[OAR_INDEXED]) {
    if (use_counts[value->id] > 1) return (scatter_list){0};
    if (oar_is_scatter(value->op)) OAR_PUSH(arena, chain, value->op);
  }
  return chain;
}

// The new loop carries the indices and the updates of each chain, in place of the chain's value.
static void build_body(oar_builder *b, oar_value *const *carried, size_t count, void *user) {
  (void)count;
  const branch *self = user;
  const oar_loop loop = oar_loop_of(self->op);
  const oar_subgraph *body = oar_loop_body(self->op);
  oar_value **arguments = oar_arena_copy(&b->graph->arena, self->op->inputs + OAR_LOOP_OPERANDS,
                                         body->arguments.count, sizeof(oar_value *));
  if (!arguments) return;
  oar_value *const *next = carried;
  for (size_t i = 0; i < loop.carried.count; i++) {
    if (!self->chains[i].count) arguments[i] = *next;
    next += self->chains[i].count ? 2 * self->chains[i].count : 1;
  }
  for (size_t i = 0; i < loop.scanned.count; i++) arguments[loop.carried.count + i] = *next++;

  oar_value **copies = oar_clone_block(b, body, arguments, NULL);
  for (size_t i = 0; copies && i < body->results.count; i++) {
    if (i >= loop.carried.count || !self->chains[i].count) {
      oar_output(b, copies[body->results.items[i]->id]);
      continue;
    }
    OAR_EACH (scatter, self->chains[i]) {
      oar_output(b, copies[(*scatter)->inputs[OAR_INDICES]->id]);
      oar_output(b, copies[(*scatter)->inputs[OAR_UPDATES]->id]);
    }
  }
}

// `operands` holds the indices and the updates of each scatter, in the chain's order.
static oar_value *apply_chain(oar_builder *b, scatter_list chain, oar_value *initial,
                              oar_value *const *operands) {
  oar_value *x = initial;
  for (size_t i = chain.count; i-- > 0 && oar_builder_ok(b);) {
    const oar_op *scatter = chain.items[i];
    const oar_type *type = &scatter->outputs[0]->type;
    b->scope.source_info = scatter->source_info;
    x = oar_reshape_to(b, x, type->rank, type->shape);
    x = oar_emit_like(b, scatter, (oar_value *[]){x, operands[2 * i], operands[2 * i + 1]});
  }
  return oar_reshape_like(b, x, initial);
}

static void lift(oar_builder *b, branch *self, oar_value **outputs) {
  const oar_loop old = oar_loop_of(self->op);
  oar_value_list carried = {0};
  for (size_t i = 0; i < old.carried.count; i++) {
    if (!self->chains[i].count) OAR_PUSH(&b->graph->arena, carried, old.carried.items[i]);
    OAR_EACH (scatter, self->chains[i]) {
      OAR_PUSH(&b->graph->arena, carried, oar_filled(b, &(*scatter)->inputs[OAR_INDICES]->type, 0));
      OAR_PUSH(&b->graph->arena, carried, oar_filled(b, &(*scatter)->inputs[OAR_UPDATES]->type, 0));
    }
  }
  const oar_loop loop = {
      .length = 1, .count = old.count, .carried = oar_span_of(carried), .scanned = old.scanned};
  oar_value *const *results = oar_emit_loop(b, &loop, build_body, self);
  oar_value *is_taken = oar_cast(b, old.count, OAR_BOOL);
  for (size_t i = 0; results && i < self->op->output_count; i++) {
    if (i >= old.carried.count || !self->chains[i].count) {
      outputs[i] = *results++;
      continue;
    }
    oar_value *initial = old.carried.items[i];
    outputs[i] = oar_where(b, is_taken, apply_chain(b, self->chains[i], initial, results), initial);
    results += 2 * self->chains[i].count;
  }
}

static bool lift_scatters(oar_builder *b, const oar_op *op, oar_value **outputs, void *context) {
  (void)context;
  if (!oar_is_loop(op)) return false;
  const oar_loop loop = oar_loop_of(op);
  if (loop.length != 1 || !loop.count || loop.stops_early) return false;
  oar_arena *arena = &b->graph->arena;
  const size_t *use_counts = oar_count_block_uses(oar_loop_body(op), arena);
  branch self = {.op = op, .chains = OAR_NEW(arena, scatter_list, loop.carried.count)};
  bool has_chain = false;
  for (size_t i = 0; i < loop.carried.count && oar_builder_ok(b); i++) {
    self.chains[i] = liftable_chain(arena, op, use_counts, i);
    has_chain |= self.chains[i].count > 0;
  }
  if (has_chain) lift(b, &self, outputs);
  return has_chain;
}

oar_error *oar_lift_scatters_pass(oar_graph **graph, const oar_pass_context *context) {
  (void)context;
  return oar_rewrite(*graph, &(oar_rewriter){.rule = lift_scatters});
}
