// The Philox4x32-10 generator (framework/ir/philox.h), vectorised over its counters.
//
// Philox turns one counter into a block of four 32-bit words. Here each lane works on one block,
// and four vectors hold the four words. A word lies in the low half of a 64-bit lane, where the
// widening multiply takes its input. What the high halves hold does not matter.
#include <string.h>

#include "executor/cpu/microkernels/isa.h"
#include "framework/ir/philox.h"

typedef uint64_t lanes __attribute__((vector_size(VECTOR_BYTES)));
typedef long long intrinsic_lanes __attribute__((vector_size(VECTOR_BYTES)));

enum {
  LANE_COUNT = VECTOR_BYTES / 8,
  // Independent sets of counters, interleaved to hide the multiply's latency. Each takes four
  // vector registers.
  CHAINS = 2,
  BATCH = 4 * LANE_COUNT * CHAINS,  // The words that make_batch() gives.
  // A mask's words are never stored, which leaves AVX-512 the registers for more chains.
  MASK_CHAINS = VECTOR_BYTES == 64 ? 4 : 2,
};

// The 64-bit product of `multiplier` and the low half of each lane.
ALWAYS_INLINE lanes widening_multiply(lanes x, uint32_t multiplier) {
#ifdef INTRINSIC
  return (lanes)INTRINSIC(mul_epu32)((intrinsic_lanes)x,
                                     (intrinsic_lanes)((lanes){0} + multiplier));
#else
  return (x & UINT32_MAX) * multiplier;
#endif
}

// Which block each of n lanes computes: 0, n/2, 1, n/2 + 1 and so on. With this order,
// store_blocks() only has to interleave within pairs of lanes, which is cheap.
ALWAYS_INLINE lanes lane_order(void) {
  lanes order = {0};
  for (int i = 0; i < LANE_COUNT; i++) order[i] = (uint64_t)i / 2 + (i % 2 ? LANE_COUNT / 2 : 0);
  return order;
}

// Stores one chain's blocks in the order of their counters.
ALWAYS_INLINE void store_blocks(uint32_t *out, const lanes *words) {
  lanes low = (words[0] & UINT32_MAX) | words[1] << 32;
  lanes high = (words[2] & UINT32_MAX) | words[3] << 32;
#ifdef INTRINSIC
  const intrinsic_lanes first =
      INTRINSIC(unpacklo_epi64)((intrinsic_lanes)low, (intrinsic_lanes)high);
  const intrinsic_lanes second =
      INTRINSIC(unpackhi_epi64)((intrinsic_lanes)low, (intrinsic_lanes)high);
#else
  const lanes first = {low[0], high[0]}, second = {low[1], high[1]};
#endif
  memcpy(out, &first, sizeof first);
  memcpy(out + VECTOR_BYTES / 4, &second, sizeof second);
}

// Computes a block of words in each lane. On entry, `words[chain][0]` has the blocks' numbers.
ALWAYS_INLINE void philox(lanes (*words)[4], int chains, uint64_t key, uint64_t stream) {
  for (int chain = 0; chain < chains; chain++) {
    words[chain][1] = words[chain][0] >> 32;
    words[chain][2] = (lanes){0} + stream;
    words[chain][3] = (lanes){0} + (stream >> 32);
  }
  lanes key0 = (lanes){0} + key, key1 = key0 >> 32;
#pragma GCC unroll 10
  for (int round = 0; round < OAR_PHILOX_ROUNDS; round++) {
    for (int chain = 0; chain < chains; chain++) {
      lanes *x = words[chain];
      lanes product0 = widening_multiply(x[0], OAR_PHILOX_MULTIPLIER_0);
      lanes product1 = widening_multiply(x[2], OAR_PHILOX_MULTIPLIER_1);
      x[0] = product1 >> 32 ^ x[1] ^ key0;
      x[1] = product1;
      x[2] = product0 >> 32 ^ x[3] ^ key1;
      x[3] = product0;
    }
    key0 += OAR_PHILOX_KEY_STEP_0;
    key1 += OAR_PHILOX_KEY_STEP_1;
  }
}

