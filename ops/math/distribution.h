// What the ops that draw share.
#ifndef OARLOCK_OPS_MATH_DISTRIBUTION_H_
#define OARLOCK_OPS_MATH_DISTRIBUTION_H_

#include "framework/ir/builder.h"

// clang-format off
#define OAR_SEED_INPUT {"seed", OAR_SIZES, OAR_PORT_ATTRIBUTE}
#define OAR_SEED_ATTRIBUTE {OAR_INT("seed", 0), OAR_OPTIONAL, "Draws the same at every step."}
#define OAR_GENERATOR_ATTRIBUTE \
  {OAR_STRING("generator", ""), .summary = "A named generator to draw from."}
// clang-format on

// float32 numbers in [0, 1), from the stream of `op` itself, which has the three settings above.
oar_value *oar_uniform_for(oar_builder *b, const oar_op *op, oar_value *shape);

// `p`, which fails the builder if it is known to leave [0, 1], and otherwise the step if it does.
oar_value *oar_checked_probability(oar_builder *b, oar_value *p);

#endif  // OARLOCK_OPS_MATH_DISTRIBUTION_H_
