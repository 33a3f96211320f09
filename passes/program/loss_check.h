// An optimizer fails the step if its loss is not finite. This gives hand-written updates the same.
#ifndef OARLOCK_PASSES_PROGRAM_LOSS_CHECK_H_
#define OARLOCK_PASSES_PROGRAM_LOSS_CHECK_H_

#include "framework/ir/graph.h"

// Adds the check to a complete graph, unless that has it already.
oar_error *oar_add_loss_check(oar_graph *complete, const char *loss_name);

#endif  // OARLOCK_PASSES_PROGRAM_LOSS_CHECK_H_
