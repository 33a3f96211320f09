// Describes NVIDIA's GPUs. One description serves every architecture, so a plan does not depend on
// the model of GPU that runs it.
#include "executor/gpu/cuda/target.h"

#include "executor/gpu/codegen/describe.h"

const oar_gpu_vendor oar_cuda_vendor = {
    .max_blas_size = INT32_MAX,  // cuBLAS takes its sizes as ints.
    .blas_name = "cuBLAS",
    .collectives_name = "NCCL",
    .graph_name = "CUDA graph",
};

oar_target oar_cuda_target(bool optimize) {
  return (oar_target){
      .architecture = "ptx",
      .simd_width = 32,
      .optimize = optimize,
      // A row is reduced by at most one block, so much longer rows would leave the GPU idle.
      .fusion = {.max_reduced_row = 16384},
      .has_half_matmul = true,
      .overlaps_all_reduce = true,
      .max_weight_gradient_parts = 256,
  };
}

oar_error *oar_cuda_describe(const oar_plan *plan, oar_text *out) {
  return oar_gpu_describe(plan, &oar_cuda_vendor, out);
}

oar_error *oar_cuda_describe_json(const oar_plan *plan, json_t **object) {
  return oar_gpu_describe_json(plan, &oar_cuda_vendor, object);
}
