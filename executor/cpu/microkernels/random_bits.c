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

// Writes BATCH words, starting with those of block number `first_block`.
ALWAYS_INLINE void make_batch(uint32_t *out, uint64_t key, uint64_t stream, uint64_t first_block) {
  lanes words[CHAINS][4];
  for (uint64_t chain = 0; chain < CHAINS; chain++) {
    words[chain][0] = lane_order() + (first_block + chain * LANE_COUNT);
    words[chain][1] = words[chain][0] >> 32;
    words[chain][2] = (lanes){0} + stream;
    words[chain][3] = (lanes){0} + (stream >> 32);
  }
  lanes key0 = (lanes){0} + key, key1 = key0 >> 32;
#pragma GCC unroll 10
  for (int round = 0; round < OAR_PHILOX_ROUNDS; round++) {
    for (int chain = 0; chain < CHAINS; chain++) {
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
