// Attention as separate matmuls and a softmax. The packed ops decompose into this, and the layers
// use it for shapes that the fused kernels do not take.
#ifndef OARLOCK_OPS_PRIMITIVE_UNFUSED_ATTENTION_H_
#define OARLOCK_OPS_PRIMITIVE_UNFUSED_ATTENTION_H_

#include "framework/ir/builder.h"

// clang-format off
#define OAR_IS_CAUSAL_ATTRIBUTE \
  {OAR_FLAG("is_causal", false), .summary = "Whether query i sees only the keys up to i."}
// clang-format on

// clang-format off
#define OAR_SCALE_ATTRIBUTE \
  {OAR_FLOAT("scale", 0), OAR_OPTIONAL, "The scores' factor. By default 1 / sqrt(a key's size)."}
// clang-format on

typedef struct {
  const oar_op *op;      // Has "is_causal", and perhaps "scale".
  oar_value *q, *k, *v;  // [..., time, features]
  oar_value *mask;       // Added to the scores, or NULL.
  oar_value *kept, *p;   // Dropout's mask and its scalar chance, or NULL.
} oar_attention_operands;

oar_value *oar_attention_scale(oar_builder *b, const oar_attention_operands *a, oar_value *x);

oar_value *oar_attention_scores(oar_builder *b, const oar_attention_operands *a);

void oar_require_mask_fits(oar_builder *b, const oar_value *mask, const oar_value *scores);

oar_value *oar_attention_probabilities(oar_builder *b, const oar_attention_operands *a);

oar_value *oar_attention_dropout(oar_builder *b, const oar_attention_operands *a, oar_value *x);

oar_value *oar_unfused_attention(oar_builder *b, const oar_attention_operands *a);

oar_value *oar_attention_score_gradient(oar_builder *b, const oar_attention_operands *a,
                                        oar_value *probabilities, oar_value *g);

oar_value *oar_unpack_qkv(oar_builder *b, oar_value *qkv, int index);

void oar_require_probability(oar_builder *b, const oar_op *op, const char *name);

#endif  // OARLOCK_OPS_PRIMITIVE_UNFUSED_ATTENTION_H_
