#include "data/table/category_index.h"

#include <math.h>

#include "data/table/cell.h"
#include "data/table/preprocessing.h"

static const char *const none;  // The place of what is known to have none.

static const char *fold(const oar_category_index *d, const char *text) {
  double number = d->rounds ? oar_cell_number(text) : NAN;
  return isnan(number) ? oar_cell_folded(d->arena, text)
                       : oar_arena_string(d->arena, oar_number(number).text);
}

oar_error *oar_category_index_create(oar_arena *arena, json_t *entry, oar_category_index *d) {
  *d = (oar_category_index){.arena = arena,
                            .rounds = json_is_true(json_object_get(entry, "rounds"))};
  const json_t *names = oar_preprocessing_category_names(entry);
  for (size_t i = 0; i < json_array_size(names); i++) {
    const char *name = json_string_value(json_array_get(names, i));
    if (!name) return oar_errorf(OAR_ERROR_DATA, "the checkpoint's categories are damaged");
    if (!OAR_PUSH(arena, d->names, name)) return oar_out_of_memory();
  }
  OAR_EACH (name, d->names) {
    const char *folded = fold(d, *name);
    if (!folded) return oar_out_of_memory();
    oar_hash_table_put(arena, &d->exact, *name, name);
    oar_hash_table_put(arena, &d->folded, folded,
                       oar_hash_table_get(&d->folded, folded) ? &none : name);
  }
  json_t *spellings = json_object_get(entry, "spellings");
  for (void *at = json_object_iter(spellings); at; at = json_object_iter_next(spellings, at)) {
    const char *name = json_string_value(json_object_iter_value(at));
    const char *const *place = name ? oar_hash_table_get(&d->exact, name) : NULL;
    oar_hash_table_put(arena, &d->exact, json_object_iter_key(at), place ? place : &none);
  }
  return arena->failed ? oar_out_of_memory() : NULL;
}

int64_t oar_category_index_find(oar_category_index *d, const char *cell) {
  const char *const *place = oar_hash_table_get(&d->exact, cell);
  if (!place) {
    const char *folded = fold(d, cell);
    place = folded ? oar_hash_table_get(&d->folded, folded) : NULL;
    oar_hash_table_put(d->arena, &d->exact, cell, place ? place : &none);
  }
  return place && place != &none ? place - d->names.items : -1;
}
