// Gather, sort-based scatters, and the index arithmetic of unslice.
//
// In all of them no two threads write one element. For a scatter that avoids floating-point
// atomics, whose order would vary from run to run. It takes three stages, and its cost does not
// depend on the size of x:
//
// 1. Each block sorts a run of the indices in shared memory, with a bitonic network.
// 2. If there are several runs, a launch for each doubling of their length merges them in pairs.
// 3. There is a thread for each vector of the updates, in sorted order. Of those for one element of
//    x, only one acts: it adds all their updates in the original order, or writes the last.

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

  // Computes the result's vector at element i. `first` is where in x that vector lies for index 0,
  // and the rows of x are STRIDE apart. An index that is out of range gives zeros.
  template <int64_t STRIDE, class T, class Index>
  static OAR_INLINE void gather(I i, const T *x, I first, const Index *indices, T *result) {
    I row = resolve(indices[i / INNER % COUNT]);
    store(result + i, row < SIZE ? load<V>(x + (I)(first + row * (I)STRIDE)) : splat<V>(T()));
  }

  // Index i is sorted as the key row * COUNT + i, so equal indices keep their order.
  template <class Index>
  static OAR_INLINE int64_t key_of(I i, const Index *indices) {
    return (int64_t)resolve(indices[i]) * COUNT + i;
  }

  // Sorts one run of RUN indices, with the whole block. `keys` is shared memory.
  template <uint32_t RUN, class Index>
  static OAR_INLINE void sort_run(I run, const Index *indices, uint64_t *keys, int64_t *sorted) {
    for (uint32_t place = threadIdx.x; place < RUN; place += THREADS) {
      I i = run * RUN + place;
      keys[place] = i < COUNT ? key_of(i, indices) : ~(uint64_t)0;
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
    for (uint32_t k = threadIdx.x; k < RUN && run * RUN + k < COUNT; k += THREADS) {
      sorted[run * RUN + k] = keys[k];
    }
  }

  // Merges sorted runs of RUN keys in pairs. Key i goes after the lower keys of its own run, and
  // those of the other, which a binary search counts. No two keys are equal.
  template <I RUN>
  static OAR_INLINE void merge_runs(I i, const int64_t *keys, int64_t *merged) {
    I other = (i / RUN ^ 1) * RUN;
    I lower = 0;
    for (I step = RUN; step; step /= 2) {
      I probe = other + lower + step - 1;
      if (lower + step <= RUN && probe < COUNT && keys[probe] < keys[i]) lower += step;
    }
    merged[i / RUN / 2 * 2 * RUN + i % RUN + lower] = keys[i];
  }

  // The k-th key in sorted order. A single index needs no sort, so `sorted` is that index itself.
  template <class Key>
  static OAR_INLINE int64_t sorted_key(I k, const Key *sorted) {
    return COUNT == 1 ? key_of((I)0, sorted) : (int64_t)sorted[k];
  }

  template <class Key>
  static OAR_INLINE I sorted_row(I k, const Key *sorted) {
    return (I)(sorted_key(k, sorted) / COUNT);
  }

  // Loads the vector of the k-th update in sorted order, in the matrix and column of element i.
  template <class T, class Key>
  static OAR_INLINE vec<T, V> sorted_update(I i, I k, const Key *sorted, const T *updates) {
    I position = (I)(sorted_key(k, sorted) % COUNT);
    return load<V>(updates + (i / INNER / COUNT * COUNT + position) * INNER + i % INNER);
  }

  // Adds all of a row's updates to it, if element i of the sorted updates is in the first of them.
  template <class T, T add(T, T), class Key>
  static OAR_INLINE void scatter_add(I i, const Key *sorted, const T *updates, T *x) {
    I first = i / INNER % COUNT, row = sorted_row(first, sorted);
    if (row == SIZE || (first > 0 && sorted_row(first - 1, sorted) == row)) return;
    T *target = x + (i / INNER / COUNT * SIZE + row) * INNER + i % INNER;
    vec<T, V> values = load<V>(target);
    long_sum<T, COUNT> sums[V];
    EACH_ELEMENT(e) sums[e].recent = values.elements[e];
    for (I k = first; k < COUNT && sorted_row(k, sorted) == row; k++) {
      vec<T, V> terms = sorted_update(i, k, sorted, updates);
      EACH_ELEMENT(e) sums[e].recent = add(sums[e].recent, terms.elements[e]);
      if (!sums[0].ends_block(k - first + 1)) continue;
      EACH_ELEMENT(e) sums[e].end_block();
    }
    EACH_ELEMENT(e) values.elements[e] = sums[e].value();
    store(target, values);
  }

  // Writes the vector at element i of the sorted updates, if it is in the last update of its row.
  template <class T, class Key>
  static OAR_INLINE void scatter(I i, const Key *sorted, const T *updates, T *x) {
    I k = i / INNER % COUNT, row = sorted_row(k, sorted);
    if (row == SIZE || (k + 1 < COUNT && sorted_row(k + 1, sorted) == row)) return;
    store(x + (i / INNER / COUNT * SIZE + row) * INNER + i % INNER,
          sorted_update(i, k, sorted, updates));
  }

  // Puts the vector at element i of the old rows back. If an index repeats, several threads do
  // write one element, but all write the same bits.
  template <class T, class Index>
  static OAR_INLINE void restore(I i, const Index *indices, const T *old_rows, T *x) {
    I row = resolve(indices[i / INNER % COUNT]);
    if (row == SIZE) return;
    store(x + (i / INNER / COUNT * SIZE + row) * INNER + i % INNER, load<V>(old_rows + i));
  }
};

// Whether the early write of a wave is to be undone. See `undo_launches` in launch_list.h.
OAR_INLINE bool must_undo(const oar_status_block *status, uint64_t site, uint64_t wave) {
  uint64_t issued_waves = oar_site_iteration(site);
  return issued_waves ? wave < issued_waves : oar_status_has_fault(status);
}

// The shared memory for sort_run(). All the scatters of one kernel use it, each in its own blocks.
__shared__ uint64_t sort_keys[OAR_GPU_MAX_SORT_RUN];
