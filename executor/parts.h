// The struct behind oar_executor. Only the files that implement oar_executor_* functions include
// this header. Other folders use oarlock.h and executor/executor.h.
#ifndef OARLOCK_EXECUTOR_PARTS_H_
#define OARLOCK_EXECUTOR_PARTS_H_

#include "executor/consistency.h"
#include "executor/metrics_cache.h"
#include "executor/plan_cache.h"
#include "executor/replicas.h"
#include "executor/shards.h"
#include "executor/state.h"

struct oar_executor {
  oar_arena persistent;  // Memory that lives as long as the executor.
  oar_executor_options options;
  oar_program *program;  // The executor's own copy of the program.
  oar_graph *complete;   // The program's graph, with its optimizers' ops and its generators.

  oar_replicas replicas;
  oar_state_store store;
  oar_plan_cache plans;
  oar_metrics_cache metrics;
  oar_consistency consistency;

  // Steps (steps.c, step_queue.c).
  oar_global_feeds global_feeds;  // Only an executor that takes local rows uses this.
  // While steps are queued, the totals that they will be added to, and otherwise NULL. The queued
  // steps all belong to the plan cache's current call.
  oar_metric_totals *queued_totals;
  int64_t failed_row;  // The row of the global batch that the last step's error names, or -1.

  void *state_copy;  // The host's copy of the last state that was read without a buffer.

  // JSON texts that the executor keeps for the trainer. See executor.h.
  char *preprocessing;
  const char *split_record;
};

#endif  // OARLOCK_EXECUTOR_PARTS_H_
