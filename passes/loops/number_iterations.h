// Numbers the iterations of a loop, so that a random op draws new numbers in each.
//
// An iteration's number is how often the same body has run before in this step, even in earlier
// iterations of an outer loop. So a loop that may draw carries a counter for its own body, and one
// for each such body that is nested in it. A loop that stops early is numbered too, which tells its
// gradient the count.
#ifndef OARLOCK_PASSES_LOOPS_NUMBER_ITERATIONS_H_
#define OARLOCK_PASSES_LOOPS_NUMBER_ITERATIONS_H_

#include "ops/primitive/loop.h"

// As oar_emit_loop(), but the loop is numbered if it must be, and has residuals if it
// `is_differentiated`. The loops in its body must have been added in the same way.
oar_value *const *oar_emit_numbered_loop(oar_builder *b, const oar_loop *loop,
                                         bool is_differentiated, oar_block_builder *build,
                                         void *user);

#endif  // OARLOCK_PASSES_LOOPS_NUMBER_ITERATIONS_H_
