// The emitter function for each kind of kernel. Each adds subkernels or launches to the current
// wave, for the kernel in `e->kernel`. launch_list.c chooses among them.
#ifndef OARLOCK_EXECUTOR_GPU_CODEGEN_EMIT_KERNELS_H_
#define OARLOCK_EXECUTOR_GPU_CODEGEN_EMIT_KERNELS_H_

#include "executor/gpu/codegen/emitter.h"
#include "passes/schedule/kernel.h"

// fused_body.c. Other emitters also use this one, for bodies that they make up themselves.
void oar_gpu_emit_fused_body(oar_gpu_emitter *e, const oar_fused_body *body, oar_gpu_phase phase);

// matmul.c
void oar_gpu_emit_matmul(oar_gpu_emitter *e, const oar_matmul_kernel *kernel);

// window.c
void oar_gpu_emit_convolution(oar_gpu_emitter *e, const oar_window_kernel *kernel);
void oar_gpu_emit_weight_gradient(oar_gpu_emitter *e, const oar_window_kernel *kernel);
void oar_gpu_emit_pooling(oar_gpu_emitter *e, const oar_window_kernel *kernel);

// attention.c
void oar_gpu_emit_attention(oar_gpu_emitter *e, const oar_attention_kernel *kernel);
void oar_gpu_emit_attention_gradient(oar_gpu_emitter *e, const oar_attention_kernel *kernel);

// indexing.c
void oar_gpu_emit_gather(oar_gpu_emitter *e, const oar_indexing_kernel *kernel);
void oar_gpu_emit_scatter(oar_gpu_emitter *e, const oar_indexing_kernel *kernel);
// Emits the undoing of an early write, as launch_list.h describes it.
void oar_gpu_emit_undo(oar_gpu_emitter *e, const oar_indexing_kernel *kernel);

// last_occurrence.c
void oar_gpu_emit_last_occurrence(oar_gpu_emitter *e, const oar_kernel *kernel);

// cumulative.c
void oar_gpu_emit_cumulative(oar_gpu_emitter *e, const oar_cumulative_kernel *kernel);

// all_reduce.c
void oar_gpu_emit_all_reduce(oar_gpu_emitter *e, const oar_all_reduce_kernel *kernel);
// Emits the vote by itself, after a loop that holds the step's last all-reduce.
void oar_gpu_emit_vote(oar_gpu_emitter *e);

// copy.c. These kinds have no struct of their own in the kernel IR.
void oar_gpu_emit_concat(oar_gpu_emitter *e, const oar_kernel *kernel);
void oar_gpu_emit_unslice(oar_gpu_emitter *e, const oar_kernel *kernel);

#endif  // OARLOCK_EXECUTOR_GPU_CODEGEN_EMIT_KERNELS_H_
