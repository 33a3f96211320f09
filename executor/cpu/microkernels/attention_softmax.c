// The elementwise part of fused attention: masks, softmax, dropout and their gradient, on one block
// of scores (oar_score_block).
//
// A query's scores are a column of the block. Each lane of a vector thus follows one query down the
// keys, and no maximum or sum has to cross lanes. The block holds every key that its queries see,
// so this is the plain softmax, with a pass each for the maximum, the exponentials and the
// division.
#include <math.h>

#include "executor/cpu/microkernels/isa.h"
#include "executor/cpu/microkernels/transcendental.h"
#include "ops/primitive/summation.h"

enum { BLOCK = OAR_QUERY_BLOCK };

// A loop across the block. If GCC unrolled so short a loop, it would then fail to vectorise it.
#define EACH_QUERY(i) _Pragma("GCC unroll 1") INDEPENDENT for (int i = 0; i < BLOCK; i++)

// A compensated sum over the keys, for each query.
typedef struct {
  float totals[BLOCK], recent[BLOCK];
} key_sums;

// Carries the sums if they are long and `key` ends a block of terms.
ALWAYS_INLINE void carry_after(oar_score_block b, int64_t key, key_sums *sums) {
  if (b.keys <= OAR_LONGEST_PLAIN_SUM || (key + 1) % OAR_SUM_BLOCK) return;
  EACH_QUERY(i) oar_carry_float32(&sums->totals[i], &sums->recent[i]);
}

// Scales and masks the scores, and finds each query's largest.
ALWAYS_INLINE void scale_and_mask(oar_score_block b, float *largest) {
  EACH_QUERY(i) largest[i] = -INFINITY;
  for (int64_t key = 0; key < b.keys; key++) {
    float *scores = b.scores + key * BLOCK;
    int first_query = (int)oar_max(key - b.diagonal, 0);  // Earlier queries cannot see this key.
    EACH_QUERY(i) scores[i] *= b.scale;
    if (b.bias) EACH_QUERY(i) scores[i] += b.bias[key * BLOCK + i];
    EACH_QUERY(i) {
      scores[i] = i < first_query ? -INFINITY : scores[i];
      largest[i] = scores[i] > largest[i] ? scores[i] : largest[i];
    }
  }
}

// Replaces the scores by their exponentials, and gives each query's sum of those. For a query that
// sees no key, `largest` becomes 0 instead of -inf, so that subtracting it makes no NaN.
ALWAYS_INLINE void exponentiate(oar_score_block b, float *largest, float *totals) {
  key_sums sums = {0};
  EACH_QUERY(i) largest[i] = largest[i] == -INFINITY ? 0 : largest[i];
  for (int64_t key = 0; key < b.keys; key++) {
    float *scores = b.scores + key * BLOCK;
    EACH_QUERY(i) {
      scores[i] = exp_float(scores[i] - largest[i]);
      sums.recent[i] += scores[i];
    }
    carry_after(b, key, &sums);
  }
  EACH_QUERY(i) totals[i] = sums.totals[i] + sums.recent[i];
}

// What turns exponentials into probabilities. Those of a query that sees no key are all 0.
ALWAYS_INLINE float normalizer(float total) { return total == 0 ? 0 : 1 / total; }

// Applies dropout to one key's row of probabilities or of their gradients.
ALWAYS_INLINE void apply_dropout(oar_score_block b, int64_t key, float *row) {
  if (!b.dropout_mask) return;
  const uint32_t *words = b.dropout_mask + key / OAR_KEYS_PER_MASK_WORD * BLOCK;
  uint32_t key_bit = 1U << key % OAR_KEYS_PER_MASK_WORD;
  EACH_QUERY(i) row[i] = words[i] & key_bit ? row[i] * b.dropout_scale : 0;
}

// With probabilities p and their gradient g, the gradient of the scaled scores is
// p * (g - sum(p * g)). That needs p before dropout, so the backward pass drops from p last.
void FOR_ISA(oar_attention_softmax)(const oar_score_block *block) {
  const oar_score_block b = *block;  // A local copy cannot alias the stores.
  float largest[BLOCK], reciprocals[BLOCK], weighted_sum[BLOCK];
  key_sums sums = {0};
  scale_and_mask(b, largest);
  exponentiate(b, largest, reciprocals);
  EACH_QUERY(i) reciprocals[i] = normalizer(reciprocals[i]);
  for (int64_t key = 0; key < b.keys; key++) {
    float *p = b.scores + key * BLOCK;
    EACH_QUERY(i) p[i] *= reciprocals[i];
    apply_dropout(b, key, b.score_gradients ? b.score_gradients + key * BLOCK : p);
    if (!b.score_gradients) continue;
    EACH_QUERY(i) sums.recent[i] += p[i] * b.score_gradients[key * BLOCK + i];
    carry_after(b, key, &sums);
  }
  EACH_QUERY(i) weighted_sum[i] = sums.totals[i] + sums.recent[i];
  for (int64_t key = 0; b.score_gradients && key < b.keys; key++) {
    float *p = b.scores + key * BLOCK;
    float *g = b.score_gradients + key * BLOCK;
    EACH_QUERY(i) g[i] = p[i] * (g[i] - weighted_sum[i]) * b.scale;
    apply_dropout(b, key, p);
  }
}

// One query would leave all lanes but one idle. Its keys are instead dealt out to the lanes, as the
// columns of a block, and only the maximum and the sum have to cross them.
void FOR_ISA(oar_row_softmax)(const oar_score_block *row) {
  const oar_score_block r = *row;
  const oar_score_block dealt = {
      .scores = r.scores, .keys = oar_ceil_div(r.keys, BLOCK), .diagonal = r.keys, .scale = 1};
  INDEPENDENT for (int64_t key = 0; key < r.keys; key++) r.scores[key] *= r.scale;
  if (r.bias) INDEPENDENT for (int64_t key = 0; key < r.keys; key++) r.scores[key] += r.bias[key];
  for (int64_t key = r.keys; key < dealt.keys * BLOCK; key++) r.scores[key] = -INFINITY;

  float largest[BLOCK], totals[BLOCK], shift = -INFINITY, total = 0;
  scale_and_mask(dealt, largest);
  for (int i = 0; i < BLOCK; i++) shift = largest[i] > shift ? largest[i] : shift;
  EACH_QUERY(i) largest[i] = shift;
  exponentiate(dealt, largest, totals);
  for (int i = 0; i < BLOCK; i++) total += totals[i];
  float reciprocal = normalizer(total);
  INDEPENDENT for (int64_t key = 0; key < r.keys; key++) r.scores[key] *= reciprocal;
}
