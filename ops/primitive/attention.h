// What passes and devices need to know of packed_attention and its gradient.
#ifndef OARLOCK_OPS_PRIMITIVE_ATTENTION_H_
#define OARLOCK_OPS_PRIMITIVE_ATTENTION_H_

#include "ops/primitive/view.h"

// The inputs of packed_attention. Its gradient op has the result's gradient before them.
enum { OAR_ATTENTION_QKV, OAR_ATTENTION_MASK, OAR_ATTENTION_DROPOUT_MASK, OAR_ATTENTION_DROPOUT_P };

// The kernels take float32, dropout_p as an attribute, and heads of 1 up to this many features.
enum { OAR_MAX_HEAD_SIZE = 256 };

// The index of qkv among the inputs of an attention op or its gradient.
static inline size_t oar_first_attention_input(const oar_op *op) {
  return op->def->kind == OAR_KIND_ATTENTION_GRADIENT ? 1 : 0;
}

// qkv is [sequences, time, 3, heads, features].
typedef struct {
  int64_t batch, length, heads, head_size;
  bool is_causal;
  float scale, dropout_scale;   // Of the scores, and of a probability that is kept.
  oar_view mask, dropout_mask;  // Broadcast to the scores. Of rank 0 if the op has none.
} oar_attention_shape;

// These are for static shapes.
oar_attention_shape oar_attention_shape_of(const oar_op *op);
double oar_attention_flops(const oar_op *op);  // Without those of hidden keys, or any done twice.

#endif  // OARLOCK_OPS_PRIMITIVE_ATTENTION_H_
