// Lowers a strided transposed convolution with few output channels, such as a decoder's last layer,
// to a sub-pixel convolution. That has a stride of 1 and a channel for each output of each phase,
// so it fills a CPU's vectors. A pixel shuffle then puts the phases in their places.
#ifndef OARLOCK_PASSES_GRAPH_SUBPIXEL_CONVOLUTION_H_
#define OARLOCK_PASSES_GRAPH_SUBPIXEL_CONVOLUTION_H_

#include "ops/primitive/window.h"

// Returns whether `w` is such a convolution. If so, changes `w` and `inputs`, which are as a
// primitive has them, to those of the sub-pixel convolution.
bool oar_make_subpixel_convolution(oar_builder *b, oar_window *w, oar_value **inputs);

// Returns the result of the `original` convolution, from that of the sub-pixel one.
oar_value *oar_shuffle_subpixels(oar_builder *b, const oar_window *original, oar_value *subpixels);

#endif  // OARLOCK_PASSES_GRAPH_SUBPIXEL_CONVOLUTION_H_
