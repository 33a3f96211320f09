// Makes the jobs of each wave, orders them, and decides which waves run in parallel.
#include "executor/cpu/executable.h"

#include <stdlib.h>

#include "executor/cpu/dispatch.h"

// One thread finishes a shorter wave sooner than it could fork and join the pool.
enum { MIN_PARALLEL_WAVE_CYCLES = 24000 };

// The most memory that a loop's prologues may take for packed copies of its weights.
enum { MAX_PROLOGUE_BYTES = 4 << 20 };

// ---- Waves --------------------------------------------------------------------------------------

// Long tasks go first, so that short ones are left to even out the threads at the end of the wave.
// Ties keep the schedule's order.
static int longer_tasks_first(const void *left, const void *right) {
  const oar_cpu_job *a = left, *b = right;
  double difference = b->cycles / (double)b->task_count - a->cycles / (double)a->task_count;
  if (difference != 0) return difference < 0 ? -1 : 1;
  return a->kernel < b->kernel ? -1 : 1;
}

// Orders a wave's jobs, and numbers their tasks.
static oar_error *number_tasks(oar_cpu_executable *executable, oar_cpu_wave *wave) {
  wave->first_tasks = OAR_NEW(&executable->allocations, int64_t, wave->job_count);
  if (!wave->first_tasks) return oar_out_of_memory();
  qsort(wave->jobs, wave->job_count, sizeof *wave->jobs, longer_tasks_first);
  double cycles = 0;
  for (size_t i = 0; i < wave->job_count; i++) {
    wave->first_tasks[i] = wave->task_count;
    wave->task_count += wave->jobs[i].task_count;
    cycles += wave->jobs[i].cycles;
  }
  wave->is_parallel = oar_thread_pool_size(executable->device->pool) > 1 && wave->task_count > 1 &&
                      cycles >= MIN_PARALLEL_WAVE_CYCLES;
  return NULL;
}

// What the jobs of a list of waves share. It is all zeros outside any loop.
typedef struct {
  const oar_kernel *loop;
  oar_loop_slices slices;
  size_t prologue_room;  // What is left of it.
} scope;

static oar_error *prepare_wave(oar_cpu_executable *executable, const oar_wave *scheduled,
                               scope *around, oar_cpu_wave *wave) {
  oar_arena *arena = &executable->allocations;
  *wave = (oar_cpu_wave){.scheduled = scheduled,
                         .jobs = OAR_NEW(arena, oar_cpu_job, scheduled->count),
                         .job_count = scheduled->count};
  if (!wave->jobs) return oar_out_of_memory();
  for (size_t i = 0; i < wave->job_count; i++) {
    oar_cpu_job *job = &wave->jobs[i];
    *job = (oar_cpu_job){.kernel = &scheduled->kernels[i],
                         .microkernels = executable->device->microkernels,
                         .may_use_amx = executable->device->may_use_amx,
                         .jit = &executable->device->jit,
                         .loop = around->loop,
                         .prologue_room = around->prologue_room};
    if (around->slices.count) job->block = oar_block_of_slice(&around->slices, job->kernel);
    OAR_TRY(oar_cpu_prepare_job(arena, job));
    if (job->prologue) around->prologue_room -= job->prologue->shared_bytes;
  }
  return number_tasks(executable, wave);
}

// ---- Loops --------------------------------------------------------------------------------------

// Lists the rows that are large enough to need prefetching. The hardware finds smaller ones.
static void list_large_rows(oar_arena *arena, oar_buffer_list rows, oar_buffer_list *large) {
  enum { MIN_ROW_BYTES = 512 };
  OAR_EACH (item, rows) {
    oar_buffer *row = (oar_buffer *)oar_canonical_buffer(*item);
    if (row->alias == OAR_ALIAS_ROW && row->bytes >= MIN_ROW_BYTES) OAR_PUSH(arena, *large, row);
  }
}

