// Attention as separate matmuls and a softmax. The fused ops decompose into this.
#ifndef OARLOCK_OPS_PRIMITIVE_UNFUSED_ATTENTION_H_
#define OARLOCK_OPS_PRIMITIVE_UNFUSED_ATTENTION_H_

#include "framework/ir/builder.h"

// clang-format off
#define OAR_IS_CAUSAL_ATTRIBUTE \
  {OAR_FLAG("is_causal", false), .summary = "Whether query i sees only the keys up to i."}

#define OAR_SCALE_ATTRIBUTE             \
  {OAR_FLOAT("scale", 0), OAR_OPTIONAL, \
   "What the scores are multiplied by. By default, 1 / sqrt(the size of a key)."}

#define OAR_ENABLE_GQA_ATTRIBUTE                                                                \
  {OAR_FLAG("enable_gqa", false),                                                               \
   .summary = "Whether key and value may have fewer heads than query, on the third axis from "  \
              "the end. Each of their heads then serves a group of consecutive query heads."}

// The attributes that all fused ops have.
#define OAR_ATTENTION_ATTRIBUTES                                                           \
  OAR_IS_CAUSAL_ATTRIBUTE, OAR_SCALE_ATTRIBUTE,                                            \
  {OAR_FLOAT("dropout_p", 0),                                                              \
   .summary = "The dropout probability of `kept`, which is not read if this is 0."},       \
  {OAR_STRING("precision", ""), OAR_OPTIONAL,                                              \
   "The type that the operands of float32 matmuls are rounded to.", .choices = oar_half_names}
// clang-format on

enum { OAR_ATTENTION_ATTRIBUTE_COUNT = 4 };

extern const char *const oar_half_names[];

typedef struct {
  // The op that has the attribute "is_causal", and perhaps "scale", "enable_gqa" and "precision".
  const oar_op *op;
  oar_value *q, *k, *v;     // Queries, keys and values, each [..., time, features].
  oar_value *mask;          // What is added to the scores, or NULL.
  oar_value *dropout_mask;  // Nonzero where dropout keeps a probability. NULL without dropout.
  oar_value *dropout_p;     // The scalar probability with which that mask was drawn.
} oar_attention_operands;

// The operands that have gradients, in the order in which ops take them and qkv packs them.
typedef enum { OAR_QUERY, OAR_KEY, OAR_VALUE, OAR_QKV_COUNT } oar_qkv_part;

// Whether the keys and values have heads of their own, which do not broadcast to the queries'.
bool oar_groups_heads(const oar_op *op);

// Returns the type of attention's result, [..., queries, value features]. Fails the builder unless
// the queries, keys and values fit each other.
oar_type oar_attention_result_type(oar_builder *b, const oar_attention_operands *a);

// Rounds an operand of a matmul to the op's "precision", if it has one. The type stays float32.
oar_value *oar_attention_rounded(oar_builder *b, const oar_attention_operands *a, oar_value *x);

// Emits q k^T * scale.
oar_value *oar_attention_scores(oar_builder *b, const oar_attention_operands *a);

// Emits the softmax of the masked scores, before dropout.
oar_value *oar_attention_probabilities(oar_builder *b, const oar_attention_operands *a);

// Emits the whole of attention.
oar_value *oar_unfused_attention(oar_builder *b, const oar_attention_operands *a);

// Emits the gradient of the scaled scores, from the gradient `g` of attention's result.
oar_value *oar_attention_score_gradient(oar_builder *b, const oar_attention_operands *a,
                                        oar_value *probabilities, oar_value *g);

// Emits the gradient of one operand, with the leading axes of attention's result. Grouped keys and
// values keep their own number of heads. `score_gradient` is that of the scaled scores.
oar_value *oar_attention_operand_gradient(oar_builder *b, const oar_attention_operands *a,
                                          oar_qkv_part part, oar_value *probabilities,
                                          oar_value *score_gradient, oar_value *g);

// Fails the builder unless the op's float attribute `name` lies in [0, 1].
void oar_require_probability(oar_builder *b, const oar_op *op, const char *name);

#endif  // OARLOCK_OPS_PRIMITIVE_UNFUSED_ATTENTION_H_
