// Folds explicit padding with zeros, and cropping, into a convolution's own geometry. Causal and
// "same" convolutions are written with those, and each is the other's gradient.
#ifndef OARLOCK_PASSES_GRAPH_FOLD_BORDERS_H_
#define OARLOCK_PASSES_GRAPH_FOLD_BORDERS_H_

#include "ops/primitive/window.h"

// If `image` is another image with zeros around it, returns that other one. Otherwise returns NULL.
oar_value *oar_unpadded_image(oar_builder *b, const oar_value *image);

// If `inputs[index]` is such an image, changes `w` and that input to leave the zeros out. The input
// is OAR_WINDOW_X, or for a weight gradient also OAR_WINDOW_Y.
void oar_fold_padding(oar_builder *b, oar_window *w, oar_value **inputs, int index);

// If the op `slice` crops `image`, the result of convolution `w`, changes `w` to compute only that
// part and returns true.
bool oar_fold_crop(oar_window *w, const oar_op *slice, const oar_value *image);

#endif  // OARLOCK_PASSES_GRAPH_FOLD_BORDERS_H_
