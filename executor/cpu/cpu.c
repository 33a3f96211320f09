#include "executor/cpu/cpu.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "base/cpu_count.h"
#include "base/thread_pool.h"
#include "executor/cpu/instruction_set.h"
#include "executor/cpu/kernels/blas.h"
#include "executor/cpu/kernels/job.h"
#include "passes/print/kernel_listing.h"

enum {
  SHORTEST_SHARED_WAVE = 24000,  // In cycles. Less is done sooner than it is handed out.
  PAGE = 4096,
  HUGE_PAGE = 2 << 20,
};

typedef struct {
  char *data;
  size_t bytes;
} block;

// The arena and the scratch memory serve all executables, and only grow.
typedef struct {
  const oar_microkernels *loops;
  oar_thread_pool *pool;
  oar_communicator *communicator;
  oar_fault *faults;  // For each thread.
  block arena, scratch;
  size_t scratch_per_thread;
  bool poison, has_blas;
} cpu;

typedef struct {
  oar_cpu_job *jobs;
  int64_t *first_tasks;  // Of each job, among the wave's.
  size_t job_count;
  int64_t task_count;
  bool is_shared;
} wave;

typedef struct {
  oar_arena arena;
  const oar_plan *plan;
  cpu *device;
  wave *waves;
  const wave *current;
  char **addresses;  // Of the buffers, by id.
  const oar_kernel *last_all_reduce;
} executable;

static oar_target target(bool optimize) {
  const oar_microkernels *loops = oar_target_microkernels();
  return (oar_target){
      .architecture = loops->name,
      .simd_width = loops->simd_width,
      .optimize = optimize,
      .runs_reference_kernels = !optimize,
      // A task keeps a reduced row, or a matmul's block of whole rows or columns, in its cache.
      .fusion = {.matmul_epilogues = true,
                 .max_epilogue_reduction = 1024,
                 .max_reduced_row = 16384},
      .skips_kernels = optimize,
      .max_weight_gradient_parts = 16,
  };
}

static oar_error *describe(const oar_plan *plan, oar_text *out) {
  size_t count = 0;
  OAR_EACH (item, plan->schedule.waves) {
    oar_text_printf(out, "wave %td\n", item - plan->schedule.waves.items + 1);
    for (size_t i = 0; i < item->count; i++) oar_print_kernel(&item->kernels[i], out);
    count += item->count;
  }
  oar_text_printf(
      out, "%zu kernels in %zu waves, over an arena of %zu bytes, of which at most %zu are live\n",
      count, plan->schedule.waves.count, plan->schedule.arena_bytes, plan->schedule.live_bytes);
  return NULL;
}

static void list(oar_text *out) {
  int count = oar_usable_cpus();
  oar_text_printf(out, "cpu      %d thread%s\n", count, count == 1 ? "" : "s");
}

static void close_cpu(oar_device *device) {
  cpu *self = (cpu *)device;
  oar_thread_pool_free(self->pool);
  free(self->faults);
  free(self->arena.data);
  free(self->scratch.data);
  free(self);
}

// Replicas on one machine share its CPUs, unless a launcher has bound each to its own.
static int default_threads(const oar_communicator *communicator) {
  if (!communicator) return oar_usable_cpus();
  if (communicator->spans_processes) return oar_cpus_per_process(communicator->local_size);
  return (int)oar_max(1, oar_usable_cpus() / communicator->local_size);
}

static oar_error *open_cpu(const oar_device_options *options, oar_device **device) {
  if (options->communicator && !options->communicator->all_reduce) {
    return oar_errorf(OAR_ERROR_ARGUMENT, "an NCCL id joins GPUs; CPUs are joined through MPI");
  }
  cpu *self = calloc(1, sizeof *self);
  if (!self) return oar_out_of_memory();
  self->poison = options->poison;
  self->communicator = options->communicator;
  int threads = options->options->threads;
  oar_error *error = oar_choose_microkernels(&self->loops);
  if (!error)
    error = oar_thread_pool_create(threads ? threads : default_threads(self->communicator),
                                   &self->pool);
  if (!error) self->faults = calloc((size_t)oar_thread_pool_size(self->pool), sizeof *self->faults);
  if (!error && !self->faults) error = oar_out_of_memory();
  if (error) close_cpu((oar_device *)self);
  *device = error ? NULL : (oar_device *)self;
  return error;
}

