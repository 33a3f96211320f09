#include "executor/devices.h"

#include "executor/cpu/cpu.h"

oar_error *oar_parse_devices(const char *devices, const oar_device_kind **kind, int *ordinal) {
  *kind = &oar_cpu;
  *ordinal = 0;
  if (!devices || strcmp(devices, oar_cpu.name) == 0) return NULL;
  if (strchr(devices, ',')) {
    return oar_errorf(OAR_ERROR_ARGUMENT, "devices \"%s\": a run uses one device", devices);
  }
  return oar_errorf(OAR_ERROR_ARGUMENT, "unknown device \"%s\": use \"cpu\"", devices);
}
