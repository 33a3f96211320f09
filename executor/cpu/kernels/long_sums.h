// Compensated summation (ops/primitive/summation.h) for a whole array of sums.
//
// A kernel adds its terms to the array as it would for short sums. After each block of terms it
// calls oar_carry_sums(), which moves the sums into totals that are kept in scratch memory. At the
// end it calls oar_finish_sums(). A sum that is too short to be carried thus costs nothing extra.
#ifndef OARLOCK_EXECUTOR_CPU_KERNELS_LONG_SUMS_H_
#define OARLOCK_EXECUTOR_CPU_KERNELS_LONG_SUMS_H_

#include <string.h>

#include "executor/cpu/microkernels/microkernels.h"
#include "ops/primitive/summation.h"

// A GEMM sums each block of K from zero, and only then adds it to the result, so a block counts as
// one term. Carrying more often would round less, but each carry is a pass over the result.
enum {
  OAR_K_BLOCKS_BETWEEN_CARRIES = 16,
  OAR_K_BETWEEN_CARRIES = OAR_K_BLOCKS_BETWEEN_CARRIES * OAR_LONGEST_PLAIN_SUM,
};

typedef struct {
  const oar_microkernels *microkernels;
  oar_dtype dtype;
  int64_t count;
  void *sums;
  void *totals;  // Room for `count` elements, which is not touched before the first carry.
  bool has_carried;
} oar_long_sums;

// Moves the sums into the totals, and leaves behind what the totals had to round off.
static inline void oar_carry_sums(oar_long_sums *s) {
  if (!s->has_carried) memset(s->totals, 0, (size_t)s->count * oar_dtype_size(s->dtype));
  s->has_carried = true;
  s->microkernels->typed->carries[s->dtype](s->totals, s->sums, s->count);
}

// Adds the totals back, which leaves the complete sums in `s->sums`.
static inline void oar_finish_sums(const oar_long_sums *s) {
  if (!s->has_carried) return;
  oar_map_microkernel *add = s->microkernels->typed->maps[s->dtype][OAR_MAP_add];
  const void *parts[] = {s->totals, s->sums};
  add(s->sums, parts, OAR_NO_UNIFORM_ARGUMENT, s->count);
}

#endif  // OARLOCK_EXECUTOR_CPU_KERNELS_LONG_SUMS_H_
