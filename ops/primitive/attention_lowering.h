// Lowers fused attention to the ops that devices run.
#ifndef OARLOCK_OPS_PRIMITIVE_ATTENTION_LOWERING_H_
#define OARLOCK_OPS_PRIMITIVE_ATTENTION_LOWERING_H_

#include "ops/primitive/unfused_attention.h"

// Emits an op of attention_kernel.h, and returns its first output. It is the gradient op if
// `gradient`, the gradient of attention's result, is not NULL. `packed` asks for the gradients of
// the queries, keys and values in one tensor. The operands must be float32, with static shapes.
oar_value *oar_lower_attention(oar_builder *b, const oar_attention_operands *a, oar_value *gradient,
                               bool packed);

#endif  // OARLOCK_OPS_PRIMITIVE_ATTENTION_LOWERING_H_
