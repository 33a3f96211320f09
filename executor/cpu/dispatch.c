// The CPU's one switch over the kinds of kernel. A new kind needs a case here, and its own file.
#include "executor/cpu/dispatch.h"

#include "executor/cpu/kernels/attention.h"
#include "executor/cpu/kernels/concat.h"
#include "executor/cpu/kernels/convolution.h"
#include "executor/cpu/kernels/cumulative.h"
#include "executor/cpu/kernels/depthwise.h"
#include "executor/cpu/kernels/fused.h"
#include "executor/cpu/kernels/indexing.h"
#include "executor/cpu/kernels/last_occurrence.h"
#include "executor/cpu/kernels/matmul.h"
#include "executor/cpu/kernels/pooling.h"
#include "executor/cpu/kernels/reference.h"
#include "executor/cpu/kernels/sparse_matmul.h"
#include "executor/cpu/kernels/unslice.h"

oar_error *oar_cpu_prepare_job(oar_arena *arena, oar_cpu_job *job) {
  job->task_count = 1;
  switch (job->kernel->kind) {
    case OAR_KERNEL_FUSED: return oar_cpu_prepare_fused(arena, job);
    case OAR_KERNEL_MATMUL: return oar_cpu_prepare_matmul(arena, job);
    case OAR_KERNEL_CONVOLUTION:
    case OAR_KERNEL_CONVOLUTION_WEIGHT_GRADIENT:
      if (oar_window_is_depthwise(&job->kernel->window.geometry)) {
        return oar_cpu_prepare_depthwise(arena, job);
      }
      return oar_cpu_prepare_convolution(arena, job);
    case OAR_KERNEL_POOLING: return oar_cpu_prepare_pooling(arena, job);
    case OAR_KERNEL_ATTENTION: oar_cpu_prepare_attention(job); break;
    case OAR_KERNEL_ATTENTION_GRADIENT: oar_cpu_prepare_attention_gradient(job); break;
    case OAR_KERNEL_GATHER: oar_cpu_prepare_gather(job); break;
    case OAR_KERNEL_SCATTER_ADD:
    case OAR_KERNEL_SCATTER: oar_cpu_prepare_scatter(job); break;
    case OAR_KERNEL_LAST_OCCURRENCE: oar_cpu_prepare_last_occurrence(job); break;
    case OAR_KERNEL_SPMM: oar_cpu_prepare_spmm(job); break;
    case OAR_KERNEL_SDDMM: oar_cpu_prepare_sddmm(job); break;
    case OAR_KERNEL_CUMULATIVE: oar_cpu_prepare_cumulative(job); break;
    case OAR_KERNEL_CONCAT: oar_cpu_prepare_concat(job); break;
    case OAR_KERNEL_UNSLICE: return oar_cpu_prepare_unslice(arena, job);
    case OAR_KERNEL_ALL_REDUCE:   // run.c gives it to the communicator, not to the pool.
    case OAR_KERNEL_LOOP: break;  // run.c runs the waves of its body.
    case OAR_KERNEL_HOST_CALL:
    case OAR_KERNEL_REFERENCE: return oar_cpu_prepare_reference(arena, job);
  }
  return NULL;
}
