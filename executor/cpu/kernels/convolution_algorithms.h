// The three algorithms for one slice of one block of a convolution. They work in scratch memory.
//
// - The direct algorithm is one indirect GEMM for each phase.
// - Winograd's transforms the operands, does a smaller GEMM for each plane, and transforms back.
// - The tap-by-tap algorithm is a slow fallback for values that are not finite. Padding must add no
//   terms, but an infinity turns into NaN where it meets the border's zeros, and also in Winograd's
//   differences. This algorithm takes each tap only over the windows in which it lies inside x.
#ifndef OARLOCK_EXECUTOR_CPU_KERNELS_CONVOLUTION_ALGORITHMS_H_
#define OARLOCK_EXECUTOR_CPU_KERNELS_CONVOLUTION_ALGORITHMS_H_

#include "executor/cpu/kernels/convolution_task.h"

typedef void oar_convolution_algorithm(const oar_convolution_task *t);

// These add the slice's terms, from the packed input and weights, to the output block. The first
// slice starts that from the bias. Winograd's gives the output planes instead, without the bias. It
// needs the weights transformed already, unless there are several slices.
void oar_convolve_direct(const oar_convolution_task *t);
void oar_convolve_winograd(const oar_convolution_task *t);
void oar_convolve_tap_by_tap(const oar_convolution_task *t);

// These add the block's terms, from the packed input and the output block, to the weights' slot.
// Winograd's adds them to the weight planes instead.
void oar_add_weight_gradient_direct(const oar_convolution_task *t);
void oar_add_weight_gradient_winograd(const oar_convolution_task *t);
void oar_add_weight_gradient_tap_by_tap(const oar_convolution_task *t);

// With OAR_WINOGRAD_FROM_WEIGHTS, transforms the slice's weights to the weight planes. With
// OAR_WINOGRAD_TO_WEIGHT_GRADIENT, goes the other way.
void oar_transform_weights(const oar_convolution_task *t, oar_winograd_transform transform);

// With OAR_WINOGRAD_FROM_OUTPUT_GRADIENT, transforms the output block to the output planes. With
// OAR_WINOGRAD_TO_OUTPUT, goes the other way, and adds the bias.
void oar_transform_output(const oar_convolution_task *t, oar_winograd_transform transform);

#endif  // OARLOCK_EXECUTOR_CPU_KERNELS_CONVOLUTION_ALGORITHMS_H_
