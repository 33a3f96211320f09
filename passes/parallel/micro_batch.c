// Gradient accumulation as a loop, which is planned once whatever the number of micro-batches. If
// they have two sizes, there are two loops.
//
// The loop carries the running totals of partial values, and stacks the sharded values that outlive
// its phase. The loop of a later phase scans those stacks. All else lives for one iteration.
#include "passes/parallel/micro_batch.h"

#include <string.h>

#include "framework/ir/emit.h"
#include "ops/primitive/loop.h"
#include "ops/primitive/shorthands.h"
#include "passes/graph/views.h"
#include "passes/parallel/accumulator.h"
#include "passes/parallel/spmd.h"

typedef OAR_LIST(const oar_value *) global_values;

// One phase's loop over a group of micro-batches.
typedef struct {
  const oar_shard *replica;
  OAR_LIST(const oar_op *) ops;
  OAR_LIST(oar_running_total) totals;
  global_values scanned, stacked;

  const oar_micro_batch_group *group;
  oar_value **local;  // The table of the micro-batch that is being built.
} micro_batch_loop;

// ---- Values that cross phases -------------------------------------------------------------------

static const oar_op_sharding *producer_of(const oar_region *region, const oar_value *value) {
  return &region->op_shardings[value->op->index];
}

// A later phase takes a view again, so that only what it is a view of is stored.
static bool is_viewed_again(const oar_region *region, const oar_value *value) {
  return value->op->def->is_view && oar_sharding_of(region, value).kind == OAR_SHARDED;
}

static bool reads_locally(const oar_region *region, const oar_op *op, size_t input) {
  if (!op->inputs[input]) return false;
  return oar_is_read_locally(oar_sharding_of(region, op->inputs[input]),
                             oar_input_sharding(region, op, input));
}

// Returns the value from outside its loop that an op's input is, or is a view of. Returns NULL if
// the input is replicated, or the loop computes it.
static const oar_value *outside_source(const oar_region *region, const oar_op *op, size_t input) {
  if (!reads_locally(region, op, input)) return NULL;
  const oar_value *value = op->inputs[input];
  const oar_op_sharding *producer = producer_of(region, value);
  bool is_in_same_phase = producer->phase == region->op_shardings[op->index].phase;
  if (producer->runs_in_micro_batch && is_in_same_phase) return NULL;
  while (is_viewed_again(region, value)) value = value->op->inputs[0];
  return value;
}

static oar_axis_extents extents_of(const oar_region *region, const oar_value *value) {
  return oar_extents_around_batch(&value->type, oar_sharding_of(region, value).position,
                                  region->batch);
}

// A loop scans the stacks of earlier phases, and those tensors of the replica's whole shard in
// which each micro-batch is contiguous. It gathers from the others.
static bool is_scanned(const oar_region *region, const oar_value *value) {
  if (oar_sharding_of(region, value).kind != OAR_SHARDED) return false;
  return producer_of(region, value)->runs_in_micro_batch || extents_of(region, value).outer == 1;
}

static bool is_needed_whole(const oar_region *region, const oar_value *value) {
  const oar_value_sharding *own = &region->values[value->id];
  return own->needs_collective || own->needs_whole_shard;
}

// ---- The body -----------------------------------------------------------------------------------

// Gives a micro-batch its part of a value, if that is neither scanned nor computed in its phase.
static void import_value(const oar_shard *replica, const oar_shard *micro_batch,
                         const oar_value *value) {
  oar_value **local = &micro_batch->local[value->id], *whole = replica->local[value->id];
  if (*local) return;
  const oar_sharding sharding = oar_sharding_of(replica->region, value);
  if (is_viewed_again(replica->region, value)) {
    import_value(replica, micro_batch, value->op->inputs[0]);
    oar_emit_local_op(micro_batch, value->op);
  } else if (sharding.kind == OAR_SHARDED) {
    *local = oar_take_samples(micro_batch, whole, sharding.position, replica->samples);
  } else {
    *local = oar_if_first_micro_batch(micro_batch, whole, oar_full_like(replica->b, whole, 0));
  }
}

static oar_value *reshape_to_local(const oar_shard *shard, oar_value *x, const oar_value *value) {
  int axis = oar_sharding_of(shard->region, value).position.axis;
  const oar_type type = oar_local_type(shard, &value->type, axis);
  return oar_reshape_to(shard->b, x, type.rank, type.shape);
}

// A tensor that has no axis to spare is flattened to be stacked.
static oar_value *as_row(oar_builder *b, oar_value *x) {
  if (!x || x->type.rank < OAR_MAX_RANK) return x;
  return oar_reshape_to(b, x, 1, (int64_t[]){oar_element_count(&x->type)});
}

