// An array of long sums (ops/primitive/summation.h), whose totals are kept in scratch memory. A
// kernel adds to the array as it would to short sums, and calls for a carry after each block of
// terms.
#ifndef OARLOCK_EXECUTOR_CPU_KERNELS_LONG_SUMS_H_
#define OARLOCK_EXECUTOR_CPU_KERNELS_LONG_SUMS_H_

#include "executor/cpu/microkernels/microkernels.h"

// A product's kernel sums each slab of its depth from zero, and only then adds it to the result. So
// a slab counts as one term.
enum {
  OAR_K_BLOCKS_BETWEEN_CARRIES = 16,
  OAR_K_BETWEEN_CARRIES = OAR_K_BLOCKS_BETWEEN_CARRIES * OAR_LONGEST_PLAIN_SUM,
};

typedef struct {
  const oar_microkernels *loops;
  oar_dtype dtype;
  int64_t count;
  void *sums, *totals;  // The totals are not touched before the first carry.
  bool has_carried;
} oar_long_sums;

static inline void oar_carry_sums(oar_long_sums *s) {
  if (!s->has_carried) memset(s->totals, 0, (size_t)s->count * oar_dtype_size(s->dtype));
  s->has_carried = true;
  s->loops->typed->carries[s->dtype](s->totals, s->sums, s->count);
}

// Leaves the whole sums in the array.
static inline void oar_finish_sums(const oar_long_sums *s) {
  if (!s->has_carried) return;
  const void *parts[] = {s->totals, s->sums};
  s->loops->typed->maps[s->dtype][OAR_MAP_add](s->sums, parts, -1, s->count);
}

#endif  // OARLOCK_EXECUTOR_CPU_KERNELS_LONG_SUMS_H_
