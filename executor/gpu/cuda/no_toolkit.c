// The CUDA device in a build without the CUDA toolkit's headers. It describes plans, and refuses
// everything else.
#include "executor/gpu/cuda/device.h"
#include "executor/gpu/cuda/target.h"

static const char reason[] =
    "this build has no CUDA support; build Oarlock with CUDA_HOME set to a CUDA toolkit";

static oar_error *no_support(void) { return oar_errorf(OAR_ERROR_DEVICE, "cuda: %s", reason); }

static void list_none(oar_text *out) { oar_text_printf(out, "cuda     unavailable: %s\n", reason); }

static oar_error *count_none(int *count) {
  *count = 0;
  return no_support();
}

static oar_error *open_none(const oar_device_options *options, oar_device **device) {
  (void)options;
  (void)device;
  return no_support();
}

oar_error *oar_nccl_id_create(void *id) {
  (void)id;
  return no_support();
}

const oar_device_kind oar_cuda = {
    .name = "cuda",
    .plural = "GPUs",
    .target = oar_cuda_target,
    .describe = oar_cuda_describe,
    .describe_json = oar_cuda_describe_json,
    .list = list_none,
    .count = count_none,
    .open = open_none,
};
