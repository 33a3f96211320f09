// Rematerialization of cheap residuals. If a loop scans a stack that another loop has written, and
// a little arithmetic gives the same rows from others that it scans, it does that arithmetic. The
// stack is then dead, which saves its memory and two passes over it. No result changes.
#include "ops/primitive/map.h"
#include "passes/loops/loop_editor.h"
#include "passes/loops/passes.h"

enum {
  MAX_RECOMPUTED_OPS = 6,  // So many take about as long as writing a row and reading it back.
  UNAVAILABLE = MAX_RECOMPUTED_OPS + 1,
  NOT_SCANNED = 0,
};

// A loop whose stacks the edited loop scans. The tables are indexed by the ids of its body.
typedef struct {
  const oar_op *op;
  int64_t first_row;  // The edited loop scans the stacks from this row on.
  size_t *inputs;     // The input of the edited loop that is the value's stack, or NOT_SCANNED.
  int *costs;         // How many ops the edited loop needs to have the value.
} producer;

typedef struct {
  oar_loop_editor *e;
  OAR_LIST(producer) producers;
  size_t recomputed;
} recomputation;

typedef struct {
  const oar_value *stack;
  int64_t first_row;
} row_range;

// A reverse loop scans a slice of each stack if its last iteration has been peeled.
static row_range range_of(const oar_value *rows) {
  const row_range whole = {.stack = rows};
  if (rows->op->def->kind != OAR_KIND_SLICE) return whole;
  const oar_value *stack = rows->op->inputs[0];
  const oar_view dense = oar_view_dense(&stack->type);
  oar_view view = dense;
  if (!oar_view_through(rows->op, &view) || !dense.strides[0]) return whole;
  for (int axis = 0; axis < view.rank; axis++) {
    if (axis && view.shape[axis] != dense.shape[axis]) return whole;
    if (view.shape[axis] > 1 && view.strides[axis] != dense.strides[axis]) return whole;
  }
  return (row_range){.stack = stack, .first_row = view.offset / dense.strides[0]};
}

static size_t input_that_scans(const oar_loop_editor *e, const producer *p,
                               const oar_value *stack) {
  for (size_t i = 0; i < e->loop.scanned.count; i++) {
    const oar_value *rows = e->loop.scanned.items[i];
    const row_range range = rows == stack ? (row_range){.stack = stack} : range_of(rows);
    if (range.stack == stack && range.first_row == p->first_row) {
      return OAR_LOOP_OPERANDS + e->loop.carried.count + i;
    }
  }
  return NOT_SCANNED;
}

static void find_scanned_results(const oar_loop_editor *e, const producer *p) {
  size_t carried = oar_loop_of(p->op).carried.count;
  for (size_t i = 0; i < e->loop.scanned.count; i++) {
    const row_range range = range_of(e->loop.scanned.items[i]);
    if (range.stack->op != p->op || range.first_row != p->first_row) continue;
    size_t output = range.stack->id - p->op->outputs[0]->id;
    if (output < carried) continue;
    const oar_value *result = oar_loop_body(p->op)->results.items[output];
    p->inputs[result->id] = OAR_LOOP_OPERANDS + e->loop.carried.count + i;
  }
}

static int cost_of_op(const producer *p, const oar_op *op) {
  oar_op_kind kind = op->def->kind;
  if (kind == OAR_KIND_CONSTANT) return 0;
  bool is_cheap = kind == OAR_KIND_CAST || op->def->is_view ||
                  (kind == OAR_KIND_MAP && !oar_map_is_transcendental((oar_map)op->def->map));
  if (!is_cheap) return UNAVAILABLE;
  int cost = op->def->is_view ? 0 : 1;
  for (size_t i = 0; i < op->input_count; i++) {
    if (op->inputs[i]) cost += p->costs[op->inputs[i]->id];
  }
  return cost < UNAVAILABLE ? cost : UNAVAILABLE;
}

