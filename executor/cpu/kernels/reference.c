// Hands a kernel's buffers to its op's reference kernel.
#include "executor/cpu/kernels/reference.h"

// The job's `details` is room for the addresses of the inputs and then the outputs. The job has
// only one task, so that task may write there.
static void run_task(const oar_cpu_job *job, int64_t task, const oar_task_memory *memory) {
  (void)task;
  const oar_kernel *kernel = job->kernel;
  const oar_op *op = kernel->op;
  void **inputs = job->details;
  void **outputs = inputs + op->input_count;
  for (size_t i = 0; i < op->input_count; i++) {
    if (kernel->inputs.items[i]) inputs[i] = oar_task_address(memory, kernel->inputs.items[i]);
  }
  for (size_t i = 0; i < op->output_count; i++) {
    outputs[i] = oar_task_address(memory, kernel->outputs.items[i]);
  }
  op->def->reference(op, inputs, outputs, memory->fault);
}

oar_error *oar_cpu_prepare_reference(oar_arena *arena, oar_cpu_job *job) {
  job->run = run_task;
  job->details = OAR_NEW(arena, void *, job->kernel->inputs.count + job->kernel->outputs.count);
  return job->details ? NULL : oar_out_of_memory();
}
