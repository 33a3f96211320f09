// A plan that is ready to run on the CPU: each kernel of each wave has become a job.
#ifndef OARLOCK_EXECUTOR_CPU_EXECUTABLE_H_
#define OARLOCK_EXECUTOR_CPU_EXECUTABLE_H_

#include "base/arena.h"
#include "executor/cpu/device.h"
#include "executor/cpu/kernels/job.h"
#include "executor/plan.h"

// The jobs of one wave. Their tasks are independent of each other, and are numbered through all the
// jobs, so that the thread pool runs them with one fork and join.
typedef struct oar_cpu_wave {
  const oar_wave *scheduled;
  oar_cpu_job *jobs;
  int64_t *first_tasks;  // For each job, the number of its first task.
  size_t job_count;
  int64_t task_count;
  bool is_parallel;           // Whether the wave is worth waking the other threads for.
  struct oar_cpu_wave *body;  // For a loop, one for each wave of its body.
} oar_cpu_wave;

typedef struct {
  oar_arena allocations;  // Owns the arrays below, and all that the jobs point to.
  const oar_plan *plan;
  oar_cpu_device *device;
  oar_cpu_wave *waves;                // One for each wave of the plan's schedule.
  const oar_kernel *last_all_reduce;  // NULL if the plan has no all-reduce.

  // These two are valid while a step runs.
  char **addresses;  // The address of each buffer, by its id.
  const oar_cpu_wave *current_wave;
} oar_cpu_executable;

// Prepares `plan`, and reserves on the device all that running it needs. The plan and the device
// must outlive the executable. `*executable` is set only on success.
oar_error *oar_cpu_executable_create(oar_cpu_device *device, const oar_plan *plan,
                                     oar_cpu_executable **executable);

void oar_cpu_executable_free(oar_cpu_executable *executable);

#endif  // OARLOCK_EXECUTOR_CPU_EXECUTABLE_H_
