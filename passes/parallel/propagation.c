// Forward dataflow analysis. It starts from the inputs that have a batch axis, and follows that
// axis through each op (op_propagation.h).
//
// A loop's body is analysed until its carried values reach a fixed point. Each moves only one way,
// from replicated to partial to sharded, and stays where it is when an outer loop is analysed
// again. So the time does not grow exponentially with the depth of nesting. A loop whose body
// cannot be sharded runs on the gathered batch.
#include "passes/parallel/propagation.h"

#include <math.h>

#include "ops/primitive/loop.h"
#include "passes/graph/constants.h"
#include "passes/parallel/op_propagation.h"

// This bounds a recursion. A random value that is further back is stacked whole.
enum { MAX_RANDOM_USE_DEPTH = 256 };

typedef struct {
  oar_arena *arena;
  const oar_graph *complete;
  bool shards_random_stacks;  // See stacked_sharding().
} analysis;

// Gives a description of a region its tables. Returns NULL if memory ran out.
static oar_region *create_region(const analysis *self, oar_region region) {
  region.values = OAR_NEW(self->arena, oar_value_sharding, region.value_count);
  region.op_shardings = OAR_NEW(self->arena, oar_op_sharding, region.op_count);
  region.result_shardings = OAR_NEW(self->arena, oar_sharding, region.results.count);
  return self->arena->failed ? NULL : oar_arena_copy(self->arena, &region, 1, sizeof region);
}

// ---- Replicated values --------------------------------------------------------------------------

static bool is_source_of_randomness(const oar_op *op) {
  return op->def->kind == OAR_KIND_RANDOM_BITS || op->def->kind == OAR_KIND_HOST;
}

static void describe_replicated_outputs(oar_region *region, const oar_op *op) {
  bool is_random = oar_is_or_holds(op, is_source_of_randomness);
  for (size_t i = 0; i < op->input_count; i++) {
    if (op->inputs[i] && region->values[op->inputs[i]->id].is_random) is_random = true;
  }
  for (size_t i = 0; i < op->output_count; i++) {
    double number;
    bool is_finite_constant = oar_is_uniform_constant(op->outputs[i], &number) && isfinite(number);
    region->values[op->outputs[i]->id] =
        (oar_value_sharding){.is_finite_constant = is_finite_constant, .is_random = is_random};
  }
}

// Notes that an op takes a random value sharded, and so too what that is computed from elementwise.
static void note_random_use(oar_region *region, const oar_value *value, oar_sharding use,
                            int depth) {
  oar_value_sharding *own = &region->values[value->id];
  if (!own->is_random || use.kind != OAR_SHARDED || own->random_use.kind == OAR_SHARDED) return;
  own->random_use = use;
  const oar_op *op = value->op;
  if (!oar_is_elementwise(op) || depth == MAX_RANDOM_USE_DEPTH) return;
  for (size_t i = 0; i < op->input_count; i++) {
    const oar_value *input = op->inputs[i];
    if (oar_same_shape(&input->type, &value->type)) note_random_use(region, input, use, depth + 1);
  }
}

// Extends those notes to what is computed elementwise from the noted values.
static void spread_random_uses(oar_region *region) {
  for (size_t index = 0; index < region->op_count; index++) {
    const oar_op *op = region->ops[index];
    for (size_t i = 0; oar_is_elementwise(op) && i < op->input_count; i++) {
      if (!oar_same_shape(&op->inputs[i]->type, &op->outputs[0]->type)) continue;
      note_random_use(region, op->outputs[0], region->values[op->inputs[i]->id].random_use, 0);
    }
  }
}

// ---- Loops --------------------------------------------------------------------------------------

static const oar_op *propagate_through_region(const analysis *self, oar_region *region);

static oar_region *create_body(const analysis *self, const oar_op *op, int64_t batch) {
  const oar_subgraph *body = oar_loop_body(op);
  return create_region(self, (oar_region){.batch = batch,
                                          .is_body = true,
                                          .ops = body->ops.items,
                                          .op_count = body->ops.count,
                                          .value_count = body->value_count,
                                          .arguments = oar_span_of(body->arguments),
                                          .results = oar_span_of(body->results),
                                          .use_counts = oar_count_block_uses(body, self->arena)});
}

