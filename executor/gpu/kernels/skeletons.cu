// What generated kernels are made of. A kernel is a list of parts, each with a range of blocks. All
// sizes are template arguments, and I is an unsigned type that holds a part's indices.

constexpr uint32_t THREADS = OAR_GPU_BLOCK_THREADS, WARP = 32;

// ---- Scalars ------------------------------------------------------------------------------------

OAR_INLINE uint8_t unsigned_twin(uint8_t);
OAR_INLINE uint32_t unsigned_twin(int32_t);
OAR_INLINE uint64_t unsigned_twin(int64_t);

#define ARGUMENTS_1 T a
#define ARGUMENTS_2 T a, T b
#define ARGUMENTS_3 T a, T b, T c
#define DEFINE_MAP(Result, name, arguments, statements) \
  template <class T>                                    \
  OAR_INLINE Result name(arguments) {                   \
    statements;                                         \
  }
#define FLOATING_MAP(name, arity, expression) \
  DEFINE_MAP(T, floating_##name, ARGUMENTS_##arity, return expression)
#define INTEGER_MAP(name, arity, expression)                                             \
  DEFINE_MAP(T, integer_##name, ARGUMENTS_##arity, typedef decltype(unsigned_twin(a)) U; \
             return expression)
#define COMPARISON(name, arity, expression) \
  DEFINE_MAP(uint8_t, any_##name, ARGUMENTS_##arity, return expression)
#define SELECTION_ARGUMENTS uint8_t a, T b, T c
#define SELECTION(name, arity, expression) \
  DEFINE_MAP(T, any_##name, SELECTION_ARGUMENTS, return expression)

OAR_FLOATING_MAPS(FLOATING_MAP)
OAR_INTEGER_MAPS(INTEGER_MAP)
OAR_PHILOX_MAPS(INTEGER_MAP)
OAR_COMPARISONS(COMPARISON)
OAR_SELECTIONS(SELECTION)

// ---- Long sums, as ops/primitive/summation.h describes them
// -----------------------------------------------

OAR_INLINE void carry(float &total, float &recent) { oar_carry_float32(&total, &recent); }
OAR_INLINE void carry(double &total, double &recent) { oar_carry_float64(&total, &recent); }

// A sum of at most TERMS terms. If they are few, or integers, it is nothing but `recent`.
template <class T, uint64_t TERMS, uint32_t BLOCK = OAR_SUM_BLOCK>
struct long_sum {
  static constexpr bool IS_LONG = TERMS > OAR_LONGEST_PLAIN_SUM && (T)0.5 != 0;
  T recent = 0, total = (T)-0.0;  // Adding -0 changes nothing, not even a sign.

  // `count` is the number of terms so far.
  static OAR_INLINE bool ends_block(uint32_t count) { return IS_LONG && count % BLOCK == 0; }

  OAR_INLINE void end_block() {
    if constexpr (IS_LONG) carry(total, recent);
  }

  OAR_INLINE void add(T term, uint32_t count) {
    recent += term;
    if (ends_block(count)) end_block();
  }

  OAR_INLINE void scale(T factor) { total *= factor, recent *= factor; }
  OAR_INLINE T value() const { return IS_LONG ? total + recent : recent; }
};

// ---- Packs: V consecutive elements, which move in accesses of up to 16 bytes --------------------

template <class T, int V>
struct alignas(sizeof(T) * V < 16 ? sizeof(T) * V : 16) pack {
  T lanes[V];
};

#define EACH_LANE(k) _Pragma("unroll") for (int k = 0; k < V; k++)

template <int V, class T>
OAR_INLINE pack<T, V> load(const T *from) {
  return *(const pack<T, V> *)from;
}

template <int V, class T>
OAR_INLINE void store(T *to, pack<T, V> values) {
  *(pack<T, V> *)to = values;
}

template <int V, class T>
OAR_INLINE pack<T, V> repeat(T value) {
  pack<T, V> values;
  EACH_LANE(k) values.lanes[k] = value;
  return values;
}

// Words i and on of a stream. V divides both i and 4, so they come from one Philox block.
template <int V>
OAR_INLINE pack<int32_t, V> random_bits(int64_t key, int64_t stream, uint64_t i) {
  oar_philox_block block = oar_philox(key, i / 4, stream);
  pack<int32_t, V> bits;
  EACH_LANE(k) {
    // An index that is not a constant would put the block in memory.
    int word = V == 4 ? k : (i + k) % 4;
    bits.lanes[k] = oar_philox_word64(block, word / 2) >> word % 2 * 32;
  }
  return bits;
}

// ---- Teams: how a part's threads share its elements ---------------------------------------------

// A thread takes the packs that start at first, first + step and so on, up to end. In an even team
// it takes `turns` of them or none, so the loads of several turns can be in flight together.
// clang-format off
#define EACH_PACK(i, team)                                                                \
  if (team.first < team.end)                                                              \
    _Pragma("unroll (team.is_even ? 4 : 1)")                                              \
    for (I turn = 0, i = team.first; turn < team.turns && (team.is_even || i < team.end); \
         turn++, i += team.step)
// clang-format on

// Folds the values of threads that are STRIDE apart, within each SPAN consecutive threads. All get
// the same bits, in an order that never varies. Every thread of the block must call it.
__shared__ uint64_t fold_exchange[THREADS];
template <uint32_t STRIDE, uint32_t SPAN, class T, T map(T, T)>
OAR_INLINE T fold_threads(T value) {
#pragma unroll
  for (uint32_t distance = STRIDE; distance < SPAN && distance < WARP; distance *= 2) {
    T other = (T)__shfl_xor_sync(~0u, value, distance);
    value = threadIdx.x & distance ? map(other, value) : map(value, other);
  }
  constexpr uint32_t APART = STRIDE > WARP ? STRIDE : WARP;
  if constexpr (APART < SPAN) {
    T *values = (T *)fold_exchange;
    __syncthreads();  // An earlier fold may still be reading.
    values[threadIdx.x] = value;
    __syncthreads();
    values += threadIdx.x / SPAN * SPAN + threadIdx.x % APART;
    value = values[0];
#pragma unroll
    for (uint32_t at = APART; at < SPAN; at += APART) value = map(value, values[at]);
  }
  return value;
}

// A thread for each pack from BEGIN to END.
template <class I, int V, I BEGIN, I END>
struct flat_team {
  static constexpr I end = END, step = 0, turns = 1;
  static constexpr bool is_even = true;
  I first;

  OAR_INLINE flat_team(I block) : first(BEGIN + (block * THREADS + threadIdx.x) * V) {}
};

// WIDTH threads for each row. Those past the last row have no packs, but take part in folds.
template <class I, int V, I ROWS, I COLUMNS, uint32_t WIDTH>
struct row_team {
  static constexpr I step = WIDTH * V, turns = (COLUMNS + step - 1) / step;
  static constexpr bool is_even = COLUMNS % step == 0;
  I first, end, row;
  bool leads;  // True for one thread of each row.

  OAR_INLINE row_team(I block) {
    I wanted = block * (THREADS / WIDTH) + threadIdx.x / WIDTH;
    row = wanted < ROWS ? wanted : ROWS - 1;
    first = row * COLUMNS + threadIdx.x % WIDTH * V;
    end = wanted < ROWS ? (row + 1) * COLUMNS : 0;
    leads = wanted < ROWS && threadIdx.x % WIDTH == 0;
  }

  template <class T, T map(T, T)>
  static OAR_INLINE T fold(T value) {
    return fold_threads<1, WIDTH, T, map>(value);
  }
};

// A block for each tile of SLAB rows and WIDTH packs. Each slab of rows gives a row of results.
template <class I, int V, I ROWS, I COLUMNS, uint32_t WIDTH, I SLAB>
struct column_team {
  static constexpr I HEIGHT = THREADS / WIDTH;
  static constexpr I step = HEIGHT * COLUMNS, turns = (SLAB + HEIGHT - 1) / HEIGHT;
  static constexpr bool is_even = SLAB % HEIGHT == 0 && ROWS % SLAB == 0;
  I first, end, result;
  bool leads;  // True for one thread of each pack of results.

  OAR_INLINE column_team(I block) {
    constexpr I TILES = (COLUMNS / V + WIDTH - 1) / WIDTH;
    I slab = block / TILES, column = (block % TILES * WIDTH + threadIdx.x % WIDTH) * V;
    I end_row = (slab + 1) * SLAB < ROWS ? (slab + 1) * SLAB : ROWS;
    first = (slab * SLAB + threadIdx.x / WIDTH) * COLUMNS + column;
    end = column < COLUMNS ? end_row * COLUMNS : 0;
    result = slab * COLUMNS + column;
    leads = column < COLUMNS && threadIdx.x < WIDTH;
  }

  template <class T, T map(T, T)>
  static OAR_INLINE T fold(T value) {
    return fold_threads<WIDTH, THREADS, T, map>(value);
  }
};

// ---- The ledger ---------------------------------------------------------------------------------

OAR_INLINE void report(oar_status_block *ledger, uint32_t site, uint64_t position, double value) {
  uint64_t key = oar_fault_key(site, position), bits = __double_as_longlong(value);
  // The second test only spares atomics when a whole tensor is bad.
  if (ledger->stopped || key > *(volatile uint64_t *)ledger->fault) return;
#pragma unroll 1
  for (int k = 0; k < OAR_FAULT_WORDS; k++)
    atomicMin(ledger->fault + k, key | (uint8_t)(bits >> 8 * k));
}

// These two stand either side of an all-reduce, on its stream. Its last element counts the replicas
// that have failed before it. Later faults may be there already, but must not count: they would be
// lost behind this site's.
OAR_INLINE bool has_failed_before(const oar_status_block *ledger, uint32_t site) {
  return ledger->stopped || *(const volatile uint64_t *)ledger->fault < oar_fault_key(site, 0);
}

OAR_INLINE void heed_peers(oar_status_block *ledger, uint32_t site, bool any_failed) {
  if (any_failed) report(ledger, site, 0, 0);
}

// These two stand either side of a round of voting.
OAR_INLINE void cast_vote(oar_vote *vote) {
  vote->tokens = *vote->abandoned ? 0 : oar_vote_token(vote->round);
}

OAR_INLINE void count_votes(oar_vote *vote) {
  if (vote->tokens != vote->voters * oar_vote_token(vote->round++)) *vote->abandoned = true;
}

// For one thread, after all that can fail. True if the step has succeeded.
OAR_INLINE bool count_step(oar_status_block *ledger) {
  ledger->stopped = oar_status_has_fault(ledger);
  ledger->steps += !ledger->stopped;
  return !ledger->stopped;
}

OAR_INLINE void add_up(oar_status_block *ledger, int result, double value) {
  ((double *)(ledger + 1))[result] += (result < ledger->mean_count ? ledger->weight : 1) * value;
}

// ---- Slices, gathers and scatters ---------------------------------------------------------------

// Takes one axis of a slice into `from`, the index in the slice of element i of the whole. False if
// the slice misses that element.
template <class I, I INNER, I SIZE, int64_t FIRST, int64_t STEP, I LENGTH>
OAR_INLINE bool is_in_slice(I i, I &from) {
  constexpr I APART = STEP > 0 ? STEP : -STEP;
  I at = i / INNER % SIZE;
  I distance = STEP > 0 ? at - (I)FIRST : (I)FIRST - at;  // Huge if it wraps.
  from = from * LENGTH + distance / APART;
  return distance % APART == 0 && distance < LENGTH * APART;
}

// COUNT indices into the middle axis of [outer, SIZE, INNER].
template <class I, int V, I SIZE, I INNER, I COUNT>
struct indexing {
  // Counts a negative index from the end. One out of range gives SIZE.
  static OAR_INLINE I resolve(int64_t index) {
    if (index < 0) index += (int64_t)SIZE;
    return (uint64_t)index < SIZE ? (I)index : SIZE;
  }

  template <class J>
  static OAR_INLINE void check(I i, const J *indices, oar_status_block *ledger, uint32_t site) {
    if (resolve(indices[i]) == SIZE) report(ledger, site, i, (double)indices[i]);
  }

  template <class T, class J>
  static OAR_INLINE void gather(I i, const T *x, const J *indices, T *result) {
    I outer = i / INNER / COUNT, at = resolve(indices[i / INNER % COUNT]);
    store(result + i,
          at < SIZE ? load<V>(x + (outer * SIZE + at) * INNER + i % INNER) : repeat<V>(T()));
  }

  // A scatter has no atomics: each result finds its own updates, and adds them in order. For that,
  // blocks first sort runs of RUN indices into keys: the index, then its place in the run.
  template <uint32_t RUN, class J>
  static OAR_INLINE void sort_run(I run, const J *indices, uint64_t *keys, int64_t *sorted) {
    for (uint32_t place = threadIdx.x; place < RUN; place += THREADS) {
      I i = run * RUN + place;
      keys[place] = (uint64_t)(i < COUNT ? resolve(indices[i]) : SIZE) * RUN + place;
    }
    for (uint32_t length = 2; length <= RUN; length *= 2) {  // A bitonic network.
      for (uint32_t gap = length / 2; gap; gap /= 2) {
        __syncthreads();
        for (uint32_t pair = threadIdx.x; pair < RUN / 2; pair += THREADS) {
          uint32_t low = 2 * pair - (pair & (gap - 1));
          uint64_t a = keys[low], b = keys[low + gap];
          if ((a > b) == !(low & length)) keys[low] = b, keys[low + gap] = a;
        }
      }
    }
    __syncthreads();
    for (uint32_t k = threadIdx.x; k < RUN; k += THREADS) sorted[run * RUN + k] = keys[k];
  }

  template <uint32_t RUN, class T, T add(T, T)>
  static OAR_INLINE void scatter_add(I i, const T *x, const int64_t *sorted, const T *updates,
                                     T *result) {
    I outer = i / INNER / SIZE;
    int64_t lowest = (int64_t)(i / INNER % SIZE) * RUN;
    pack<T, V> values = load<V>(x + i);
    long_sum<T, COUNT> sums[V];
    EACH_LANE(lane) sums[lane].recent = values.lanes[lane];
    uint32_t count = 0;
    for (I start = 0; start < COUNT; start += RUN) {
      const int64_t *keys = sorted + start;
      uint32_t k = 0;
      for (uint32_t half = RUN / 2; half; half /= 2) k += keys[k + half - 1] < lowest ? half : 0;
      for (; k < RUN && (uint64_t)(keys[k] - lowest) < RUN; k++) {
        I update = outer * COUNT + start + (I)(keys[k] - lowest);
        pack<T, V> terms = load<V>(updates + update * INNER + i % INNER);
        EACH_LANE(lane) sums[lane].recent = add(sums[lane].recent, terms.lanes[lane]);
        if (!sums[0].ends_block(++count)) continue;
        EACH_LANE(lane) sums[lane].end_block();
      }
    }
    EACH_LANE(lane) values.lanes[lane] = sums[lane].value();
    store(result + i, values);
  }
};

__shared__ uint64_t sort_keys[OAR_GPU_MAX_SORT_RUN];
