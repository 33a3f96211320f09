// The list of built-in op families, which only the registry reads. A family is the ops of one
// source file, which ends with OAR_FAMILY(). A new op needs no change here, and a new file needs
// one line.
#ifndef OARLOCK_OPS_FAMILIES_H_
#define OARLOCK_OPS_FAMILIES_H_

#include "framework/ir/op_def.h"

// clang-format off
#define OAR_PRIMITIVE_FAMILIES(X) \
  X(arithmetic) \
  X(attention_kernel) \
  X(cast) \
  X(collective) \
  X(comparison) \
  X(constants) \
  X(cumulative) \
  X(effect) \
  X(fused_attention) \
  X(indexing) \
  X(layout) \
  X(loop) \
  X(matmul) \
  X(random) \
  X(reduction) \
  X(slicing) \
  X(sparse) \
  X(window)

#define OAR_MATH_FAMILIES(X) \
  X(distribution) \
  X(dynamic_slice) \
  X(elementwise) \
  X(logic) \
  X(manipulation) \
  X(prod) \
  X(statistics)

#define OAR_CONTROL_FAMILIES(X) \
  X(branch) \
  X(recompute) \
  X(vjp) \
  X(while_scan)

#define OAR_NN_FAMILIES(X) \
  X(activation) \
  X(attention) \
  X(channel_norm) \
  X(classification) \
  X(convolution) \
  X(dropout) \
  X(embedding) \
  X(layer_norm) \
  X(linear) \
  X(loss) \
  X(pooling) \
  X(recurrent) \
  X(resizing)
// clang-format on

#define OAR_FAMILIES(X) \
  OAR_PRIMITIVE_FAMILIES(X) OAR_MATH_FAMILIES(X) OAR_CONTROL_FAMILIES(X) OAR_NN_FAMILIES(X)

#define OAR_DECLARE_FAMILY(name) extern const oar_op_def *const oar_##name##_ops[];
OAR_FAMILIES(OAR_DECLARE_FAMILY)
#undef OAR_DECLARE_FAMILY

#endif  // OARLOCK_OPS_FAMILIES_H_