// Moves a carried value on, to allow for another value that it takes. Returns whether it has moved.
static bool join_carried(oar_value_sharding *carried, const oar_value_sharding *next) {
  oar_sharding_kind kind = carried->sharding.kind;
  bool becomes_sharded = next->sharding.kind == OAR_SHARDED && kind != OAR_SHARDED;
  bool becomes_partial = oar_is_partial_sum(next->sharding) && kind == OAR_REPLICATED;
  if (becomes_sharded || becomes_partial) {
    *carried = (oar_value_sharding){.sharding = next->sharding};
    return true;
  }
  bool becomes_random = kind == OAR_REPLICATED && next->is_random && !carried->is_random;
  if (becomes_random) carried->is_random = true;
  return becomes_random;
}

// Describes the body's arguments. A partial operand is all-reduced before the loop, unless the body
// turns out to add to it. An operand that is scanned along the batch is gathered. Returns whether
// the loop takes any operand sharded.
static bool enter_body(const oar_region *outer, const oar_op *op, oar_region *body) {
  const oar_loop loop = oar_loop_of(op);
  bool any_is_sharded = false;
  for (size_t i = 0; i < body->arguments.count; i++) {
    oar_value_sharding given = outer->values[op->inputs[OAR_LOOP_OPERANDS + i]->id];
    bool is_carried = i < loop.carried.count;
    bool is_scanned = !is_carried && i < loop.carried.count + loop.scanned.count;
    if (is_scanned) given.sharding = oar_shift_axes(given.sharding, -1);
    if (given.sharding.kind == OAR_SHARDED && given.sharding.position.axis >= 0) {
      any_is_sharded = true;
    } else {
      given.sharding = oar_replicated();
    }
    given.random_use = oar_replicated();
    oar_value_sharding *argument = &body->values[body->arguments.items[i]->id];
    if (is_carried) {
      join_carried(argument, &given);
    } else {
      *argument = given;
    }
  }
  return any_is_sharded;
}

// Analyses a body until no carried value moves. Returns false if the body cannot be sharded.
static bool find_fixed_point(const analysis *self, const oar_loop *loop, oar_region *body) {
  for (bool has_moved = true; has_moved;) {
    if (propagate_through_region(self, body)) return false;
    has_moved = false;
    for (size_t i = loop->stops_early ? 1 : 0; i < loop->carried.count; i++) {
      has_moved |= join_carried(&body->values[body->arguments.items[i]->id],
                                &body->values[body->results.items[i]->id]);
    }
    // The value that stops the loop stays replicated, so that all shards take the same iterations.
    if (!loop->stops_early) continue;
    const oar_value_sharding next = {.is_random =
                                         body->values[body->results.items[0]->id].is_random};
    has_moved |= join_carried(&body->values[body->arguments.items[0]->id], &next);
  }
  return true;
}

// How a body returns a value that the loop stacks.
//
// A dropout mask is replicated, since it depends on no input. As a residual it is stacked sharded,
// so that each shard draws and stores only its own part. Partial rows are all-reduced together
// after the loop, unless the body may have to replicate them anyway or some rows may never be
// reached.
static oar_sharding stacked_sharding(const analysis *self, const oar_loop *loop,
                                     const oar_region *body, const oar_value *result) {
  const oar_value_sharding *own = &body->values[result->id];
  switch (own->sharding.kind) {
    case OAR_REPLICATED: return self->shards_random_stacks ? own->random_use : own->sharding;
    case OAR_PARTIAL:
      if (!oar_loop_is_static(loop) || body->use_counts[result->id] > 1) return oar_replicated();
      break;
    case OAR_SHARDED: break;
  }
  return own->sharding;
}

static void leave_body(const analysis *self, oar_region *outer, const oar_op *op,
                       oar_region *body) {
  const oar_loop loop = oar_loop_of(op);
  bool is_count_random = loop.count && outer->values[loop.count->id].is_random;
  if (loop.stops_early && body->values[body->arguments.items[0]->id].is_random) {
    is_count_random = true;
  }
  for (size_t i = 0; i < op->output_count; i++) {
    bool is_carried = i < loop.carried.count;
    const oar_value *source = is_carried ? body->arguments.items[i] : body->results.items[i];
    const oar_sharding sharding =
        is_carried ? oar_sharding_of(body, source) : stacked_sharding(self, &loop, body, source);
    bool is_random = is_count_random || body->values[source->id].is_random;
    body->result_shardings[i] = sharding;
    outer->values[op->outputs[i]->id] =
        (oar_value_sharding){.sharding = oar_shift_axes(sharding, is_carried ? 0 : 1),
                             .is_random = sharding.kind == OAR_REPLICATED && is_random};
  }
}

