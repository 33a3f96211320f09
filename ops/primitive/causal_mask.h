// Recognises a mask that is computed from positions or given as a constant, such as the result of
// tril() or of comparing two aranges, as a causal one.
#ifndef OARLOCK_OPS_PRIMITIVE_CAUSAL_MASK_H_
#define OARLOCK_OPS_PRIMITIVE_CAUSAL_MASK_H_

#include "framework/ir/graph.h"

// A mask's term hides a key if it is at most this. Beside a key that is seen, the exponential is
// then 0 for any scores that float32 can still tell apart.
#define OAR_HIDING_TERM (-1e8)

// Returns whether `mask`, broadcast to the static shape [..., queries, keys], is known to be 0
// wherever key <= query, and one number elsewhere. If so, stores that number. The mask must be made
// of primitives.
bool oar_is_triangular_mask(const oar_value *mask, const oar_type *scores, double *later_keys);

#endif  // OARLOCK_OPS_PRIMITIVE_CAUSAL_MASK_H_
