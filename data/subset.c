#include "data/subset.h"

#include "framework/ir/philox.h"

static int64_t held_out_row(int64_t stretch, int64_t stretches, int64_t rows) {
  int64_t start = (int64_t)((__int128)stretch * rows / stretches);
  int64_t end = (int64_t)((__int128)(stretch + 1) * rows / stretches);
  uint64_t random = oar_philox_word64(oar_philox(0, (uint64_t)stretch, (uint64_t)rows), 0);
  return start + (int64_t)(random % (uint64_t)(end - start));
}

static int64_t place_of(const oar_subset *s, int64_t position) {
  if (!s->others) return s->first + position * s->step;
  int64_t rows = s->count + s->others;
  if (s->is_held_out) return held_out_row(position, s->count, rows);
  // Before stretch j lie j * count / others of the rows that stay, and j that do not.
  int64_t stretch = (int64_t)(((__int128)(position + 1) * s->others - 1) / s->count);
  int64_t row = position + stretch;
  return row + (row >= held_out_row(stretch, s->others, rows));
}

int64_t oar_subset_row(const oar_subset *selection, int64_t position) {
  int64_t place = place_of(selection, position);
  return selection->kept_rows ? selection->kept_rows[place] : place;
}
