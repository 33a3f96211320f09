// The devices that a process runs on, from the text that the user gives, such as "cuda:0,cuda:1".
#ifndef OARLOCK_EXECUTOR_DEVICE_LIST_H_
#define OARLOCK_EXECUTOR_DEVICE_LIST_H_

#include "executor/device.h"

enum { OAR_MAX_REPLICAS = 64 };  // The limit for one process.

// Devices of one kind. Each will run one replica.
typedef struct {
  const oar_device_kind *kind;
  int count;  // The number of devices, or 0 if the user named a kind without its ordinals.
  int ordinals[OAR_MAX_REPLICAS];
} oar_device_list;

// Parses the `devices` of oar_executor_options. NULL means the default kind. It needs no hardware.
oar_error *oar_parse_devices(const char *devices, oar_device_list *list);

// Chooses the devices if the user named only their kind: all visible ones or, for one of several
// processes, that process's own. `processes` is NULL if the run has one process.
oar_error *oar_complete_devices(oar_device_list *list, const oar_communicator *processes);

#endif  // OARLOCK_EXECUTOR_DEVICE_LIST_H_
