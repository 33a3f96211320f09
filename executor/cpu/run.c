// Runs a step's waves in order. A wave is one fork and join of the thread pool over the tasks of
// all its jobs, or else one all-reduce, or one loop. A loop moves its buffers by changing their
// entries in the table of addresses, and then runs its own waves in the same way. If it is
// cut into slices (loop_slicing.h), the whole loop is one fork and join instead.
//
// Threads record faults separately, and the records are merged after each wave. No wave runs after
// one that had a fault. The schedule puts every write to state after every kernel that can fail,
// except the early writes, which are undone. So a failed step changes nothing.
#include "executor/cpu/run.h"

#include <string.h>

#include "base/clock.h"
#include "executor/cpu/fp_environment.h"
#include "executor/cpu/kernels/fault.h"
#include "executor/cpu/kernels/indexing.h"

// Memory that is filled with this byte holds NaN in every floating type.
enum { POISON = 0xff };

typedef struct {
  oar_cpu_executable *executable;
  oar_execution *execution;
  oar_fp_environment host_environment;
  bool is_abandoned;  // An all-reduce has told all the replicas that the step has failed.
  size_t waves_run;   // One more than the index of the last wave whose jobs have run.
} step;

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

static oar_task_memory memory_of_thread(const oar_cpu_executable *executable, int thread) {
  const oar_cpu_device *device = executable->device;
  return (oar_task_memory){
      .addresses = executable->addresses,
      .scratch = device->scratch.data + (size_t)thread * device->scratch_per_thread,
      .shared = device->arena.data,
      .fault = &device->faults[thread]};
}

static void run_one(const oar_cpu_executable *executable, const oar_cpu_job *job, int64_t task,
                    const oar_task_memory *memory) {
  if (executable->device->poison) memset(memory->scratch, POISON, job->scratch_bytes);
  job->run(job, task, memory);
}

