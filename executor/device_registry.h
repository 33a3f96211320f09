// The registry of devices: the kinds of device that this library has.
#ifndef OARLOCK_EXECUTOR_DEVICE_REGISTRY_H_
#define OARLOCK_EXECUTOR_DEVICE_REGISTRY_H_

#include "executor/device.h"

typedef struct {
  const oar_device_kind *kind;
  bool is_default;  // Whether it is used when the user names no device. One entry sets this.
} oar_device_entry;

typedef struct {
  const oar_device_entry *items;
  size_t count;
} oar_device_entries;

// Returns the registry's entries, which are static. Listings and messages show them in this order.
oar_device_entries oar_device_registry(void);

#endif  // OARLOCK_EXECUTOR_DEVICE_REGISTRY_H_
