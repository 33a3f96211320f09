// The data-parallel pass: turns the graph of a global batch into that of one replica.
//
// The graph is built in rounds, one for each exchange on its longest path. A round has the ops on
// whole values, then each micro-batch's ops in turn. What the next rounds need whole is joined over
// the micro-batches, and summed over the replicas in buckets, each sent as soon as it is full.
#include "passes/parallel/partition.h"
#include "ops/primitive/summation.h"
#include "passes/graph/rewrite.h"
#include "passes/graph/views.h"
#include "passes/parallel/micro_batch.h"

enum {
  FULL_BUCKET = 256 << 10,  // In bytes. Below this, a message costs mostly its latency.
  SMALL_TENSOR = 32 << 10,  // It joins even a full bucket, as a bias follows its weight.
  MOST_TERMS = 1024,
};

typedef struct {
  OAR_LIST(oar_value *) terms;
  OAR_LIST(const oar_value *) values;  // Of the global graph, that the sums will give.
  size_t bytes;
} bucket;

typedef struct {
  const oar_graph *graph;
  const oar_pass_context *context;
  oar_batch_shard share;
  oar_builder *b;
  oar_batch_plan plan;
  oar_value **wholes;
  oar_value **joined;  // By id: a partial value's terms so far, or an input as it is fed.
  oar_value **blocks;  // By id: if those terms are joined in blocks, the blocks so far.
  oar_shard *shards;
  bucket buckets[OAR_BOOL + 1];  // By element type.
} partitioner;

// Every collective sums, so each replica puts what is not a term in its own place among zeros.
static oar_value *among_zeros(oar_builder *b, oar_value *x, oar_axis_extents whole, int64_t first,
                              int64_t count) {
  x = oar_reshape_to(b, x, 3, (int64_t[]){whole.outer, count, whole.inner});
  const int64_t shape[] = {whole.outer, whole.size, whole.inner};
  return OAR_EMIT(b, "unslice", OAR_INPUTS(x),
                  OAR_ATTRIBUTES(OAR_INT("starts", first), OAR_INT("ends", first + count),
                                 OAR_INT("axes", 1), OAR_INTS("shape", shape, 3)));
}

static oar_value *as_term(const partitioner *p, const oar_value *value, oar_value *own) {
  const oar_value_plan *plan = &p->plan.values[value->id];
  oar_dtype dtype = value->type.dtype;
  own = oar_cast(p->b, own,
                 oar_is_half(dtype)  ? OAR_FLOAT32
                 : dtype == OAR_BOOL ? OAR_UINT8
                                     : dtype);
  if (plan->spread == OAR_SPLIT) {
    oar_axis_extents whole = oar_around_samples(&value->type, plan->split, p->share.batch);
    return among_zeros(p->b, own, whole, p->share.first, p->share.count);
  }
  if (plan->fold == OAR_MAP_add) return own;
  const oar_axis_extents extrema = {1, p->share.replicas, oar_element_count(&value->type)};
  return among_zeros(p->b, own, extrema, p->share.rank, 1);
}

static void make_whole(partitioner *p, const oar_value *value, oar_value *result) {
  result = oar_reshape_to(p->b, result, value->type.rank, value->type.shape);
  p->wholes[value->id] = oar_cast(p->b, result, value->type.dtype);
}

static void send(partitioner *p, bucket *full) {
  oar_builder *b = p->b;
  if (!full->terms.count || !oar_builder_ok(b)) return;
  oar_value *first =
      OAR_EMIT(b, "all_reduce", .inputs = full->terms.items, .input_count = full->terms.count);
  OAR_EMIT(b, "keep", OAR_INPUTS(first));  // Even if this replica has no use for the sums.
  for (size_t i = 0; first && i < full->values.count; i++) {
    const oar_value *value = full->values.items[i];
    oar_value *sum = first->op->outputs[i];
    const oar_value_plan *plan = &p->plan.values[value->id];
    if (plan->spread == OAR_PARTIAL && plan->fold != OAR_MAP_add) {
      sum = oar_reduce(b, plan->fold == OAR_MAP_maximum ? "max" : "min", sum, 1);
    }
    make_whole(p, value, sum);
  }
  *full = (bucket){0};
}