// Runs task number `in_wave` of the current wave. This is an oar_thread_pool_task.
static void run_task(void *context, int64_t in_wave, int thread) {
  const oar_cpu_executable *executable = context;
  const oar_cpu_device *device = executable->device;
  const oar_cpu_wave *wave = executable->current_wave;
  size_t job_index = job_of_task(wave, in_wave);
  const oar_cpu_job *job = &wave->jobs[job_index];

  int64_t in_job = in_wave - wave->first_tasks[job_index];
  int64_t task = task_for_affinity(job, in_job, in_wave, oar_thread_pool_size(device->pool));
  const oar_task_memory memory = memory_of_thread(executable, thread);
  if (thread != 0) oar_enter_step_fp_environment();  // Thread 0 did so when the step began.
  run_one(executable, job, task, &memory);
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

// Most waves of a loop's body run here, so this does as little as it can between two tasks.
static void run_on_this_thread(const oar_cpu_executable *executable, const oar_cpu_wave *wave) {
  const oar_task_memory memory = memory_of_thread(executable, 0);
  for (const oar_cpu_job *job = wave->jobs; job < wave->jobs + wave->job_count; job++) {
    for (int64_t task = 0; task < job->task_count; task++) run_one(executable, job, task, &memory);
  }
}

static void run_jobs(const step *s, const oar_cpu_wave *wave) {
  oar_cpu_executable *executable = s->executable;
  oar_cpu_device *device = executable->device;
  // A host call has its wave to itself. It runs on the calling thread, in the host's environment.
  bool calls_host = wave->jobs[0].kernel->kind == OAR_KERNEL_HOST_CALL;
  if (calls_host) oar_restore_fp_environment(s->host_environment);
  if (wave->is_parallel) {
    executable->current_wave = wave;
    oar_thread_pool_run(device->pool, run_task, executable, wave->task_count);
  } else {
    run_on_this_thread(executable, wave);
  }
  if (calls_host) oar_enter_step_fp_environment();
  int threads = wave->is_parallel ? oar_thread_pool_size(device->pool) : 1;
  collect_faults(device, threads, &s->execution->fault);
}

// Sums a bucket over the replicas. Its last element counts the replicas that have had a fault.
static oar_error *run_all_reduce(step *s, const oar_kernel *kernel) {
  const oar_cpu_executable *executable = s->executable;
  oar_fault *fault = &s->execution->fault;
  oar_communicator *communicator = executable->device->communicator;
  const oar_buffer *bucket = kernel->all_reduce.bucket;
  oar_dtype dtype = oar_buffer_dtype(bucket);
  void *data = executable->addresses[bucket->id];
  int64_t count = (int64_t)(bucket->bytes / oar_dtype_size(dtype));

  oar_store_int(dtype, data, count - 1, fault->op ? 1 : 0);
  OAR_TRY(communicator->all_reduce(communicator, data, count, dtype));
  if (!fault->op && oar_load_int(dtype, data, count - 1) != 0) fault->op = kernel->op;
  s->is_abandoned = fault->op != NULL;
  return NULL;
}

// ---- Loops --------------------------------------------------------------------------------------

static char *address_of_alias(char *const *addresses, const oar_buffer *alias,
                              oar_iteration iteration) {
  return addresses[oar_storage_in(alias, iteration)->id] + oar_offset_in(alias, iteration);
}

// A count that comes from unspecified rows may be anything, so it is clamped.
static int64_t iteration_count(char *const *addresses, const oar_loop_kernel *loop) {
  if (!loop->count) return loop->length;
  return oar_max(0, oar_min(oar_load_int(OAR_INT64, addresses[loop->count->id], 0), loop->length));
}

static void move_buffers(char **addresses, const oar_loop_kernel *loop, oar_iteration iteration) {
  OAR_EACH (alias, loop->moving) {
    addresses[(*alias)->id] = address_of_alias(addresses, *alias, iteration);
  }
}

static void run_prologue(const step *s, const oar_cpu_loop *loop) {
  if (loop->prologue.job_count) run_jobs(s, &loop->prologue);
}

typedef struct {
  const step *s;
  const oar_cpu_wave *wave;
  int64_t iterations;
} sliced_run;

// Takes one slice through all of a loop's iterations, with the thread's own table of addresses. No
// kernel of such a loop can fail. This is an oar_thread_pool_task.
static void run_slice(void *context, int64_t slice, int thread) {
  const sliced_run *run = context;
  const oar_cpu_executable *executable = run->s->executable;
  const oar_loop_kernel *loop = &run->wave->jobs[0].kernel->loop;
  const oar_cpu_wave *body = run->wave->loop->body;
  size_t buffers = executable->plan->schedule.buffers.count;
  char **addresses = executable->slice_addresses + (size_t)thread * buffers;
  memcpy(addresses, executable->addresses, buffers * sizeof *addresses);
  oar_task_memory memory = memory_of_thread(executable, thread);
  memory.addresses = addresses;
  OAR_EACH (local, run->wave->loop->locals) {
    addresses[local->buffer->id] = memory.shared + local->shared_offset;
  }
  if (thread != 0) oar_enter_step_fp_environment();

  double *seconds = thread == 0 ? run->s->execution->seconds : NULL;
  for (int64_t number = 0; number < run->iterations; number++) {
    move_buffers(addresses, loop, oar_iteration_of(loop, run->iterations, number));
    for (const oar_cpu_wave *wave = body; wave < body + loop->waves.count; wave++) {
      double start = seconds ? oar_seconds() : 0;
      for (size_t i = 0; i < wave->job_count; i++)
        run_one(executable, &wave->jobs[i], slice, &memory);
      if (seconds) seconds[wave->scheduled->index] += oar_seconds() - start;
    }
  }
}

static oar_error *run_waves(step *s, const oar_cpu_wave *waves, size_t count);

static oar_error *run_loop(step *s, const oar_cpu_wave *wave) {
  const oar_loop_kernel *loop = &wave->jobs[0].kernel->loop;
  char **addresses = s->executable->addresses;
  int64_t count = iteration_count(addresses, loop), number = 0;
  if (wave->loop->slices.count && count > 0) {
    run_prologue(s, wave->loop);
    sliced_run run = {.s = s, .wave = wave, .iterations = count};
    oar_thread_pool_run(s->executable->device->pool, run_slice, &run, wave->loop->slices.count);
    number = count;
  }
  for (; number < count; number++) {
    const oar_iteration iteration = oar_iteration_of(loop, count, number);
    move_buffers(addresses, loop, iteration);
    if (loop->stops_early && !*addresses[loop->carries.items[0].current->id]) break;
    if (number == 0) run_prologue(s, wave->loop);
    OAR_TRY(run_waves(s, wave->loop->body, loop->waves.count));
    if (!s->execution->fault.op) continue;
    s->execution->fault.iteration = iteration.position;  // The outermost loop sets this last.
    return NULL;
  }
  if (s->execution->iterations) s->execution->iterations[wave->scheduled->index] += number;
  if (number % 2 == 0) return NULL;
  OAR_EACH (carry, loop->carries) {
    if (!carry->spare) continue;
    memcpy(addresses[carry->last->id], addresses[carry->spare->id], carry->last->bytes);
  }
  return NULL;
}

// ---- Lists of waves -----------------------------------------------------------------------------

// Replicas that can be lost vote once all has gone well, before any of them writes state.
static oar_error *vote(const step *s) {
  oar_communicator *communicator = s->executable->device->communicator;
  if (s->execution->fault.op || !communicator->commit_barrier) return NULL;
  return communicator->commit_barrier(communicator);
}

// After a fault, all that is left to do is to tell the other replicas, at the next all-reduce.
static oar_error *run_waves(step *s, const oar_cpu_wave *waves, size_t count) {
  oar_execution *execution = s->execution;
  for (const oar_cpu_wave *wave = waves; wave < waves + count && !s->is_abandoned; wave++) {
    // An all-reduce and a loop have their waves to themselves.
    const oar_kernel *first = wave->jobs[0].kernel;
    if (execution->fault.op && first->kind != OAR_KERNEL_ALL_REDUCE) continue;
    bool is_timed = execution->seconds && first->kind != OAR_KERNEL_LOOP;
    double start = is_timed ? oar_seconds() : 0;
    if (first->kind == OAR_KERNEL_ALL_REDUCE) {
      OAR_TRY(run_all_reduce(s, first));
    } else if (first->kind == OAR_KERNEL_LOOP) {
      OAR_TRY(run_loop(s, wave));
    } else {
      run_jobs(s, wave);
      s->waves_run = wave->scheduled->index + 1;
    }
    if (first == s->executable->last_all_reduce) OAR_TRY(vote(s));
    if (is_timed) execution->seconds[wave->scheduled->index] += oar_seconds() - start;
  }
  return NULL;
}

// ---- The step -----------------------------------------------------------------------------------

// Feeds are read where the caller has them. An empty feed may be NULL, so the arena stands in.
static const void *address_of(const oar_cpu_executable *executable, const oar_buffer *buffer,
                              const oar_feed *feeds) {
  const oar_cpu_device *device = executable->device;
  if (buffer->storage) return address_of_alias(executable->addresses, buffer, (oar_iteration){0});
  switch (buffer->role) {
    case OAR_BUFFER_TEMPORARY: return device->arena.data + buffer->offset;
    case OAR_BUFFER_FEED: return buffer->bytes ? feeds[buffer->feed].data : device->arena.data;
    case OAR_BUFFER_STATE: return buffer->state;
    case OAR_BUFFER_CONSTANT: return oar_known_data(buffer->value);
  }
  return NULL;
}

static void undo_early_writes(const step *s) {
  const oar_schedule *schedule = &s->executable->plan->schedule;
  for (size_t i = schedule->early_writes.count; i-- > 0;) {
    const oar_indexing_kernel *write = &schedule->early_writes.items[i]->indexing;
    bool has_run = write->result->first_wave < s->waves_run;
    if (has_run) oar_cpu_undo_scatter(write, s->executable->addresses);
  }
}

oar_error *oar_cpu_run(oar_cpu_executable *executable, oar_execution *execution) {
  const oar_cpu_device *device = executable->device;
  const oar_schedule *schedule = &executable->plan->schedule;
  OAR_EACH (buffer, schedule->buffers) {
    executable->addresses[(*buffer)->id] =
        (char *)address_of(executable, *buffer, execution->feeds);
  }
  if (device->poison) memset(device->arena.data, POISON, executable->arena_bytes);

  step s = {.executable = executable,
            .execution = execution,
            .host_environment = oar_enter_step_fp_environment()};
  oar_error *error = run_waves(&s, executable->waves, schedule->waves.count);
  if (error || execution->fault.op) undo_early_writes(&s);
  oar_restore_fp_environment(s.host_environment);

  for (size_t i = 0; i < schedule->results.count; i++) {
    execution->results[i] = executable->addresses[schedule->results.items[i]->id];
  }
  return error;
}
