// Compares digests between processes, each comparison in one round of the agreement protocol
// (executor/collective/agreement.h). This file also has the collective calls of executor.h.
#include "executor/consistency.h"

#include "executor/digest.h"
#include "executor/executor.h"
#include "executor/parts.h"

// The slots of the values in a round. Only a step uses more than the first.
enum { VALUE_SLOT = 0, STATE_SLOT = 1, FEEDS_SLOT = 2 };

// Runs a round. If a rank has an error, its failed row becomes every rank's.
static oar_error *run_round(oar_executor *executor, oar_error *own, const char *topic,
                            const int64_t values[OAR_AGREEMENT_VALUES]) {
  return oar_agreement_round(&executor->consistency.agreement, own, topic, values,
                             &executor->failed_row);
}

static oar_error *gather_value(oar_executor *executor, oar_error *own, const char *topic,
                               int64_t value) {
  const int64_t values[OAR_AGREEMENT_VALUES] = {[VALUE_SLOT] = value};
  return run_round(executor, own, topic, values);
}

// Fails unless all ranks gave the same value in the latest round.
static oar_error *require_same_value(const oar_agreement *agreement, const char *subject) {
  int rank = oar_agreement_first_to_differ(agreement, VALUE_SLOT);
  if (!rank) return NULL;
  return oar_errorf(OAR_ERROR_ARGUMENT, "rank %d has a different %s than rank 0", rank, subject);
}

// ---- The collective calls of executor.h ---------------------------------------------------------

oar_error *oar_executor_agree(oar_executor *executor, oar_error *own, uint64_t digest,
                              const char *subject) {
  if (!executor->replicas.processes) return own;
  OAR_TRY(gather_value(executor, own, subject, (int64_t)digest));
  return require_same_value(&executor->consistency.agreement, subject);
}

oar_error *oar_executor_all_reduce_min(oar_executor *executor, int64_t *value) {
  const oar_communicator *processes = executor->replicas.processes;
  if (!processes) return NULL;
  OAR_TRY(gather_value(executor, NULL, "minimum", *value));
  for (int rank = 0; rank < processes->size; rank++) {
    int64_t theirs = oar_agreement_value(&executor->consistency.agreement, rank, VALUE_SLOT);
    *value = oar_min(*value, theirs);
  }
  return NULL;
}

// Sums go through the device, since a communicator that has only an NCCL id cannot sum by itself.
static oar_error *all_reduce_on_device(void *context, int64_t *data, size_t count) {
  const oar_replicas *replicas = context;
  return replicas->kind->all_reduce(replicas->items[0].device, data, count);
}

oar_error *oar_executor_all_reduce_sum(oar_executor *executor, void *data, size_t bytes) {
  if (!executor->replicas.processes) return NULL;
  return all_reduce_on_device(&executor->replicas, data, bytes / sizeof(int64_t));
}

// ---- Setting up ---------------------------------------------------------------------------------

static uint32_t options_digest(const oar_executor_options *options) {
  const int choices[] = {options->optimize, options->tf32, options->local_rows, options->debug_nans,
                         options->micro_batches};
  return oar_digest_bytes(0, choices, sizeof choices);
}

oar_error *oar_agree_on_set_up(oar_executor *executor, oar_error *own) {
  const oar_communicator *processes = executor->replicas.processes;
  if (!processes) return own;
  oar_consistency *consistency = &executor->consistency;
  oar_arena *arena = &executor->persistent;
  if (!oar_agreement_create(&consistency->agreement, arena, processes, all_reduce_on_device,
                            &executor->replicas)) {
    oar_error_free(own);
    return oar_out_of_memory();
  }
  consistency->write_digests = OAR_NEW(arena, uint32_t, executor->store.states.count);
  if (!own && !consistency->write_digests) own = oar_out_of_memory();

  uint32_t program = own ? 0 : oar_program_digest(executor->program, executor->complete);
  OAR_TRY(oar_executor_agree(executor, own, program, "program"));
  OAR_TRY(oar_executor_agree(executor, NULL, executor->options.seed, "seed"));
  return oar_executor_agree(executor, NULL, options_digest(&executor->options),
                            "choice of optimize, tf32, local_rows, debug_nans or micro_batches");
}

// ---- Steps --------------------------------------------------------------------------------------

void oar_consistency_note_write(oar_consistency *consistency, size_t state, const void *data,
                                size_t bytes) {
  if (!consistency->write_digests) return;
  uint32_t digest = oar_digest_bytes((uint32_t)state + 1, data, bytes);
  consistency->state_digest += digest - consistency->write_digests[state];
  consistency->write_digests[state] = digest;
}

oar_error *oar_agree_on_step(oar_executor *executor, oar_error *own, const oar_call *call) {
  if (!executor->replicas.processes) return own;
  int64_t values[OAR_AGREEMENT_VALUES] = {[STATE_SLOT] = executor->consistency.state_digest};
  if (!own) {
    values[VALUE_SLOT] = oar_plan_cache_current(&executor->plans)->digest;
    if (!executor->options.local_rows) values[FEEDS_SLOT] = oar_feed_data_digest(call);
  }
  OAR_TRY(run_round(executor, own, "step", values));

  const oar_agreement *agreement = &executor->consistency.agreement;
  OAR_TRY(require_same_value(agreement, "kind of step, set of fetches or shape of feeds"));
  int rank = oar_agreement_first_to_differ(agreement, FEEDS_SLOT);
  if (rank) {
    return oar_errorf(OAR_ERROR_ARGUMENT,
                      "rank %d was fed different data than rank 0: every rank must feed the whole "
                      "batch, unless the executor is made with local_rows",
                      rank);
  }
  rank = oar_agreement_first_to_differ(agreement, STATE_SLOT);
  if (rank) {
    return oar_errorf(OAR_ERROR_ARGUMENT,
                      "rank %d was given different state than rank 0: every rank must load or "
                      "write the same weights and learning rates",
                      rank);
  }
  return NULL;
}

oar_error *oar_agree_on_shards(oar_executor *executor, oar_error *own, oar_call *call) {
  // The feeds are not checked yet, so the count is capped to keep the sum below from overflowing.
  int64_t count = own ? 0 : oar_min(oar_fed_batch(executor->complete, call), OAR_MAX_ELEMENTS);
  OAR_TRY(gather_value(executor, own, "shards", count));

  const oar_communicator *processes = executor->replicas.processes;
  oar_batch_shard shard = {.rank = processes->rank,
                           .replicas = processes->size,
                           .micro_batches = executor->options.micro_batches,
                           .count = count,
                           .feeds_are_sharded = true};
  for (int rank = 0; rank < processes->size; rank++) {
    if (rank == processes->rank) shard.first = shard.batch;
    shard.batch += oar_agreement_value(&executor->consistency.agreement, rank, VALUE_SLOT);
  }
  call->shard = shard;
  return NULL;
}
