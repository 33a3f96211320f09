// A Feistel network permutes the numbers below a power of two. Applying it again until the result
// is a row (cycle walking) makes that a permutation of the rows, at under two turns on average.
#include "data/shuffle.h"

#include "framework/ir/philox.h"

enum { FEWEST_BITS = 6 };  // With narrower halves, some orders would be likelier than others.

oar_shuffle oar_shuffle_create(int64_t rows, uint64_t seed, uint64_t epoch, uint64_t variant) {
  int bits = FEWEST_BITS;
  while ((rows - 1) >> bits > 0) bits++;
  oar_shuffle order = {rows, bits / 2, bits - bits / 2};
  // The complement keeps clear of the ops' draws, whose last word counts turns from 0.
  oar_philox_block draw = oar_philox(seed, epoch, ~variant);
  for (int round = 0; round < OAR_SHUFFLE_ROUNDS; round++) {
    oar_philox_block block =
        oar_philox(oar_philox_word64(draw, 0), (uint64_t)round, oar_philox_word64(draw, 1));
    order.keys[round] = oar_philox_word64(block, 0);
  }
  return order;
}

// Adds a keyed hash of `other` to a half of `bits` bits.
static uint64_t mix(uint64_t half, int bits, uint64_t other, uint64_t key) {
  uint64_t hash = (other ^ key) * 0x9e3779b97f4a7c15;
  hash = (hash ^ hash >> 32) * 0x9e3779b97f4a7c15;
  return (half + (hash >> (64 - bits))) & (((uint64_t)1 << bits) - 1);
}

int64_t oar_shuffle_row(const oar_shuffle *order, int64_t position) {
  uint64_t high = (uint64_t)position >> order->low_bits;
  uint64_t low = (uint64_t)position - (high << order->low_bits);
  for (;;) {
    for (int round = 0; round < OAR_SHUFFLE_ROUNDS; round += 2) {
      low = mix(low, order->low_bits, high, order->keys[round]);
      high = mix(high, order->high_bits, low, order->keys[round + 1]);
    }
    int64_t row = (int64_t)(high << order->low_bits | low);
    if (row < order->rows) return row;
  }
}
