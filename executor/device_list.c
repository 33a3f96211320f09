#include "executor/device_list.h"

#include <stdlib.h>

#include "executor/cpu/cpu.h"
#include "executor/gpu/cuda/device.h"

static oar_error *add_device(oar_device_list *list, const char *name, size_t length) {
  static const char gpu[] = "cuda:";
  size_t prefix = strlen(gpu);
  bool is_cpu = length == strlen(oar_cpu.name) && strncmp(name, oar_cpu.name, length) == 0;
  bool is_gpu = length > prefix && length < prefix + 10 && strncmp(name, gpu, prefix) == 0 &&
                strspn(name + prefix, "0123456789") == length - prefix;
  if (!is_cpu && !is_gpu) {
    return oar_errorf(OAR_ERROR_ARGUMENT,
                      "unknown device \"%.*s\": use \"cpu\", or \"cuda:0\" and so on", (int)length,
                      name);
  }
  const oar_device_kind *kind = is_cpu ? &oar_cpu : &oar_cuda;
  if (list->count && list->kind != kind) {
    return oar_errorf(OAR_ERROR_ARGUMENT, "a run's devices are all CPUs or all GPUs");
  }
  if (list->count == OAR_MAX_REPLICAS) {
    return oar_errorf(OAR_ERROR_ARGUMENT, "a process has at most %d devices", OAR_MAX_REPLICAS);
  }
  int ordinal = is_gpu ? (int)strtol(name + prefix, NULL, 10) : 0;
  for (int i = 0; is_gpu && i < list->count; i++) {
    if (list->ordinals[i] != ordinal) continue;
    return oar_errorf(OAR_ERROR_ARGUMENT, "cuda:%d is listed twice", ordinal);
  }
  list->kind = kind;
  list->ordinals[list->count++] = ordinal;
  return NULL;
}

oar_error *oar_parse_devices(const char *devices, oar_device_list *list) {
  *list = (oar_device_list){&oar_cuda};
  if (!devices) devices = oar_cpu.name;
  if (strcmp(devices, oar_cuda.name) == 0) return NULL;
  for (const char *next = devices;; next++) {
    next += strspn(next, " ");
    size_t length = strcspn(next, ",");
    OAR_TRY(add_device(list, next, length));
    next += length;
    if (!*next) return NULL;
  }
}

oar_error *oar_complete_devices(oar_device_list *list, const oar_communicator *processes) {
  if (processes && list->count > 1) {
    return oar_errorf(OAR_ERROR_ARGUMENT, "each of several processes takes one device, not %d",
                      list->count);
  }
  if (list->count) return NULL;
  int visible = 0;
  OAR_TRY(list->kind->count(&visible));
  list->count = processes ? 1 : (int)oar_min(visible, OAR_MAX_REPLICAS);
  for (int i = 0; i < list->count; i++) list->ordinals[i] = i;
  // A launcher may show each process only its own device.
  if (!processes || visible == 1) return NULL;
  list->ordinals[0] = processes->local_rank;
  if (processes->local_size <= visible) return NULL;
  return oar_errorf(OAR_ERROR_DEVICE, "%d processes on this machine, but only %d GPUs",
                    processes->local_size, visible);
}

oar_error *oar_devices_describe(char **text) {
  oar_text out = {0};
  oar_cpu_list(&out);
  oar_cuda_list(&out);
  return oar_text_finish(&out, text);
}