static oar_error *allocate_aligned(size_t bytes, void **address) {
  // One huge page saves hundreds of TLB misses in every sweep over a tensor.
  bool is_large = bytes >= HUGE_PAGE / 2;
  size_t alignment = is_large ? HUGE_PAGE : OAR_BUFFER_ALIGNMENT;
  size_t size = is_large ? (size_t)oar_round_up((int64_t)bytes, HUGE_PAGE) : bytes + !bytes;
  if (posix_memalign(address, alignment, size) == 0) {
    if (is_large) madvise(*address, size, MADV_HUGEPAGE);
    return NULL;
  }
  return oar_errorf(OAR_ERROR_MEMORY, "out of memory: %zu bytes are needed", bytes);
}

static oar_error *allocate(oar_device *device, size_t bytes, void **address) {
  (void)device;
  OAR_TRY(allocate_aligned(bytes, address));
  memset(*address, 0, bytes);
  return NULL;
}

static void release(oar_device *device, void *address) {
  (void)device;
  free(address);
}

static oar_error *write_memory(oar_device *device, void *address, const void *source,
                               size_t bytes) {
  (void)device;
  memcpy(address, source, bytes);
  return NULL;
}

static oar_error *read_memory(oar_device *device, const void *address, void *to, size_t bytes) {
  return write_memory(device, to, address, bytes);
}

static oar_error *grow(block *memory, size_t bytes) {
  if (memory->data && memory->bytes >= bytes) return NULL;
  void *larger;
  OAR_TRY(allocate_aligned(bytes, &larger));
  free(memory->data);
  *memory = (block){larger, bytes};
  return NULL;
}

static oar_error *provide_for(cpu *self, const oar_cpu_job *job) {
  int threads = oar_thread_pool_size(self->pool);
  int callers =
      threads *
      (self->communicator && !self->communicator->spans_processes ? self->communicator->size : 1);
  if (job->uses_blas && !self->has_blas) OAR_TRY(oar_blas_reserve(callers));
  self->has_blas |= job->uses_blas;
  size_t each = (size_t)oar_round_up((int64_t)job->scratch_bytes + 1, PAGE);
  if (each <= self->scratch_per_thread) return NULL;
  OAR_TRY(grow(&self->scratch, each * (size_t)threads));
  self->scratch_per_thread = each;
  return NULL;
}

static int longer_tasks_first(const void *left, const void *right) {
  const oar_cpu_job *a = left, *b = right;
  double difference = b->cycles / (double)b->task_count - a->cycles / (double)a->task_count;
  if (difference != 0) return difference < 0 ? -1 : 1;
  return a->kernel < b->kernel ? -1 : 1;
}

static oar_error *prepare_wave(executable *r, const oar_wave *kernels, wave *w) {
  *w = (wave){OAR_NEW(&r->arena, oar_cpu_job, kernels->count),
              OAR_NEW(&r->arena, int64_t, kernels->count), kernels->count};
  if (!w->jobs || !w->first_tasks) return oar_out_of_memory();
  double cycles = 0;
  for (size_t i = 0; i < w->job_count; i++) {
    OAR_TRY(oar_cpu_prepare_job(&r->arena, &kernels->kernels[i], r->device->loops, &w->jobs[i]));
    OAR_TRY(provide_for(r->device, &w->jobs[i]));
    cycles += w->jobs[i].cycles;
  }
  qsort(w->jobs, w->job_count, sizeof *w->jobs, longer_tasks_first);
  for (size_t i = 0; i < w->job_count; i++) {
    w->first_tasks[i] = w->task_count;
    w->task_count += w->jobs[i].task_count;
  }
  w->is_shared = oar_thread_pool_size(r->device->pool) > 1 && w->task_count > 1 &&
                 cycles >= SHORTEST_SHARED_WAVE;
  return NULL;
}