static void propagate_through_loop(const analysis *self, oar_region *outer, const oar_op *op) {
  const oar_loop loop = oar_loop_of(op);
  oar_op_sharding *own = &outer->op_shardings[op->index];
  if (!own->body) own->body = create_body(self, op, outer->batch);
  if (!own->body || !enter_body(outer, op, own->body)) return;
  if (!find_fixed_point(self, &loop, own->body)) return;
  own->strategy = OAR_RUNS_SHARDED;
  spread_random_uses(own->body);
  leave_body(self, outer, op, own->body);
}

// ---- The walk -----------------------------------------------------------------------------------

// An input is sharded along the axis that the model names `batch`, if it has one.
static void shard_input(const analysis *self, oar_region *region, const oar_op *op) {
  int axis = oar_batch_axis(self->complete, op->name);
  if (axis < 0 || !oar_element_count(&op->outputs[0]->type)) return;
  region->op_shardings[op->index].strategy = OAR_RUNS_SHARDED;
  region->values[op->outputs[0]->id].sharding = oar_sharded(axis, 1);
}

// Whether one of these ops of the user's program is a loop or a branch that is the source, or that
// holds it. `are_in_block` says that all of them are held by one.
static bool is_in_control_flow(oar_op *const *ops, size_t count, bool are_in_block,
                               const oar_source_info *source) {
  for (size_t index = 0; index < count; index++) {
    const oar_op *op = ops[index];
    if ((are_in_block || op->holds_blocks) && op->source_info == source) return true;
    for (size_t i = 0; op->holds_blocks && i < oar_attribute_count(op->def); i++) {
      const oar_subgraph *block = oar_subgraph_of(&op->attributes[i]);
      if (block && is_in_control_flow(block->ops.items, block->ops.count, true, source))
        return true;
    }
  }
  return false;
}

static void make_replicated(oar_region *region, const oar_op *op) {
  region->op_shardings[op->index].strategy = OAR_RUNS_REPLICATED;
  for (size_t i = 0; i < op->output_count; i++) {
    region->values[op->outputs[i]->id] = (oar_value_sharding){0};
  }
}

// Returns false if the op mixes samples in a way that cannot be sharded.
static bool propagate_through(const analysis *self, oar_region *region, const oar_op *op) {
  if (op->def->kind == OAR_KIND_INPUT) {
    shard_input(self, region, op);
    return true;
  }
  // A batch of one sample is gathered, because an axis of size 1 may be a broadcast one.
  if (region->batch == 1) return true;
  if (oar_is_loop(op)) {
    propagate_through_loop(self, region, op);
    return true;
  }
  if (oar_propagate_through_op(region, op)) return true;
  // An op that a pass has moved out of a loop runs on the gathered batch, as the loop would have.
  make_replicated(region, op);
  const oar_graph *complete = self->complete;
  return !region->is_body &&
         is_in_control_flow(complete->ops.items, complete->ops.count, false, op->source_info);
}

// Each op is replicated until a sharded or partial input shows otherwise. Returns the first op that
// cannot be sharded, or NULL.
static const oar_op *propagate_through_region(const analysis *self, oar_region *region) {
  for (size_t index = 0; index < region->op_count; index++) {
    const oar_op *op = region->ops[index];
    const oar_op_sharding *own = &region->op_shardings[index];
    make_replicated(region, op);
    if (!propagate_through(self, region, op)) return op;
    if (own->strategy == OAR_RUNS_REPLICATED) describe_replicated_outputs(region, op);
    for (size_t i = 0; i < op->input_count; i++) {
      if (!op->inputs[i]) continue;
      note_random_use(region, op->inputs[i], oar_input_sharding(region, op, i), 0);
    }
  }
  return NULL;
}

oar_region *oar_propagate_sharding(oar_builder *b, const oar_graph *graph,
                                   const oar_pass_context *context) {
  analysis self = {
      .arena = &b->graph->arena, .complete = context->complete, .shards_random_stacks = true};
  const oar_region whole_graph = {.batch = context->call->shard.batch,
                                  .ops = graph->ops.items,
                                  .op_count = graph->ops.count,
                                  .value_count = graph->value_count,
                                  .results = oar_span_of(graph->results),
                                  .use_counts = oar_count_uses(graph, self.arena)};
  oar_region *region = create_region(&self, whole_graph);
  const oar_op *mixer = region ? propagate_through_region(&self, region) : NULL;
  if (mixer) {
    // The op may mix only random numbers, which it is free to do if they stay replicated.
    self.shards_random_stacks = false;
    region = create_region(&self, whole_graph);
    mixer = region ? propagate_through_region(&self, region) : NULL;
  }
  if (mixer) {
    b->scope.source_info = mixer->source_info;
    oar_fail(b, "mixes samples in a way that cannot be split among replicas or micro-batches");
  }
  return oar_builder_ok(b) ? region : NULL;
}
