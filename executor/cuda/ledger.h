// What kernels and the host share about a run of steps. Valid as C and as CUDA.
#ifndef OARLOCK_EXECUTOR_CUDA_LEDGER_H_
#define OARLOCK_EXECUTOR_CUDA_LEDGER_H_

#ifndef OAR_INLINE
#include "framework/numbers.h"
#endif

enum {
  OAR_CUDA_THREADS = 256,      // In every block.
  OAR_CUDA_TILE_ROWS = 64,     // Of the part of a convolution that a block computes,
  OAR_CUDA_TILE_DEPTH = 16,    // and of the part of its sum that is in shared memory.
  OAR_CUDA_LONGEST_RUN = 2048  // The most indices that a block sorts.
};

// A fault is a site (a plan's fallible ops, numbered in the order in which they are reported), a
// position and a float64. The lowest site and position must win in whatever order threads arrive,
// and no atomic is wide enough for all three. So each of eight words holds the site, the position
// and one byte of the value, and takes its own minimum.
enum { OAR_FAULT_WORDS = 8, OAR_FAULT_SITE_BITS = 16, OAR_FAULT_POSITION_BITS = 40 };

// A float64 sum for each of the plan's results follows it, if they are all scalars.
typedef struct {
  uint64_t fault[OAR_FAULT_WORDS];     // All ones while there is none.
  uint64_t stopped;                    // An earlier step failed, so the fault is final.
  int64_t steps;                       // That have succeeded.
  double weight;                       // Of a step in the sums.
  const volatile uint32_t *abandoned;  // In pinned memory: the host has given up on the replicas.
} oar_ledger;

OAR_INLINE uint64_t oar_fault_key(uint64_t site, uint64_t position) {
  return (site << OAR_FAULT_POSITION_BITS | position) << 8;
}

OAR_INLINE int oar_ledger_failed(const oar_ledger *ledger) { return ~ledger->fault[0] != 0; }

#endif  // OARLOCK_EXECUTOR_CUDA_LEDGER_H_
