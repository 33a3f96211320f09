// Lowers the convolutions whose windows are tiles to matmuls, which can then take epilogues.
#ifndef OARLOCK_PASSES_GRAPH_CONVOLUTION_AS_MATMUL_H_
#define OARLOCK_PASSES_GRAPH_CONVOLUTION_AS_MATMUL_H_

#include "ops/primitive/window.h"

// Returns whether a convolution or a weight gradient, which reads the image `x`, is a matmul that
// needs no more copies than its own kernel would. A 1x1 convolution is, and so is a patch embedding
// of an image that is still channels-first.
bool oar_convolution_is_matmul(const oar_window *w, const oar_value *x);

// Returns the result of such a primitive. `inputs` are indexed by OAR_WINDOW_X and the rest.
oar_value *oar_emit_convolution_as_matmul(oar_builder *b, const oar_window *w,
                                          oar_value *const *inputs);

#endif  // OARLOCK_PASSES_GRAPH_CONVOLUTION_AS_MATMUL_H_
