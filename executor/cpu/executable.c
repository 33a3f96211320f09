// Makes the jobs of each wave, orders them, and decides which waves run in parallel.
#include "executor/cpu/executable.h"

#include <stdlib.h>

#include "executor/cpu/dispatch.h"

// One thread finishes a shorter wave sooner than it could fork and join the pool.
enum { MIN_PARALLEL_WAVE_CYCLES = 24000 };

// Long tasks go first, so that short ones are left to even out the threads at the end of the wave.
// Ties keep the schedule's order.
static int longer_tasks_first(const void *left, const void *right) {
  const oar_cpu_job *a = left, *b = right;
  double difference = b->cycles / (double)b->task_count - a->cycles / (double)a->task_count;
  if (difference != 0) return difference < 0 ? -1 : 1;
  return a->kernel < b->kernel ? -1 : 1;
}

static oar_error *prepare_wave(oar_cpu_executable *executable, const oar_wave *scheduled,
                               oar_cpu_wave *wave) {
  oar_arena *arena = &executable->allocations;
  oar_cpu_device *device = executable->device;
  *wave = (oar_cpu_wave){.scheduled = scheduled,
                         .jobs = OAR_NEW(arena, oar_cpu_job, scheduled->count),
                         .first_tasks = OAR_NEW(arena, int64_t, scheduled->count),
                         .job_count = scheduled->count};
  if (!wave->jobs || !wave->first_tasks) return oar_out_of_memory();

  double cycles = 0;
  for (size_t i = 0; i < wave->job_count; i++) {
    oar_cpu_job *job = &wave->jobs[i];
    OAR_TRY(oar_cpu_prepare_job(arena, &scheduled->kernels[i], device->microkernels, job));
    OAR_TRY(oar_cpu_device_reserve(device, job));
    cycles += job->cycles;
  }

  qsort(wave->jobs, wave->job_count, sizeof *wave->jobs, longer_tasks_first);
  for (size_t i = 0; i < wave->job_count; i++) {
    wave->first_tasks[i] = wave->task_count;
    wave->task_count += wave->jobs[i].task_count;
  }
  wave->is_parallel = oar_thread_pool_size(device->pool) > 1 && wave->task_count > 1 &&
                      cycles >= MIN_PARALLEL_WAVE_CYCLES;
  return NULL;
}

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
                                oar_cpu_wave **waves) {
  *waves = OAR_NEW(&executable->allocations, oar_cpu_wave, scheduled->count);
  if (!*waves) return oar_out_of_memory();
  for (size_t i = 0; i < scheduled->count; i++) {
    oar_cpu_wave *wave = &(*waves)[i];
    OAR_TRY(prepare_wave(executable, &scheduled->items[i], wave));
    const oar_kernel *first = scheduled->items[i].kernels;
    if (first->kind != OAR_KERNEL_LOOP) continue;
    OAR_TRY(prepare_waves(executable, &first->loop.waves, &wave->body));
    assign_prefetches(&executable->allocations, &first->loop, wave->body);
  }
  return NULL;
}

static oar_error *prepare(oar_cpu_executable *executable) {
  const oar_schedule *schedule = &executable->plan->schedule;
  executable->addresses = OAR_NEW(&executable->allocations, char *, schedule->buffers.count);
  if (!executable->addresses) return oar_out_of_memory();
  OAR_TRY(prepare_waves(executable, &schedule->waves, &executable->waves));
  return oar_cpu_memory_reserve(&executable->device->arena, schedule->arena_bytes);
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
