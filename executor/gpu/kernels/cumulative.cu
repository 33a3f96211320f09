// cumsum and cumprod, as a two-level sequential scan (reduce, then scan).
//
// The tensor is [outer, SIZE, INNER]. Each line along its middle axis is cut into chunks, and one
// thread handles each chunk. Neighbouring threads take neighbouring lines, so their accesses
// coalesce when INNER is large. A first kernel sums each chunk. In a second kernel, a thread adds
// up the sums of the chunks before its own, and then scans its own chunk. Lines of one chunk need
// only the second kernel.
//
// A tree scan would be more parallel, but its rounding can make a sum of positive terms fall. Here
// both levels add in order, so a chunk starts at exactly the value with which the last one ended.

// `Wide` is the type that accumulates: double, or for integers a type that wraps around.
template <class T, class Wide, class I, I SIZE, I INNER, I CHUNK, bool REVERSE>
struct cumulative {
  static constexpr I CHUNKS = (SIZE + CHUNK - 1) / CHUNK;

  // Calls visit(index, count) for each element of chunk i in order, where `count` starts at 1. The
  // chunks are numbered as the elements of [outer, CHUNKS, INNER].
  template <class Visit>
  static OAR_INLINE void walk(I i, Visit visit) {
    I line_start = i / INNER / CHUNKS * SIZE * INNER + i % INNER;
    I first = i / INNER % CHUNKS * CHUNK;
    for (I k = first; k - first < CHUNK && k < SIZE; k++) {
      I coordinate = REVERSE ? SIZE - 1 - k : k;
      visit(line_start + coordinate * INNER, k - first + 1);
    }
  }

  // The first kernel: stores the sum of chunk i.
  template <class Pointer>
  static OAR_INLINE void sum_chunk(I i, const T *x, Pointer chunk_sums) {
    long_sum<Wide, CHUNK> own;
    walk(i, [&](I at, I count) { own.add(x[at], count); });
    chunk_sums[i] = own.value();
  }

  // The second kernel: stores the running sums of chunk i. If a line has only one chunk,
  // `chunk_sums` is not read.
  template <class Pointer>
  static OAR_INLINE void running_sums(I i, const T *x, Pointer chunk_sums, T *result) {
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

  // Stores the running products of line i. A line is always one chunk, because a later chunk's own
  // product could overflow even though the running product is 0.
  static OAR_INLINE void running_products(I i, const T *x, T *result) {
    Wide product = 1;
    walk(i, [&](I at, I) {
      product *= x[at];
      result[at] = (T)product;
    });
  }
};
