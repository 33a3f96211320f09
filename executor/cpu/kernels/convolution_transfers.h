// Moves a convolution task's data between its tensors and its scratch memory. Each function takes
// the task's current block and slice, and its panel.
#ifndef OARLOCK_EXECUTOR_CPU_KERNELS_CONVOLUTION_TRANSFERS_H_
#define OARLOCK_EXECUTOR_CPU_KERNELS_CONVOLUTION_TRANSFERS_H_

#include "executor/cpu/kernels/convolution_task.h"

// Packs the block's rows of x, with rows of zeros where they lie above or below the image. The
// border at the sides must have been cleared when the task began.
void oar_pack_input(const oar_convolution_task *t);

// Fills the output block for a weight gradient. Winograd's tiles may hang over the bottom of the
// image, where the block gets zeros.
void oar_pack_output_gradient(const oar_convolution_task *t);

void oar_pack_weights(const oar_convolution_task *t);

// Writes the packed weights to partial sum number `chunk` of a weight gradient.
void oar_write_weight_gradient(const oar_convolution_task *t, int64_t chunk);

// Writes the output block to the result, pools it, or runs the epilogue on it.
void oar_write_output(const oar_convolution_task *t);

// These push the memory that moving the block's input, or its output, will touch.
void oar_prefetch_input(const oar_convolution_task *t);
void oar_prefetch_output(const oar_convolution_task *t);

#endif  // OARLOCK_EXECUTOR_CPU_KERNELS_CONVOLUTION_TRANSFERS_H_
