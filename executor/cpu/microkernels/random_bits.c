// Philox4x32-10 on many counters at once. Each word lies in the low half of a 64-bit lane, where
// the widening multiply wants it; what the high halves hold does not matter.
#include "executor/cpu/microkernels/isa.h"
#include "framework/ir/philox.h"

typedef uint64_t lanes __attribute__((vector_size(VECTOR_BYTES)));
typedef long long intrinsic_lanes __attribute__((vector_size(VECTOR_BYTES)));

enum {
  LANE_COUNT = VECTOR_BYTES / 8,
  CHAINS = 2,  // Independent ones, to hide the multiply's latency.
  BATCH = 4 * LANE_COUNT * CHAINS,
};

ALWAYS_INLINE lanes widening_product(lanes x, uint32_t factor) {
#ifdef INTRINSIC
  return (lanes)INTRINSIC(mul_epu32)((intrinsic_lanes)x, (intrinsic_lanes)((lanes){0} + factor));
#else
  return (x & UINT32_MAX) * factor;
#endif
}

// Lanes count 0, n/2, 1, n/2 + 1..., so that interleaving within each pair of lanes, which is
// cheap, puts the blocks in order.
ALWAYS_INLINE lanes lane_order(void) {
  lanes order = {0};
  for (int i = 0; i < LANE_COUNT; i++) order[i] = (uint64_t)i / 2 + (i % 2 ? LANE_COUNT / 2 : 0);
  return order;
}

ALWAYS_INLINE void store_blocks(uint32_t *out, const lanes *c) {
  lanes low = (c[0] & UINT32_MAX) | c[1] << 32, high = (c[2] & UINT32_MAX) | c[3] << 32;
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

ALWAYS_INLINE void make_batch(uint32_t *out, uint64_t key, uint64_t stream, uint64_t position) {
  lanes c[CHAINS][4];
  for (uint64_t chain = 0; chain < CHAINS; chain++) {
    c[chain][0] = lane_order() + (position + chain * LANE_COUNT);
    c[chain][1] = c[chain][0] >> 32;
    c[chain][2] = (lanes){0} + stream;
    c[chain][3] = (lanes){0} + (stream >> 32);
  }
  lanes key0 = (lanes){0} + key, key1 = key0 >> 32;
#pragma GCC unroll 10
  for (int round = 0; round < OAR_PHILOX_ROUNDS; round++) {
    for (int chain = 0; chain < CHAINS; chain++) {
      lanes *x = c[chain];
      lanes product0 = widening_product(x[0], OAR_PHILOX_MULTIPLIER_0);
      lanes product1 = widening_product(x[2], OAR_PHILOX_MULTIPLIER_1);
      x[0] = product1 >> 32 ^ x[1] ^ key0;
      x[1] = product1;
      x[2] = product0 >> 32 ^ x[3] ^ key1;
      x[3] = product0;
    }
    key0 += OAR_PHILOX_KEY_STEP_0;
    key1 += OAR_PHILOX_KEY_STEP_1;
  }
  for (int64_t chain = 0; chain < CHAINS; chain++) {
    store_blocks(out + chain * (BATCH / CHAINS), c[chain]);
  }
}

void FOR_ISA(oar_random_bits)(uint32_t *out, uint64_t key, uint64_t stream, uint64_t first,
                              int64_t count) {
  while (count > 0) {
    for (; first % 4 == 0 && count >= BATCH; out += BATCH, first += BATCH, count -= BATCH) {
      make_batch(out, key, stream, first / 4);
    }
    if (!count) return;
    uint32_t batch[BATCH];
    make_batch(batch, key, stream, first / 4);
    int64_t taken = oar_min(count, BATCH - (int64_t)(first % 4));
    memcpy(out, batch + first % 4, (size_t)taken * sizeof *out);
    out += taken, first += (uint64_t)taken, count -= taken;
  }
}