// `own` is this replica's part or term of `value`.
static void exchange(partitioner *p, const oar_value *value, oar_value *own) {
  if (p->share.replicas == 1) {
    make_whole(p, value, own);
    return;
  }
  oar_value *term = as_term(p, value, own);
  if (!term) return;
  bucket *open = &p->buckets[term->type.dtype];
  OAR_PUSH(&p->b->graph->arena, open->terms, term);
  OAR_PUSH(&p->b->graph->arena, open->values, value);
  open->bytes += oar_byte_count(&term->type);
}

// Called before an exchanged value is computed, so that a full bucket travels meanwhile.
static void make_room_for(partitioner *p, const oar_value *value) {
  for (size_t i = 0; i < OAR_COUNT(p->buckets); i++) {
    bucket *open = &p->buckets[i];
    bool is_full = open->bytes >= FULL_BUCKET && oar_byte_count(&value->type) > SMALL_TENSOR;
    if (is_full || open->terms.count == MOST_TERMS) send(p, open);
  }
}

static oar_value *concatenate_parts(const partitioner *p, const oar_value *value) {
  oar_builder *b = p->b;
  oar_split split = p->plan.values[value->id].split;
  oar_axis_extents around = oar_around_samples(&value->type, split, p->share.batch);
  size_t count = (size_t)p->share.micro_batches;
  oar_value **parts = OAR_NEW(&b->graph->arena, oar_value *, count);
  for (size_t i = 0; parts && i < count; i++) {
    const int64_t shape[] = {around.outer, p->shards[i].count, around.inner};
    parts[i] = oar_reshape_to(b, p->shards[i].parts[value->id], 3, shape);
  }
  if (!parts || count == 1) return parts ? parts[0] : NULL;
  return OAR_EMIT(b, "concat", .inputs = parts, .input_count = count,
                  OAR_ATTRIBUTES(OAR_INT("axis", 1)));
}

// `earlier` may be NULL.
static oar_value *folded(oar_builder *b, oar_map fold, oar_value *term, oar_value *earlier) {
  const char *type = fold == OAR_MAP_add ? "add" : fold == OAR_MAP_maximum ? "maximum" : "minimum";
  if (!earlier) return term;
  return OAR_EMIT(b, type, OAR_INPUTS(term, OAR_EMIT(b, "fence", OAR_INPUTS(earlier))));
}

// The terms of many micro-batches are added in blocks, which rounds less than one long chain.
static void join(partitioner *p, const oar_shard *shard, const oar_value *value) {
  oar_builder *b = p->b;
  const oar_value_plan *plan = &p->plan.values[value->id];
  bool is_last = shard == &p->shards[p->share.micro_batches - 1];
  oar_value **joined = &p->joined[value->id];
  if (plan->spread == OAR_SPLIT) {
    if (is_last) exchange(p, value, concatenate_parts(p, value));
    return;
  }
  oar_value *term = shard->parts[value->id];
  if (oar_is_half(value->type.dtype)) term = oar_cast(b, term, OAR_FLOAT32);
  *joined = folded(b, plan->fold, term, *joined);
  bool ends_block = p->share.micro_batches > OAR_LONGEST_PLAIN_SUM &&
                    (shard - p->shards + 1) % OAR_SUM_BLOCK == 0;
  if (!ends_block && !is_last) return;
  p->blocks[value->id] = folded(b, plan->fold, *joined, p->blocks[value->id]);
  *joined = NULL;
  if (is_last) exchange(p, value, p->blocks[value->id]);
}

static void shard_input(partitioner *p, const oar_shard *shard, const oar_op *op) {
  const oar_value *input = op->outputs[0];
  oar_split split = p->plan.values[input->id].split;
  bool is_own = p->share.feeds_are_sharded || split.axis == 0;
  oar_type fed = input->type;
  if (is_own) fed.shape[split.axis] = p->share.count;
  p->b->scope.source_info = op->source_info;
  if (shard == p->shards) p->joined[input->id] = oar_emit_input(p->b, op->name, &fed);
  shard->parts[input->id] =
      oar_cut_samples(p->b, p->joined[input->id], split, fed.shape[split.axis],
                      shard->first - (is_own ? p->share.first : 0), shard->count);
}

