// Convolutions, transposed convolutions and weight gradients, by indirect GEMM or by Winograd's
// minimal filtering: F(3, 2), F(2, 3), F(4, 3) or F(2, 5), along one axis or both. No im2col matrix
// is built. Depthwise convolutions have a kernel of their own (depthwise.h).
//
// Each has an input image, x, and an output image. The output is the result of a convolution. For a
// weight gradient it is the given gradient of that result. A tap is one element of a window.
//
// Tasks: the output's channels are cut into panels, the input's into slices, and the pixels into
// blocks. A block is a few rows of one image, or a few small images. A task takes one panel and one
// chunk of consecutive blocks. For a weight gradient it takes only one slice, and each chunk gives
// a partial sum of its own, so no sum crosses tasks.
//
// Caches: a task packs its panel of the weights into scratch memory. For each slice of each block
// it packs the rows of x that the block reads, with a border of zeros for the padding, and holds
// the block's part of the output beside them. What one slice needs stays in the L2 cache. A max
// pooling that was fused with the convolution is done, or undone, on the way out of scratch memory
// or in.
//
// Registers: every tap of every window lies in the packed input at the sum of two offsets, the
// window's and the tap's. With those two indirection buffers, microkernels/indirect_gemm.h computes
//
//   a convolution      output[window][channel] = the sum over taps of input * weights
//   a weight gradient  weights[tap][channel]   = the sum over windows of input * output
//
// A transposed convolution with a stride is several plain ones, its phases (the polyphase or
// sub-pixel decomposition). Each phase has a subset of the taps, and gives every stride-th pixel.
//
// convolution_config.h chooses the sizes, convolution.c runs the tasks, convolution_transfers.h
// moves the data, and convolution_algorithms.h does the arithmetic.
#ifndef OARLOCK_EXECUTOR_CPU_KERNELS_CONVOLUTION_H_
#define OARLOCK_EXECUTOR_CPU_KERNELS_CONVOLUTION_H_

#include "base/arena.h"
#include "executor/cpu/kernels/job.h"

// Completes the job of an OAR_KERNEL_CONVOLUTION or an OAR_KERNEL_CONVOLUTION_WEIGHT_GRADIENT.
oar_error *oar_cpu_prepare_convolution(oar_arena *arena, oar_cpu_job *job);

#endif  // OARLOCK_EXECUTOR_CPU_KERNELS_CONVOLUTION_H_
