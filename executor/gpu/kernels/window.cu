// ---- Windows ------------------------------------------------------------------------------------
//
// The kernels of ops/primitive/window.h. A convolution is a matrix product whose left factor is
// never in memory: each element of it is fetched from the image when it is needed.

template <class I, I FROM, I TO, I TAPS, I STRIDE, I PADDING, I DILATION, I POOL>
struct window_axis {
  static constexpr I from = FROM, to = TO, taps = TAPS, pool = POOL;

  // Where in x a tap of a place lies, or at least FROM if nowhere. What is negative wraps.
  template <bool TRANSPOSED>
  static OAR_INLINE I source(I place, I tap) {
    if (!TRANSPOSED) return place * STRIDE + tap * DILATION - PADDING;
    I at = place + PADDING - tap * DILATION;
    return at % STRIDE ? FROM : at / STRIDE;
  }
};

// A product's terms are cheap, so that its long sums carry seldom.
template <class T, uint64_t DEPTH>
using product_sum = long_sum<T, DEPTH, OAR_LONGEST_PLAIN_SUM>;

// The sum of left(b, i, k) * right(b, k, j) over each k for which exists(b, i, k). Where that is
// false, left() is 0.
template <class T, class I, I DEPTH, bool STOPS_AT_NAN, class Exists, class Left, class Right>
OAR_INLINE T product_element(I batch, I row, I column, Exists exists, Left left, Right right) {
  product_sum<T, DEPTH> sum;
  for (I k = 0; k < DEPTH; k++) {
    T more = fma(left(batch, row, k), right(batch, k, column), sum.recent);
    sum.recent = exists(batch, row, k) ? more : sum.recent;
    if (STOPS_AT_NAN && sum.recent != sum.recent) break;
    if (sum.ends_block(k + 1)) sum.end_block();
  }
  return sum.value();
}

// All such elements, with a thread for each.
template <class T, class I, I BATCH, I ROWS, I COLUMNS, I DEPTH, class Exists, class Left,
          class Right, class Store>
OAR_INLINE void multiply_by_threads(I block, Exists exists, Left left, Right right,
                                    Store store_result) {
  I at = block * THREADS + threadIdx.x;
  if (at >= BATCH * ROWS * COLUMNS) return;
  I column = at % COLUMNS, batch = at / COLUMNS % BATCH, row = at / COLUMNS / BATCH;
  store_result(batch, row, column,
               product_element<T, I, DEPTH, false>(batch, row, column, exists, left, right));
}

// The same with a block for each tile, whose factors pass through shared memory a slab at a time.
// Neighbouring threads fetch neighbouring elements of the left factor: along its rows if BY_ROWS.
// Terms that do not exist are multiplied too. An infinity makes NaN of them, so a thread computes
// each of its NaNs again without them.
template <class T, class I, I BATCH, I ROWS, I COLUMNS, I DEPTH, uint32_t WIDE, bool BY_ROWS,
          class Exists, class Left, class Right, class Store>
