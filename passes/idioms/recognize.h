// Idiom recognition: it finds the layers that a model spells out in simpler ops, and replaces each
// by the op that it computes. This comes before differentiation, so the layer gets that op's VJP as
// well as its kernels.
//
// Only an idiom's last op is replaced. The ops before it stay, so a call that reads one of their
// values still computes it. The result may round differently, and stays finite in some cases where
// the spelt-out form overflows.
#ifndef OARLOCK_PASSES_IDIOMS_RECOGNIZE_H_
#define OARLOCK_PASSES_IDIOMS_RECOGNIZE_H_

#include "framework/ir/builder.h"

// The rule for an oar_rewriter. Sizes may still be dynamic, and composites are still whole.
oar_interceptor oar_recognize_idiom;

#endif  // OARLOCK_PASSES_IDIOMS_RECOGNIZE_H_
