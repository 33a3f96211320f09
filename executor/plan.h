// A plan: the schedule for one kind of call, with its temporaries laid out in one arena.
#ifndef OARLOCK_EXECUTOR_PLAN_H_
#define OARLOCK_EXECUTOR_PLAN_H_

#include "passes/pipeline.h"

typedef struct {
  oar_arena persistent;
  oar_call call;  // A copy, without data.
  oar_schedule schedule;
  size_t arena_bytes;
  size_t live_bytes;  // The most of it that is in use at once.
} oar_plan;

// The plan borrows from `complete`. Its states are left for the caller to bind.
oar_error *oar_plan_create(const oar_graph *complete, const oar_call *call,
                           const oar_target *target, bool verify, oar_plan **plan);
void oar_plan_free(oar_plan *plan);

bool oar_plan_serves(const oar_plan *plan, const oar_call *call);

#endif  // OARLOCK_EXECUTOR_PLAN_H_
