// What layers and passes need to know of the fused attention ops, before they are lowered.
#ifndef OARLOCK_OPS_PRIMITIVE_ATTENTION_H_
#define OARLOCK_OPS_PRIMITIVE_ATTENTION_H_

#include "ops/primitive/unfused_attention.h"

// Whether an op is fused attention or its gradient.
static inline bool oar_is_attention(const oar_op *op) {
  return op->def->kind == OAR_KIND_ATTENTION || op->def->kind == OAR_KIND_ATTENTION_GRADIENT;
}

// Returns the number of such an op's queries or of its keys, whichever is smaller.
oar_size oar_attention_shorter_length(const oar_op *op);

// Emits a copy of such an op that rounds the operands of its matmuls to a half type. Returns NULL
// if the op does so already.
oar_value *oar_attention_in_precision(oar_builder *b, const oar_op *op, oar_dtype half);

// Takes the queries, keys or values out of [..., time, 3, heads, features], as
// [..., heads, time, features].
oar_value *oar_unpack_qkv(oar_builder *b, oar_value *qkv, oar_qkv_part part);

#endif  // OARLOCK_OPS_PRIMITIVE_ATTENTION_H_
