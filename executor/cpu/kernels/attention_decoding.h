// The forward pass of attention for a few queries, as in a step of decoding.
//
// So few queries would leave most lanes of a block idle. Their scores have a row for each query
// instead, so that the softmax is vectorised along the keys. A task takes one head, and reads its
// keys and values once, where they lie.
#ifndef OARLOCK_EXECUTOR_CPU_KERNELS_ATTENTION_DECODING_H_
#define OARLOCK_EXECUTOR_CPU_KERNELS_ATTENTION_DECODING_H_

#include "executor/cpu/kernels/job.h"

// Completes the job of an OAR_KERNEL_ATTENTION for which oar_has_few_queries() holds.
void oar_cpu_prepare_attention_decoding(oar_cpu_job *job);

#endif  // OARLOCK_EXECUTOR_CPU_KERNELS_ATTENTION_DECODING_H_
