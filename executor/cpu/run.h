// Runs one step of an executable on the CPU.
#ifndef OARLOCK_EXECUTOR_CPU_RUN_H_
#define OARLOCK_EXECUTOR_CPU_RUN_H_

#include "executor/cpu/executable.h"
#include "executor/device.h"

// Runs a step as oar_device_kind's `run` specifies. The calling thread works as thread 0 of the
// device's pool, and has its floating-point environment back when this returns.
oar_error *oar_cpu_run(oar_cpu_executable *executable, oar_execution *execution);

#endif  // OARLOCK_EXECUTOR_CPU_RUN_H_
