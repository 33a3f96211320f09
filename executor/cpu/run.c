// Runs a step's waves in order. A wave is one fork and join of the thread pool over the tasks of
// all its jobs, or else one all-reduce.
//
// Threads record faults separately, and the records are merged after each wave. No wave runs after
// one that had a fault. The schedule puts every write to state after every kernel that can fail, so
// a failed step changes nothing.
#include "executor/cpu/run.h"

#include <string.h>

#include "base/clock.h"
#include "executor/cpu/fp_environment.h"
#include "executor/cpu/kernels/fault.h"

// Memory that is filled with this byte holds NaN in every floating type.
enum { POISON = 0xff };

// ---- Tasks --------------------------------------------------------------------------------------

// Finds by binary search the index of the job that a task of the wave belongs to.
static size_t job_of_task(const oar_cpu_wave *wave, int64_t task) {
  size_t job = 0;
  for (size_t span = wave->job_count; span > 1; span -= span / 2) {
    if (wave->first_tasks[job + span / 2] <= task) job += span / 2;
  }
  return job;
}

// The pool deals a wave's tasks to its threads round-robin. This permutes a job's tasks so that
// each thread gets a contiguous range of them instead. The same rows then stay in the same core's
// cache from kernel to kernel. The tasks that do not divide evenly keep their numbers.
static int64_t task_for_affinity(const oar_cpu_job *job, int64_t in_job, int64_t in_wave,
                                 int threads) {
  int64_t per_thread = job->task_count / threads;
  if (in_job >= per_thread * threads) return in_job;
  int64_t owner = in_wave % threads;
  return owner * per_thread + in_job / threads;
}

static bool predicate_holds(const oar_cpu_executable *executable, const oar_cpu_job *job) {
  for (const oar_predicate *term = job->kernel->predicate; term; term = term->next) {
    bool value = executable->addresses[term->buffer->id][term->offset] != 0;
    if (value != term->truth) return false;
  }
  return true;
}

// Runs task number `in_wave` of the current wave. This is an oar_thread_pool_task.
static void run_task(void *context, int64_t in_wave, int thread) {
  const oar_cpu_executable *executable = context;
  const oar_cpu_device *device = executable->device;
  const oar_cpu_wave *wave = executable->current_wave;
  size_t job_index = job_of_task(wave, in_wave);
  const oar_cpu_job *job = &wave->jobs[job_index];
  if (!predicate_holds(executable, job)) return;

  int64_t in_job = in_wave - wave->first_tasks[job_index];
  int64_t task = task_for_affinity(job, in_job, in_wave, oar_thread_pool_size(device->pool));
  const oar_task_memory memory = {
      .addresses = executable->addresses,
      .scratch = device->scratch.data + (size_t)thread * device->scratch_per_thread,
      .fault = &device->faults[thread]};
  if (thread != 0) oar_enter_step_fp_environment();  // Thread 0 did so when the step began.
  if (device->poison) memset(memory.scratch, POISON, job->scratch_bytes);
  job->run(job, task, &memory);
}

// ---- Waves --------------------------------------------------------------------------------------

// Moves the earliest of the threads' faults to `fault`, and clears their records.
static void collect_faults(oar_cpu_device *device, int threads, oar_fault *fault) {
  for (int thread = threads - 1; thread >= 0; thread--) {
    if (!device->faults[thread].op) continue;
    oar_keep_earliest_fault(fault, &device->faults[thread]);
    device->faults[thread] = (oar_fault){0};
  }
}

static void run_wave(oar_cpu_executable *executable, const oar_cpu_wave *wave,
                     oar_fp_environment host_environment, oar_fault *fault) {
  oar_cpu_device *device = executable->device;
  executable->current_wave = wave;
  // A host call has its wave to itself. It runs on the calling thread, in the host's environment.
  bool calls_host = wave->jobs[0].kernel->kind == OAR_KERNEL_HOST_CALL;
  if (calls_host) oar_restore_fp_environment(host_environment);
  // If the job with the longest tasks is to be skipped, the pool is not woken for the others.
  if (wave->is_parallel && predicate_holds(executable, &wave->jobs[0])) {
    oar_thread_pool_run(device->pool, run_task, executable, wave->task_count);
  } else {
    for (int64_t task = 0; task < wave->task_count; task++) run_task(executable, task, 0);
  }
  if (calls_host) oar_enter_step_fp_environment();
  collect_faults(device, wave->is_parallel ? oar_thread_pool_size(device->pool) : 1, fault);
}

