// Loop distribution: one sweep over the body builds what is hoisted, one builds the new body from
// the ops that are still live, and one builds what is sunk.
#include "passes/loops/loop_editor.h"

#include "framework/ir/emit.h"
#include "ops/primitive/shorthands.h"
#include "passes/graph/effects.h"
#include "passes/graph/rewrite.h"
#include "passes/graph/views.h"
#include "passes/loops/batching.h"

enum { MAX_FOLLOWED_VIEWS = 32 };

// ---- Analysis ----

// Whether running an op once is not the same as running it again and again on the same inputs.
static bool must_repeat(const oar_op *op) {
  oar_op_kind kind = op->def->kind;
  return oar_is_effect(op) || kind == OAR_KIND_HOST || kind == OAR_KIND_ALL_REDUCE;
}

static void analyse(oar_loop_editor *e) {
  size_t carried = e->loop.carried.count, varying = carried + e->loop.scanned.count;
  for (size_t i = 0; i < e->body->arguments.count; i++) {
    size_t id = oar_body_argument(e, i)->id;
    oar_value *operand = e->op->inputs[OAR_LOOP_OPERANDS + i];
    e->is_argument[id] = true;
    e->varies[id] = i < varying;
    if (i >= carried) (i < varying ? e->stacks : e->invariants)[id] = operand;
  }
  OAR_EACH (item, e->body->ops) {
    const oar_op *op = *item;
    bool varies = false;
    for (size_t i = 0; i < op->input_count && !varies; i++) {
      varies = op->inputs[i] && e->varies[op->inputs[i]->id];
    }
    varies = varies || oar_is_or_holds(op, must_repeat);
    for (size_t i = 0; i < op->output_count; i++) e->varies[op->outputs[i]->id] = varies;
  }
  for (size_t i = carried; i < e->body->results.count; i++) {
    e->needs_stack[oar_body_result(e, i)->id] = true;
  }
}

static bool gives_any(const oar_op *op, const bool *values) {
  for (size_t i = 0; i < op->output_count; i++) {
    if (values[op->outputs[i]->id]) return true;
  }
  return false;
}

static void mark_inputs(const oar_op *op, bool *values) {
  for (size_t i = 0; i < op->input_count; i++) {
    if (op->inputs[i]) values[op->inputs[i]->id] = true;
  }
}

// Whether the new body is given the value, and so does not compute it. It takes a view of a hoisted
// stack's row itself, because a stack that is scanned must be dense.
static bool is_given(const oar_loop_editor *e, const oar_value *value) {
  if (e->placements[value->id] != OAR_HOISTED) return false;
  return !e->varies[value->id] || !value->op->def->is_view;
}

// Whether the new body runs the op, if it needs the values in `needed`.
static bool runs_in_body(const oar_loop_editor *e, const oar_op *op, const bool *needed) {
  if (oar_is_effect(op)) return true;
  const oar_value *first = op->outputs[0];
  return gives_any(op, needed) && !is_given(e, first) && !e->replacements[first->id];
}

void oar_mark_needed_in_body(const oar_loop_editor *e, bool *needed) {
  for (size_t index = e->body->ops.count; index-- > 0;) {
    const oar_op *op = e->body->ops.items[index];
    if (runs_in_body(e, op, needed)) {
      mark_inputs(op, needed);
    } else if (needed[op->outputs[0]->id] && e->replacements[op->outputs[0]->id]) {
      needed[e->replacements[op->outputs[0]->id]->id] = true;
    }
  }
}

// Follows at most `depth` views back, and takes what it reaches to be dense. That bounds the
// recursion. `e` is NULL for a value of the graph.
static oar_view find_view(const oar_loop_editor *e, const oar_value *value, int depth) {
  if (e && e->is_argument[value->id]) {
    const oar_value *outer = e->invariants[value->id];
    return outer ? find_view(NULL, outer, depth) : oar_view_dense(&value->type);
  }
  if (!depth || !value->op->def->is_view) return oar_view_dense(&value->type);
  oar_view view = find_view(e, value->op->inputs[0], depth - 1);
  return oar_view_through(value->op, &view) ? view : oar_view_dense(&value->type);
}

oar_view oar_view_in_graph(const oar_value *value) {
  return find_view(NULL, value, MAX_FOLLOWED_VIEWS);
}

