// What passes and devices need to know of packed_attention and its gradient.
#ifndef OARLOCK_OPS_NN_ATTENTION_H_
#define OARLOCK_OPS_NN_ATTENTION_H_

#include "ops/primitive/view.h"

// The inputs of packed_attention. Its gradient op has the result's gradient before them.
enum { OAR_ATTENTION_QKV, OAR_ATTENTION_MASK, OAR_ATTENTION_KEPT, OAR_ATTENTION_P };

// Devices have kernels for these two composites: in float32, with dropout_p as an attribute, and
// with some features but no more than this.
enum { OAR_MOST_ATTENTION_FEATURES = 256 };
bool oar_is_attention(const oar_op *op);

static inline bool oar_is_attention_gradient(const oar_op *op) {
  return op->input_count > OAR_ATTENTION_P + 1;
}

static inline oar_value *const *oar_attention_inputs(const oar_op *op) {
  return op->inputs + oar_is_attention_gradient(op);
}

// qkv is [sequences, time, 3, heads, features].
typedef struct {
  int64_t sequences, time, heads, features;
  bool is_causal;
  float scale, gain;    // Of the scores, and of a probability that is kept.
  oar_view mask, kept;  // Broadcast to the scores. Of rank 0 if the op has none.
} oar_attention_shape;

// These are for static shapes.
oar_attention_shape oar_attention_shape_of(const oar_op *op);
double oar_attention_flops(const oar_op *op);  // Without those of hidden keys, or any done twice.

#endif  // OARLOCK_OPS_NN_ATTENTION_H_