static oar_error *prepare_executable(executable *r) {
  const oar_schedule *schedule = &r->plan->schedule;
  r->waves = OAR_NEW(&r->arena, wave, schedule->waves.count);
  r->addresses = OAR_NEW(&r->arena, char *, schedule->buffers.count);
  if (!r->waves || !r->addresses) return oar_out_of_memory();
  for (size_t i = 0; i < schedule->waves.count; i++) {
    OAR_TRY(prepare_wave(r, &schedule->waves.items[i], &r->waves[i]));
  }
  return grow(&r->device->arena, r->plan->schedule.arena_bytes);
}

static void discard(oar_device *device, oar_executable *handle) {
  (void)device;
  executable *r = (executable *)handle;
  oar_arena_free(&r->arena);
  free(r);
}

static oar_error *prepare(oar_device *device, const oar_plan *plan, oar_executable **handle) {
  executable *r = malloc(sizeof *r);
  if (!r) return oar_out_of_memory();
  *r = (executable){.plan = plan,
                    .device = (cpu *)device,
                    .last_all_reduce = oar_last_all_reduce(&plan->schedule)};
  oar_error *error = prepare_executable(r);
  if (error) discard(device, (oar_executable *)r);
  *handle = error ? NULL : (oar_executable *)r;
  return error;
}

static const void *address_of(const cpu *self, const oar_buffer *buffer, const oar_feed *feeds) {
  switch (buffer->role) {
    case OAR_BUFFER_TEMPORARY: return self->arena.data + buffer->offset;
    case OAR_BUFFER_FEED: return buffer->bytes ? feeds[buffer->feed].data : self->arena.data;
    case OAR_BUFFER_STATE: return buffer->state;
    case OAR_BUFFER_CONSTANT: return oar_known_data(buffer->value);
  }
  return NULL;
}

static size_t job_of_task(const wave *w, int64_t task) {
  size_t place = 0;
  for (size_t span = w->job_count; span > 1; span -= span / 2) {
    if (w->first_tasks[place + span / 2] <= task) place += span / 2;
  }
  return place;
}

// The pool deals a wave's tasks out in turn. This gives each thread a run of a job's instead, so
// that from kernel to kernel the same rows stay in the same core's cache.
static int64_t spread(const oar_cpu_job *job, int64_t in_job, int64_t in_wave, int threads) {
  int64_t each = job->task_count / threads;
  return in_job < each * threads ? in_wave % threads * each + in_job / threads : in_job;
}

static bool is_needed(const executable *r, const oar_cpu_job *job) {
  for (const oar_predicate *each = job->kernel->predicate; each; each = each->next) {
    if ((r->addresses[each->buffer->id][each->offset] != 0) != each->truth) return false;
  }
  return true;
}

static void run_task(void *context, int64_t index, int thread) {
  const executable *r = context;
  const cpu *self = r->device;
  size_t place = job_of_task(r->current, index);
  const oar_cpu_job *job = &r->current->jobs[place];
  if (!is_needed(r, job)) return;
  index =
      spread(job, index - r->current->first_tasks[place], index, oar_thread_pool_size(self->pool));
  char *scratch = self->scratch.data + (size_t)thread * self->scratch_per_thread;
  if (thread) oar_enter_step_fp_environment();
  if (self->poison) memset(scratch, 0xff, job->scratch_bytes);
  job->run(job, index, &(oar_task_memory){r->addresses, scratch, &self->faults[thread]});
}

