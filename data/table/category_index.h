// Maps a cell to the index of its category, among those that a column had in training. A cell
// matches a category's name, or another spelling that the training table had, or else the one
// category that has the same folded form (cell.h).
#ifndef OARLOCK_DATA_TABLE_CATEGORY_INDEX_H_
#define OARLOCK_DATA_TABLE_CATEGORY_INDEX_H_

#include <jansson.h>

#include "base/arena.h"
#include "base/error.h"
#include "base/hash_table.h"
#include "data/table/categories.h"

typedef struct {
  oar_arena *arena;
  bool rounds;  // Whether numbers match if they round to the same double. See preprocessing.c.
  oar_name_list names;
  oar_hash_table exact, folded;  // Both map a string to an item of `names`.
} oar_category_index;

// Builds the index in `arena` from a column's entry in the preprocessing state, whose strings it
// borrows.
oar_error *oar_category_index_create(oar_arena *arena, json_t *entry, oar_category_index *index);

// Returns the category's index, or -1 if the cell matches none or memory ran out. The answer is
// cached, so `cell` must outlive the index.
int64_t oar_category_index_find(oar_category_index *index, const char *cell);

#endif  // OARLOCK_DATA_TABLE_CATEGORY_INDEX_H_
