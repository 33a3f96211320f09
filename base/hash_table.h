// A hash table from byte strings to pointers, in an arena. It borrows its keys.
#ifndef OARLOCK_BASE_HASH_TABLE_H_
#define OARLOCK_BASE_HASH_TABLE_H_

#include <string.h>

#include "base/arena.h"

// Starts as {0}.
typedef struct {
  struct oar_hash_table_slot *slots;
  size_t count, capacity;
} oar_hash_table;

// NULL if the key is absent.
void *oar_hash_table_find(const oar_hash_table *table, const void *key, size_t size);

// Adds or replaces. False if memory ran out, which replacing never needs.
bool oar_hash_table_insert(oar_arena *arena, oar_hash_table *table, const void *key, size_t size,
                           const void *value);

static inline void *oar_hash_table_get(const oar_hash_table *table, const char *name) {
  return oar_hash_table_find(table, name, strlen(name));
}

static inline bool oar_hash_table_put(oar_arena *arena, oar_hash_table *table, const char *name,
                                      const void *value) {
  return oar_hash_table_insert(arena, table, name, strlen(name), value);
}

#endif  // OARLOCK_BASE_HASH_TABLE_H_
