// A plan is a program compiled for one call: a schedule of kernels for that call's mode, feed
// shapes, fetches and updates, with every temporary placed in one arena. A plan holds no device
// resources. A device makes an executable from it.
#ifndef OARLOCK_EXECUTOR_PLAN_H_
#define OARLOCK_EXECUTOR_PLAN_H_

#include "passes/graph/call.h"
#include "passes/schedule/schedule.h"

typedef struct {
  oar_arena persistent;  // Memory that lives as long as the plan.
  oar_call call;         // A copy of the call, without its feeds' data.
  oar_schedule schedule;
} oar_plan;

// Compiles and schedules a call. The plan borrows from `complete`, which must outlive it. The
// caller gives each state buffer its address. `verify` checks the graph after each pass.
oar_error *oar_plan_create(const oar_graph *complete, const oar_call *call,
                           const oar_target *target, bool verify, oar_plan **plan);
// NULL is allowed.
void oar_plan_free(oar_plan *plan);

// The host memory that the plan holds: its graph, its schedule, and the constants that were folded.
size_t oar_plan_bytes(const oar_plan *plan);

// Whether `call` can use the plan: it has the same mode, and the same feeds, fetches and updates in
// the same order.
bool oar_plan_matches(const oar_plan *plan, const oar_call *call);

#endif  // OARLOCK_EXECUTOR_PLAN_H_