// A loop's rows come from distant memory, in many streams. This deals them out to the body's
// matmuls, which leave the memory bus idle, to prefetch one iteration ahead.
static void assign_prefetches(oar_arena *arena, const oar_loop_kernel *loop, oar_cpu_wave *body) {
  enum { MAX_ROWS_PER_JOB = 12, BYTES_PER_CYCLE = 6 };
  oar_buffer_list rows = {0};
  list_large_rows(arena, loop->scanned, &rows);
  list_large_rows(arena, loop->stacked, &rows);
  size_t next = 0;
  for (oar_cpu_wave *wave = body; wave < body + loop->waves.count; wave++) {
    for (oar_cpu_job *job = wave->jobs; job < wave->jobs + wave->job_count; job++) {
      double budget = job->kernel->kind == OAR_KERNEL_MATMUL ? job->cycles * BYTES_PER_CYCLE : 0;
      while (next < rows.count && budget > 0 && job->upcoming_rows.count < MAX_ROWS_PER_JOB) {
        budget -= (double)rows.items[next]->bytes;
        if (!OAR_PUSH(arena, job->upcoming_rows, rows.items[next++])) return;
      }
    }
  }
}

static oar_error *prepare_waves(oar_cpu_executable *executable, const oar_wave_list *scheduled,
                                scope *around, oar_cpu_wave **waves);

static oar_error *prepare_loop(oar_cpu_executable *executable, oar_cpu_wave *wave) {
  oar_arena *arena = &executable->allocations;
  const oar_kernel *kernel = wave->scheduled->kernels;
  int threads = oar_thread_pool_size(executable->device->pool);
  oar_cpu_loop *loop = wave->loop = OAR_NEW(arena, oar_cpu_loop, 1);
  if (!loop) return oar_out_of_memory();
  loop->slices = oar_slice_loop(wave->scheduled, executable->device->microkernels, threads);
  scope body = {.loop = kernel, .slices = loop->slices, .prologue_room = MAX_PROLOGUE_BYTES};
  OAR_TRY(prepare_waves(executable, &kernel->loop.waves, &body, &loop->body));
  assign_prefetches(arena, &kernel->loop, loop->body);
  if (!loop->slices.count || executable->slice_addresses) return NULL;
  size_t buffers = executable->plan->schedule.buffers.count;
  executable->slice_addresses = OAR_NEW(arena, char *, (size_t)threads *buffers);
  return executable->slice_addresses ? NULL : oar_out_of_memory();
}

static oar_error *prepare_waves(oar_cpu_executable *executable, const oar_wave_list *scheduled,
                                scope *around, oar_cpu_wave **waves) {
  *waves = OAR_NEW(&executable->allocations, oar_cpu_wave, scheduled->count);
  if (!*waves) return oar_out_of_memory();
  for (size_t i = 0; i < scheduled->count; i++) {
    oar_cpu_wave *wave = &(*waves)[i];
    OAR_TRY(prepare_wave(executable, &scheduled->items[i], around, wave));
    if (wave->scheduled->kernels->kind == OAR_KERNEL_LOOP) OAR_TRY(prepare_loop(executable, wave));
  }
  return NULL;
}

// ---- Memory -------------------------------------------------------------------------------------
//
// Shared memory is a stack at the end of the arena. What a loop keeps there lies below what its
// waves use.

// Takes `bytes` from `*top` on, and returns their offset.
static size_t push_shared(oar_cpu_executable *executable, size_t bytes, size_t *top) {
  size_t offset = (size_t)oar_round_up((int64_t)*top, OAR_BUFFER_ALIGNMENT);
  if (bytes) *top = offset + bytes;
  if (*top > executable->arena_bytes) executable->arena_bytes = *top;
  return offset;
}

// Places a job's shared memory, and reserves all else that it needs.
static oar_error *place_job(oar_cpu_executable *executable, oar_cpu_job *job, size_t *top) {
  job->shared_offset = push_shared(executable, job->shared_bytes, top);
  return oar_cpu_device_reserve(executable->device, job);
}