static void add_producer(recomputation *self, const oar_op *op, int64_t first_row) {
  const oar_loop_editor *e = self->e;
  const oar_loop loop = oar_loop_of(op);
  const oar_subgraph *body = oar_loop_body(op);
  producer p = {.op = op,
                .first_row = first_row,
                .inputs = OAR_NEW(e->scratch, size_t, body->value_count),
                .costs = OAR_NEW(e->scratch, int, body->value_count)};
  if (!OAR_PUSH(e->scratch, self->producers, p) || e->scratch->failed) return;
  size_t carried = loop.carried.count, varying = carried + loop.scanned.count;
  find_scanned_results(e, &p);
  for (size_t i = 0; i < varying; i++) {
    size_t id = body->arguments.items[i]->id;
    if (i >= carried) p.inputs[id] = input_that_scans(e, &p, loop.scanned.items[i - carried]);
    p.costs[id] = p.inputs[id] == NOT_SCANNED ? UNAVAILABLE : 0;
  }
  OAR_EACH (item, body->ops) {
    int cost = cost_of_op(&p, *item);
    for (size_t i = 0; i < (*item)->output_count; i++) {
      size_t id = (*item)->outputs[i]->id;
      bool is_scanned = p.inputs[id] != NOT_SCANNED;
      p.costs[id] = is_scanned && cost == UNAVAILABLE ? 0 : cost;
      if (is_scanned && cost < UNAVAILABLE) self->recomputed++;
    }
  }
}

// Copies the cheap ops of a producer's body, and puts their results in place of the scanned rows.
// The copies that nothing reads are dead code.
static void recompute_rows(oar_builder *b, const producer *p, oar_value **arguments) {
  const oar_loop loop = oar_loop_of(p->op);
  const oar_subgraph *body = oar_loop_body(p->op);
  oar_value **copies = OAR_NEW(&b->graph->arena, oar_value *, body->value_count);
  if (!copies) return;
  for (size_t i = 0; i < body->arguments.count; i++) {
    size_t id = body->arguments.items[i]->id;
    if (i >= loop.carried.count + loop.scanned.count) {
      copies[id] = p->op->inputs[OAR_LOOP_OPERANDS + i];
    } else if (p->inputs[id] != NOT_SCANNED) {
      copies[id] = arguments[p->inputs[id] - OAR_LOOP_OPERANDS];
    }
  }
  OAR_EACH (item, body->ops) {
    const oar_op *op = *item;
    bool is_recomputed = cost_of_op(p, op) < UNAVAILABLE;
    if (is_recomputed) oar_clone_op(b, op, copies);
    for (size_t i = 0; i < op->output_count; i++) {
      size_t id = op->outputs[i]->id;
      if (p->inputs[id] == NOT_SCANNED) continue;
      oar_value **row = &arguments[p->inputs[id] - OAR_LOOP_OPERANDS];
      if (is_recomputed) *row = copies[id];
      copies[id] = *row;
    }
  }
}

static void build_body(oar_builder *b, oar_value *const *given, size_t count, void *user) {
  const recomputation *self = user;
  const oar_subgraph *body = self->e->body;
  oar_value **arguments = oar_arena_copy(&b->graph->arena, given, count, sizeof(oar_value *));
  if (!arguments) return;
  OAR_EACH (p, self->producers) recompute_rows(b, p, arguments);
  oar_value **results = oar_inline_block(b, body, arguments);
  for (size_t i = 0; results && i < body->results.count; i++) oar_output(b, results[i]);
}

static bool recompute_residuals(oar_loop_editor *e, oar_value **outputs) {
  recomputation self = {.e = e};
  OAR_EACH (rows, e->loop.scanned) {
    const row_range range = range_of(*rows);
    const oar_op *op = range.stack->op;
    bool is_new = oar_is_loop(op);
    OAR_EACH (p, self.producers) is_new &= p->op != op;
    if (is_new) add_producer(&self, op, range.first_row);
  }
  if (!self.recomputed || e->scratch->failed) return false;
  oar_value *const *results = oar_emit_loop(e->b, &e->loop, build_body, &self);
  for (size_t i = 0; results && i < e->op->output_count; i++) outputs[i] = results[i];
  return true;
}

oar_error *oar_recompute_residuals_pass(oar_graph **graph, const oar_pass_context *context) {
  return oar_rewrite_loops(*graph, context, recompute_residuals);
}
