// The order of an epoch's rows: a permutation that is computed for each position, never stored.
#ifndef OARLOCK_DATA_SHUFFLE_H_
#define OARLOCK_DATA_SHUFFLE_H_

#include <stdint.h>

enum { OAR_SHUFFLE_ROUNDS = 8 };

typedef struct {
  int64_t rows;
  int low_bits, high_bits;
  uint64_t keys[OAR_SHUFFLE_ROUNDS];
} oar_shuffle;

// Each `seed`, `epoch` and `variant` gives an unrelated order.
oar_shuffle oar_shuffle_create(int64_t rows, uint64_t seed, uint64_t epoch, uint64_t variant);

// The row at a position in [0, rows).
int64_t oar_shuffle_row(const oar_shuffle *order, int64_t position);

#endif  // OARLOCK_DATA_SHUFFLE_H_
