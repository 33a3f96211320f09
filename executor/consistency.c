// What the processes of a run tell each other outside its steps, so that all fail or none does.
#include <inttypes.h>
#include <stdio.h>
#include <zlib.h>

#include "executor/internal.h"
#include "framework/ir/attribute.h"
#include "framework/ir/parameter.h"

// Each rank fills its own ballot among zeros, so that a sum shows everyone all of them.
enum { TOPIC, CODE, VALUE, WRITES, FEEDS, BALLOT_SIZE };

typedef struct {
  int64_t failed_row;
  char message[1016];
} report;

static uint32_t mix(uint32_t digest, const void *bytes, size_t size) {
  return size ? (uint32_t)crc32_z(digest, bytes, size) : digest;
}

static uint32_t mix_text(uint32_t digest, const char *text) {
  return text ? mix(digest, text, strlen(text) + 1) : digest;
}

oar_error *oar_executor_all_reduce_sum(oar_executor *executor, void *data, size_t bytes) {
  if (!executor->processes) return NULL;
  return executor->kind->all_reduce(executor->replicas[0].device, data, bytes / sizeof(int64_t));
}

// ---- Votes --------------------------------------------------------------------------------------

static int64_t entry_of(const oar_executor *executor, int rank, int entry) {
  return executor->ballots[rank * BALLOT_SIZE + entry];
}

// The lowest rank whose entry is not rank 0's, or else 0.
static int dissenter(const oar_executor *executor, int entry) {
  for (int rank = 1; rank < executor->processes->size; rank++) {
    if (entry_of(executor, rank, entry) != entry_of(executor, 0, entry)) return rank;
  }
  return 0;
}

static oar_error *spread_error(oar_executor *executor, int rank, const oar_error *own) {
  report told = {0};
  if (rank == executor->processes->rank) {
    told.failed_row = executor->failed_row;
    snprintf(told.message, sizeof told.message, "%s", oar_error_message(own));
  }
  OAR_TRY(oar_executor_all_reduce_sum(executor, &told, sizeof told));
  executor->failed_row = told.failed_row;
  oar_error_code code = (oar_error_code)entry_of(executor, rank, CODE);
  if (code == OAR_ERROR_STEP) return oar_errorf(code, "%s", told.message);
  return oar_errorf(code, "rank %d: %s", rank, told.message);
}

static oar_error *count_votes(oar_executor *executor, const oar_error *own, const char *topic,
                              int64_t value) {
  const oar_communicator *communicator = executor->processes;
  size_t count = (size_t)communicator->size * BALLOT_SIZE;
  if (!executor->ballots) executor->ballots = OAR_NEW(&executor->persistent, int64_t, count);
  if (!executor->ballots) return oar_out_of_memory();
  memset(executor->ballots, 0, count * sizeof(int64_t));
  int64_t *ballot = executor->ballots + (size_t)communicator->rank * BALLOT_SIZE;
  ballot[TOPIC] = mix_text(0, topic);
  ballot[CODE] = own ? oar_error_get_code(own) : 0;
  ballot[VALUE] = value;
  ballot[WRITES] = executor->all_writes;
  ballot[FEEDS] = executor->feeds_digest;
  OAR_TRY(oar_executor_all_reduce_sum(executor, executor->ballots, count * sizeof(int64_t)));
  for (int rank = 0; rank < communicator->size; rank++) {
    if (entry_of(executor, rank, CODE)) return spread_error(executor, rank, own);
  }
  int rank = dissenter(executor, TOPIC);
  if (!rank) return NULL;
  return oar_errorf(
      OAR_ERROR_ARGUMENT,
      "rank %d is in another call than rank 0: every rank must step, infer, fit, save "
      "and load, in the same order",
      rank);
}

// Takes `own`.
static oar_error *vote(oar_executor *executor, oar_error *own, const char *topic, int64_t value) {
  oar_error *error = count_votes(executor, own, topic, value);
  oar_error_free(own);
  return error;
}

