// The shuffled order of an epoch's rows. The permutation is computed for one position at a time and
// never stored, so it takes no memory and a resumed run can start in the middle of it.
#ifndef OARLOCK_DATA_SHUFFLE_H_
#define OARLOCK_DATA_SHUFFLE_H_

#include <stdint.h>

enum { OAR_SHUFFLE_ROUNDS = 8 };

// A shuffle is a plain value, which any number of threads may read.
typedef struct {
  int64_t rows;
  int low_bits, high_bits;            // Sizes of the two halves of a row number.
  uint64_t keys[OAR_SHUFFLE_ROUNDS];  // One key for each round of the Feistel network.
} oar_shuffle;

// Each combination of `seed`, `epoch` and `variant` gives an unrelated order.
oar_shuffle oar_shuffle_create(int64_t rows, uint64_t seed, uint64_t epoch, uint64_t variant);

// Returns the row that comes at `position`, which is in [0, rows).
int64_t oar_shuffle_row(const oar_shuffle *shuffle, int64_t position);

#endif  // OARLOCK_DATA_SHUFFLE_H_