OAR_INLINE void multiply_by_tiles(I block, T *shared, Exists exists, Left left, Right right,
                                  Store store_result) {
  constexpr uint32_t HIGH = OAR_GPU_TILE_M, SLAB = OAR_GPU_TILE_K, SIDE = 16;
  constexpr uint32_t PITCH = HIGH + 2, DOWN = HIGH / SIDE, ACROSS = WIDE / SIDE;
  constexpr I TILES_DOWN = (ROWS + HIGH - 1) / HIGH, TILES_ACROSS = (COLUMNS + WIDE - 1) / WIDE;
  T *lefts = shared, *rights = shared + SLAB * PITCH;
  I left_edge = block % TILES_ACROSS * WIDE, top = block / TILES_ACROSS % TILES_DOWN * HIGH;
  I batch = block / TILES_ACROSS / TILES_DOWN;
  uint32_t own_row = threadIdx.x / SIDE, own_column = threadIdx.x % SIDE;
  product_sum<T, DEPTH> sums[DOWN * ACROSS];
  for (I start = 0; start < DEPTH; start += SLAB) {
#pragma unroll
    for (uint32_t turn = 0; turn < HIGH * SLAB / THREADS; turn++) {
      uint32_t at = turn * THREADS + threadIdx.x;
      uint32_t i = BY_ROWS ? at / SLAB : at % HIGH, k = BY_ROWS ? at % SLAB : at / HIGH;
      bool inside = top + i < ROWS && start + k < DEPTH;
      lefts[k * PITCH + i] = inside ? left(batch, top + i, start + k) : 0;
    }
#pragma unroll
    for (uint32_t turn = 0; turn < WIDE * SLAB / THREADS; turn++) {
      uint32_t at = turn * THREADS + threadIdx.x, j = at % WIDE, k = at / WIDE;
      bool inside = left_edge + j < COLUMNS && start + k < DEPTH;
      rights[at] = inside ? right(batch, start + k, left_edge + j) : 0;
    }
    __syncthreads();
#pragma unroll 4
    for (uint32_t k = 0; k < SLAB; k++) {
#pragma unroll
      for (uint32_t at = 0; at < DOWN * ACROSS; at++) {
        uint32_t i = at / ACROSS, j = at % ACROSS;
        sums[at].recent = fma(lefts[k * PITCH + i * SIDE + own_row],
                              rights[k * WIDE + j * SIDE + own_column], sums[at].recent);
      }
    }
    __syncthreads();
    if (!sums[0].ends_block(start + SLAB)) continue;
#pragma unroll
    for (uint32_t at = 0; at < DOWN * ACROSS; at++) sums[at].end_block();
  }
  auto row_of = [=](uint32_t at) { return top + at / ACROSS * SIDE + own_row; };
  auto column_of = [=](uint32_t at) { return left_edge + at % ACROSS * SIDE + own_column; };
  uint32_t nans = 0;
#pragma unroll
  for (uint32_t at = 0; at < DOWN * ACROSS; at++) {
    if (row_of(at) >= ROWS || column_of(at) >= COLUMNS) continue;
    T sum = sums[at].value();
    nans |= (uint32_t)(sum != sum) << at;
    store_result(batch, row_of(at), column_of(at), sum);
  }
#pragma unroll 1
  for (uint32_t at = 0; nans >> at; at++) {
    if (!(nans >> at & 1)) continue;
    I row = row_of(at), column = column_of(at);
    store_result(batch, row, column,
                 product_element<T, I, DEPTH, true>(batch, row, column, exists, left, right));
  }
}

// WIDE is that of a tile, or 0 for a thread for each result.
template <class T, class I, class Y, class X, bool TRANSPOSED, I IMAGES, I GROUPS, I INPUTS,
          I OUTPUTS, uint32_t WIDE>
struct window {
  static constexpr I TAPS = Y::taps * X::taps, PLACES = IMAGES * Y::to * X::to;
  static constexpr bool IS_POOLED = Y::pool * X::pool > 1;

  struct pixel {
    I image, row, column;
    OAR_INLINE bool is_in_x() const { return row < Y::from && column < X::from; }
    OAR_INLINE I in_x() const { return (image * Y::from + row) * X::from + column; }
  };

  static OAR_INLINE pixel place_at(I at) {
    return {at / X::to / Y::to, at / X::to % Y::to, at % X::to};
  }

  static OAR_INLINE pixel source(I at, I tap) {
    pixel p = place_at(at);
    return {p.image, Y::template source<TRANSPOSED>(p.row, tap / X::taps),
            X::template source<TRANSPOSED>(p.column, tap % X::taps)};
  }

  // An element of the narrow image.
  template <I HEIGHT, I WIDTH, I CHANNELS>
  static OAR_INLINE T unpooled(const T *values, const int32_t *positions, pixel p, I channel) {
    I row = (p.image * HEIGHT + p.row) / Y::pool;
    I at = (row * (WIDTH / X::pool) + p.column / X::pool) * CHANNELS + channel;
    int32_t position = p.row % Y::pool * X::pool + p.column % X::pool;
    return !IS_POOLED || positions[at] == position ? values[at] : 0;
  }

