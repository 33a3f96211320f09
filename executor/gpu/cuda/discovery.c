// Asks the driver for the GPUs, and writes their lines for `oarlock devices`.
#include "executor/gpu/cuda/discovery.h"

#define DRIVER(cuda, call, ...) oar_cuda_error(cuda, (cuda)->call(__VA_ARGS__), #call)

oar_error *oar_cuda_start_driver(const oar_cuda_driver **cuda, int *count) {
  OAR_TRY(oar_cuda_load_driver(cuda));
  OAR_TRY(oar_cuda_error(*cuda, (*cuda)->cuInit(0), "the NVIDIA driver cannot start"));
  OAR_TRY(DRIVER(*cuda, cuDeviceGetCount, count));
  return *count ? NULL : oar_errorf(OAR_ERROR_DEVICE, "the NVIDIA driver sees no GPU");
}

oar_error *oar_cuda_count(int *count) {
  const oar_cuda_driver *cuda;
  return oar_error_prefix(oar_cuda_start_driver(&cuda, count), "cuda");
}

oar_error *oar_cuda_find_gpu(const oar_cuda_driver *cuda, int ordinal, CUdevice *device,
                             int *architecture) {
  int major, minor;
  OAR_TRY(DRIVER(cuda, cuDeviceGet, device, ordinal));
  OAR_TRY(DRIVER(cuda, cuDeviceGetAttribute, &major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                 *device));
  OAR_TRY(DRIVER(cuda, cuDeviceGetAttribute, &minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
                 *device));
  *architecture = 10 * major + minor;
  return NULL;
}

// Checks that NVRTC and cuBLAS can be loaded for the newest GPU. Asking for the oldest would let a
// card that only drives the display hide the others.
static oar_error *require_toolkit(const oar_cuda_driver *cuda, int count) {
  int newest = 0;
  for (int ordinal = 0; ordinal < count; ordinal++) {
    CUdevice device;
    int architecture = 0;
    OAR_TRY(oar_cuda_find_gpu(cuda, ordinal, &device, &architecture));
    if (architecture > newest) newest = architecture;
  }
  const oar_nvrtc *nvrtc;
  const oar_cublas *cublas;
  return oar_cuda_load_toolkit(newest, &nvrtc, &cublas);
}

static oar_error *list_gpu(const oar_cuda_driver *cuda, int ordinal, oar_text *out) {
  CUdevice device;
  int architecture = 0;
  char name[256];
  size_t bytes;
  OAR_TRY(oar_cuda_find_gpu(cuda, ordinal, &device, &architecture));
  OAR_TRY(DRIVER(cuda, cuDeviceGetName, name, sizeof name, device));
  OAR_TRY(DRIVER(cuda, cuDeviceTotalMem, &bytes, device));
  oar_text_printf(out, "cuda:%-4d%s, sm_%d, %zu MiB\n", ordinal, name, architecture, bytes >> 20);
  return NULL;
}

static oar_error *list_gpus(oar_text *out) {
  const oar_cuda_driver *cuda;
  int count = 0;
  OAR_TRY(oar_cuda_start_driver(&cuda, &count));
  OAR_TRY(require_toolkit(cuda, count));
  for (int ordinal = 0; ordinal < count; ordinal++) OAR_TRY(list_gpu(cuda, ordinal, out));
  return NULL;
}

void oar_cuda_list(oar_text *out) {
  oar_error *error = list_gpus(out);
  if (error) oar_text_printf(out, "cuda     unavailable: %s\n", oar_error_message(error));
  oar_error_free(error);
}
