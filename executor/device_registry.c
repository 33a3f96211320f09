// The table of devices. Outside a device's own folder, only this file names a kind of device.
//
// To add a device, define its oar_device_kind in a folder of its own, add an entry here, and add
// the folder's library to this file's dependencies in BUILD.
#include "executor/device_registry.h"

#include "base/arena.h"
#include "executor/cpu/cpu.h"
#include "executor/gpu/cuda/device.h"

static const oar_device_entry entries[] = {
    {.kind = &oar_cpu, .is_default = true},
    {.kind = &oar_cuda},
};

oar_device_entries oar_device_registry(void) {
  return (oar_device_entries){.items = entries, .count = OAR_COUNT(entries)};
}
