// Max pooling, sum pooling, and unpooling, which is the transpose of sum pooling and the gradient
// of both.
//
// Each task takes whole images, because the windows of one image may overlap, and unpooling them on
// two threads would race. A task goes along the rows of the pooled image. It clips each window to
// the image, so that padding is never stored, and gives the microkernel a run of windows that are
// clipped alike. The microkernel is vectorised along the channels.
#ifndef OARLOCK_EXECUTOR_CPU_KERNELS_POOLING_H_
#define OARLOCK_EXECUTOR_CPU_KERNELS_POOLING_H_

#include "base/arena.h"
#include "executor/cpu/kernels/job.h"

// Completes the job of an OAR_KERNEL_POOLING.
oar_error *oar_cpu_prepare_pooling(oar_arena *arena, oar_cpu_job *job);

#endif  // OARLOCK_EXECUTOR_CPU_KERNELS_POOLING_H_
