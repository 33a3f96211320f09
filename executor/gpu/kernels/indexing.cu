// Gather, a sort-based scatter-add, and the index arithmetic of unslice.
//
// All three have one thread for each vector of the result, so no two threads write one element.
// For the scatter that avoids floating-point atomics, whose order would vary from run to run. It
// takes two kernels:
//
// 1. Each block sorts a run of the indices in shared memory, with a bitonic network.
// 2. Each thread finds the updates of its own elements in every run, by binary search, and adds
//    them in their original order.

// Handles one axis of an unslice. The axis has SIZE elements, which are INNER apart, and the slice
// takes LENGTH of them, from FIRST by STEP. Returns whether the slice includes the coordinate that
// element i has on this axis. Once every axis has been handled in order, `from` is the element's
// index in the slice.
template <class I, I INNER, I SIZE, int64_t FIRST, int64_t STEP, I LENGTH>
OAR_INLINE bool is_in_slice(I i, I &from) {
  constexpr I APART = STEP > 0 ? STEP : -STEP;
  I at = i / INNER % SIZE;
  // For a coordinate before the slice's start, this wraps around to a huge distance.
  I distance = STEP > 0 ? at - (I)FIRST : (I)FIRST - at;
  from = from * LENGTH + distance / APART;
  return distance % APART == 0 && distance < LENGTH * APART;
}

// Work with COUNT indices into the middle axis of x, which is [outer, SIZE, INNER].
template <class I, int V, I SIZE, I INNER, I COUNT>
struct indexing {
  // Counts a negative index from the end. An index that is out of range gives SIZE.
  static OAR_INLINE I resolve(int64_t index) {
    if (index < 0) index += (int64_t)SIZE;
    return (uint64_t)index < SIZE ? (I)index : SIZE;
  }

  // Reports a fault if index i is out of range.
  template <class Index>
  static OAR_INLINE void check(I i, const Index *indices, oar_status_block *status, uint64_t site) {
    if (resolve(indices[i]) == SIZE) report_fault(status, site, i, (double)indices[i]);
  }

  // Computes the result's vector at element i. An index that is out of range gives zeros.
  template <class T, class Index>
  static OAR_INLINE void gather(I i, const T *x, const Index *indices, T *result) {
    I outer = i / INNER / COUNT;
    I at = resolve(indices[i / INNER % COUNT]);
    store(result + i,
          at < SIZE ? load<V>(x + (outer * SIZE + at) * INNER + i % INNER) : splat<V>(T()));
  }

  // Sorts one run of RUN indices, with the whole block. An index becomes the key
  // index * RUN + its place in the run, so equal indices keep their order. `keys` is shared memory.
  template <uint32_t RUN, class Index>
  static OAR_INLINE void sort_run(I run, const Index *indices, uint64_t *keys, int64_t *sorted) {
    for (uint32_t place = threadIdx.x; place < RUN; place += THREADS) {
      I i = run * RUN + place;
      keys[place] = (uint64_t)(i < COUNT ? resolve(indices[i]) : SIZE) * RUN + place;
    }
    for (uint32_t length = 2; length <= RUN; length *= 2) {
      for (uint32_t gap = length / 2; gap; gap /= 2) {
        __syncthreads();
        for (uint32_t pair = threadIdx.x; pair < RUN / 2; pair += THREADS) {
          uint32_t low = 2 * pair - (pair & (gap - 1));
          uint64_t a = keys[low], b = keys[low + gap];
          // The bit `length` of a position says whether its part of the network sorts downward.
          if ((a > b) == !(low & length)) {
            keys[low] = b;
            keys[low + gap] = a;
          }
        }
      }
    }
    __syncthreads();
    for (uint32_t k = threadIdx.x; k < RUN; k += THREADS) sorted[run * RUN + k] = keys[k];
  }

  // Computes the result's vector at element i: x's vector plus every update that is aimed at it.
  template <uint32_t RUN, class T, T add(T, T)>
  static OAR_INLINE void scatter_add(I i, const T *x, const int64_t *sorted, const T *updates,
                                     T *result) {
    I outer = i / INNER / SIZE;
    // This thread's updates have the RUN keys from this one up.
    int64_t lowest_key = (int64_t)(i / INNER % SIZE) * RUN;
    vec<T, V> values = load<V>(x + i);
    long_sum<T, COUNT> sums[V];
    EACH_ELEMENT(e) sums[e].recent = values.elements[e];
    uint32_t count = 0;
    for (I start = 0; start < COUNT; start += RUN) {
      const int64_t *keys = sorted + start;
      uint32_t k = 0;
      for (uint32_t half = RUN / 2; half; half /= 2) {
        k += keys[k + half - 1] < lowest_key ? half : 0;
      }
      for (; k < RUN && (uint64_t)(keys[k] - lowest_key) < RUN; k++) {
        I update = outer * COUNT + start + (I)(keys[k] - lowest_key);
        vec<T, V> terms = load<V>(updates + update * INNER + i % INNER);
        EACH_ELEMENT(e) sums[e].recent = add(sums[e].recent, terms.elements[e]);
        count++;
        if (!sums[0].ends_block(count)) continue;
        EACH_ELEMENT(e) sums[e].end_block();
      }
    }
    EACH_ELEMENT(e) values.elements[e] = sums[e].value();
    store(result + i, values);
  }
};

// The shared memory for sort_run(). All the scatters of one kernel use it, each in its own blocks.
__shared__ uint64_t sort_keys[OAR_GPU_MAX_SORT_RUN];
