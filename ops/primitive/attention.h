// What passes and devices need to know of packed_attention and its gradient.
#ifndef OARLOCK_OPS_PRIMITIVE_ATTENTION_H_
#define OARLOCK_OPS_PRIMITIVE_ATTENTION_H_

#include "ops/primitive/view.h"

// The inputs of packed_attention. The gradient op takes the result's gradient first, and then
// these.
enum { OAR_ATTENTION_QKV, OAR_ATTENTION_MASK, OAR_ATTENTION_DROPOUT_MASK, OAR_ATTENTION_DROPOUT_P };

// The kernels take float32, dropout_p as an attribute, and a head size from 1 up to this.
enum { OAR_MAX_HEAD_SIZE = 256 };

// The index of qkv among the inputs of an attention op or its gradient.
static inline size_t oar_first_attention_input(const oar_op *op) {
  return op->def->kind == OAR_KIND_ATTENTION_GRADIENT ? 1 : 0;
}

// All that a kernel needs to know of an op, whose qkv is [batch, length, 3, heads, head_size].
typedef struct {
  int64_t batch, length, heads, head_size;
  bool is_causal;
  float scale;          // Factor of the scores.
  float dropout_scale;  // Factor of a probability that dropout keeps: 1 / (1 - p), or 0 if p is 1.
  // Views of the two masks, broadcast to the scores. A view has rank 0 if the op lacks that mask.
  oar_view mask, dropout_mask;
} oar_attention_shape;

// Describes an attention op, or its gradient, whose shapes are static.
oar_attention_shape oar_attention_shape_of(const oar_op *op);
// Counts the floating-point operations in such an op's matmuls. Keys that a causal mask hides do
// not count, nor does work that the gradient recomputes.
double oar_attention_flops(const oar_op *op);

#endif  // OARLOCK_OPS_PRIMITIVE_ATTENTION_H_