// Sums a bucket over the replicas. Its last element counts the replicas that have had a fault.
static oar_error *run_all_reduce(const oar_cpu_executable *executable, const oar_kernel *kernel,
                                 oar_fault *fault) {
  oar_communicator *communicator = executable->device->communicator;
  const oar_buffer *bucket = kernel->all_reduce.bucket;
  oar_dtype dtype = oar_buffer_dtype(bucket);
  void *data = executable->addresses[bucket->id];
  int64_t count = (int64_t)(bucket->bytes / oar_dtype_size(dtype));

  oar_store_int(dtype, data, count - 1, fault->op ? 1 : 0);
  OAR_TRY(communicator->all_reduce(communicator, data, count, dtype));
  if (!fault->op && oar_load_int(dtype, data, count - 1) != 0) fault->op = kernel->op;

  bool is_about_to_commit = kernel == executable->last_all_reduce && !fault->op;
  if (!is_about_to_commit || !communicator->commit_barrier) return NULL;
  return communicator->commit_barrier(communicator);
}

// After a fault, all that is left to do is to tell the other replicas, at the next all-reduce.
static oar_error *run_waves(oar_cpu_executable *executable, oar_execution *execution,
                            oar_fp_environment host_environment) {
  for (size_t i = 0; i < executable->plan->schedule.waves.count; i++) {
    double start = execution->seconds ? oar_seconds() : 0;
    const oar_cpu_wave *wave = &executable->waves[i];
    const oar_kernel *first = wave->jobs[0].kernel;
    if (first->kind == OAR_KERNEL_ALL_REDUCE) {  // An all-reduce has its wave to itself.
      OAR_TRY(run_all_reduce(executable, first, &execution->fault));
      if (execution->fault.op) return NULL;
    } else if (!execution->fault.op) {
      run_wave(executable, wave, host_environment, &execution->fault);
    }
    if (execution->seconds) execution->seconds[i] += oar_seconds() - start;
  }
  return NULL;
}

// ---- The step -----------------------------------------------------------------------------------

// Feeds are read where the caller has them. An empty feed may be NULL, so the arena stands in.
static const void *address_of(const oar_cpu_executable *executable, const oar_buffer *buffer,
                              const oar_feed *feeds) {
  const oar_cpu_device *device = executable->device;
  if (buffer->storage)
    return executable->addresses[buffer->storage->id] + buffer->offset_in_storage;
  switch (buffer->role) {
    case OAR_BUFFER_TEMPORARY: return device->arena.data + buffer->offset;
    case OAR_BUFFER_FEED: return buffer->bytes ? feeds[buffer->feed].data : device->arena.data;
    case OAR_BUFFER_STATE: return buffer->state;
    case OAR_BUFFER_CONSTANT: return oar_known_data(buffer->value);
  }
  return NULL;
}

oar_error *oar_cpu_run(oar_cpu_executable *executable, oar_execution *execution) {
  const oar_cpu_device *device = executable->device;
  const oar_schedule *schedule = &executable->plan->schedule;
  OAR_EACH (buffer, schedule->buffers) {
    executable->addresses[(*buffer)->id] =
        (char *)address_of(executable, *buffer, execution->feeds);
  }
  if (device->poison) memset(device->arena.data, POISON, schedule->arena_bytes);

  oar_fp_environment host_environment = oar_enter_step_fp_environment();
  oar_error *error = run_waves(executable, execution, host_environment);
  oar_restore_fp_environment(host_environment);

  for (size_t i = 0; i < schedule->results.count; i++) {
    execution->results[i] = executable->addresses[schedule->results.items[i]->id];
  }
  return error;
}