static void take_totals(micro_batch_loop *self, oar_value *const **next) {
  OAR_EACH (sum, self->totals) {
    sum->total = *(*next)++;
    if (sum->excess) sum->excess = *(*next)++;
  }
}

static oar_value_list list_totals(const micro_batch_loop *self) {
  oar_arena *arena = &self->replica->b->graph->arena;
  oar_value_list values = {0};
  OAR_EACH (sum, self->totals) {
    OAR_PUSH(arena, values, sum->total);
    if (sum->excess) OAR_PUSH(arena, values, sum->excess);
  }
  return values;
}

// Each partial result is accumulated as soon as it is computed, so that it need not be stored.
static void emit_ops(micro_batch_loop *self, const oar_shard *micro_batch) {
  size_t next_total = 0;
  OAR_EACH (item, self->ops) {
    const oar_op *op = *item;
    micro_batch->b->scope.source_info = op->source_info;
    for (size_t i = 0; i < op->input_count; i++) {
      if (!reads_locally(micro_batch->region, op, i)) continue;
      import_value(self->replica, micro_batch, op->inputs[i]);
    }
    oar_emit_op(micro_batch, op);
    if (!oar_builder_ok(micro_batch->b)) return;
    while (next_total < self->totals.count && self->totals.items[next_total].value->op == op) {
      oar_add_to_running_total(micro_batch, &self->totals.items[next_total++]);
    }
  }
}

static void build_body(oar_builder *b, oar_value *const *arguments, size_t count, void *user) {
  (void)count;
  micro_batch_loop *self = user;
  oar_shard micro_batch = *self->replica;
  micro_batch.samples = self->group->first;
  micro_batch.local = self->local;
  memset(self->local, 0, micro_batch.region->value_count * sizeof(oar_value *));

  take_totals(self, &arguments);
  oar_value *position = *arguments++;
  if (self->group->length > 1) micro_batch.iteration = position;
  OAR_EACH (value, self->scanned) {
    self->local[(*value)->id] = reshape_to_local(&micro_batch, *arguments++, *value);
  }

  emit_ops(self, &micro_batch);
  if (!oar_builder_ok(b)) return;
  const oar_value_list totals = list_totals(self);
  OAR_EACH (total, totals) oar_output(b, *total);
  OAR_EACH (value, self->stacked) oar_output(b, as_row(b, self->local[(*value)->id]));
}

// ---- The loops ----------------------------------------------------------------------------------

// Returns a tensor with a row for each of a group's micro-batches, for a value that is scanned.
static oar_value *rows_of(const oar_shard *replica, const oar_micro_batch_group *group,
                          const oar_value *value) {
  if (group->stacks[value->id]) return group->stacks[value->id];
  oar_builder *b = replica->b;
  int64_t inner = extents_of(replica->region, value).inner;
  int64_t start = group->first.first - replica->samples.first;
  const int64_t by_sample[] = {replica->samples.count, inner};
  oar_value *x = oar_reshape_to(b, replica->local[value->id], 2, by_sample);
  x = oar_slice_range(b, x, 0, start, start + group->length * group->first.count);
  return oar_reshape_to(b, x, 2, (int64_t[]){group->length, group->first.count * inner});
}

static void emit_loop(micro_batch_loop *self, const oar_micro_batch_group *group) {
  oar_builder *b = self->replica->b;
  oar_arena *arena = &b->graph->arena;
  b->scope.source_info = NULL;  // The loop comes from none of the user's ops.
  oar_value_list scanned = {0};
  OAR_PUSH(arena, scanned, OAR_EMIT(b, "arange", OAR_ATTRIBUTES(OAR_INT("start", group->length))));
  OAR_EACH (value, self->scanned) OAR_PUSH(arena, scanned, rows_of(self->replica, group, *value));
  const oar_loop loop = {.length = group->length,
                         .carried = oar_span_of(list_totals(self)),
                         .scanned = oar_span_of(scanned)};
  self->group = group;
  oar_value *const *outputs = oar_emit_loop(b, &loop, build_body, self);
  if (!outputs) return;
  take_totals(self, &outputs);
  OAR_EACH (value, self->stacked) group->stacks[(*value)->id] = *outputs++;
}

