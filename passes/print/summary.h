// A model at a glance: its layers, their shapes, parameters and FLOPs, and the memory of a step.
#ifndef OARLOCK_PASSES_PRINT_SUMMARY_H_
#define OARLOCK_PASSES_PRINT_SUMMARY_H_

#include "passes/print/dynamic_sizes.h"
#include "passes/schedule/schedule.h"

typedef struct {
  const oar_program *program;
  const oar_graph *complete;       // The program's graph with its optimizers' ops and state.
  const oar_dynamic_sizes *sizes;  // The sizes that the steps were planned for.
  const oar_schedule *inference, *training;  // NULL for a step that was not planned.
  const oar_error *failure;                  // Why a step could not be planned, or NULL.
} oar_summary;

// Appends a table of the model's layers, and then the FLOPs and memory of each planned step.
void oar_print_summary(const oar_summary *summary, oar_text *out);

#endif  // OARLOCK_PASSES_PRINT_SUMMARY_H_
