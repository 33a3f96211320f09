// The rows of the data that belong to one split, like torch.utils.data.Subset. The indices are
// computed one at a time and never stored. They do not depend on the seed, so runs that are being
// compared hold out the same rows.
#ifndef OARLOCK_DATA_SUBSET_H_
#define OARLOCK_DATA_SUBSET_H_

#include <stdbool.h>
#include <stdint.h>

// A subset has one of two forms.
//
// If `other_count` is 0, its rows are evenly spaced: `first`, `first + stride`, and so on.
//
// Otherwise it is one side of a random split. The rows are cut into equal strata, as many as there
// are rows to hold out, and one random row of each stratum is held out. A file that is sorted by
// class therefore holds out the same fraction of every class.
typedef struct {
  int64_t count;  // Number of rows in the subset.
  int64_t first, stride;
  int64_t other_count;  // Number of rows on the other side of a random split.
  bool is_held_out;     // Whether this is the held-out side.
  // If rows were dropped for missing values, this lists the others, and the numbers above index
  // this list. Otherwise it is NULL. The list is borrowed.
  const int64_t *kept_rows;
} oar_subset;

// Returns the subset's row at `position`, which is in [0, count). Rows keep the order of the data.
int64_t oar_subset_row(const oar_subset *subset, int64_t position);

#endif  // OARLOCK_DATA_SUBSET_H_
