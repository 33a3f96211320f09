// Looks a cell up in a hash table of exact spellings first. Folding is slow, so it is done only
// once for each new spelling, whose result then joins that table.
#include "data/table/category_index.h"

#include <math.h>

#include "base/text.h"
#include "data/table/cell.h"
#include "data/table/preprocessing.h"

// The hash tables hold this variable's address for a string that matches no category, or several.
static const char *const no_category;

static const char *fold(const oar_category_index *index, const char *text) {
  double number = index->rounds ? oar_cell_number(text) : NAN;
  if (isnan(number)) return oar_cell_folded(index->arena, text);
  return oar_arena_string(index->arena, oar_number(number).text);
}

static oar_error *add_names(oar_category_index *index, const json_t *names) {
  for (size_t i = 0; i < json_array_size(names); i++) {
    const char *name = json_string_value(json_array_get(names, i));
    if (!name) return oar_errorf(OAR_ERROR_DATA, "the checkpoint's categories are damaged");
    if (!OAR_PUSH(index->arena, index->names, name)) return oar_out_of_memory();
  }
  // The list has stopped growing, so the hash tables can point into it.
  OAR_EACH (name, index->names) {
    const char *folded = fold(index, *name);
    if (!folded) return oar_out_of_memory();
    oar_hash_table_put(index->arena, &index->exact, *name, name);
    bool is_ambiguous = oar_hash_table_get(&index->folded, folded);
    oar_hash_table_put(index->arena, &index->folded, folded, is_ambiguous ? &no_category : name);
  }
  return NULL;
}

static void add_spellings(oar_category_index *index, json_t *spellings) {
  for (void *at = json_object_iter(spellings); at; at = json_object_iter_next(spellings, at)) {
    const char *name = json_string_value(json_object_iter_value(at));
    const char *const *item = name ? oar_hash_table_get(&index->exact, name) : NULL;
    if (!item) item = &no_category;
    oar_hash_table_put(index->arena, &index->exact, json_object_iter_key(at), item);
  }
}

oar_error *oar_category_index_create(oar_arena *arena, json_t *entry, oar_category_index *index) {
  *index = (oar_category_index){
      .arena = arena,
      .rounds = json_is_true(json_object_get(entry, "rounds")),
  };
  OAR_TRY(add_names(index, oar_preprocessing_category_names(entry)));
  add_spellings(index, json_object_get(entry, "spellings"));
  return arena->failed ? oar_out_of_memory() : NULL;
}

int64_t oar_category_index_find(oar_category_index *index, const char *cell) {
  const char *const *item = oar_hash_table_get(&index->exact, cell);
  if (!item) {
    const char *folded = fold(index, cell);
    if (folded) item = oar_hash_table_get(&index->folded, folded);
    if (!item) item = &no_category;
    oar_hash_table_put(index->arena, &index->exact, cell, item);
  }
  return item == &no_category ? -1 : item - index->names.items;
}
