// The built-in op families, each a list that ends in NULL and is defined in the file of its name.
#ifndef OARLOCK_OPS_FAMILIES_H_
#define OARLOCK_OPS_FAMILIES_H_

#include "framework/ir/op_def.h"

// clang-format off
#define OAR_FAMILIES(X) \
  X(activation) \
  X(arithmetic) \
  X(arrangement) \
  X(attention) \
  X(channel_norm) \
  X(classification) \
  X(collective) \
  X(control) \
  X(convolution) \
  X(cumulative) \
  X(distribution) \
  X(dropout) \
  X(effect) \
  X(embedding) \
  X(indexing) \
  X(layer_norm) \
  X(layout) \
  X(logic) \
  X(loss) \
  X(mathematics) \
  X(matmul) \
  X(pooling) \
  X(random) \
  X(recurrent) \
  X(reduction) \
  X(resizing) \
  X(slicing) \
  X(source) \
  X(window)

#define OAR_DECLARE_FAMILY(name) extern const oar_op_def *const oar_##name##_ops[];
OAR_FAMILIES(OAR_DECLARE_FAMILY)
#undef OAR_DECLARE_FAMILY

#endif  // OARLOCK_OPS_FAMILIES_H_
