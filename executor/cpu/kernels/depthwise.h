// Depthwise convolutions, their transposes and their weight gradients. They do little arithmetic
// for each element, so unlike other convolutions (convolution.h) they pack only their weights, and
// read and write the images where those lie.
#ifndef OARLOCK_EXECUTOR_CPU_KERNELS_DEPTHWISE_H_
#define OARLOCK_EXECUTOR_CPU_KERNELS_DEPTHWISE_H_

#include "base/arena.h"
#include "executor/cpu/kernels/job.h"

// Completes the job of a convolution or a weight gradient that has a group for each channel.
oar_error *oar_cpu_prepare_depthwise(oar_arena *arena, oar_cpu_job *job);

#endif  // OARLOCK_EXECUTOR_CPU_KERNELS_DEPTHWISE_H_
