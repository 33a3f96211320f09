// ---- Running sums and products ------------------------------------------------------------------
//
// The tensor is [outer, SIZE, INNER], and each line along its middle axis is cut into chunks, with
// a thread for each. A first kernel sums each chunk. In a second, a thread adds up the chunks
// before its own, and then goes through that again. Both levels add in order, so a chunk starts at
// exactly the value that the last one ended with, and a sum of positive terms never falls.

// Wide is what accumulates: double, or for integers a type that wraps.
template <class T, class Wide, class I, I SIZE, I INNER, I CHUNK, bool REVERSE>
struct cumulative {
  static constexpr I CHUNKS = (SIZE + CHUNK - 1) / CHUNK;

  // Thread i is an element of [outer, CHUNKS, INNER]. It visits its chunk's elements in order.
  template <class Visit>
  static OAR_INLINE void walk(I i, Visit visit) {
    I line = i / INNER / CHUNKS * SIZE * INNER + i % INNER, first = i / INNER % CHUNKS * CHUNK;
    for (I step = first; step - first < CHUNK && step < SIZE; step++) {
      visit(line + (REVERSE ? SIZE - 1 - step : step) * INNER, step - first + 1);
    }
  }

  template <class Stored>
  static OAR_INLINE void sum_chunk(I i, const T *x, Stored chunk_sums) {
    long_sum<Wide, CHUNK> own;
    walk(i, [&](I at, I count) { own.add(x[at], count); });
    chunk_sums[i] = own.value();
  }

  // `chunk_sums` is not read if there is one chunk.
  template <class Stored>
  static OAR_INLINE void sums(I i, const T *x, Stored chunk_sums, T *result) {
    long_sum<Wide, CHUNKS> before;
    if constexpr (CHUNKS > 1) {
      I chunk = i / INNER % CHUNKS;
      for (I k = 0; k < chunk; k++) before.add(chunk_sums[i - (chunk - k) * INNER], k + 1);
    }
    long_sum<Wide, CHUNK> own;
    walk(i, [&](I at, I count) {
      own.add(x[at], count);
      result[at] = (T)(before.total + (before.recent + own.value()));
    });
  }

  // A line is one chunk: a later chunk's product could overflow where the running one is 0.
  static OAR_INLINE void products(I i, const T *x, T *result) {
    Wide product = 1;
    walk(i, [&](I at, I) { result[at] = (T)(product *= x[at]); });
  }
};
