// Runs a convolution's epilogue on pixels of its result, while they are still in scratch memory.
// The interpreter's own part of that memory comes first.
#ifndef OARLOCK_EXECUTOR_CPU_KERNELS_WINDOW_EPILOGUE_H_
#define OARLOCK_EXECUTOR_CPU_KERNELS_WINDOW_EPILOGUE_H_

#include "executor/cpu/kernels/interpreter.h"
#include "executor/cpu/kernels/job.h"

// Prepares the job's epilogue for panels of at most `channels`. If it has none, `body->source`
// stays NULL. Returns false if memory ran out.
static inline bool oar_prepare_window_epilogue(oar_arena *arena, const oar_cpu_job *job,
                                               int64_t channels, oar_prepared_body *body) {
  return !oar_kernel_body(job->kernel) || oar_interpreter_prepare(arena, job, channels, body);
}

static inline size_t oar_window_epilogue_bytes(const oar_prepared_body *body) {
  return (size_t)oar_round_up((int64_t)body->scratch_bytes, OAR_CACHE_LINE);
}

// A task's epilogue, for its panel of the channels. The caller says which pixels it is to run on.
static inline oar_interpreter_task oar_window_epilogue_task(const oar_task_memory *memory,
                                                            int64_t first_channel, int64_t channels,
                                                            int64_t pixel_stride) {
  return (oar_interpreter_task){.block = {.column = first_channel, .extent.columns = channels},
                                .addresses = memory->addresses,
                                .scratch = memory->scratch,
                                .fault = memory->fault,
                                .matmul_stride = pixel_stride};
}

static inline void oar_run_window_epilogue(const oar_prepared_body *body, oar_interpreter_task task,
                                           int64_t first_pixel, int64_t pixels, const char *from) {
  task.block.row = first_pixel;
  task.block.extent.rows = pixels;
  task.matmul_result = from;
  oar_interpreter_run(body, &task);
}

#endif  // OARLOCK_EXECUTOR_CPU_KERNELS_WINDOW_EPILOGUE_H_
