// A fused kernel's task runs the interpreter on its block.
#include "executor/cpu/kernels/fused.h"

#include "executor/cpu/kernels/body_job.h"
#include "executor/cpu/kernels/interpreter.h"

// Larger blocks would save little overhead, and would leave threads idle at the end of a wave.
enum { MAX_BLOCK_ELEMENTS = 1 << 15 };

static void run_task(const oar_cpu_job *job, int64_t index, const oar_task_memory *memory) {
  const oar_body_job *details = job->details;
  const oar_interpreter_task task = {.block = oar_domain_block_of_task(details, index),
                                     .addresses = memory->addresses,
                                     .scratch = memory->scratch,
                                     .fault = memory->fault};
  oar_interpreter_run(&details->body, &task);
}

oar_error *oar_cpu_prepare_fused(oar_arena *arena, oar_cpu_job *job) {
  const oar_domain_block_preferences preferences = {
      .max_elements = MAX_BLOCK_ELEMENTS,
      .preferred_rows = oar_body_transposes(&job->kernel->fused) ? OAR_TRANSPOSED_ROWS : 1,
      .row_multiple = 1};
  job->run = run_task;
  return oar_prepare_body_job(arena, &preferences, job);
}
