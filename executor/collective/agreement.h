// The agreement protocol, by which the processes of a run either all go on or all fail.
//
// In a round, each rank contributes its error code, the topic that it thinks the round is about,
// and a few values, and receives every rank's. All rounds have the same size, so ranks that have
// fallen into different calls still meet, and find that their topics differ instead of hanging.
#ifndef OARLOCK_EXECUTOR_COLLECTIVE_AGREEMENT_H_
#define OARLOCK_EXECUTOR_COLLECTIVE_AGREEMENT_H_

#include "base/arena.h"
#include "executor/collective/communicator.h"

enum { OAR_AGREEMENT_VALUES = 3 };  // The number of values that a rank contributes to a round.

// Replaces `data` by its element-wise sum over all ranks.
typedef oar_error *oar_all_reduce_function(void *context, int64_t *data, size_t count);

typedef struct {
  int rank, size;
  oar_all_reduce_function *all_reduce;
  void *context;
  struct oar_agreement_entry *gathered;  // The all-gather buffer, with an entry for each rank.
} oar_agreement;

// Sets up the protocol for the ranks of `communicator`, which talk through `all_reduce`. The
// all-gather buffer is allocated in `arena`. Returns false if memory ran out.
bool oar_agreement_create(oar_agreement *agreement, oar_arena *arena,
                          const oar_communicator *communicator, oar_all_reduce_function *all_reduce,
                          void *context);

// Runs one round, which every rank must call. It takes ownership of `own`, this rank's error or
// NULL. If any rank has an error, all return that of the lowest such rank, and that rank's
// `failed_row` is copied to the others. Otherwise the round fails if the topics differ.
oar_error *oar_agreement_round(oar_agreement *agreement, oar_error *own, const char *topic,
                               const int64_t values[OAR_AGREEMENT_VALUES], int64_t *failed_row);

// The value that `rank` gave in `slot` in the latest round.
int64_t oar_agreement_value(const oar_agreement *agreement, int rank, int slot);
// The lowest rank whose value in `slot` differs from rank 0's, or 0 if all are equal.
int oar_agreement_first_to_differ(const oar_agreement *agreement, int slot);

#endif  // OARLOCK_EXECUTOR_COLLECTIVE_AGREEMENT_H_
