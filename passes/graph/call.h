// A call describes one kind of step: its mode, the shapes that it is fed, the values that it
// fetches and the updates that it runs. The compiler specializes a graph for each call.
//
// A "complete" graph is a program's graph with its optimizers and generators appended, so that it
// holds everything that any call can ask for. See passes/program/complete_graph.h.
#ifndef OARLOCK_PASSES_GRAPH_CALL_H_
#define OARLOCK_PASSES_GRAPH_CALL_H_

#include "framework/ir/graph.h"

// The part of the global batch that one replica computes.
typedef struct {
  int rank, replicas;    // The replica's rank, and the number of replicas in all processes.
  int micro_batches;     // The replica runs its samples in this many parts, one after another.
  int64_t batch;         // The number of samples in the global batch.
  int64_t first, count;  // The range of samples that the replica computes.
  // Whether the user's feeds hold only the replica's samples. If not, the executor cuts down each
  // feed whose batch axis comes first, and the graph slices the others itself.
  bool feeds_are_sharded;
} oar_batch_shard;

// A call borrows its arrays from whoever made it.
typedef struct {
  bool training;
  const oar_feed *feeds;  // The compiler reads the feeds' names and types, and not their data.
  size_t feed_count;
  const oar_fetch *fetches;  // The compiler reads only the fetches' names.
  size_t fetch_count;
  // A training step runs every optimizer and `update` op if `all_updates` is set, and otherwise
  // those that `updates` names. An inference step runs none.
  bool all_updates;
  const char *const *updates;
  size_t update_count;
  // All zeros to compute the whole batch at once. Either way, `feeds` has the global shapes.
  oar_batch_shard shard;
  bool finds_nans;  // Whether an op that gives a NaN fails the step.
} oar_call;

// Returns the first sample of part `index`, when `samples` are divided into `parts` as evenly as
// possible. The larger parts come first.
static inline int64_t oar_part_start(int64_t samples, int parts, int index) {
  return samples / parts * index + oar_min(samples % parts, index);
}

// Returns the shard of replica `rank`, when the batch is divided evenly among the replicas.
static inline oar_batch_shard oar_even_batch_shard(int64_t batch, int rank, int replicas,
                                                   int micro_batches) {
  int64_t first = oar_part_start(batch, replicas, rank);
  int64_t end = oar_part_start(batch, replicas, rank + 1);
  return (oar_batch_shard){.rank = rank,
                           .replicas = replicas,
                           .micro_batches = micro_batches,
                           .batch = batch,
                           .first = first,
                           .count = end - first};
}

// Returns the input that is fed under `name`, or NULL. An alias of an input cannot be fed.
const oar_value *oar_find_fed_input(const oar_graph *complete, const char *name);

// Returns the axis of the named input whose dynamic size is called "batch". Returns -1 if the input
// has no such axis or several, or if there is no such input.
int oar_batch_axis(const oar_graph *complete, const char *name);

// Returns the batch size that the call's feeds give, or 0 if no feed has a batch axis. The feeds
// need not have been checked.
int64_t oar_fed_batch(const oar_graph *complete, const oar_call *call);

#endif  // OARLOCK_PASSES_GRAPH_CALL_H_
