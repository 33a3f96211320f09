// Fused attention with recomputation, in float32. The matrix of all scores is never stored.
//
// The kernels work on one head and one block of OAR_QUERY_BLOCK queries at a time. The block's
// scores against all the keys stay in the cache, so unlike FlashAttention they need no online
// softmax. Keys that a causal mask hides from the whole block are left out. The scores have a row
// for each key, so that the softmax is vectorised across the queries. The masks are packed, or
// drawn, for one block at a time (attention_masks.h).
//
// The forward pass has a task for each block of queries of each head. With ' for a transpose:
//
//   P = dropout(softmax(scale * K Q' + mask))      O = P' V
//
// The backward pass computes P again, which costs less than storing it. All blocks of queries add
// to the gradients of the same keys and values, so it has one task for each head of keys, which
// goes through all the query heads of its group:
//
//   dP = V dO'      dS = the gradient of the scores      dQ = dS' K      dK += dS Q      dV += P dO
#ifndef OARLOCK_EXECUTOR_CPU_KERNELS_ATTENTION_H_
#define OARLOCK_EXECUTOR_CPU_KERNELS_ATTENTION_H_

#include "executor/cpu/kernels/job.h"

// These complete the job of an OAR_KERNEL_ATTENTION and of an OAR_KERNEL_ATTENTION_GRADIENT.
void oar_cpu_prepare_attention(oar_cpu_job *job);
void oar_cpu_prepare_attention_gradient(oar_cpu_job *job);

#endif  // OARLOCK_EXECUTOR_CPU_KERNELS_ATTENTION_H_
