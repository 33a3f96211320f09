// Follows the batch through a graph of static primitives. What is decided here rests on global
// shapes alone, so all replicas decide alike, however many samples each has.
#ifndef OARLOCK_PASSES_PARALLEL_PROPAGATION_H_
#define OARLOCK_PASSES_PARALLEL_PROPAGATION_H_

#include "ops/primitive/scalar_maps.h"
#include "ops/primitive/shape_inference.h"
#include "passes/graph/passes.h"

// An axis of size outer * batch * inner.
typedef struct {
  int axis;
  int64_t inner;
} oar_split;

typedef enum {
  OAR_WHOLE,    // Every replica has all of it.
  OAR_SPLIT,    // Each shard has its own samples' part.
  OAR_PARTIAL,  // It is the sum, or an extremum, of the shards' terms.
} oar_spread;

typedef struct {
  oar_spread spread;
  oar_split split;
  oar_map fold;       // Of a partial value.
  bool is_exchanged;  // It is not whole, but something needs it so.
} oar_value_plan;

typedef struct {
  enum {
    OAR_ONCE,        // On whole values.
    OAR_BY_SAMPLES,  // On each shard, with whole inputs cut to match.
    OAR_BY_TERMS,    // On each shard's terms, since it is linear.
  } runs;
  int label;  // Of the axes that are split. See batch.c.
  int64_t inner;
  int exchanges_ahead;  // On the longest way from it to the step's end.
} oar_op_plan;

typedef struct {
  int64_t batch;
  oar_value_plan *values;  // By id.
  oar_op_plan *ops;        // By index.
  int most_exchanges;
} oar_batch_plan;

// Fails the builder if an op mixes samples in a way that cannot be split.
void oar_plan_batch(oar_builder *b, const oar_graph *graph, const oar_pass_context *context,
                    oar_batch_plan *plan);

// The axis on which an op that runs by samples has an input split, or -1 if it takes it whole.
int oar_split_axis(const oar_op *op, const oar_op_plan *plan, size_t input);

#endif  // OARLOCK_PASSES_PARALLEL_PROPAGATION_H_
