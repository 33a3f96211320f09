// Finds where attention's queries, keys and values come from, under the views that split them into
// heads. Attention can then read them, and write their gradients, with no copies.
#ifndef OARLOCK_PASSES_IDIOMS_HEADS_H_
#define OARLOCK_PASSES_IDIOMS_HEADS_H_

#include "framework/ir/builder.h"

// Attention, as a model spells it.
typedef struct {
  oar_value *q, *k, *v;                // Each is [..., time, features].
  oar_value *mask, *kept, *dropout_p;  // As unpacked_attention takes them. Each may be NULL.
  double scale;
  bool is_causal;
} oar_spelt_attention;

// Returns whether the operands are slices of one projection, or repeat the heads of keys.
bool oar_heads_have_structure(oar_builder *b, const oar_spelt_attention *a);

// Emits packed_attention or unpacked_attention, whose result is [..., queries, features].
oar_value *oar_emit_fused_attention(oar_builder *b, const oar_spelt_attention *a);

#endif  // OARLOCK_PASSES_IDIOMS_HEADS_H_
