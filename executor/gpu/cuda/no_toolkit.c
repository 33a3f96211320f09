// The device in a build without the CUDA toolkit's headers.
#include "executor/gpu/codegen/launch_list.h"
#include "executor/gpu/cuda/device.h"

static const char reason[] =
    "this build has no CUDA support; build Oarlock with CUDA_HOME set to a CUDA toolkit";

void oar_cuda_list(oar_text *out) { oar_text_printf(out, "cuda     unavailable: %s\n", reason); }

static oar_error *refuse(const oar_device_options *options, oar_device **device) {
  (void)options, (void)device;
  return oar_errorf(OAR_ERROR_DEVICE, "cuda: %s", reason);
}

static oar_error *count_none(int *count) {
  *count = 0;
  return refuse(NULL, NULL);
}

oar_error *oar_nccl_id_create(void *id) {
  (void)id;
  return refuse(NULL, NULL);
}

const oar_device_kind oar_cuda = {
    .name = "cuda",
    .plural = "GPUs",
    .target = oar_cuda_target,
    .describe = oar_cuda_describe,
    .describe_json = oar_cuda_describe_json,
    .list = oar_cuda_list,
    .count = count_none,
    .open = refuse,
};
