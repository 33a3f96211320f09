#include "executor/devices.h"

#include <stdlib.h>

#include "executor/cpu/cpu.h"
#include "executor/cuda/device.h"

static bool is_ordinal(const char *text) {
  size_t digits = strspn(text, "0123456789");
  return digits && digits < 10 && !text[digits];
}

oar_error *oar_parse_devices(const char *devices, const oar_device_kind **kind, int *ordinal) {
  static const char gpu[] = "cuda:";
  *kind = &oar_cpu;
  *ordinal = OAR_EVERY_DEVICE;
  if (!devices || strcmp(devices, oar_cpu.name) == 0) return NULL;
  if (strchr(devices, ',')) {
    return oar_errorf(OAR_ERROR_ARGUMENT, "devices \"%s\": a run uses one device", devices);
  }
  *kind = &oar_cuda;
  if (strcmp(devices, oar_cuda.name) == 0) return NULL;
  if (strncmp(devices, gpu, strlen(gpu)) != 0 || !is_ordinal(devices + strlen(gpu))) {
    return oar_errorf(OAR_ERROR_ARGUMENT,
                      "unknown device \"%s\": use \"cpu\", or \"cuda:0\" and so on", devices);
  }
  *ordinal = (int)strtol(devices + strlen(gpu), NULL, 10);
  return NULL;
}

oar_error *oar_devices_describe(char **text) {
  oar_text out = {0};
  oar_cpu_list(&out);
  oar_cuda_list(&out);
  return oar_text_finish(&out, text);
}
