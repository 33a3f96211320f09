// Estimates a body's time, and prepares it for a grid of blocks.
#include "executor/cpu/kernels/body_job.h"

#include "ops/primitive/map.h"

// The rough cycles that an instruction takes for one element of the domain.
static double instruction_cycles(const oar_instruction *instruction) {
  const double cheap = 0.06, expensive = 0.6;
  if (instruction->per_row) return 0;
  if (instruction->opcode == OAR_DO_RANDOM_BITS) return expensive;
  bool is_transcendental =
      instruction->opcode == OAR_DO_MAP && oar_map_is_transcendental(instruction->map);
  return is_transcendental ? expensive : cheap;
}

double oar_body_cycles(const oar_fused_body *body) {
  double per_element = 0;
  OAR_EACH (instruction, body->code) per_element += instruction_cycles(instruction);
  return per_element * (double)(body->rows * body->columns);
}

oar_error *oar_prepare_body_job(oar_arena *arena, oar_extent block, oar_cpu_job *job) {
  oar_body_job *details = OAR_NEW(arena, oar_body_job, 1);
  if (!details) return oar_out_of_memory();
  const oar_fused_body *body = oar_kernel_body(job->kernel);
  job->details = details;
  details->block = block;
  job->task_count =
      oar_ceil_div(body->rows, block.rows) * oar_ceil_div(body->columns, block.columns);

  if (!oar_interpreter_prepare(arena, job, block.columns, &details->body)) {
    return oar_out_of_memory();
  }
  job->scratch_bytes = details->body.scratch_bytes;
  return NULL;
}
