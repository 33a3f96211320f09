// The three algorithms for one block of a convolution. They work wholly in scratch memory.
//
// - The direct algorithm is one indirect GEMM for each phase.
// - Winograd's F(2x2, 3x3) transforms the operands, does 16 smaller GEMMs, and transforms back.
// - The tap-by-tap algorithm is a slow fallback for values that are not finite. Padding must add no
//   terms, but an infinity turns into NaN where it meets the border's zeros, and also in Winograd's
//   differences. This algorithm takes each tap only over the windows in which it lies inside x.
#ifndef OARLOCK_EXECUTOR_CPU_KERNELS_CONVOLUTION_ALGORITHMS_H_
#define OARLOCK_EXECUTOR_CPU_KERNELS_CONVOLUTION_ALGORITHMS_H_

#include "executor/cpu/kernels/convolution_task.h"

typedef void oar_convolution_algorithm(const oar_convolution_task *t);

// These fill the output block from the packed input, the weights and the bias. Winograd's needs the
// weights transformed, and falls back by itself if its result is not finite.
void oar_convolve_direct(const oar_convolution_task *t);
void oar_convolve_winograd(const oar_convolution_task *t);
void oar_convolve_tap_by_tap(const oar_convolution_task *t);

// These add the block's terms, from the packed input and the output block, to the weights' slot.
// Winograd's adds them to the weight planes instead.
void oar_add_weight_gradient_direct(const oar_convolution_task *t);
void oar_add_weight_gradient_winograd(const oar_convolution_task *t);
void oar_add_weight_gradient_tap_by_tap(const oar_convolution_task *t);

// With OAR_WINOGRAD_FROM_WEIGHTS, transforms the weights' slot to the weight planes. With
// OAR_WINOGRAD_TO_WEIGHT_GRADIENT, goes the other way.
void oar_transform_weights(const oar_convolution_task *t, oar_winograd_transform transform);

#endif  // OARLOCK_EXECUTOR_CPU_KERNELS_CONVOLUTION_ALGORITHMS_H_
