// The status block: the small struct in device memory through which kernels report faults to each
// other and to the host. Every kernel takes it as its first argument. The host copies a clean one
// in before a step, or before a queue of steps, and reads it back afterwards.
//
// This header is both C and device code. status_block.cu has the functions that kernels call.
#ifndef OARLOCK_EXECUTOR_GPU_KERNELS_STATUS_BLOCK_H_
#define OARLOCK_EXECUTOR_GPU_KERNELS_STATUS_BLOCK_H_

#ifndef OAR_INLINE
#include "framework/ir/philox.h"
#endif

// A fault has three parts:
//
// - its fault index, which is the op's place in the launch list's `fallible_ops`;
// - the position of the bad element;
// - the bad value, as a float64.
//
// The fault with the lowest index and position must win, in whatever order threads arrive, but no
// atomic operation is wide enough for all three parts. So the fault is kept in eight words, each of
// which takes its own atomic minimum. Word k holds, from its highest bit down, the fault index, the
// position and byte k of the value.
//
// In a loop, an earlier iteration must win even over a lower fault index. So the host numbers the
// iterations as it launches them, and once one of them has failed no other may report. Iterations
// never overlap on the GPU, so that needs no atomic operation. Code that is in no loop has the
// number 0. Two outermost loops may use the same numbers, since their fault indices order them.
enum {
  OAR_FAULT_WORDS = 8,
  OAR_FAULT_INDEX_BITS = 16,
  OAR_FAULT_POSITION_BITS = 40,
  OAR_FAULT_VALUE_BITS = 8,
};

// A rank that aborts its collectives goes on sending, and the garbage that it sends is marked as
// valid. So after a step's last all-reduce, and before any state is written, the replicas vote.
//
// A round of the vote is an all-reduce of a token. Each round has a new token, so that stale data
// cannot pass for it. A replica withholds its token once it has abandoned the run. It abandons the
// run when the tokens add up wrongly, or when its host is about to abort.
//
// The first round shows that every replica has read its sums, which an abort could overwrite until
// then. The second round shows that no replica had aborted by that time.
enum { OAR_VOTE_ROUNDS = 2 };

typedef struct {
  uint64_t voters;  // The number of replicas.
  uint64_t round;   // The number of rounds so far in the life of the communicator.
  uint64_t tokens;  // This replica's token before the all-reduce, and the sum of all after it.
  // Whether this replica has abandoned the run. The flag is in pinned host memory, so that both the
  // host and kernels can set it at any time.
  volatile uint32_t *abandoned;
} oar_vote;

// If all of a plan's results are scalars, the status block is followed in memory by the metric
// totals: a float64 sum of each result over the queued steps.
typedef struct {
  uint64_t fault[OAR_FAULT_WORDS];  // Every bit is set while there is no fault.
  uint64_t failed_iteration;        // Every bit is set here too.
  uint64_t stopped;                 // Whether an earlier queued step failed. Its fault is final.
  int64_t steps;                    // The number of steps that have succeeded.
  int64_t mean_count;               // This many of the first totals are for means.
  double weight;                    // The weight of one step in those means.
  oar_vote vote;
} oar_status_block;

// Returns the token of a round. It is odd, so its multiples by different counts of voters differ.
OAR_INLINE uint64_t oar_vote_token(uint64_t round) {
  return oar_philox_word64(oar_philox(0, round, 0), 0) | 1;
}

// Returns a fault site, which says where and when an op runs. Every kernel's second argument is the
// first site of its wave, so that its code depends neither on the iteration nor on other waves.
OAR_INLINE uint64_t oar_fault_site(uint64_t iteration, uint64_t fault_index) {
  return iteration << OAR_FAULT_INDEX_BITS | fault_index;
}

OAR_INLINE uint64_t oar_site_iteration(uint64_t site) { return site >> OAR_FAULT_INDEX_BITS; }

// Returns a fault word whose byte of the value is zero.
OAR_INLINE uint64_t oar_fault_key(uint64_t site, uint64_t position) {
  uint64_t fault_index = site % (1 << OAR_FAULT_INDEX_BITS);
  return (fault_index << OAR_FAULT_POSITION_BITS | position) << OAR_FAULT_VALUE_BITS;
}

// Whether the fault that is recorded, if any, comes before an element at a site.
OAR_INLINE int oar_has_failed_before(const volatile oar_status_block *status, uint64_t site,
                                     uint64_t position) {
  uint64_t failed_iteration = status->failed_iteration;
  if (~failed_iteration && failed_iteration != oar_site_iteration(site)) return 1;
  return status->stopped || status->fault[0] < oar_fault_key(site, position);
}

OAR_INLINE int oar_status_has_fault(const oar_status_block *status) {
  return ~status->fault[0] != 0;
}

#endif  // OARLOCK_EXECUTOR_GPU_KERNELS_STATUS_BLOCK_H_
