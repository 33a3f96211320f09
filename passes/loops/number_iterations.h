// Numbers the iterations of a loop, so that a random op draws new numbers in each.
//
// An iteration's number is how often the same body has run before in this step, even in earlier
// iterations of an outer loop. So a loop carries a counter for its own body, and one for each body
// that is nested in it. Dead-code elimination removes the counters that no draw reads.
#ifndef OARLOCK_PASSES_LOOPS_NUMBER_ITERATIONS_H_
#define OARLOCK_PASSES_LOOPS_NUMBER_ITERATIONS_H_

#include "framework/ir/builder.h"

bool oar_has_numbered_iterations(const oar_op *loop);

// Replaces a loop by one whose iterations are numbered, and which has residuals if
// `is_differentiated`. The loops in its body must be numbered already.
void oar_number_iterations(oar_builder *b, const oar_op *loop, bool is_differentiated,
                           oar_value **outputs);

#endif  // OARLOCK_PASSES_LOOPS_NUMBER_ITERATIONS_H_