oar_error *oar_executor_agree(oar_executor *executor, oar_error *own, uint64_t digest,
                              const char *subject) {
  if (!executor->processes) return own;
  OAR_TRY(vote(executor, own, subject, (int64_t)digest));
  int rank = dissenter(executor, VALUE);
  if (!rank) return NULL;
  return oar_errorf(OAR_ERROR_ARGUMENT, "rank %d has another %s than rank 0", rank, subject);
}

oar_error *oar_executor_all_reduce_min(oar_executor *executor, int64_t *value) {
  if (!executor->processes) return NULL;
  OAR_TRY(vote(executor, NULL, "least", *value));
  for (int rank = 0; rank < executor->processes->size; rank++) {
    *value = oar_min(*value, entry_of(executor, rank, VALUE));
  }
  return NULL;
}

// ---- Setting up ---------------------------------------------------------------------------------

static uint32_t mix_op(uint32_t digest, const oar_program *program, const oar_op *op) {
  digest = mix(mix_text(mix_text(digest, op->def->type), op->name), &op->random_stream,
               sizeof op->random_stream);
  for (size_t i = 0; i < op->input_count; i++) {
    if (op->inputs[i]) digest = mix(digest, &op->inputs[i]->id, sizeof(size_t));
  }
  for (size_t i = 0; i < op->output_count; i++) {
    digest = mix_text(digest, oar_dtype_name(op->outputs[i]->type.dtype));
    digest = mix_text(digest, oar_value_shape_phrase(op->outputs[i]).text);
  }
  oar_text key = {0};
  for (size_t i = 0; i < oar_attribute_count(op->def); i++) {
    if (op->attributes[i].name) oar_attribute_encode(&op->attributes[i], &key);
  }
  digest = mix(digest, key.data, key.size);
  oar_text_free(&key);
  if (!op->state) return digest;
  if (op->state->data) return mix(digest, op->state->data, oar_byte_count(&op->state->type));
  const oar_initializer *rule = oar_initializer_for(program, op->state);
  const double settings[] = {rule->type, rule->value, rule->low, rule->high, rule->mean, rule->std};
  return mix(digest, settings, sizeof settings);
}

oar_error *oar_agree_on_set_up(oar_executor *executor, oar_error *own) {
  if (!executor->processes) return own;
  uint32_t digest = 0;
  for (size_t i = 0; !own && i < executor->complete->ops.count; i++) {
    digest = mix_op(digest, executor->program, executor->complete->ops.items[i]);
  }
  const oar_executor_options *options = &executor->options;
  uint64_t choices = options->optimize | options->tf32 << 1 | options->local_rows << 2 |
                     options->debug_nans << 3 | (uint64_t)options->micro_batches << 4;
  OAR_TRY(oar_executor_agree(executor, own, digest, "program"));
  OAR_TRY(oar_executor_agree(executor, NULL, options->seed, "seed"));
  return oar_executor_agree(executor, NULL, choices,
                            "choice of optimize, tf32, local_rows, debug_nans or micro_batches");
}

// ---- Steps --------------------------------------------------------------------------------------

uint32_t oar_call_digest(const oar_call *call) {
  const bool flags[] = {call->training, call->all_updates};
  uint32_t digest = mix(0, flags, sizeof flags), feeds = 0;
  for (size_t i = 0; i < call->feed_count; i++) {
    const oar_feed *feed = &call->feeds[i];
    feeds += mix(mix_text(0, feed->name), feed->shape, (size_t)feed->rank * sizeof(int64_t));
  }
  for (size_t i = 0; i < call->fetch_count; i++) digest = mix_text(digest, call->fetches[i].name);
  for (size_t i = 0; i < call->update_count; i++) digest = mix_text(digest, call->updates[i]);
  return digest + feeds;
}

void oar_note_write(oar_executor *executor, size_t state, const void *data, size_t bytes) {
  if (!executor->processes) return;
  uint32_t digest = mix((uint32_t)state + 1, data, bytes);
  executor->all_writes += digest - executor->writes[state];
  executor->writes[state] = digest;
}

