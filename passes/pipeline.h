// The way from a program to a schedule.
#ifndef OARLOCK_PASSES_PIPELINE_H_
#define OARLOCK_PASSES_PIPELINE_H_

#include "framework/ir/program.h"
#include "passes/schedule/schedule.h"

// The part of a global batch that one replica computes.
typedef struct {
  int rank, replicas;
  int micro_batches;
  int64_t batch;           // The global one.
  int64_t first, count;    // This replica's samples.
  bool feeds_are_sharded;  // Its feeds hold only those. Otherwise that goes only for a leading
                           // batch axis.
} oar_batch_shard;

// The samples that part `index` of `parts` starts with. The first parts are the larger ones.
static inline int64_t oar_part_start(int64_t samples, int parts, int index) {
  return samples / parts * index + oar_min(samples % parts, index);
}

static inline oar_batch_shard oar_even_batch_shard(int64_t batch, int rank, int replicas,
                                                   int micro_batches) {
  int64_t first = oar_part_start(batch, replicas, rank);
  int64_t count = oar_part_start(batch, replicas, rank + 1) - first;
  return (oar_batch_shard){rank, replicas, micro_batches, batch, first, count};
}

// The one axis of the named input that is the batch. Otherwise -1, as for what is no input.
int oar_batch_axis(const oar_graph *complete, const char *name);

// One kind of run: what it is fed, and what it computes and changes.
typedef struct {
  bool training;
  const oar_feed *feeds;  // Their data is not read.
  size_t feed_count;
  const oar_fetch *fetches;  // Only their names are.
  size_t fetch_count;
  bool all_updates;  // Or else, in training, the optimizers and `update` ops that are listed.
  const char *const *updates;
  size_t update_count;
  oar_batch_shard
      shard;        // All 0 to compute the batch at once. The feeds' shapes are the global ones.
  bool finds_nans;  // Every op fails the step if it gives a NaN.
} oar_call;

// The size that a call's feeds give the batch, or 0. They need not have been checked.
int64_t oar_fed_batch(const oar_graph *complete, const oar_call *call);

// A copy of a program, which later building does not change.
oar_error *oar_program_snapshot(const oar_program *program, oar_program **snapshot);

// The program's graph with its optimizers' ops and its generators: all that any call can need.
oar_error *oar_complete_graph(const oar_program *program, oar_arena *persistent, oar_graph **graph);

// Makes a graph of static primitives for one call, from a complete graph. `verify` checks the graph
// after each pass.
oar_error *oar_compile(const oar_graph *complete, const oar_call *call, const oar_target *target,
                       bool verify, oar_arena *persistent, oar_graph **graph);
// Does the same, only to say what each pass changes.
oar_error *oar_report_passes(const oar_graph *complete, const oar_call *call,
                             const oar_target *target, oar_text *report);

#endif  // OARLOCK_PASSES_PIPELINE_H_
