// The kinds of device, by the names that users give them.
#ifndef OARLOCK_EXECUTOR_DEVICE_LIST_H_
#define OARLOCK_EXECUTOR_DEVICE_LIST_H_

#include "executor/device.h"

enum { OAR_MAX_REPLICAS = 64 };  // In one process.

typedef struct {
  const oar_device_kind *kind;
  int count;  // 0 if the user named only a kind that has ordinals.
  int ordinals[OAR_MAX_REPLICAS];
} oar_device_list;

// `devices` is as in oar_executor_options. This needs no hardware.
oar_error *oar_parse_devices(const char *devices, oar_device_list *list);

// Turns a kind alone into all its devices or, in a communicator of processes, into this one's.
oar_error *oar_complete_devices(oar_device_list *list, const oar_communicator *processes);

#endif  // OARLOCK_EXECUTOR_DEVICE_LIST_H_
