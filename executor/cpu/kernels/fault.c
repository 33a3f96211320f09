// Orders faults by their op, and then by their position.
#include "executor/cpu/kernels/fault.h"

void oar_keep_earliest_fault(oar_fault *earliest, const oar_fault *fault) {
  if (!fault->op) return;
  const oar_op *known = earliest->op;
  if (known && known->index < fault->op->index) return;
  if (known != fault->op || fault->position < earliest->position) *earliest = *fault;
}
