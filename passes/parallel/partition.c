// SPMD partitioning for data parallelism: turns the graph of the global batch into the graph of one
// replica, with its micro-batches unrolled.
//
// Sharding propagation (propagation.h) first says how many collectives lie ahead of each op. The
// ops with the same number form a phase, and the phases are built from the highest number down to
// 0. A phase has its replicated ops first, and then each micro-batch's ops in turn (micro_batch.h).
// A value that a later phase needs replicated is accumulated over the micro-batches, and after the
// last of them it goes to a collective (collectives.h).
#include "passes/parallel/partition.h"

#include "framework/ir/cast.h"
#include "framework/ir/emit.h"
#include "ops/primitive/summation.h"
#include "passes/graph/rewrite.h"
#include "passes/graph/views.h"
#include "passes/parallel/collectives.h"
#include "passes/parallel/micro_batch.h"

// A partial value, reduced over the micro-batches so far. Adding many partial sums in blocks loses
// less to rounding than adding them in one chain. Either field is NULL while it is empty.
typedef struct {
  oar_value *block;  // The micro-batches of the current block.
  oar_value *total;  // The blocks before it.
} micro_batch_sum;

typedef struct {
  const oar_graph *graph;  // The global graph.
  const oar_pass_context *context;
  const oar_batch_shard *replica;
  oar_builder *b;  // Builds the replica's graph.
  oar_graph_sharding sharding;
  oar_collectives collectives;
  oar_micro_batch *micro_batches;

  // These tables are indexed by global value id.
  oar_value **replicated;         // The replicated form of each value that has one so far.
  oar_value **fed_inputs;         // Each sharded input, as the replica is fed it.
  micro_batch_sum *accumulators;  // For each partial value that needs a collective.
} partitioner;

// ---- Combining micro-batches --------------------------------------------------------------------

// The replica's shard of a value, as [outer, samples, inner].
static oar_value *concatenate_micro_batches(const partitioner *p, const oar_value *value) {
  size_t count = (size_t)p->replica->micro_batches;
  oar_value **parts = OAR_NEW(&p->b->graph->arena, oar_value *, count);
  if (!parts) return NULL;

  const oar_batch_position position = p->sharding.values[value->id].position;
  const oar_axis_extents around =
      oar_extents_around_batch(&value->type, position, p->replica->batch);
  for (size_t i = 0; i < count; i++) {
    const oar_micro_batch *micro_batch = &p->micro_batches[i];
    const int64_t shape[] = {around.outer, micro_batch->count, around.inner};
    parts[i] = oar_reshape_to(p->b, micro_batch->local[value->id], 3, shape);
  }
  if (count == 1) return parts[0];
  return OAR_EMIT(p->b, "concat", .inputs = parts, .input_count = count,
                  OAR_ATTRIBUTES(OAR_INT("axis", 1)));
}

static const char *binary_op_type(oar_map reduction) {
  if (reduction == OAR_MAP_add) return "add";
  return reduction == OAR_MAP_maximum ? "maximum" : "minimum";
}

// Combines a partial result with the result so far, which may be NULL. The fence keeps two
// micro-batches' work out of one kernel, where the earlier would hold its memory until the later.
static oar_value *combine(oar_builder *b, oar_map reduction, oar_value *partial,
                          oar_value *so_far) {
  if (!so_far) return partial;
  oar_value *fenced = OAR_EMIT(b, "fence", OAR_INPUTS(so_far));
  return OAR_EMIT(b, binary_op_type(reduction), OAR_INPUTS(partial, fenced));
}

static bool is_last(const partitioner *p, int micro_batch) {
  return micro_batch == p->replica->micro_batches - 1;
}

static bool ends_block(const partitioner *p, int micro_batch) {
  if (is_last(p, micro_batch)) return true;
  bool is_long_sum = p->replica->micro_batches > OAR_LONGEST_PLAIN_SUM;
  return is_long_sum && (micro_batch + 1) % OAR_SUM_BLOCK == 0;
}

// Adds one micro-batch's partial result to the value's accumulator. Half types add up in float32.
static void accumulate(partitioner *p, int micro_batch, const oar_value *value) {
  oar_map reduction = p->sharding.values[value->id].reduction;
  micro_batch_sum *sum = &p->accumulators[value->id];
  oar_value *partial = p->micro_batches[micro_batch].local[value->id];
  if (oar_is_half(value->type.dtype)) partial = oar_cast(p->b, partial, OAR_FLOAT32);
  sum->block = combine(p->b, reduction, partial, sum->block);
  if (!ends_block(p, micro_batch)) return;
  sum->total = combine(p->b, reduction, sum->block, sum->total);
  sum->block = NULL;
}

// Takes one micro-batch's part of a value that needs a collective. After the last micro-batch, the
// replica's whole part goes to that collective.
static void collect(partitioner *p, int micro_batch, const oar_value *value) {
  bool is_partial = p->sharding.values[value->id].kind == OAR_PARTIAL;
  if (is_partial) accumulate(p, micro_batch, value);
  if (!is_last(p, micro_batch)) return;
  oar_value *local =
      is_partial ? p->accumulators[value->id].total : concatenate_micro_batches(p, value);
  oar_replicate(&p->collectives, value, local);
}

// ---- Phases -------------------------------------------------------------------------------------