  // `k` runs over the taps, and within each over the group's channels.
  static OAR_INLINE T tap_of(const T *x, const int32_t *positions, I group, I place, I k) {
    pixel p = source(place, k / INPUTS);
    I channel = group * INPUTS + k % INPUTS;
    if (!p.is_in_x()) return 0;
    if (!TRANSPOSED) return x[p.in_x() * (GROUPS * INPUTS) + channel];
    return unpooled<Y::from, X::from, GROUPS * INPUTS>(x, positions, p, channel);
  }

  template <I BATCH, I ROWS, I DEPTH, bool BY_ROWS, class Exists, class Left, class Right,
            class Store>
  static OAR_INLINE void multiply(I block, T *shared, Exists exists, Left left, Right right,
                                  Store store_result) {
    if constexpr (WIDE > 0) {
      multiply_by_tiles<T, I, BATCH, ROWS, OUTPUTS, DEPTH, WIDE, BY_ROWS>(
          block, shared, exists, left, right, store_result);
    } else {
      multiply_by_threads<T, I, BATCH, ROWS, OUTPUTS, DEPTH>(block, exists, left, right,
                                                             store_result);
    }
  }

  static OAR_INLINE void dot(I block, T *shared, const T *x, const T *weights, const T *bias,
                             const int32_t *positions, T *result) {
    multiply<GROUPS, PLACES, TAPS * INPUTS, true>(
        block, shared, [](I, I place, I k) { return source(place, k / INPUTS).is_in_x(); },
        [=](I group, I place, I k) { return tap_of(x, positions, group, place, k); },
        [=](I group, I k, I j) { return weights[(k * GROUPS + group) * OUTPUTS + j]; },
        [=](I group, I place, I j, T sum) {
          result[(place * GROUPS + group) * OUTPUTS + j] =
              bias ? sum + bias[group * OUTPUTS + j] : sum;
        });
  }

  // The batch is each group of each part.
  template <I PARTS>
  static OAR_INLINE void outer(I block, T *shared, const T *x, const T *y, const T *,
                               const int32_t *positions, T *result) {
    constexpr I LENGTH = (PLACES + PARTS - 1) / PARTS;
    multiply<PARTS * GROUPS, TAPS * INPUTS, LENGTH, false>(
        block, shared,
        [](I batch, I k, I step) {
          return source(batch / GROUPS * LENGTH + step, k / INPUTS).is_in_x();
        },
        [=](I batch, I k, I step) {
          I place = batch / GROUPS * LENGTH + step;
          return place < PLACES ? tap_of(x, nullptr, batch % GROUPS, place, k) : 0;
        },
        [=](I batch, I step, I j) {
          I place = batch / GROUPS * LENGTH + step, channel = batch % GROUPS * OUTPUTS + j;
          if (place >= PLACES) return T(0);
          return unpooled<Y::to, X::to, GROUPS * OUTPUTS>(y, positions, place_at(place), channel);
        },
        [=](I batch, I k, I j, T sum) {
          result[((batch / GROUPS * TAPS * INPUTS + k) * GROUPS + batch % GROUPS) * OUTPUTS + j] =
              sum;
        });
  }

  static OAR_INLINE void sum(I i, const T *x, const int32_t *positions, T *result) {
    long_sum<T, TAPS> total;
    uint32_t count = 0;
    for (I tap = 0; tap < TAPS; tap++) {
      pixel p = source(i / GROUPS, tap);
      if (!p.is_in_x()) continue;
      I from = p.in_x() * GROUPS + i % GROUPS;
      if (!positions || positions[TRANSPOSED ? from : i] == (int32_t)tap)
        total.add(x[from], ++count);
    }
    result[i] = total.value();
  }

  static OAR_INLINE void maximum(I i, const T *x, int32_t *positions, T *result) {
    T largest = 0;
    int32_t position = -1;
    for (I tap = 0; tap < TAPS; tap++) {
      pixel p = source(i / GROUPS, tap);
      if (!p.is_in_x()) continue;
      T value = x[p.in_x() * GROUPS + i % GROUPS];
      if (position < 0 || value > largest || value != value) largest = value, position = tap;
    }
    result[i] = largest;
    positions[i] = position;
  }
};
