// The executor, as its own files see it.
#ifndef OARLOCK_EXECUTOR_INTERNAL_H_
#define OARLOCK_EXECUTOR_INTERNAL_H_

#include "executor/device.h"
#include "executor/executor.h"

enum { OAR_CACHED_PLANS = 32 };

typedef struct {
  const oar_state *state;
  void *address;  // On the device.
} oar_held_state;

typedef struct {
  oar_plan *plan;
  oar_routine *routine;
  const void **results;
  double *seconds;  // Of each wave, over all runs, if they are profiled.
  int64_t runs;
} oar_ready_plan;

struct oar_executor {
  oar_program *program;
  oar_arena lasting;
  oar_graph *complete;
  oar_executor_options options;
  bool debugging;

  const oar_device_kind *kind;
  oar_device *device;

  OAR_LIST(oar_held_state) states;
  oar_table states_by_name;
  void *staging;  // The host's copy of the state that was read last.

  oar_ready_plan plans[OAR_CACHED_PLANS];  // The one used last comes first.
  size_t plan_count;
  oar_tally *tally;  // Set while steps are queued, which are of the first plan.
  int64_t failed_row;
};

// Allocates and initialises all state.
oar_error *oar_states_create(oar_executor *executor);
void oar_states_free(oar_executor *executor);

// Brings the plan for a call to the front of the cache, making it if need be.
oar_error *oar_plans_find(oar_executor *executor, const oar_call *call, oar_ready_plan **ready);
void oar_plans_free(oar_executor *executor);

// Tells a fetch its type and shape. Fails if it asked for another type, or has too small a buffer.
oar_error *oar_fetch_describe(oar_fetch *fetch, const oar_type *type);

#endif  // OARLOCK_EXECUTOR_INTERNAL_H_
