// Builds the agreement protocol on all-reduce, the only collective that communicators have. To
// all-gather, each rank writes its entry into a buffer of zeros, and the buffers are summed. To
// broadcast, only the sender writes.
#include "executor/collective/agreement.h"

#include <stdio.h>
#include <string.h>
#include <zlib.h>

typedef struct oar_agreement_entry {
  int64_t topic;       // The CRC-32 of the topic's name.
  int64_t error_code;  // The code of the rank's error, or 0 if it has none.
  int64_t values[OAR_AGREEMENT_VALUES];
} rank_entry;

// What a rank with an error broadcasts: 1 KiB in all. A longer message is cut off.
typedef struct {
  int64_t failed_row;
  char message[1016];
} error_report;

bool oar_agreement_create(oar_agreement *agreement, oar_arena *arena,
                          const oar_communicator *communicator, oar_all_reduce_function *all_reduce,
                          void *context) {
  *agreement = (oar_agreement){.rank = communicator->rank,
                               .size = communicator->size,
                               .all_reduce = all_reduce,
                               .context = context,
                               .gathered = OAR_NEW(arena, rank_entry, (size_t)communicator->size)};
  return agreement->gathered != NULL;
}

static oar_error *sum_over_ranks(const oar_agreement *agreement, void *data, size_t bytes) {
  return agreement->all_reduce(agreement->context, data, bytes / sizeof(int64_t));
}

static oar_error *all_gather(oar_agreement *agreement, const rank_entry *own) {
  size_t bytes = (size_t)agreement->size * sizeof(rank_entry);
  memset(agreement->gathered, 0, bytes);
  agreement->gathered[agreement->rank] = *own;
  return sum_over_ranks(agreement, agreement->gathered, bytes);
}

// Returns a copy of the error of rank `sender` on every rank.
static oar_error *broadcast_error(const oar_agreement *agreement, int sender, const oar_error *own,
                                  int64_t *failed_row) {
  error_report report = {0};
  if (agreement->rank == sender) {
    report.failed_row = *failed_row;
    snprintf(report.message, sizeof report.message, "%s", oar_error_message(own));
  }
  OAR_TRY(sum_over_ranks(agreement, &report, sizeof report));
  *failed_row = report.failed_row;
  oar_error_code code = (oar_error_code)agreement->gathered[sender].error_code;
  // A step's fault belongs to the global batch, so it reads as it would on one device.
  if (code == OAR_ERROR_STEP) return oar_errorf(code, "%s", report.message);
  return oar_errorf(code, "rank %d: %s", sender, report.message);
}

static oar_error *check_entries(const oar_agreement *agreement, const oar_error *own,
                                int64_t *failed_row) {
  const rank_entry *gathered = agreement->gathered;
  for (int rank = 0; rank < agreement->size; rank++) {
    if (gathered[rank].error_code) return broadcast_error(agreement, rank, own, failed_row);
  }
  for (int rank = 1; rank < agreement->size; rank++) {
    if (gathered[rank].topic == gathered[0].topic) continue;
    return oar_errorf(OAR_ERROR_ARGUMENT,
                      "rank %d is in a different call than rank 0: every rank must step, infer, "
                      "fit, save and load, in the same order",
                      rank);
  }
  return NULL;
}

oar_error *oar_agreement_round(oar_agreement *agreement, oar_error *own, const char *topic,
                               const int64_t values[OAR_AGREEMENT_VALUES], int64_t *failed_row) {
  rank_entry contribution = {.topic = (int64_t)crc32_z(0, (const Bytef *)topic, strlen(topic)),
                             .error_code = own ? oar_error_get_code(own) : 0};
  memcpy(contribution.values, values, sizeof contribution.values);
  oar_error *error = all_gather(agreement, &contribution);
  if (!error) error = check_entries(agreement, own, failed_row);
  oar_error_free(own);
  return error;
}

int64_t oar_agreement_value(const oar_agreement *agreement, int rank, int slot) {
  return agreement->gathered[rank].values[slot];
}

int oar_agreement_first_to_differ(const oar_agreement *agreement, int slot) {
  const rank_entry *gathered = agreement->gathered;
  for (int rank = 1; rank < agreement->size; rank++) {
    if (gathered[rank].values[slot] != gathered[0].values[slot]) return rank;
  }
  return 0;
}
