// Finds a cell among the categories that were learnt for its column: as it stands, or as a spelling
// that training met or, failing both, as the one category that it folds to.
#ifndef OARLOCK_DATA_TABLE_CATEGORY_INDEX_H_
#define OARLOCK_DATA_TABLE_CATEGORY_INDEX_H_

#include <jansson.h>

#include "data/table/categories.h"

typedef struct {
  oar_arena *arena;
  bool rounds;
  oar_name_list names;
  oar_hash_table exact, folded;  // To the name's place in `names`.
} oar_category_index;

// Borrows the strings of `entry`, which data/table/preprocessing.h describes.
oar_error *oar_category_index_create(oar_arena *arena, json_t *entry,
                                     oar_category_index *dictionary);

// -1 if it is not there, or if memory ran out. `cell` must outlive the dictionary.
int64_t oar_category_index_find(oar_category_index *dictionary, const char *cell);

#endif  // OARLOCK_DATA_TABLE_CATEGORY_INDEX_H_