// The first micro-batch declares the replica's input, and each one slices its samples out of that.
static void emit_local_input(partitioner *p, int index, const oar_op *op) {
  const oar_micro_batch *micro_batch = &p->micro_batches[index];
  const oar_value *input = op->outputs[0];
  const oar_batch_position position = p->sharding.values[input->id].position;

  // The executor can pass a replica just its own samples if they are contiguous, which they are on
  // the first axis. Otherwise the replica is fed the global batch.
  bool is_fed_own_samples = p->replica->feeds_are_sharded || position.axis == 0;
  oar_type fed_type = input->type;
  int64_t first = micro_batch->first;
  if (is_fed_own_samples) {
    fed_type.shape[position.axis] = p->replica->count;
    first -= p->replica->first;
  }

  p->b->scope.source_info = op->source_info;
  if (index == 0) p->fed_inputs[input->id] = oar_emit_input(p->b, op->name, &fed_type);
  micro_batch->local[input->id] =
      oar_slice_samples(p->b, p->fed_inputs[input->id], position, fed_type.shape[position.axis],
                        first, micro_batch->count);
}

static void emit_local_ops(partitioner *p, int phase, int micro_batch) {
  OAR_EACH (item, p->graph->ops) {
    const oar_op *op = *item;
    const oar_op_sharding *sharding = &p->sharding.ops[op->index];
    if (sharding->strategy == OAR_RUNS_REPLICATED || sharding->collectives_ahead != phase) continue;
    if (!oar_builder_ok(p->b)) return;

    const oar_value *output = op->outputs[0];
    bool needs_collective = p->sharding.values[output->id].needs_collective;
    if (needs_collective) oar_flush_full_buckets(&p->collectives, output);
    if (op->def->kind == OAR_KIND_INPUT) {
      emit_local_input(p, micro_batch, op);
    } else {
      oar_emit_local_op(&p->micro_batches[micro_batch], op);
    }
    if (needs_collective && oar_builder_ok(p->b)) collect(p, micro_batch, output);
  }
}

static void emit_phase(partitioner *p, int phase) {
  OAR_EACH (op, p->graph->ops) {
    const oar_op_sharding *sharding = &p->sharding.ops[(*op)->index];
    if (sharding->strategy != OAR_RUNS_REPLICATED || sharding->collectives_ahead != phase) continue;
    if (oar_builder_ok(p->b)) oar_copy_op(p->b, *op, p->replicated);
  }
  for (int i = 0; i < p->replica->micro_batches; i++) emit_local_ops(p, phase, i);
  oar_flush_all_buckets(&p->collectives);
}

// A user's callback may fail on one replica alone, even though all give it the same inputs. The
// others learn of that only from an all-reduce, so one must follow every callback.
static bool has_callback_after_last_collective(const partitioner *p) {
  OAR_EACH (op, p->graph->ops) {
    bool is_in_last_phase = p->sharding.ops[(*op)->index].collectives_ahead == 0;
    if (is_in_last_phase && (*op)->def->kind == OAR_KIND_HOST) return true;
  }
  return false;
}

// ---- The pass -----------------------------------------------------------------------------------

static void allocate_tables(partitioner *p) {
  oar_arena *arena = &p->b->graph->arena;
  const oar_batch_shard *replica = p->replica;
  size_t value_count = p->graph->value_count;
  p->replicated = OAR_NEW(arena, oar_value *, value_count);
  p->fed_inputs = OAR_NEW(arena, oar_value *, value_count);
  p->accumulators = OAR_NEW(arena, micro_batch_sum, value_count);
  p->collectives = (oar_collectives){
      .b = p->b, .sharding = &p->sharding, .replica = replica, .replicated = p->replicated};

  p->micro_batches = OAR_NEW(arena, oar_micro_batch, (size_t)replica->micro_batches);
  if (!p->micro_batches) return;
  for (int i = 0; i < replica->micro_batches; i++) {
    int64_t start = oar_part_start(replica->count, replica->micro_batches, i);
    int64_t end = oar_part_start(replica->count, replica->micro_batches, i + 1);
    p->micro_batches[i] = (oar_micro_batch){.b = p->b,
                                            .sharding = &p->sharding,
                                            .first = replica->first + start,
                                            .count = end - start,
                                            .is_first = replica->rank == 0 && i == 0,
                                            .replicated = p->replicated,
                                            .local = OAR_NEW(arena, oar_value *, value_count)};
  }
}

// Every result is replicated. A name goes to its value's replicated form if there is one, and
// otherwise to the first micro-batch's part, so that listings still show it.
static void copy_results_and_names(const partitioner *p) {
  oar_graph *built = p->b->graph;
  OAR_EACH (result, p->graph->results) {
    OAR_PUSH(&built->arena, built->results, p->replicated[(*result)->id]);
  }
  OAR_EACH (binding, p->graph->names) {
    size_t id = binding->value->id;
    oar_value *named = p->replicated[id] ? p->replicated[id] : p->micro_batches[0].local[id];
    if (named) oar_graph_name(built, binding->name, named);
  }
}

static void build_replica(oar_builder *b, void *context) {
  partitioner *p = context;
  p->b = b;
  oar_propagate_sharding(b, p->graph, p->context, &p->sharding);
  allocate_tables(p);
  for (int phase = p->sharding.max_collectives_ahead; phase >= 0 && oar_builder_ok(b); phase--) {
    emit_phase(p, phase);
  }
  if (!oar_builder_ok(b)) return;
  bool has_peers = p->replica->replicas > 1;
  if (has_peers && has_callback_after_last_collective(p)) oar_emit_fault_all_reduce(b);
  if (oar_builder_ok(b)) copy_results_and_names(p);
}

oar_error *oar_partition_pass(oar_graph **graph, const oar_pass_context *context) {
  partitioner p = {.graph = *graph, .context = context, .replica = &context->call->shard};
  const oar_rewriter rewriter = {
      .mark_roots = oar_keep_nothing, .finish = build_replica, .context = &p};
  return oar_rewrite_and_replace(graph, &rewriter);
}
