// A sharded loop is the same loop over local operands, whose body is partitioned as a graph is.
//
// All replicas run the same iterations of a loop that communicates, because its count and the value
// that stops it are replicated. A replica that has failed skips to the next all-reduce of the
// region that it is in. So an all-reduce comes before each such loop, and after all that can fail
// in its body.
#include "passes/parallel/spmd.h"

#include "framework/ir/emit.h"
#include "ops/primitive/loop.h"
#include "passes/graph/rewrite.h"

static bool communicates(const oar_shard *shard, const oar_region *body) {
  return body && body->has_collectives && shard->replica->replicas > 1;
}

// ---- Faults -------------------------------------------------------------------------------------

static bool calls_back(const oar_op *op) { return op->def->kind == OAR_KIND_HOST; }

static bool can_fail(const oar_op *op) { return calls_back(op) || op->def->explain; }

// The ops of a graph's last phase are replicated, and so fail on all replicas or none. A user's
// callback is the exception: it may fail on one alone, even though all give it the same inputs.
static bool needs_last_all_reduce(const oar_shard *shard) {
  const oar_region *region = shard->region;
  for (size_t index = 0; index < region->op_count; index++) {
    const oar_op *op = region->ops[index];
    if (region->op_shardings[index].phase != 0) continue;
    if (communicates(shard, oar_sharded_body(region, op))) return true;
    if (oar_is_or_holds(op, region->is_body ? can_fail : calls_back)) return true;
  }
  return false;
}

void oar_end_region(const oar_shard *shard) {
  if (shard->replica->replicas > 1 && needs_last_all_reduce(shard)) {
    oar_emit_fault_all_reduce(shard->b);
  }
}

// ---- Loops --------------------------------------------------------------------------------------

typedef struct {
  const oar_op *op;
  oar_shard body;
  // The loop is built without its sharded and partial values. The others do not depend on those
  // unless it has collectives.
  bool is_replicated_part;
} local_loop;

static bool includes(const local_loop *self, oar_sharding sharding) {
  return !self->is_replicated_part || sharding.kind == OAR_REPLICATED;
}

static oar_value **entry_of(const oar_shard *shard, const oar_value *value) {
  bool is_replicated = oar_sharding_of(shard->region, value).kind == OAR_REPLICATED;
  return is_replicated ? &shard->replicated[value->id] : &shard->local[value->id];
}

static void emit_loop(const oar_shard *shard, const oar_op *op, bool is_replicated_part);

static void emit_replicated_part(const oar_shard *shard, const oar_op *op) {
  if (shard->region->op_shardings[op->index].strategy == OAR_RUNS_REPLICATED) {
    oar_copy_op(shard->b, op, shard->replicated);
  } else if (oar_is_loop(op)) {
    emit_loop(shard, op, /*is_replicated_part=*/true);
  }
}

static void emit_body_ops(const oar_shard *body) {
  const oar_region *region = body->region;
  oar_collectives collectives = {.shard = body};
  oar_replicate_as_needed(&collectives, region->arguments);
  oar_flush_all_buckets(&collectives);
  for (int phase = region->first_phase; phase >= 0; phase--) {
    oar_emit_phase(&collectives, phase);
    oar_flush_all_buckets(&collectives);
  }
}

static bool stops_at_random(const oar_op *op, const oar_region *body) {
  return oar_loop_of(op).stops_early && body->values[body->arguments.items[0]->id].is_random;
}

static void build_body(oar_builder *b, oar_value *const *arguments, size_t count, void *user) {
  (void)count;
  const local_loop *self = user;
  const oar_shard *body = &self->body;
  const oar_region *region = body->region;
  const oar_loop loop = oar_loop_of(self->op);
  for (size_t i = 0; i < loop.carried.count + loop.scanned.count; i++) {
    const oar_value *argument = region->arguments.items[i];
    if (includes(self, oar_sharding_of(region, argument))) *entry_of(body, argument) = *arguments++;
  }

  if (self->is_replicated_part) {
    for (size_t i = 0; i < region->op_count; i++) emit_replicated_part(body, region->ops[i]);
  } else {
    emit_body_ops(body);
  }
  b->scope.source_info = self->op->source_info;
  for (size_t i = 0; i < region->results.count && oar_builder_ok(b); i++) {
    const oar_sharding wanted = region->result_shardings[i];
    if (!includes(self, wanted)) continue;
    oar_output(b, oar_read_value(body, region->results.items[i], wanted));
  }

  if (!communicates(body, region)) return;
  if (stops_at_random(self->op, region)) {
    oar_require_agreement(body, body->replicated[region->results.items[0]->id]);
    oar_emit_fault_all_reduce(b);
  } else {
    oar_end_region(body);
  }
}

