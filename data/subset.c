// Stratified sampling with one row from each stratum. A counter-based generator picks the rows, so
// that any row of either side is found in constant time.
#include "data/subset.h"

#include "framework/ir/philox.h"

static int64_t stratum_start(int64_t stratum, int64_t strata, int64_t rows) {
  return (int64_t)((__int128)stratum * rows / strata);
}

static int64_t held_out_row(int64_t stratum, int64_t strata, int64_t rows) {
  int64_t start = stratum_start(stratum, strata, rows);
  int64_t end = stratum_start(stratum + 1, strata, rows);
  uint64_t random = oar_philox_word64(oar_philox(0, (uint64_t)stratum, (uint64_t)rows), 0);
  return start + (int64_t)(random % (uint64_t)(end - start));
}

static int64_t training_row(int64_t position, int64_t training_count, int64_t strata) {
  // Before stratum j lie j held-out rows and j * training_count / strata training rows. Inverting
  // the latter gives the stratum that `position` is in.
  int64_t stratum = (int64_t)(((__int128)(position + 1) * strata - 1) / training_count);
  int64_t row = position + stratum;
  bool is_past_held_out_row = row >= held_out_row(stratum, strata, training_count + strata);
  return is_past_held_out_row ? row + 1 : row;
}

static int64_t index_among_kept(const oar_subset *subset, int64_t position) {
  if (!subset->other_count) return subset->first + position * subset->stride;
  if (!subset->is_held_out) return training_row(position, subset->count, subset->other_count);
  return held_out_row(position, subset->count, subset->count + subset->other_count);
}

int64_t oar_subset_row(const oar_subset *subset, int64_t position) {
  int64_t index = index_among_kept(subset, position);
  return subset->kept_rows ? subset->kept_rows[index] : index;
}
