// The CPU as a device.
#ifndef OARLOCK_EXECUTOR_CPU_CPU_H_
#define OARLOCK_EXECUTOR_CPU_CPU_H_

#include "executor/device.h"

extern const oar_device_kind oar_cpu;

#endif  // OARLOCK_EXECUTOR_CPU_CPU_H_
