// Vectorized memory access. A vec is V consecutive elements that belong to one thread. Its
// alignment lets the compiler move it in accesses of up to 16 bytes, which memory-bound kernels
// need in order to approach the GPU's bandwidth.

template <class T, int V>
struct alignas(sizeof(T) * V < 16 ? sizeof(T) * V : 16) vec {
  T elements[V];
};

// Loops over the elements of a vec. V must be in scope.
#define EACH_ELEMENT(k) _Pragma("unroll") for (int k = 0; k < V; k++)

// `from` must be aligned as a vec is.
template <int V, class T>
OAR_INLINE vec<T, V> load(const T *from) {
  return *(const vec<T, V> *)from;
}

// `to` must be aligned as a vec is.
template <int V, class T>
OAR_INLINE void store(T *to, vec<T, V> values) {
  *(vec<T, V> *)to = values;
}

// Returns a vec with `value` in every element.
template <int V, class T>
OAR_INLINE vec<T, V> splat(T value) {
  vec<T, V> values;
  EACH_ELEMENT(k) values.elements[k] = value;
  return values;
}

// Returns words i to i + V - 1 of a Philox stream. V divides both i and 4, so all the words come
// from one Philox block.
template <int V>
OAR_INLINE vec<int32_t, V> random_bits(int64_t key, int64_t stream, uint64_t i) {
  oar_philox_block block = oar_philox(key, i / 4, stream);
  vec<int32_t, V> bits;
  EACH_ELEMENT(k) {
    // Indexing the block's words by a variable would move the block from registers to memory, so
    // the word is shifted out of one of the block's two halves.
    int word = V == 4 ? k : (i + k) % 4;
    bits.elements[k] = oar_philox_word64(block, word / 2) >> word % 2 * 32;
  }
  return bits;
}
