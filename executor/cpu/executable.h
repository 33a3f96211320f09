// A plan that is ready to run on the CPU: each kernel of each wave has become a job.
#ifndef OARLOCK_EXECUTOR_CPU_EXECUTABLE_H_
#define OARLOCK_EXECUTOR_CPU_EXECUTABLE_H_

#include "base/arena.h"
#include "executor/cpu/device.h"
#include "executor/cpu/kernels/job.h"
#include "executor/cpu/loop_slicing.h"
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
  struct oar_cpu_loop *loop;  // NULL unless the wave's kernel is a loop.
} oar_cpu_wave;

// A temporary of a sliced loop's body, which lies in shared memory.
typedef struct {
  const oar_buffer *buffer;
  size_t shared_offset;
} oar_cpu_local;

typedef struct oar_cpu_loop {
  oar_cpu_wave prologue;  // The prologues of the body's jobs. It may have no jobs.
  oar_cpu_wave *body;     // One for each wave of the loop's body.

  // If there are slices, each job of the body has one task for each.
  oar_loop_slices slices;
  OAR_LIST(oar_cpu_local) locals;
} oar_cpu_loop;

typedef struct {
  oar_arena allocations;  // Owns the arrays below, and all that the jobs point to.
  const oar_plan *plan;
  oar_cpu_device *device;
  oar_cpu_wave *waves;                // One for each wave of the plan's schedule.
  const oar_kernel *last_all_reduce;  // NULL if the plan has no all-reduce.
  size_t arena_bytes;  // The schedule's temporaries, and after those the jobs' shared memory.
  // If any loop is sliced, room for a table of addresses for each thread.
  char **slice_addresses;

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
