// Plans one step of a sketch, so that a test can look at the optimized graph and its kernels.
#ifndef OARLOCK_TESTS_PASSES_PLANNED_SKETCH_H_
#define OARLOCK_TESTS_PASSES_PLANNED_SKETCH_H_

#include "executor/plan.h"
#include "tests/sketch/trial.h"

// A target that optimizes and fuses as a CPU does, and is the same on every machine.
extern const oar_target fusing_target;

typedef struct {
  sketch *s;
  oar_graph *complete;
  oar_plan *plan;
} planned_sketch;

// Plans a step that fetches "y" and, in training, runs every update.
planned_sketch plan_sketch(const char *text, run_mode mode, oar_target target);

void planned_sketch_free(planned_sketch planned);

#endif  // OARLOCK_TESTS_PASSES_PLANNED_SKETCH_H_
