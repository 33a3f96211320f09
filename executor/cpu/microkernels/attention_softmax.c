// Softmax and its gradient down the columns of a block of attention's scores.
#include "executor/cpu/microkernels/transcendental.h"

enum { BLOCK = OAR_QUERY_BLOCK };

// Unrolled first, so short a loop would no longer be vectorised.
#define EACH_QUERY(i) _Pragma("GCC unroll 1") INDEPENDENT for (int i = 0; i < BLOCK; i++)

// A long sum over the keys, for each query.
typedef struct {
  float totals[BLOCK], recent[BLOCK];
} key_sums;

ALWAYS_INLINE void carry_after(oar_score_block b, int64_t key, key_sums *sums) {
  if (b.keys <= OAR_LONGEST_PLAIN_SUM || (key + 1) % OAR_SUM_BLOCK) return;
  EACH_QUERY(i) oar_carry_float32(&sums->totals[i], &sums->recent[i]);
}

// Scales and masks the scores, and finds each column's largest, or 0 if all are hidden.
ALWAYS_INLINE void finish_scores(oar_score_block b, float *largest) {
  EACH_QUERY(i) largest[i] = -INFINITY;
  for (int64_t key = 0; key < b.keys; key++) {
    float *scores = b.scores + key * BLOCK;
    int hidden = (int)oar_max(key - b.diagonal, 0);
    EACH_QUERY(i) scores[i] *= b.scale;
    if (b.bias) EACH_QUERY(i) scores[i] += b.bias[key * BLOCK + i];
    EACH_QUERY(i) {
      scores[i] = i < hidden ? -INFINITY : scores[i];
      largest[i] = scores[i] > largest[i] ? scores[i] : largest[i];
    }
  }
  EACH_QUERY(i) largest[i] = largest[i] == -INFINITY ? 0 : largest[i];
}

// Leaves exponentials in the block, and the factors that make them probabilities.
ALWAYS_INLINE void exponentiate(oar_score_block b, float *factors) {
  float largest[BLOCK];
  key_sums sums = {0};
  finish_scores(b, largest);
  for (int64_t key = 0; key < b.keys; key++) {
    float *scores = b.scores + key * BLOCK;
    EACH_QUERY(i) {
      scores[i] = exp_float(scores[i] - largest[i]);
      sums.recent[i] += scores[i];
    }
    carry_after(b, key, &sums);
  }
  EACH_QUERY(i) {
    float total = sums.totals[i] + sums.recent[i];
    factors[i] = total == 0 ? 0 : 1 / total;
  }
}

// Dropout on one key's row.
ALWAYS_INLINE void thin(oar_score_block b, int64_t key, float *row) {
  if (!b.kept) return;
  const uint32_t __attribute__((may_alias)) *words = (const void *)(b.kept + key / 4 * 4 * BLOCK);
  uint32_t own = 0xffU << key % 4 * 8;
  EACH_QUERY(i) row[i] = words[i] & own ? row[i] * b.gain : 0;
}

void FOR_ISA(oar_attention_softmax)(const oar_score_block *block) {
  const oar_score_block b = *block;
  float factors[BLOCK], expected[BLOCK];
  key_sums sums = {0};
  exponentiate(b, factors);
  for (int64_t key = 0; key < b.keys; key++) {
    float *p = b.scores + key * BLOCK;
    EACH_QUERY(i) p[i] *= factors[i];
    thin(b, key, b.slopes ? b.slopes + key * BLOCK : p);
    if (!b.slopes) continue;
    EACH_QUERY(i) sums.recent[i] += p[i] * b.slopes[key * BLOCK + i];
    carry_after(b, key, &sums);
  }
  EACH_QUERY(i) expected[i] = sums.totals[i] + sums.recent[i];
  for (int64_t key = 0; b.slopes && key < b.keys; key++) {
    float *p = b.scores + key * BLOCK, *slopes = b.slopes + key * BLOCK;
    EACH_QUERY(i) slopes[i] = p[i] * (slopes[i] - expected[i]) * b.scale;
    thin(b, key, p);
  }
}
