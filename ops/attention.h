// What passes and devices need to know of packed_attention and its gradient.
#ifndef OARLOCK_OPS_ATTENTION_H_
#define OARLOCK_OPS_ATTENTION_H_

#include "framework/op_def.h"

// The inputs of packed_attention. Its gradient op has the result's gradient before them.
enum { OAR_ATTENTION_QKV, OAR_ATTENTION_MASK, OAR_ATTENTION_KEPT, OAR_ATTENTION_P };

static inline bool oar_is_attention_gradient(const oar_op *op) {
  return op->input_count > OAR_ATTENTION_P + 1;
}

static inline oar_value *const *oar_attention_inputs(const oar_op *op) {
  return op->inputs + oar_is_attention_gradient(op);
}

#endif  // OARLOCK_OPS_ATTENTION_H_