// Writes BATCH words, starting with those of block number `first_block`.
ALWAYS_INLINE void make_batch(uint32_t *out, uint64_t key, uint64_t stream, uint64_t first_block) {
  lanes words[CHAINS][4];
  for (uint64_t chain = 0; chain < CHAINS; chain++) {
    words[chain][0] = lane_order() + (first_block + chain * LANE_COUNT);
  }
  philox(words, CHAINS, key, stream);
  for (int64_t chain = 0; chain < CHAINS; chain++) {
    store_blocks(out + chain * (BATCH / CHAINS), words[chain]);
  }
}

void FOR_ISA(oar_random_bits)(uint32_t *out, uint64_t key, uint64_t stream, uint64_t first,
                              int64_t count) {
  while (count > 0) {
    for (; first % 4 == 0 && count >= BATCH; out += BATCH, first += BATCH, count -= BATCH) {
      make_batch(out, key, stream, first / 4);
    }
    if (!count) return;
    // A start in the middle of a block, or a short tail, goes through a buffer.
    uint32_t batch[BATCH];
    make_batch(batch, key, stream, first / 4);
    int64_t taken = oar_min(count, BATCH - (int64_t)(first % 4));
    memcpy(out, batch + first % 4, (size_t)taken * sizeof *out);
    out += taken;
    first += (uint64_t)taken;
    count -= taken;
  }
}

// ---- Dropout's mask for attention ---------------------------------------------------------------
//
// Each lane follows one query along its keys, and turns each block of four words into four bits. A
// query's first word may lie anywhere in its block, so the lane's bits are shifted by that phase.

// The bits of one block. Adding `bias` to a word carries into bit 32 if dropout keeps its score.
ALWAYS_INLINE lanes kept_bits(const lanes *words, uint64_t bias) {
  lanes bits = {0};
#pragma GCC unroll 4
  for (int i = 0; i < 4; i++) bits |= ((words[i] & UINT32_MAX) + bias) >> 32 << i;
  return bits;
}

// Draws the columns of LANE_COUNT * MASK_CHAINS queries, from `query` on.
ALWAYS_INLINE void draw_columns(uint32_t *out, oar_dropout_draw draw, int64_t query) {
  lanes lane_numbers = {0}, first_words[MASK_CHAINS], pending[MASK_CHAINS] = {0};
  for (int i = 0; i < LANE_COUNT; i++) lane_numbers[i] = (uint64_t)i;
  for (int64_t chain = 0; chain < MASK_CHAINS; chain++) {
    lanes queries = lane_numbers + (uint64_t)(query + chain * LANE_COUNT);
    first_words[chain] = draw.first_word + queries * draw.query_stride;
  }
  uint64_t bias = ((uint64_t)1 << 32) - ((uint64_t)draw.threshold << 8);
  int64_t largest_phase = (draw.first_word | draw.query_stride) % 4 ? 3 : 0;
  int64_t drawn = 0;  // Counts words, from the start of each lane's first block.
  for (int64_t key = 0; key < draw.keys; key += OAR_KEYS_PER_MASK_WORD, out += OAR_QUERY_BLOCK) {
    int64_t needed = oar_min(key + OAR_KEYS_PER_MASK_WORD, draw.keys) + largest_phase;
    for (; drawn < needed; drawn += 4) {
      lanes words[MASK_CHAINS][4];
      for (int chain = 0; chain < MASK_CHAINS; chain++) {
        words[chain][0] = (first_words[chain] + (uint64_t)drawn) / 4;
      }
      philox(words, MASK_CHAINS, draw.key, draw.stream);
      for (int chain = 0; chain < MASK_CHAINS; chain++) {
        pending[chain] |= kept_bits(words[chain], bias) << (drawn - key);
      }
    }
    for (int chain = 0; chain < MASK_CHAINS; chain++) {
      lanes bits = pending[chain] >> first_words[chain] % 4;
      for (int i = 0; i < LANE_COUNT; i++)
        out[query + (chain * LANE_COUNT + i)] = (uint32_t)bits[i];
      pending[chain] >>= OAR_KEYS_PER_MASK_WORD;
    }
  }
}

void FOR_ISA(oar_dropout_mask)(uint32_t *out, const oar_dropout_draw *draw) {
  for (int64_t query = 0; query < draw->queries; query += (int64_t)LANE_COUNT * MASK_CHAINS) {
    draw_columns(out, *draw, query);
  }
}
