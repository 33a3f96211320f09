// The shape of the hash table behind last_occurrence, on every device: Fibonacci hashing with
// linear probing. Valid as C and as CUDA.
#ifndef OARLOCK_OPS_PRIMITIVE_KEY_HASH_H_
#define OARLOCK_OPS_PRIMITIVE_KEY_HASH_H_

#ifndef OAR_INLINE
#include "framework/ir/numbers.h"
#endif

// A table has 2^bits slots, of which `count` keys fill at most half.
OAR_INLINE int oar_key_table_bits(int64_t count) {
  int bits = 1;
  while ((int64_t)1 << bits < 2 * count) bits++;
  return bits;
}

// A single multiplication would send keys of certain strides to neighbouring slots, so the high
// bits are folded in and multiplied again.
OAR_INLINE uint32_t oar_first_key_slot(int64_t key, int bits) {
  const uint64_t golden_ratio = 0x9e3779b97f4a7c15;
  uint64_t hash = (uint64_t)key * golden_ratio;
  return (uint32_t)((hash ^ hash >> 32) * golden_ratio >> (64 - bits));
}

OAR_INLINE uint32_t oar_next_key_slot(uint32_t slot, int bits) {
  return (slot + 1) & ((1u << bits) - 1);
}

#endif  // OARLOCK_OPS_PRIMITIVE_KEY_HASH_H_
