// The kinds of device, by the names that users give them.
#ifndef OARLOCK_EXECUTOR_DEVICES_H_
#define OARLOCK_EXECUTOR_DEVICES_H_

#include "executor/device.h"

// `devices` is as in oar_executor_options.
oar_error *oar_parse_devices(const char *devices, const oar_device_kind **kind, int *ordinal);

#endif  // OARLOCK_EXECUTOR_DEVICES_H_
