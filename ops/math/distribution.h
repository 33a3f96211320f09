// What the ops that draw random numbers share.
#ifndef OARLOCK_OPS_MATH_DISTRIBUTION_H_
#define OARLOCK_OPS_MATH_DISTRIBUTION_H_

#include "framework/ir/builder.h"

// clang-format off
#define OAR_SEED_INPUT {"seed", OAR_SIZES, OAR_PORT_ATTRIBUTE}
#define OAR_SEED_ATTRIBUTE \
  {OAR_INT("seed", 0), OAR_OPTIONAL, "If set, every step draws the same numbers, from this seed."}
#define OAR_GENERATOR_ATTRIBUTE \
  {OAR_STRING("generator", ""), .summary = "A named generator to draw from."}
// clang-format on

// Emits float32 numbers in [0, 1), from the random stream of `op` itself. The op's schema must have
// the input and the two attributes above.
oar_value *oar_uniform_for(oar_builder *b, const oar_op *op, oar_value *shape);

// Returns `p`, checked to lie in [0, 1]. A constant outside that range fails the builder, and any
// other value fails the step.
oar_value *oar_checked_probability(oar_builder *b, oar_value *p);

#endif  // OARLOCK_OPS_MATH_DISTRIBUTION_H_