oar_view oar_view_in_body(const oar_loop_editor *e, const oar_value *value) {
  return find_view(e, value, MAX_FOLLOWED_VIEWS);
}

const oar_value *oar_stack_source(const oar_loop_editor *e, const oar_value *value) {
  while (!oar_has_stack(e, value) && e->varies[value->id]) {
    const oar_op *op = oar_body_producer(e, value);
    if (!op || !op->def->is_view || !oar_can_batch(op, e->varies)) break;
    // A slice may be only a small part of its tensor.
    if (op->def->kind == OAR_KIND_SLICE && !oar_has_stack(e, op->inputs[0])) break;
    value = op->inputs[0];
  }
  return value;
}

void oar_request_stack(oar_loop_editor *e, const oar_value *value) {
  const oar_value *source = oar_stack_source(e, value);
  for (; value != source; value = value->op->inputs[0]) {
    e->needs_stack[value->id] = true;
    e->placements[value->id] = OAR_SUNK;
  }
  e->needs_stack[source->id] = true;
}

size_t oar_stacked_row_bytes(const oar_loop_editor *e) {
  OAR_EACH (op, e->body->ops) {
    if ((*op)->def->kind == OAR_KIND_FENCE) return 0;
  }
  size_t bytes = 0, carried = e->loop.carried.count;
  for (size_t i = 0; i < e->loop.scanned.count; i++) {
    bytes += oar_byte_count(&oar_body_argument(e, carried + i)->type);
  }
  for (size_t i = carried; i < e->body->results.count; i++) {
    bytes += oar_byte_count(&oar_body_result(e, i)->type);
  }
  return bytes;
}

// ---- Outside the loop ----

typedef OAR_LIST(const oar_value *) body_values;

// Lists the body's values in order.
static body_values all_values(const oar_loop_editor *e) {
  body_values values = {0};
  OAR_EACH (argument, e->body->arguments) OAR_PUSH(e->scratch, values, *argument);
  OAR_EACH (op, e->body->ops) {
    for (size_t i = 0; i < (*op)->output_count; i++)
      OAR_PUSH(e->scratch, values, (*op)->outputs[i]);
  }
  return values;
}

// Copies every invariant op. Those that nothing reads are dead code.
static void copy_invariant_ops(const oar_loop_editor *e, oar_value **copies) {
  OAR_EACH (op, e->body->ops) {
    if (!oar_is_effect(*op) && !e->varies[(*op)->outputs[0]->id]) oar_clone_op(e->b, *op, copies);
  }
}

typedef struct {
  const oar_loop_editor *e;
  body_values hoisted;
} guard;

// The guard stacks its results, so they need no first values. They are flat to leave it an axis.
static void build_guard(oar_builder *b, oar_value *const *arguments, size_t count, void *user) {
  (void)arguments, (void)count;
  const guard *self = user;
  const oar_loop_editor *e = self->e;
  oar_value **copies =
      oar_arena_copy(&b->graph->arena, e->invariants, e->body->value_count, sizeof(oar_value *));
  if (!copies) return;
  copy_invariant_ops(e, copies);
  OAR_EACH (value, self->hoisted) {
    oar_value *copy = copies[(*value)->id];
    int64_t elements = oar_element_count(&(*value)->type);
    oar_output(b,
               (*value)->type.rank < OAR_MAX_RANK ? copy : oar_reshape_to(b, copy, 1, &elements));
  }
}

static void hoist_under_guard(oar_loop_editor *e, body_values hoisted) {
  oar_builder *b = e->b;
  oar_value *count =
      e->loop.stops_early ? oar_cast(b, e->loop.carried.items[0], OAR_INT64) : oar_int64(b, 1);
  if (e->loop.count) count = oar_minimum(b, count, e->loop.count);
  guard self = {.e = e, .hoisted = hoisted};
  oar_value *const *rows =
      oar_emit_loop(b, &(oar_loop){.length = 1, .count = count}, build_guard, &self);
  for (size_t i = 0; rows && i < hoisted.count; i++) {
    const oar_type *type = &hoisted.items[i]->type;
    e->invariants[hoisted.items[i]->id] = oar_reshape_to(b, rows[i], type->rank, type->shape);
  }
}

