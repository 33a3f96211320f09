// Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011), the source of all of Oarlock's randomness.
// It is a counter-based generator: a pure function from a key and a counter to 128 random bits, so
// any thread on any device can compute any part of a sequence.
//
// This text is compiled both as C and, after numbers.h, as part of the GPU kernels.
#ifndef OARLOCK_FRAMEWORK_IR_PHILOX_H_
#define OARLOCK_FRAMEWORK_IR_PHILOX_H_

#ifndef OAR_INLINE
#include "framework/ir/numbers.h"
#endif

#define OAR_PHILOX_ROUNDS 10
#define OAR_PHILOX_MULTIPLIER_0 0xd2511f53u
#define OAR_PHILOX_MULTIPLIER_1 0xcd9e8d57u
#define OAR_PHILOX_KEY_STEP_0 0x9e3779b9u
#define OAR_PHILOX_KEY_STEP_1 0xbb67ae85u

typedef struct {
  uint32_t words[4];
} oar_philox_block;

// Returns the block at a 128-bit counter, whose low 64 bits are `position` and whose high 64 bits
// are `stream`. Each argument supplies two 32-bit words, the low word first.
OAR_INLINE oar_philox_block oar_philox(uint64_t key, uint64_t position, uint64_t stream) {
  uint32_t key0 = (uint32_t)key, key1 = (uint32_t)(key >> 32);
  uint32_t c0 = (uint32_t)position, c1 = (uint32_t)(position >> 32);
  uint32_t c2 = (uint32_t)stream, c3 = (uint32_t)(stream >> 32);
  for (int round = 0; round < OAR_PHILOX_ROUNDS; round++) {
    uint64_t product0 = (uint64_t)OAR_PHILOX_MULTIPLIER_0 * c0;
    uint64_t product1 = (uint64_t)OAR_PHILOX_MULTIPLIER_1 * c2;
    c0 = (uint32_t)(product1 >> 32) ^ c1 ^ key0;
    c1 = (uint32_t)product1;
    c2 = (uint32_t)(product0 >> 32) ^ c3 ^ key1;
    c3 = (uint32_t)product0;
    key0 += OAR_PHILOX_KEY_STEP_0;
    key1 += OAR_PHILOX_KEY_STEP_1;
  }
  oar_philox_block block = {{c0, c1, c2, c3}};
  return block;
}

// Returns the block's low 64 bits if `index` is 0, or its high 64 bits if `index` is 1.
OAR_INLINE uint64_t oar_philox_word64(oar_philox_block block, int index) {
  return (uint64_t)block.words[index ? 3 : 1] << 32 | block.words[index ? 2 : 0];
}

#endif  // OARLOCK_FRAMEWORK_IR_PHILOX_H_
