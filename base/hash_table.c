// Open addressing with linear probing. The capacity is a power of two, and doubles when the table
// is half full. Entries are never removed.
#include "base/hash_table.h"

struct oar_hash_table_slot {
  const void *key;  // NULL in an empty slot.
  size_t size;
  uint64_t hash;
  const void *value;
};

// Multiplies, and folds the high half into the low half, because the low bits pick the slot.
static uint64_t mix(uint64_t word) {
  word *= 0x9e3779b97f4a7c15;
  return word ^ (word >> 32);
}

// A multiplicative hash that takes eight bytes at a time.
static uint64_t hash_of(const unsigned char *key, size_t size) {
  uint64_t hash = size, word;
  for (; size >= sizeof word; key += sizeof word, size -= sizeof word) {
    memcpy(&word, key, sizeof word);
    hash = mix(hash ^ word);
  }
  for (word = 0; size > 0; size--) word = word << 8 | key[size - 1];
  return mix(mix(hash ^ word));
}

// Returns the slot that holds the key, or else the empty slot where the key belongs.
static struct oar_hash_table_slot *probe(const oar_hash_table *table, const void *key, size_t size,
                                         uint64_t hash) {
  for (uint64_t i = hash;; i++) {
    struct oar_hash_table_slot *slot = &table->slots[i & (table->capacity - 1)];
    if (!slot->key) return slot;
    if (slot->hash == hash && slot->size == size && memcmp(slot->key, key, size) == 0) return slot;
  }
}

static bool grow(oar_arena *arena, oar_hash_table *table) {
  oar_hash_table larger = {.count = table->count,
                           .capacity = table->count ? 2 * table->capacity : 16};
  larger.slots = OAR_NEW(arena, struct oar_hash_table_slot, larger.capacity);
  if (!larger.slots) return false;
  for (size_t i = 0; i < table->capacity; i++) {
    const struct oar_hash_table_slot *slot = &table->slots[i];
    if (slot->key) *probe(&larger, slot->key, slot->size, slot->hash) = *slot;
  }
  *table = larger;
  return true;
}

void *oar_hash_table_find(const oar_hash_table *table, const void *key, size_t size) {
  return table->count ? (void *)probe(table, key, size, hash_of(key, size))->value : NULL;
}

bool oar_hash_table_insert(oar_arena *arena, oar_hash_table *table, const void *key, size_t size,
                           const void *value) {
  uint64_t hash = hash_of(key, size);
  struct oar_hash_table_slot *slot = table->count ? probe(table, key, size, hash) : NULL;
  if (!slot || !slot->key) {
    if (!slot || 2 * table->count >= table->capacity) {
      if (!grow(arena, table)) return false;
      slot = probe(table, key, size, hash);
    }
    table->count++;
  }
  *slot = (struct oar_hash_table_slot){.key = key, .size = size, .hash = hash, .value = value};
  return true;
}