static void build_micro_batch(partitioner *p, const oar_shard *shard, int round) {
  OAR_EACH (item, p->graph->ops) {
    const oar_op *op = *item;
    const oar_op_plan *plan = &p->plan.ops[op->index];
    if (plan->runs == OAR_ONCE || plan->exchanges_ahead != round || !oar_builder_ok(p->b)) continue;
    const oar_value *output = op->outputs[0];
    bool is_exchanged = p->plan.values[output->id].is_exchanged;
    if (is_exchanged) make_room_for(p, output);
    if (op->def->kind == OAR_KIND_INPUT) {
      shard_input(p, shard, op);
    } else {
      oar_shard_op(shard, op);
    }
    if (is_exchanged && oar_builder_ok(p->b)) join(p, shard, output);
  }
}

static void build_round(partitioner *p, int round) {
  OAR_EACH (op, p->graph->ops) {
    const oar_op_plan *plan = &p->plan.ops[(*op)->index];
    if (plan->runs != OAR_ONCE || plan->exchanges_ahead != round) continue;
    if (oar_builder_ok(p->b)) oar_copy_op(p->b, *op, p->wholes);
  }
  for (int i = 0; i < p->share.micro_batches; i++) build_micro_batch(p, &p->shards[i], round);
  for (size_t i = 0; i < OAR_COUNT(p->buckets); i++) send(p, &p->buckets[i]);
}

// A callback may fail on one replica alone, even given the same inputs. If no exchange follows it,
// an empty one carries the news.
static void agree_after_callbacks(partitioner *p) {
  OAR_EACH (op, p->graph->ops) {
    if ((*op)->def->kind != OAR_KIND_HOST || p->plan.ops[(*op)->index].exchanges_ahead) continue;
    oar_value *nothing = oar_scalar(p->b, OAR_FLOAT32, 0);
    OAR_EMIT(p->b, "keep", OAR_INPUTS(OAR_EMIT(p->b, "all_reduce", OAR_INPUTS(nothing))));
    return;
  }
}

static void make_shards(partitioner *p) {
  oar_arena *arena = &p->b->graph->arena;
  size_t value_count = p->graph->value_count;
  int count = p->share.micro_batches;
  p->wholes = OAR_NEW(arena, oar_value *, value_count);
  p->joined = OAR_NEW(arena, oar_value *, value_count);
  p->blocks = OAR_NEW(arena, oar_value *, value_count);
  p->shards = OAR_NEW(arena, oar_shard, (size_t)count);
  for (int i = 0; p->shards && i < count; i++) {
    int64_t start = oar_part_start(p->share.count, count, i);
    p->shards[i] = (oar_shard){p->b,
                               &p->plan,
                               p->wholes,
                               p->share.first + start,
                               oar_part_start(p->share.count, count, i + 1) - start,
                               p->share.rank == 0 && i == 0,
                               OAR_NEW(arena, oar_value *, value_count)};
  }
}

static void partition(oar_builder *b, void *context) {
  partitioner *p = context;
  p->b = b;
  oar_plan_batch(b, p->graph, p->context, &p->plan);
  make_shards(p);
  for (int round = p->plan.most_exchanges; round >= 0 && oar_builder_ok(b); round--) {
    build_round(p, round);
  }
  if (p->share.replicas > 1 && oar_builder_ok(b)) agree_after_callbacks(p);
  if (!oar_builder_ok(b)) return;
  OAR_EACH (result, p->graph->results) {
    OAR_PUSH(&b->graph->arena, b->graph->results, p->wholes[(*result)->id]);
  }
  OAR_EACH (naming, p->graph->names) {
    size_t id = naming->value->id;
    oar_value *image = p->wholes[id] ? p->wholes[id] : p->shards[0].parts[id];
    if (image) oar_graph_name(b->graph, naming->name, image);
  }
}

oar_error *oar_partition_pass(oar_graph **graph, const oar_pass_context *context) {
  partitioner p = {*graph, context, context->call->shard};
  const oar_rewriter rewriter = {
      .mark_roots = oar_keep_nothing, .finish = partition, .context = &p};
  return oar_rewrite_and_replace(graph, &rewriter);
}
