// An optimizer fails the step if its loss is not finite. The loss check gives the same protection
// to a model that trains through hand-written `update` ops.
#ifndef OARLOCK_PASSES_PROGRAM_LOSS_CHECK_H_
#define OARLOCK_PASSES_PROGRAM_LOSS_CHECK_H_

#include "framework/ir/graph.h"

// Adds a check of the named loss to a complete graph, unless the graph has it already. After an
// error, the graph is as it was.
oar_error *oar_add_loss_check(oar_graph *complete, const char *loss_name);

#endif  // OARLOCK_PASSES_PROGRAM_LOSS_CHECK_H_
