// A Feistel network with cycle walking. The network permutes the numbers below a power of two.
// Applying it again until the result is a valid row turns that into a permutation of the rows. For
// all but the smallest data sets, this takes fewer than two applications on average.
#include "data/shuffle.h"

#include "framework/ir/philox.h"

enum { MIN_BITS = 6 };  // With narrower halves, some orders would be likelier than others.

oar_shuffle oar_shuffle_create(int64_t rows, uint64_t seed, uint64_t epoch, uint64_t variant) {
  int bits = MIN_BITS;
  while ((rows - 1) >> bits > 0) bits++;
  oar_shuffle shuffle = {.rows = rows, .low_bits = bits / 2, .high_bits = bits - bits / 2};
  // Random ops count up from 0 in the last word of Philox's counter. The complement avoids them.
  oar_philox_block epoch_key = oar_philox(seed, epoch, ~variant);
  for (int round = 0; round < OAR_SHUFFLE_ROUNDS; round++) {
    oar_philox_block block = oar_philox(oar_philox_word64(epoch_key, 0), (uint64_t)round,
                                        oar_philox_word64(epoch_key, 1));
    shuffle.keys[round] = oar_philox_word64(block, 0);
  }
  return shuffle;
}

// Adds a keyed hash of the `other` half to a `half` of `bits` bits, which is a reversible change.
static uint64_t feistel_round(uint64_t half, int bits, uint64_t other, uint64_t key) {
  const uint64_t golden_ratio = 0x9e3779b97f4a7c15;  // The multiplier of Fibonacci hashing.
  uint64_t hash = (other ^ key) * golden_ratio;
  hash = (hash ^ (hash >> 32)) * golden_ratio;
  uint64_t mask = ((uint64_t)1 << bits) - 1;
  return (half + (hash >> (64 - bits))) & mask;
}

int64_t oar_shuffle_row(const oar_shuffle *shuffle, int64_t position) {
  uint64_t high = (uint64_t)position >> shuffle->low_bits;
  uint64_t low = (uint64_t)position - (high << shuffle->low_bits);
  for (;;) {
    for (int round = 0; round < OAR_SHUFFLE_ROUNDS; round += 2) {
      low = feistel_round(low, shuffle->low_bits, high, shuffle->keys[round]);
      high = feistel_round(high, shuffle->high_bits, low, shuffle->keys[round + 1]);
    }
    int64_t row = (int64_t)((high << shuffle->low_bits) | low);
    if (row < shuffle->rows) return row;
  }
}
