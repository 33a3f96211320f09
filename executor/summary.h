// A model at a glance: its layers, their shapes, parameters and FLOPs, and the memory of a step.
#ifndef OARLOCK_EXECUTOR_SUMMARY_H_
#define OARLOCK_EXECUTOR_SUMMARY_H_

#include "executor/plan.h"
#include "passes/print/dynamic_sizes.h"

typedef struct {
  const oar_program *program;
  const oar_graph *complete;
  const oar_dynamic_sizes *sizes;        // That the plans are for.
  const oar_plan *inference, *training;  // Either may be NULL.
  const oar_error *failure;              // Why one is, if it was wanted.
} oar_summary;

void oar_print_summary(const oar_summary *summary, oar_text *out);

#endif  // OARLOCK_EXECUTOR_SUMMARY_H_
