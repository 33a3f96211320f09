// The rules of the table in recognize.c. Each returns the op that replaces the idiom which ends in
// the matched op, or NULL if none does.
#ifndef OARLOCK_PASSES_IDIOMS_IDIOMS_H_
#define OARLOCK_PASSES_IDIOMS_IDIOMS_H_

#include "passes/graph/match.h"

typedef oar_value *oar_idiom(oar_builder *b, const oar_match *m);

// activations.c
oar_idiom oar_gated_activation_idiom, oar_small_power_idiom;

// attention.c
oar_idiom oar_attention_idiom, oar_attention_heads_idiom;

// logits.c
oar_idiom oar_sliced_logits_idiom, oar_transposed_logits_idiom;

// norms.c
oar_idiom oar_norm_idiom, oar_group_norm_idiom, oar_norm_weight_idiom, oar_norm_bias_idiom;

// softmax.c
oar_idiom oar_softmax_idiom, oar_log_softmax_idiom, oar_log_of_softmax_idiom;

#endif  // OARLOCK_PASSES_IDIOMS_IDIOMS_H_
