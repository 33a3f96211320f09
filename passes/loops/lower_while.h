// Lowers a `while` op to a loop that stops early.
#ifndef OARLOCK_PASSES_LOOPS_LOWER_WHILE_H_
#define OARLOCK_PASSES_LOOPS_LOWER_WHILE_H_

#include "framework/ir/builder.h"

// If the loop `is_differentiated`, the memory of its residuals is kept small whatever its limit.
void oar_lower_while(oar_builder *b, const oar_op *op, bool is_differentiated, oar_value **outputs);

#endif  // OARLOCK_PASSES_LOOPS_LOWER_WHILE_H_