static void hoist_invariants(oar_loop_editor *e, body_values values) {
  if (oar_loop_is_static(&e->loop)) {
    copy_invariant_ops(e, e->invariants);
    return;
  }
  body_values hoisted = {0};
  OAR_EACH (value, values) {
    if (e->placements[(*value)->id] == OAR_HOISTED) OAR_PUSH(e->scratch, hoisted, *value);
  }
  if (hoisted.count) hoist_under_guard(e, hoisted);
}

static void batch_ops(oar_loop_editor *e, oar_placement placement) {
  OAR_EACH (item, e->body->ops) {
    const oar_op *op = *item;
    if (oar_is_effect(op)) continue;
    size_t id = op->outputs[0]->id;
    if (e->placements[id] != placement || !e->varies[id]) continue;
    oar_batched_input *inputs = OAR_NEW(e->scratch, oar_batched_input, op->input_count);
    if (!inputs) return;
    for (size_t i = 0; i < op->input_count; i++) {
      if (!op->inputs[i]) continue;
      size_t input = op->inputs[i]->id;
      inputs[i] =
          (oar_batched_input){.value = (e->varies[input] ? e->stacks : e->invariants)[input],
                              .is_stack = e->varies[input]};
    }
    e->stacks[id] = oar_batch_op(e->b, op, inputs, e->loop.length);
  }
}

// ---- The new loop ----

typedef struct {
  oar_loop_editor *e;
  bool *needed;
  body_values arguments;  // Those that are carried or scanned.
  body_values results;
  oar_value_list carried, scanned;
  bool has_effects;
} new_loop;

static const oar_value *resolved(const oar_loop_editor *e, const oar_value *value) {
  while (e->replacements[value->id]) value = e->replacements[value->id];
  return value;
}

bool oar_stays_carried(const oar_loop_editor *e, size_t index) {
  const oar_value *argument = oar_body_argument(e, index);
  if (e->loop.stops_early && (index == 0 || e->use_counts[argument->id] == 1)) return true;
  return resolved(e, oar_body_result(e, index)) != argument;
}

static void stack_if_needed(new_loop *self, const oar_value *value) {
  oar_loop_editor *e = self->e;
  size_t id = value->id;
  if (!e->needs_stack[id] || e->stacks[id] || e->placements[id] == OAR_SUNK) return;
  if (e->invariants[id]) {
    e->stacks[id] = oar_repeat_as_stack(e->b, e->invariants[id], e->loop.length);
  } else {
    OAR_PUSH(e->scratch, self->results, value);
  }
}

static void scan_if_needed(new_loop *self, const oar_value *value) {
  oar_loop_editor *e = self->e;
  size_t id = value->id;
  if (!self->needed[id] || !e->stacks[id] || !e->varies[id] || e->replacements[id]) return;
  if (!e->is_argument[id] && !is_given(e, value)) return;
  OAR_PUSH(e->scratch, self->arguments, value);
  OAR_PUSH(e->scratch, self->scanned, e->stacks[id]);
}

static void choose_signature(new_loop *self, body_values values) {
  oar_loop_editor *e = self->e;
  for (size_t i = 0; i < e->loop.carried.count; i++) {
    const oar_value *argument = oar_body_argument(e, i);
    if (oar_stays_carried(e, i)) {
      OAR_PUSH(e->scratch, self->arguments, argument);
      OAR_PUSH(e->scratch, self->results, oar_body_result(e, i));
      OAR_PUSH(e->scratch, self->carried, e->loop.carried.items[i]);
    } else {
      e->invariants[argument->id] = e->loop.carried.items[i];
    }
  }
  OAR_EACH (value, values) stack_if_needed(self, *value);
  OAR_EACH (result, self->results) self->needed[(*result)->id] = true;
  oar_mark_needed_in_body(e, self->needed);
  OAR_EACH (argument, e->body->arguments) {
    if (self->needed[(*argument)->id]) self->needed[resolved(e, *argument)->id] = true;
  }
  OAR_EACH (value, values) scan_if_needed(self, *value);
  OAR_EACH (op, e->body->ops) self->has_effects |= oar_is_effect(*op);
}

