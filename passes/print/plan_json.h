// A schedule as JSON, for programs and tests. docs/command-line.md lists the fields.
#ifndef OARLOCK_PASSES_PRINT_PLAN_JSON_H_
#define OARLOCK_PASSES_PRINT_PLAN_JSON_H_

#include "base/json.h"
#include "passes/schedule/schedule.h"

// The totals of one step on one replica, and its kernels wave by wave. `complete` is the program's
// complete graph, all of whose state a replica holds. Returns NULL if memory ran out.
json_t *oar_schedule_json(const oar_schedule *schedule, const oar_graph *complete);

#endif  // OARLOCK_PASSES_PRINT_PLAN_JSON_H_
