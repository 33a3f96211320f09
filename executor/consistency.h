// The checks that keep the processes of a run in step: that all have the same program, make the
// same calls and were given the same state, and that an error on one is returned on all.
//
// Every process must make the calls that take `own` together. `own` is this process's error so far,
// or NULL, and the function takes ownership of it. If the run has one process, these return `own`.
#ifndef OARLOCK_EXECUTOR_CONSISTENCY_H_
#define OARLOCK_EXECUTOR_CONSISTENCY_H_

#include "executor/collective/agreement.h"
#include "passes/graph/call.h"

// Initialise it as {0}. It stays so if the run has one process.
typedef struct {
  oar_agreement agreement;
  uint32_t *write_digests;  // For each state, the digest of what the host last wrote to it.
  uint32_t state_digest;    // The sum of `write_digests`.
} oar_consistency;

// Starts the checks for a new executor, whose replicas are open. It then checks that all processes
// have the same program, the same seed, and the same options where those shape a step.
oar_error *oar_agree_on_set_up(oar_executor *executor, oar_error *own);

// Notes that the host has written a state, for the next step to compare between processes.
void oar_consistency_note_write(oar_consistency *consistency, size_t state, const void *data,
                                size_t bytes);

// Checks that all processes are about to make the same call, with the same feeds, and that the host
// has written the same state in each. Unless `own` is set, `call` is the plan cache's current call.
oar_error *oar_agree_on_step(oar_executor *executor, oar_error *own, const oar_call *call);

// For the option `local_rows`: gathers the number of samples that each process feeds, and sets the
// call's shard from them. The run must have several processes.
oar_error *oar_agree_on_shards(oar_executor *executor, oar_error *own, oar_call *call);

#endif  // OARLOCK_EXECUTOR_CONSISTENCY_H_