static void run_wave(executable *r, const wave *w, uint64_t host_mode, oar_fault *fault) {
  cpu *self = r->device;
  r->current = w;
  bool calls_host = w->jobs[0].kernel->kind == OAR_KERNEL_HOST_CALL;
  if (calls_host) oar_restore_fp_environment(host_mode);
  if (w->is_shared && is_needed(r, w->jobs)) {
    oar_thread_pool_run(self->pool, run_task, r, w->task_count);
  } else {
    for (int64_t task = 0; task < w->task_count; task++) run_task(r, task, 0);
  }
  if (calls_host) oar_enter_step_fp_environment();
  for (int thread = w->is_shared ? oar_thread_pool_size(self->pool) : 1; thread-- > 0;) {
    if (!self->faults[thread].op) continue;
    oar_keep_earliest_fault(fault, &self->faults[thread]);
    self->faults[thread] = (oar_fault){0};
  }
}

static oar_error *sum(oar_device *device, int64_t *data, size_t count) {
  oar_communicator *communicator = ((cpu *)device)->communicator;
  return communicator->all_reduce(communicator, data, (int64_t)count, OAR_INT64);
}

static oar_error *all_reduce(const executable *r, const oar_kernel *kernel, oar_fault *fault) {
  oar_communicator *communicator = r->device->communicator;
  oar_dtype dtype = kernel->all_reduce.bucket->value->type.dtype;
  void *data = r->addresses[kernel->all_reduce.bucket->id];
  int64_t count = (int64_t)(kernel->all_reduce.bucket->bytes / oar_dtype_size(dtype));
  oar_store_int(dtype, data, count - 1, fault->op != NULL);
  OAR_TRY(communicator->all_reduce(communicator, data, count, dtype));
  if (!fault->op && oar_load_int(dtype, data, count - 1)) fault->op = kernel->op;
  bool may_commit = kernel == r->last_all_reduce && !fault->op;
  return may_commit && communicator->commit_barrier ? communicator->commit_barrier(communicator)
                                                    : NULL;
}

// After a fault, all that is left to do is to tell the other replicas, at the next all-reduce.
static oar_error *run_waves(executable *r, oar_execution *step, uint64_t host_mode) {
  for (size_t i = 0; i < r->plan->schedule.waves.count; i++) {
    double start = step->seconds ? oar_seconds() : 0;
    const oar_kernel *first = r->waves[i].jobs[0].kernel;
    if (first->kind == OAR_KERNEL_ALL_REDUCE) {
      OAR_TRY(all_reduce(r, first, &step->fault));
      if (step->fault.op) return NULL;
    } else if (!step->fault.op) {
      run_wave(r, &r->waves[i], host_mode, &step->fault);
    }
    if (step->seconds) step->seconds[i] += oar_seconds() - start;
  }
  return NULL;
}

static oar_error *run(oar_device *device, oar_executable *handle, oar_execution *step) {
  cpu *self = (cpu *)device;
  executable *r = (executable *)handle;
  const oar_schedule *schedule = &r->plan->schedule;
  OAR_EACH (buffer, schedule->buffers) {
    r->addresses[(*buffer)->id] = (char *)address_of(self, *buffer, step->feeds);
  }
  if (self->poison) memset(self->arena.data, 0xff, r->plan->schedule.arena_bytes);

  uint64_t host_mode = oar_enter_step_fp_environment();
  oar_error *error = run_waves(r, step, host_mode);
  oar_restore_fp_environment(host_mode);
  for (size_t i = 0; i < schedule->results.count; i++) {
    step->results[i] = r->addresses[schedule->results.items[i]->id];
  }
  return error;
}

const oar_device_kind oar_cpu = {
    .name = "cpu",
    .plural = "CPUs",
    .uses_host_memory = true,
    .target = target,
    .describe = describe,
    .list = list,
    .open = open_cpu,
    .close = close_cpu,
    .allocate = allocate,
    .release = release,
    .write = write_memory,
    .read = read_memory,
    .prepare = prepare,
    .discard = discard,
    .run = run,
    .all_reduce = sum,
};