// Each alias follows its storage in the schedule's list, and takes that storage's place.
static oar_error *place_locals(oar_cpu_executable *executable, const oar_cpu_wave *wave,
                               size_t *top) {
  oar_cpu_loop *loop = wave->loop;
  size_t last_wave = wave->scheduled->kernels->loop.last_wave;
  OAR_EACH (item, executable->plan->schedule.buffers) {
    const oar_buffer *buffer = *item, *root = oar_canonical_buffer(buffer);
    if (!oar_is_local_to_loop(wave->scheduled, buffer) || root->first_wave > last_wave) continue;
    oar_cpu_local local = {.buffer = buffer};
    OAR_EACH (earlier, loop->locals) {
      if (earlier->buffer == root) local.shared_offset = earlier->shared_offset;
    }
    if (buffer == root) local.shared_offset = push_shared(executable, buffer->bytes, top);
    if (!OAR_PUSH(&executable->allocations, loop->locals, local)) return oar_out_of_memory();
  }
  return NULL;
}

static oar_error *place_waves(oar_cpu_executable *executable, oar_cpu_wave *waves, size_t count,
                              size_t bottom);

// Places the prologues of a body's jobs, and copies them into a wave.
static oar_error *place_loop(oar_cpu_executable *executable, const oar_cpu_wave *wave, size_t top) {
  oar_cpu_loop *loop = wave->loop;
  size_t wave_count = wave->scheduled->kernels->loop.waves.count;
  OAR_LIST(oar_cpu_job) prologues = {0};
  for (oar_cpu_wave *inner = loop->body; inner < loop->body + wave_count; inner++) {
    for (oar_cpu_job *job = inner->jobs; job < inner->jobs + inner->job_count; job++) {
      if (!job->prologue) continue;
      OAR_TRY(place_job(executable, job->prologue, &top));
      if (!OAR_PUSH(&executable->allocations, prologues, *job->prologue))
        return oar_out_of_memory();
    }
  }
  loop->prologue = (oar_cpu_wave){.jobs = prologues.items, .job_count = prologues.count};
  if (prologues.count) OAR_TRY(number_tasks(executable, &loop->prologue));
  if (loop->slices.count) OAR_TRY(place_locals(executable, wave, &top));
  return place_waves(executable, loop->body, wave_count, top);
}

static oar_error *place_waves(oar_cpu_executable *executable, oar_cpu_wave *waves, size_t count,
                              size_t bottom) {
  for (oar_cpu_wave *wave = waves; wave < waves + count; wave++) {
    size_t top = bottom;
    for (size_t i = 0; i < wave->job_count; i++) {
      OAR_TRY(place_job(executable, &wave->jobs[i], &top));
    }
    if (wave->loop) OAR_TRY(place_loop(executable, wave, top));
  }
  return NULL;
}

// ---- Executables --------------------------------------------------------------------------------

static oar_error *prepare(oar_cpu_executable *executable) {
  const oar_schedule *schedule = &executable->plan->schedule;
  executable->addresses = OAR_NEW(&executable->allocations, char *, schedule->buffers.count);
  if (!executable->addresses) return oar_out_of_memory();
  OAR_TRY(prepare_waves(executable, &schedule->waves, &(scope){0}, &executable->waves));
  executable->arena_bytes = schedule->arena_bytes;
  OAR_TRY(place_waves(executable, executable->waves, schedule->waves.count, schedule->arena_bytes));
  return oar_cpu_memory_reserve(&executable->device->arena, executable->arena_bytes);
}

oar_error *oar_cpu_executable_create(oar_cpu_device *device, const oar_plan *plan,
                                     oar_cpu_executable **executable) {
  oar_cpu_executable *created = malloc(sizeof *created);
  if (!created) return oar_out_of_memory();
  *created = (oar_cpu_executable){
      .plan = plan, .device = device, .last_all_reduce = oar_last_all_reduce(&plan->schedule)};
  oar_error *error = prepare(created);
  if (error) {
    oar_cpu_executable_free(created);
    return error;
  }
  *executable = created;
  return NULL;
}

void oar_cpu_executable_free(oar_cpu_executable *executable) {
  oar_arena_free(&executable->allocations);
  free(executable);
}
