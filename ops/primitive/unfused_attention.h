// Attention as separate matmuls and a softmax. The packed ops decompose into this, and the layers
// use it for shapes that the fused kernels do not take.
#ifndef OARLOCK_OPS_PRIMITIVE_UNFUSED_ATTENTION_H_
#define OARLOCK_OPS_PRIMITIVE_UNFUSED_ATTENTION_H_

#include "framework/ir/builder.h"

// clang-format off
#define OAR_IS_CAUSAL_ATTRIBUTE \
  {OAR_FLAG("is_causal", false), .summary = "Whether query i sees only the keys up to i."}

#define OAR_SCALE_ATTRIBUTE             \
  {OAR_FLOAT("scale", 0), OAR_OPTIONAL, \
   "What the scores are multiplied by. By default, 1 / sqrt(the size of a key)."}
// clang-format on

typedef struct {
  const oar_op *op;         // The op that has the attribute "is_causal", and perhaps "scale".
  oar_value *q, *k, *v;     // Queries, keys and values, each [..., time, features].
  oar_value *mask;          // What is added to the scores, or NULL.
  oar_value *dropout_mask;  // Nonzero where dropout keeps a probability. NULL without dropout.
  oar_value *dropout_p;     // The scalar probability with which that mask was drawn.
} oar_attention_operands;

// Multiplies `x` by the scores' scale.
oar_value *oar_attention_scale(oar_builder *b, const oar_attention_operands *a, oar_value *x);

// Emits q k^T * scale.
oar_value *oar_attention_scores(oar_builder *b, const oar_attention_operands *a);

// Fails the builder unless `mask`, which may be NULL, broadcasts to the scores.
void oar_require_mask_fits(oar_builder *b, const oar_value *mask, const oar_value *scores);

// Emits the softmax of the masked scores, before dropout.
oar_value *oar_attention_probabilities(oar_builder *b, const oar_attention_operands *a);

// Applies dropout's mask and scale to `x`, which is shaped like the scores.
oar_value *oar_attention_dropout(oar_builder *b, const oar_attention_operands *a, oar_value *x);

// Emits the whole of attention.
oar_value *oar_unfused_attention(oar_builder *b, const oar_attention_operands *a);

// Emits the gradient of the scaled scores, from the gradient `g` of attention's result.
oar_value *oar_attention_score_gradient(oar_builder *b, const oar_attention_operands *a,
                                        oar_value *probabilities, oar_value *g);

// Takes the queries (index 0), keys (1) or values (2) out of [..., time, 3, heads, features], as
// [..., heads, time, features].
oar_value *oar_unpack_qkv(oar_builder *b, oar_value *qkv, int index);

// Fails the builder unless the op's float attribute `name` lies in [0, 1].
void oar_require_probability(oar_builder *b, const oar_op *op, const char *name);

#endif  // OARLOCK_OPS_PRIMITIVE_UNFUSED_ATTENTION_H_
