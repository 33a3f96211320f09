// The graph half of the compiler, which runs the passes for one call. pipeline.c lists them. The
// scheduler (passes/schedule) then turns the resulting graph into kernels.
#ifndef OARLOCK_PASSES_PIPELINE_H_
#define OARLOCK_PASSES_PIPELINE_H_

#include "base/text.h"
#include "framework/ir/graph.h"
#include "passes/graph/call.h"
#include "passes/graph/target.h"

// Compiles a complete graph, for one call, into a graph of primitives with static shapes, which the
// caller frees. That graph borrows from `persistent` and from the complete graph's persistent
// arena. If `verify` is set, the graph is verified after each pass.
oar_error *oar_compile(const oar_graph *complete, const oar_call *call, const oar_target *target,
                       bool verify, oar_arena *persistent, oar_graph **graph);

// Compiles as oar_compile() does, and only appends to `report` the ops that each pass removes and
// adds.
oar_error *oar_report_passes(const oar_graph *complete, const oar_call *call,
                             const oar_target *target, oar_text *report);

#endif  // OARLOCK_PASSES_PIPELINE_H_