// Returns the replica's whole part of a sharded value, from the stacks of its micro-batches.
static oar_value *join_stacks(const oar_micro_batches *self, const oar_value *value) {
  oar_builder *b = self->replica->b;
  const oar_axis_extents around = extents_of(self->replica->region, value);
  oar_value *joined = NULL;
  for (size_t i = 0; i < OAR_COUNT(self->groups); i++) {
    const oar_micro_batch_group *group = &self->groups[i];
    if (!group->length) continue;
    int64_t run = group->first.count * around.inner;
    oar_value *part = group->stacks[value->id];
    if (around.outer > 1) {
      part = oar_reshape_to(b, part, 3, (int64_t[]){group->length, around.outer, run});
      part = oar_swap_axes(b, part, -3);
    }
    part = oar_reshape_to(b, part, 2, (int64_t[]){around.outer, group->length * run});
    joined = joined ? oar_concat_pair(b, joined, part, 1) : part;
  }
  return reshape_to_local(self->replica, joined, value);
}

// Lists an op in the loop, with the values that it scans and the outputs that outlive the phase.
// Meanwhile an entry in `local` says that a value is listed as scanned.
static void add_op(const oar_micro_batches *micro_batches, micro_batch_loop *self,
                   const oar_op *op) {
  const oar_region *region = self->replica->region;
  oar_arena *arena = &self->replica->b->graph->arena;
  OAR_PUSH(arena, self->ops, op);
  for (size_t i = 0; i < op->input_count; i++) {
    const oar_value *source = outside_source(region, op, i);
    if (!source || !is_scanned(region, source)) continue;
    if (!self->local[source->id]) OAR_PUSH(arena, self->scanned, source);
    self->local[source->id] = op->inputs[i];
  }
  for (size_t i = 0; i < op->output_count; i++) {
    const oar_value *output = op->outputs[i];
    if (!micro_batches->is_read_later[output->id] && !is_needed_whole(region, output)) continue;
    if (oar_sharding_of(region, output).kind == OAR_SHARDED) {
      OAR_PUSH(arena, self->stacked, output);
    } else {
      self->replica->b->scope.source_info = op->source_info;
      OAR_PUSH(arena, self->totals, oar_start_running_total(self->replica, output));
    }
  }
}

void oar_emit_micro_batches(const oar_micro_batches *micro_batches, int phase) {
  const oar_shard *replica = micro_batches->replica;
  const oar_region *region = replica->region;
  micro_batch_loop self = {.replica = replica, .local = micro_batches->local};
  memset(self.local, 0, region->value_count * sizeof(oar_value *));
  for (size_t index = 0; index < region->op_count; index++) {
    const oar_op_sharding *own = &region->op_shardings[index];
    if (!own->runs_in_micro_batch || own->phase != phase) continue;
    add_op(micro_batches, &self, region->ops[index]);
  }
  if (!self.ops.count) return;
  for (size_t i = 0; i < OAR_COUNT(micro_batches->groups) && oar_builder_ok(replica->b); i++) {
    if (micro_batches->groups[i].length) emit_loop(&self, &micro_batches->groups[i]);
  }
  if (!oar_builder_ok(replica->b)) return;

  OAR_EACH (sum, self.totals) replica->local[sum->value->id] = sum->total;
  OAR_EACH (value, self.stacked) {
    if (!is_needed_whole(region, *value)) continue;
    replica->b->scope.source_info = (*value)->op->source_info;
    replica->local[(*value)->id] = join_stacks(micro_batches, *value);
  }
}

// Empty micro-batches are left out, but for one if the whole shard is empty.
oar_micro_batches oar_divide_into_micro_batches(const oar_shard *replica) {
  const oar_region *region = replica->region;
  oar_arena *arena = &replica->b->graph->arena;
  const oar_sample_range all = replica->samples;
  int64_t count = oar_max(1, oar_min(replica->replica->micro_batches, all.count));
  int64_t size = all.count / count, larger = all.count % count;
  const oar_micro_batches self = {
      .replica = replica,
      .groups = {{.first = {.first = all.first, .count = size + 1},
                  .length = larger,
                  .stacks = OAR_NEW(arena, oar_value *, region->value_count)},
                 {.first = {.first = all.first + larger * (size + 1), .count = size},
                  .length = count - larger,
                  .stacks = OAR_NEW(arena, oar_value *, region->value_count)}},
      .is_read_later = OAR_NEW(arena, bool, region->value_count),
      .local = OAR_NEW(arena, oar_value *, region->value_count)};
  for (size_t index = 0; index < region->op_count && self.is_read_later; index++) {
    const oar_op *op = region->ops[index];
    if (!region->op_shardings[index].runs_in_micro_batch) continue;
    for (size_t i = 0; i < op->input_count; i++) {
      const oar_value *source = outside_source(region, op, i);
      if (source) self.is_read_later[source->id] = true;
    }
  }
  return self;
}
