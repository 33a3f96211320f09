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
