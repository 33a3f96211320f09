// The CPU as a kind of device (executor/device.h). This is the only header that others include.
//
// From the top down, the folder holds:
//
//   cpu.c            the table of functions that the executor calls
//   device.c         an open device: its thread pool, its arena and its scratch memory
//   executable.c     prepares a plan, by making a job of each kernel (dispatch.c)
//   run.c            runs a step, wave by wave, on the thread pool
//   kernels/         for each kind of kernel, how it is cut into tasks and what a task does
//   jit/             compiles elementwise code to machine code
//   microkernels/    the vectorised inner loops, compiled once for each instruction set
#ifndef OARLOCK_EXECUTOR_CPU_CPU_H_
#define OARLOCK_EXECUTOR_CPU_CPU_H_

#include "executor/device.h"

extern const oar_device_kind oar_cpu;

#endif  // OARLOCK_EXECUTOR_CPU_CPU_H_