// Reading whole feeds would slow a small step down. A few stretches of each are enough to tell
// ranks that feed their own samples, of which each would use only a part.
static uint32_t sample_feeds(const oar_call *call) {
  enum { STRETCHES = 16, STRETCH_BYTES = 64 };
  uint32_t sum = 0;
  for (size_t i = 0; i < call->feed_count; i++) {
    const oar_feed *feed = &call->feeds[i];
    int64_t bytes = oar_product(feed->shape, feed->rank) * (int64_t)oar_dtype_size(feed->dtype);
    int64_t gap = oar_max(STRETCH_BYTES, (bytes - STRETCH_BYTES) / (STRETCHES - 1));
    uint32_t digest = mix_text(0, feed->name);
    for (int64_t at = 0; at < bytes; at += gap) {
      digest =
          mix(digest, (const char *)feed->data + at, (size_t)oar_min(STRETCH_BYTES, bytes - at));
    }
    sum += digest;
  }
  return sum;
}

oar_error *oar_agree_on_step(oar_executor *executor, oar_error *own, const oar_call *call) {
  if (!executor->processes) return own;
  executor->feeds_digest = own || executor->options.local_rows ? 0 : sample_feeds(call);
  OAR_TRY(oar_executor_agree(executor, own, executor->plans[0].digest,
                             "kind of step, set of fetches or shape of feeds"));
  int rank = dissenter(executor, FEEDS);
  if (rank) {
    return oar_errorf(
        OAR_ERROR_ARGUMENT,
        "rank %d was fed other data than rank 0: every rank must feed the whole batch, "
        "unless the executor is made with local_rows",
        rank);
  }
  rank = dissenter(executor, WRITES);
  if (!rank) return NULL;
  return oar_errorf(OAR_ERROR_ARGUMENT,
                    "rank %d was given other state than rank 0: every rank must load or write the "
                    "same weights and learning rates",
                    rank);
}

oar_error *oar_widen_feeds(oar_executor *executor, oar_call *call) {
  size_t most = oar_program_list(executor->program, OAR_LIST_INPUTS, NULL, 0);
  if (call->feed_count > most) return NULL;  // One is wrong, as compiling the call will say.
  if (!executor->global_feeds) {
    executor->global_feeds = OAR_NEW(&executor->persistent, oar_feed, most);
    executor->global_shapes = OAR_NEW(&executor->persistent, int64_t, most * OAR_MAX_RANK);
  }
  if (!executor->global_feeds || !executor->global_shapes) return oar_out_of_memory();
  for (size_t i = 0; i < call->feed_count; i++) {
    oar_feed *feed = &executor->global_feeds[i];
    *feed = call->feeds[i];
    int axis = oar_batch_axis(executor->complete, feed->name);
    if (axis < 0 || axis >= feed->rank || feed->rank > OAR_MAX_RANK || !feed->shape) continue;
    if (feed->shape[axis] != call->share.count) {
      return oar_errorf(OAR_ERROR_DATA,
                        "input \"%s\" was fed %" PRId64 " samples, but an earlier one %" PRId64,
                        feed->name, feed->shape[axis], call->share.count);
    }
    int64_t *shape = executor->global_shapes + i * OAR_MAX_RANK;
    memcpy(shape, feed->shape, (size_t)feed->rank * sizeof *shape);
    shape[axis] = call->share.batch;
    feed->shape = shape;
  }
  call->feeds = executor->global_feeds;
  return NULL;
}

oar_error *oar_agree_on_rows(oar_executor *executor, oar_error *own, oar_call *call) {
  const oar_communicator *communicator = executor->processes;
  int64_t count = own ? 0 : oar_min(oar_fed_batch(executor->complete, call), OAR_MAX_ELEMENTS);
  OAR_TRY(vote(executor, own, "rows", count));
  call->share = (oar_share){communicator->rank, communicator->size, executor->options.micro_batches,
                            .count = count, .fed_alone = true};
  for (int rank = 0; rank < communicator->size; rank++) {
    if (rank == communicator->rank) call->share.first = call->share.batch;
    call->share.batch += entry_of(executor, rank, VALUE);
  }
  return NULL;
}
