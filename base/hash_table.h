// A hash table from byte strings to pointers, whose slots live in an arena. Keys are not copied, so
// each must stay valid and unchanged for as long as the table is used.
#ifndef OARLOCK_BASE_HASH_TABLE_H_
#define OARLOCK_BASE_HASH_TABLE_H_

#include <string.h>

#include "base/arena.h"

// Initialise a table as {0}. Several threads may search it while none inserts.
typedef struct {
  struct oar_hash_table_slot *slots;
  size_t count, capacity;
} oar_hash_table;

// Returns the value of the key of `size` bytes, or NULL if the key is absent.
void *oar_hash_table_find(const oar_hash_table *table, const void *key, size_t size);

// Adds a key, or replaces its value. Returns false if memory ran out. Replacing a value allocates
// nothing, and so cannot fail.
bool oar_hash_table_insert(oar_arena *arena, oar_hash_table *table, const void *key, size_t size,
                           const void *value);

// Works as oar_hash_table_find() does, for a key that is a string.
static inline void *oar_hash_table_get(const oar_hash_table *table, const char *name) {
  return oar_hash_table_find(table, name, strlen(name));
}

// Works as oar_hash_table_insert() does, for a key that is a string.
static inline bool oar_hash_table_put(oar_arena *arena, oar_hash_table *table, const char *name,
                                      const void *value) {
  return oar_hash_table_insert(arena, table, name, strlen(name), value);
}

#endif  // OARLOCK_BASE_HASH_TABLE_H_
