// Which rows of the data belong to a split. Like the order of an epoch, it is computed for each
// position, and it does not depend on the seed: runs that are compared hold out the same rows.
#ifndef OARLOCK_DATA_SUBSET_H_
#define OARLOCK_DATA_SUBSET_H_

#include <stdbool.h>
#include <stdint.h>

typedef struct {
  int64_t count;
  int64_t first, step;  // Evenly spaced rows, unless `others` is set.
  // The rows are cut into as many even stretches as are held out, and a random one of each is. So
  // a file that is sorted by class holds out the same share of every class.
  int64_t others;  // How many the other split has.
  bool is_held_out;
  const int64_t *kept_rows;  // The rows that all this counts, or NULL for all.
} oar_subset;

// Rows come in the order of the data.
int64_t oar_subset_row(const oar_subset *selection, int64_t position);

#endif  // OARLOCK_DATA_SUBSET_H_
