// Turns a group of fusible nodes into the body of a kernel.
#ifndef OARLOCK_PASSES_SCHEDULE_EMIT_BODY_H_
#define OARLOCK_PASSES_SCHEDULE_EMIT_BODY_H_

#include "passes/schedule/dataflow.h"

// Fills in `body`, whose code lives in `flow->schedule_arena`, and sets each node's `instruction`.
oar_error *oar_emit_body(oar_dataflow *flow, const oar_fusion_group *group, oar_fused_body *body);

#endif  // OARLOCK_PASSES_SCHEDULE_EMIT_BODY_H_
