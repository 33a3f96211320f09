// What kernels and the host share about a run of steps. Valid as C and as CUDA.
#ifndef OARLOCK_EXECUTOR_GPU_KERNELS_STATUS_BLOCK_H_
#define OARLOCK_EXECUTOR_GPU_KERNELS_STATUS_BLOCK_H_

#ifndef OAR_INLINE
#include "framework/ir/philox.h"
#endif

enum {
  OAR_GPU_BLOCK_THREADS = 256,  // In every block.
  OAR_GPU_TILE_M = 64,          // Of the part of a convolution that a block computes,
  OAR_GPU_TILE_K = 16,          // and of the part of its sum that is in shared memory.
  OAR_GPU_MAX_SORT_RUN = 2048   // The most indices that a block sorts.
};

// A fault is a site (a plan's fallible ops, numbered in the order in which they are reported), a
// position and a float64. The lowest site and position must win in whatever order threads arrive,
// and no atomic is wide enough for all three. So each of eight words holds the site, the position
// and one byte of the value, and takes its own minimum.
enum { OAR_FAULT_WORDS = 8, OAR_FAULT_INDEX_BITS = 16, OAR_FAULT_POSITION_BITS = 40 };

// A rank that aborts NCCL goes on sending, and what it sends is garbage that is marked as valid. So
// after a step's last all-reduce, and before it writes any state, the replicas vote in two rounds.
//
// In a round they sum a token that is new in each round, so that stale data cannot stand in for it.
// A replica withholds its token once it has abandoned the run, which its host marks before it
// aborts, and it abandons the run when a sum comes out wrong. The first round shows that all have
// read their sums, which an abort could overwrite until then. The second shows that none had
// aborted by that time.
enum { OAR_VOTE_ROUNDS = 2 };

typedef struct {
  uint64_t voters;
  uint64_t round;                // Counted over the life of the communicator.
  uint64_t tokens;               // This replica's, and after the all-reduce everyone's.
  volatile uint32_t *abandoned;  // In pinned memory. Both the host and kernels set it.
} oar_vote;

// A float64 sum for each of the plan's results follows it, if they are all scalars.
typedef struct {
  uint64_t fault[OAR_FAULT_WORDS];  // All ones while there is none.
  uint64_t stopped;                 // An earlier step failed, so the fault is final.
  int64_t steps;                    // That have succeeded.
  int64_t mean_count;               // The first so many sums are for means,
  double weight;                    // in which a step has this weight.
  oar_vote vote;
} oar_status_block;

// It is odd, so that no two multiples of it are equal.
OAR_INLINE uint64_t oar_vote_token(uint64_t round) {
  return oar_philox_word64(oar_philox(0, round, 0), 0) | 1;
}

OAR_INLINE uint64_t oar_fault_key(uint64_t site, uint64_t position) {
  return (site << OAR_FAULT_POSITION_BITS | position) << 8;
}

OAR_INLINE int oar_status_has_fault(const oar_status_block *ledger) {
  return ~ledger->fault[0] != 0;
}

#endif  // OARLOCK_EXECUTOR_GPU_KERNELS_STATUS_BLOCK_H_
