// Fused attention with recomputation, in float32. The matrix of all scores is never stored.
//
// The kernels work on one head and one block of OAR_QUERY_BLOCK queries at a time. The block's
// scores against all the keys stay in the L2 cache, so unlike FlashAttention they need no online
// softmax, and the forward pass saves no statistics. Three passes go over the block, in tiles that
// fit the L1 cache. With ' for a transpose:
//
//   pass   forward                            backward adds or has instead
//   1      S = scale * K Q' + mask, its max
//   2      E = exp(S - max), its sum          dP = V dO', the sum of E * dP
//   3      O' = V' dropout(E) / sum           P, dS, dV += P dO, dK += dS Q, dQ' = K' dS
//
// What a causal mask hides is left out in steps of 16 keys. So is whatever another mask turns
// out to hide, in whole tiles at the least. The masks are read, or drawn, as they are needed
// (attention_masks.h).
//
// A task takes one head of keys and values, which it packs, and all the blocks of queries that
// attend to it. If there are few heads, their blocks are divided into parts. Each part of the
// backward pass then gives partial sums, which later kernels add up.
#ifndef OARLOCK_EXECUTOR_CPU_KERNELS_ATTENTION_H_
#define OARLOCK_EXECUTOR_CPU_KERNELS_ATTENTION_H_

#include "executor/cpu/kernels/job.h"

// These complete the job of an OAR_KERNEL_ATTENTION and of an OAR_KERNEL_ATTENTION_GRADIENT.
void oar_cpu_prepare_attention(oar_cpu_job *job);
void oar_cpu_prepare_attention_gradient(oar_cpu_job *job);

#endif  // OARLOCK_EXECUTOR_CPU_KERNELS_ATTENTION_H_