static void build_body(oar_builder *b, oar_value *const *arguments, size_t count, void *user) {
  const new_loop *self = user;
  const oar_loop_editor *e = self->e;
  // The ops that stay overwrite their entries.
  oar_value **copies =
      oar_arena_copy(e->scratch, e->invariants, e->body->value_count, sizeof(oar_value *));
  if (!copies) return;
  for (size_t i = 0; i < count && i < self->arguments.count; i++) {
    copies[self->arguments.items[i]->id] = arguments[i];
  }
  OAR_EACH (argument, e->body->arguments) {
    copies[(*argument)->id] = copies[resolved(e, *argument)->id];
  }
  OAR_EACH (item, e->body->ops) {
    const oar_op *op = *item;
    if (runs_in_body(e, op, self->needed)) {
      oar_clone_op(b, op, copies);
    } else if (e->replacements[op->outputs[0]->id]) {
      copies[op->outputs[0]->id] = copies[e->replacements[op->outputs[0]->id]->id];
    }
  }
  OAR_EACH (result, self->results) oar_output(b, copies[(*result)->id]);
}

// Builds the loop, unless it has nothing left to do, and stores the final carried values.
static void emit_loop(oar_loop_editor *e, body_values values, oar_value **outputs) {
  new_loop self = {.e = e, .needed = OAR_NEW(e->scratch, bool, e->body->value_count)};
  if (self.needed) choose_signature(&self, values);
  if (e->scratch->failed) return;

  oar_loop loop = e->loop;
  loop.carried = oar_span_of(self.carried);
  loop.scanned = oar_span_of(self.scanned);
  loop.invariants = (oar_value_span){0};
  e->b->scope.source_info = e->op->source_info;
  oar_value *const *results = NULL;
  if (self.results.count || self.has_effects) {
    results = oar_emit_loop(e->b, &loop, build_body, &self);
  }
  for (size_t i = 0, next = 0; i < e->loop.carried.count; i++) {
    outputs[i] = results && oar_stays_carried(e, i) ? results[next++] : e->loop.carried.items[i];
  }
  for (size_t i = self.carried.count; results && i < self.results.count; i++) {
    e->stacks[self.results.items[i]->id] = results[i];
  }
}

void oar_apply_edits(oar_loop_editor *e, oar_value **outputs) {
  const body_values values = all_values(e);
  hoist_invariants(e, values);
  batch_ops(e, OAR_HOISTED);
  if (oar_builder_ok(e->b)) emit_loop(e, values, outputs);
  if (e->scratch->failed) oar_fail_with(e->b, oar_out_of_memory());
  batch_ops(e, OAR_SUNK);
  for (size_t i = e->loop.carried.count; i < e->op->output_count; i++) {
    outputs[i] = e->stacks[oar_body_result(e, i)->id];
  }
}

// ---- The driver ----

typedef struct {
  const oar_pass_context *context;
  oar_loop_rule *rule;
} loop_rewriter;

static bool edit_loop(oar_builder *b, const oar_op *op, oar_value **outputs, void *context) {
  if (!oar_is_loop(op)) return false;
  const loop_rewriter *self = context;
  const oar_subgraph *body = oar_loop_body(op);
  size_t count = body->value_count;
  oar_arena scratch = {0};
  oar_loop_editor e = {.b = b,
                       .context = self->context,
                       .scratch = &scratch,
                       .op = op,
                       .loop = oar_loop_of(op),
                       .body = body,
                       .use_counts = oar_count_block_uses(body, &scratch),
                       .is_argument = OAR_NEW(&scratch, bool, count),
                       .varies = OAR_NEW(&scratch, bool, count),
                       .placements = OAR_NEW(&scratch, oar_placement, count),
                       .replacements = OAR_NEW(&scratch, const oar_value *, count),
                       .needs_stack = OAR_NEW(&scratch, bool, count),
                       .invariants = OAR_NEW(&scratch, oar_value *, count),
                       .stacks = OAR_NEW(&scratch, oar_value *, count)};
  bool is_replaced = false;
  if (!scratch.failed) {
    analyse(&e);
    b->intercept = NULL;
    b->intercepts_within = NULL;
    is_replaced = self->rule(&e, outputs);
    b->intercept = edit_loop;
    b->intercepts_within = oar_holds_loop;
  }
  if (scratch.failed) oar_fail_with(b, oar_out_of_memory());
  oar_arena_free(&scratch);
  return is_replaced;
}

oar_error *oar_rewrite_loops(oar_graph *graph, const oar_pass_context *context,
                             oar_loop_rule *rule) {
  loop_rewriter self = {.context = context, .rule = rule};
  const oar_rewriter rewriter = {
      .rule = edit_loop, .context = &self, .enters_blocks = oar_holds_loop};
  return oar_rewrite(graph, &rewriter);
}