// Returns the local forms of a run of the loop's operands, and enters them in the body's tables.
// The body reads the invariants from there, and replaces the others by its arguments.
static oar_value_span local_operands(const oar_shard *shard, const local_loop *self,
                                     oar_value_span operands) {
  size_t first = (size_t)(operands.items - self->op->inputs);
  oar_value_list locals = {0};
  for (size_t i = first; i < first + operands.count; i++) {
    const oar_sharding wanted = oar_input_sharding(shard->region, self->op, i);
    if (!includes(self, wanted)) continue;
    oar_value *local = oar_read_value(shard, self->op->inputs[i], wanted);
    *entry_of(&self->body, self->body.region->arguments.items[i - OAR_LOOP_OPERANDS]) = local;
    OAR_PUSH(&shard->b->graph->arena, locals, local);
  }
  return oar_span_of(locals);
}

static bool has_outputs(const local_loop *self) {
  for (size_t i = 0; i < self->op->output_count; i++) {
    if (includes(self, self->body.region->result_shardings[i])) return true;
  }
  return !self->is_replicated_part;
}

static void require_agreement_if_random(const oar_shard *shard, const oar_value *scalar) {
  if (!shard->region->values[scalar->id].is_random) return;
  oar_require_agreement(shard, shard->replicated[scalar->id]);
}

// Makes sure that all replicas enter a loop that communicates, and for the same iterations.
static void synchronize(const oar_shard *shard, const oar_op *op) {
  const oar_loop loop = oar_loop_of(op);
  if (loop.count) require_agreement_if_random(shard, loop.count);
  if (loop.stops_early) require_agreement_if_random(shard, loop.carried.items[0]);
  oar_emit_fault_all_reduce(shard->b);
}

static void emit_loop(const oar_shard *shard, const oar_op *op, bool is_replicated_part) {
  oar_builder *b = shard->b;
  const oar_region *region = oar_sharded_body(shard->region, op);
  local_loop self = {.op = op, .body = *shard, .is_replicated_part = is_replicated_part};
  self.body.region = region;
  self.body.replicated = OAR_NEW(&b->graph->arena, oar_value *, region->value_count);
  self.body.local = OAR_NEW(&b->graph->arena, oar_value *, region->value_count);
  if (!oar_builder_ok(b) || !has_outputs(&self)) return;

  b->scope.source_info = op->source_info;
  oar_loop loop = oar_loop_of(op);
  if (loop.count) loop.count = shard->replicated[loop.count->id];
  loop.carried = local_operands(shard, &self, loop.carried);
  loop.scanned = local_operands(shard, &self, loop.scanned);
  loop.invariants = local_operands(shard, &self, loop.invariants);
  if (communicates(shard, region)) synchronize(shard, op);
  oar_value *const *outputs = oar_emit_loop(b, &loop, build_body, &self);
  if (!outputs) return;
  // Every replica must run such a loop, even one whose shard is empty and needs nothing from it.
  if (communicates(shard, region) && op->output_count) OAR_EMIT(b, "keep", OAR_INPUTS(outputs[0]));

  for (size_t i = 0; i < op->output_count; i++) {
    if (!includes(&self, region->result_shardings[i])) continue;
    oar_value **entry = entry_of(shard, op->outputs[i]), *output = *outputs++;
    // In a micro-batch, a replicated output is known already from the loop's replicated part.
    if (!*entry) *entry = output;
  }
}

// ---- Ops and phases -----------------------------------------------------------------------------

void oar_emit_op(const oar_shard *shard, const oar_op *op) {
  if (shard->region->op_shardings[op->index].strategy == OAR_RUNS_REPLICATED) {
    oar_copy_op(shard->b, op, shard->replicated);
  } else if (oar_is_loop(op)) {
    emit_loop(shard, op, /*is_replicated_part=*/false);
  } else {
    oar_emit_local_op(shard, op);
  }
}

void oar_emit_phase(oar_collectives *collectives, int phase) {
  const oar_shard *shard = collectives->shard;
  const oar_region *region = shard->region;
  for (size_t index = 0; index < region->op_count && oar_builder_ok(shard->b); index++) {
    const oar_op *op = region->ops[index];
    if (region->op_shardings[index].phase != phase) continue;
    // Ops outside the micro-batches may need a loop's replicated outputs, such as its count.
    if (region->op_shardings[index].runs_in_micro_batch) {
      emit_replicated_part(shard, op);
      continue;
    }
    const oar_value_span outputs = {.items = op->outputs, .count = op->output_count};
    oar_flush_full_buckets(collectives, outputs);
    oar_emit_op(shard, op);
    oar_replicate_as_needed(collectives, outputs);
  }
}
