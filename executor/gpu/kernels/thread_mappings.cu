// Thread mappings: the three ways in which the elements of a [rows, columns] domain are divided
// among blocks and threads, for elementwise work, row reductions and column reductions.
//
// In all three, neighbouring threads take neighbouring vectors, so that a warp's accesses coalesce.
// Reductions use warp shuffles and shared memory in a fixed order, and never atomics, so their
// results repeat bit for bit.
//
// A mapping is constructed from the block's index within its subkernel. It gives its thread the
// vectors that start at the elements first, first + stride, and so on, below `end`. There are at
// most `iterations` of them. If the mapping `is_even`, a thread has exactly that many or none.

constexpr uint32_t THREADS = OAR_GPU_BLOCK_THREADS;

// Loops over a thread's vectors, with `i` as the index of each one's first element. An even mapping
// needs no bounds check inside the loop, so the loads of four iterations can be in flight together.
// clang-format off
#define EACH_VECTOR(i, mapping)                                                   \
  if (mapping.first < mapping.end)                                                \
    _Pragma("unroll (mapping.is_even ? 4 : 1)")                                   \
    for (I iteration = 0, i = mapping.first;                                      \
         iteration < mapping.iterations && (mapping.is_even || i < mapping.end);  \
         iteration++, i += mapping.stride)
// clang-format on

__shared__ uint64_t reduction_exchange[THREADS];

// Reduces the values of the threads that are STRIDE apart, within each SPAN consecutive threads.
// All of those threads get the same bits. Every thread of the block must make the call.
//
// Within a warp this is a butterfly of shuffles. The warps then exchange their results through
// shared memory, and each thread combines them in order.
template <uint32_t STRIDE, uint32_t SPAN, class T, T combine(T, T)>
OAR_INLINE T reduce_threads(T value) {
#pragma unroll
  for (uint32_t distance = STRIDE; distance < SPAN && distance < WARP_SIZE; distance *= 2) {
    T other = (T)SHUFFLE_XOR(value, distance);
    // Both threads put the lower thread's value first, so that they compute the same bits.
    value = threadIdx.x & distance ? combine(other, value) : combine(value, other);
  }
  // The results that are left to combine belong to threads that are this far apart.
  constexpr uint32_t APART = STRIDE > WARP_SIZE ? STRIDE : WARP_SIZE;
  if constexpr (APART < SPAN) {
    T *values = (T *)reduction_exchange;
    __syncthreads();  // An earlier reduction may still be reading the exchange.
    values[threadIdx.x] = value;
    __syncthreads();
    values += threadIdx.x / SPAN * SPAN + threadIdx.x % APART;
    value = values[0];
#pragma unroll
    for (uint32_t at = APART; at < SPAN; at += APART) value = combine(value, values[at]);
  }
  return value;
}

// For elementwise work: one thread for each vector of the elements from BEGIN to END.
template <class I, int V, I BEGIN, I END>
struct flat_mapping {
  static constexpr I end = END, stride = 0, iterations = 1;
  static constexpr bool is_even = true;
  I first;

  OAR_INLINE flat_mapping(I block) : first(BEGIN + (block * THREADS + threadIdx.x) * V) {}
};

// For row reductions: WIDTH consecutive threads for each row, where WIDTH is a power of two. Short
// rows therefore share a warp, and a long row has a whole block, which loops over it. Threads
// beyond the last row have no vectors, but still take part in reductions.
template <class I, int V, I ROWS, I COLUMNS, uint32_t WIDTH>
struct row_mapping {
  static constexpr I stride = WIDTH * V, iterations = (COLUMNS + stride - 1) / stride;
  static constexpr bool is_even = COLUMNS % stride == 0;
  I first, end, row;
  bool is_leader;  // True for one thread of each row, which stores the row's results.

  OAR_INLINE row_mapping(I block) {
    I unclamped_row = block * (THREADS / WIDTH) + threadIdx.x / WIDTH;
    row = unclamped_row < ROWS ? unclamped_row : ROWS - 1;
    first = row * COLUMNS + threadIdx.x % WIDTH * V;
    end = unclamped_row < ROWS ? (row + 1) * COLUMNS : 0;
    is_leader = unclamped_row < ROWS && threadIdx.x % WIDTH == 0;
  }

  // Reduces `value` over the threads of this thread's row.
  template <class T, T combine(T, T)>
  static OAR_INLINE T reduce(T value) {
    return reduce_threads<1, WIDTH, T, combine>(value);
  }
};

// For column reductions: one block for each tile of CHUNK rows by WIDTH vectors. The block's
// threads form a grid that is WIDTH wide, and which steps down the tile. Each chunk of rows gives
// one row of results, so if there are several chunks a second kernel must reduce those rows.
template <class I, int V, I ROWS, I COLUMNS, uint32_t WIDTH, I CHUNK>
struct column_mapping {
  static constexpr I HEIGHT = THREADS / WIDTH;
  static constexpr I stride = HEIGHT * COLUMNS, iterations = (CHUNK + HEIGHT - 1) / HEIGHT;
  static constexpr bool is_even = CHUNK % HEIGHT == 0 && ROWS % CHUNK == 0;
  I first, end;
  I result;        // The index of this thread's vector of results, in [chunks, COLUMNS].
  bool is_leader;  // True for the one thread that stores each vector of results.

  OAR_INLINE column_mapping(I block) {
    constexpr I TILES_ACROSS = (COLUMNS / V + WIDTH - 1) / WIDTH;
    I chunk = block / TILES_ACROSS;
    I column = (block % TILES_ACROSS * WIDTH + threadIdx.x % WIDTH) * V;
    I end_row = (chunk + 1) * CHUNK < ROWS ? (chunk + 1) * CHUNK : ROWS;
    first = (chunk * CHUNK + threadIdx.x / WIDTH) * COLUMNS + column;
    end = column < COLUMNS ? end_row * COLUMNS : 0;
    result = chunk * COLUMNS + column;
    is_leader = column < COLUMNS && threadIdx.x < WIDTH;
  }

  // Reduces `value` over the block's threads that share this thread's columns.
  template <class T, T combine(T, T)>
  static OAR_INLINE T reduce(T value) {
    return reduce_threads<WIDTH, THREADS, T, combine>(value);
  }
};
