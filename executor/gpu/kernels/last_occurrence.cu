// Finds the last occurrence of each key, with an open-addressing hash table in global memory.
//
// An entry is the highest position so far of one key, and a first kernel empties them all. In the
// second, each key belongs to one block, by its hash. A block inserts its own keys, waits for its
// own threads, and reads the entries back, so no block waits for another. Which slot a key gets
// varies from run to run, but the maximum of its positions does not.
template <uint32_t COUNT, int BITS, uint32_t BLOCKS>
struct last_occurrence {
  static constexpr int32_t EMPTY = -1;

  static OAR_INLINE void clear(uint32_t slot, int32_t *table) { table[slot] = EMPTY; }

  static OAR_INLINE bool is_own(uint32_t block, int64_t key) {
    return oar_first_key_slot(key, BITS) % BLOCKS == block;
  }

  // Enters position i under its key, and returns the key's slot.
  static OAR_INLINE uint32_t insert(int32_t i, const int64_t *keys, int32_t *table) {
    for (uint32_t slot = oar_first_key_slot(keys[i], BITS);; slot = oar_next_key_slot(slot, BITS)) {
      int32_t occupant = ATOMIC_CAS(table + slot, EMPTY, i);
      if (occupant == EMPTY) return slot;
      if (keys[occupant] != keys[i]) continue;
      if (occupant < i) ATOMIC_MAX(table + slot, i);
      return slot;
    }
  }

  static OAR_INLINE void find(uint32_t block, const int64_t *keys, int32_t *table,
                              int64_t *positions) {
    for (uint32_t i = threadIdx.x; i < COUNT; i += THREADS) {
      if (is_own(block, keys[i])) positions[i] = insert((int32_t)i, keys, table);
    }
    __syncthreads();
    // The reads are atomics too, because the L1 cache may not have seen the writes.
    for (uint32_t i = threadIdx.x; i < COUNT; i += THREADS) {
      if (is_own(block, keys[i])) positions[i] = ATOMIC_MAX(table + positions[i], EMPTY);
    }
  }
};
