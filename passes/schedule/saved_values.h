// Chooses which values pass through memory from one fused kernel to another, as activations do from
// the forward pass to the backward pass. Neither rewrite changes a result. Both need the groups
// that fusion has made, and must come before any update has joined one.
#ifndef OARLOCK_PASSES_SCHEDULE_SAVED_VALUES_H_
#define OARLOCK_PASSES_SCHEDULE_SAVED_VALUES_H_

#include "passes/schedule/dataflow.h"

// If a kernel loads several values from another only to combine them, the other combines them
// instead. So a GELU saves its derivative, and not its input and the error function of that.
void oar_precompute(oar_dataflow *flow);

// Rematerialization: a kernel computes a value again if that is cheaper than to load it. So a batch
// norm and its activation save nothing but their input.
void oar_rematerialize(oar_dataflow *flow);

#endif  // OARLOCK_PASSES_SCHEDULE_SAVED_VALUES_H_
