// Convolution, its gradients and pooling, on channels-last images. ops/primitive/window.h defines
// the geometry: the base image, the grid of windows on it, and each window's elements.
//
// A convolution and its weight gradient are implicit GEMMs (implicit_gemm.cu). Their left operand
// is the im2col matrix, whose elements are fetched from the image as they are needed:
//
//                       GEMMs                   M               N         K
//     convolution       GROUPS                  WINDOWS         OUTPUTS   AREA * INPUTS
//     weight gradient   PARTIAL_SUMS * GROUPS   AREA * INPUTS   OUTPUTS   WINDOWS / PARTIAL_SUMS
//
// The weight gradient has a small result and a huge K, so it is split-K: each range of the windows
// gives a partial sum, in blocks of its own, and a later kernel adds those up.
//
// Pooling is bound by memory, so it has one thread for each element of the result. Neighbouring
// threads take neighbouring channels, which makes their accesses coalesce.

// One spatial axis. IN_SIZE is the size of x, and OUT_SIZE is the size of the other image.
template <class I, I IN_SIZE, I OUT_SIZE, I KERNEL_SIZE, I STRIDE, I PADDING, I DILATION,
          I POOL_SIZE>
struct window_axis {
  static constexpr I in_size = IN_SIZE, out_size = OUT_SIZE, kernel_size = KERNEL_SIZE,
                     pool_size = POOL_SIZE;

  // Returns the coordinate in x of one element of a window. If that is outside x or between two
  // pixels, the result is at least IN_SIZE, because a negative coordinate wraps around.
  template <bool TRANSPOSED>
  static OAR_INLINE I source(I window_index, I element) {
    if (!TRANSPOSED) return window_index * STRIDE + element * DILATION - PADDING;
    I at = window_index + PADDING - element * DILATION;
    return at % STRIDE ? IN_SIZE : at / STRIDE;
  }
};

// Y and X are window_axis types. INPUTS and OUTPUTS are the channels of one group. AREA is the
// number of elements in a window. TILE_N is the width of a tile of the GEMM, or 0 for the untiled
// version.
template <class T, class I, class Y, class X, bool TRANSPOSED, I IMAGES, I GROUPS, I INPUTS,
          I OUTPUTS, uint32_t TILE_N>
struct window {
  static constexpr I AREA = Y::kernel_size * X::kernel_size,
                     WINDOWS = IMAGES * Y::out_size * X::out_size;
  static constexpr bool IS_POOLED = Y::pool_size * X::pool_size > 1;

  struct pixel {
    I image, row, column;
    OAR_INLINE bool is_in_x() const { return row < Y::in_size && column < X::in_size; }
    OAR_INLINE I index_in_x() const { return (image * Y::in_size + row) * X::in_size + column; }
  };

  // Returns the coordinates of a window, given its index in [IMAGES, Y::out_size, X::out_size].
  static OAR_INLINE pixel pixel_at(I window_index) {
    return {window_index / X::out_size / Y::out_size, window_index / X::out_size % Y::out_size,
            window_index % X::out_size};
  }

  // Returns the pixel of x under one element of a window, which may be outside x.
  static OAR_INLINE pixel source(I window_index, I element) {
    pixel p = pixel_at(window_index);
    return {p.image, Y::template source<TRANSPOSED>(p.row, element / X::kernel_size),
            X::template source<TRANSPOSED>(p.column, element % X::kernel_size)};
  }

  // Reads an element of the window grid. If a max pooling is fused in, memory holds one value and
  // its position for each pooling window, and the window's other elements are zeros.
  template <I HEIGHT, I WIDTH, I CHANNELS>
  static OAR_INLINE T unpooled(const T *values, const int32_t *positions, pixel p, I channel) {
    I row = (p.image * HEIGHT + p.row) / Y::pool_size;
    I at = (row * (WIDTH / X::pool_size) + p.column / X::pool_size) * CHANNELS + channel;
    int32_t position = p.row % Y::pool_size * X::pool_size + p.column % X::pool_size;
    return !IS_POOLED || positions[at] == position ? values[at] : 0;
  }

  // Reads an element of the im2col matrix. `k` is an index in [AREA, INPUTS].
  static OAR_INLINE T im2col(const T *x, const int32_t *positions, I group, I window_index, I k) {
    pixel p = source(window_index, k / INPUTS);
    I channel = group * INPUTS + k % INPUTS;
    if (!p.is_in_x()) return 0;
    if (!TRANSPOSED) return x[p.index_in_x() * (GROUPS * INPUTS) + channel];
    return unpooled<Y::in_size, X::in_size, GROUPS * INPUTS>(x, positions, p, channel);
  }

  template <I BATCH, I M, I K, bool LEFT_ALONG_K, class Exists, class Left, class Right,
            class Store>
  static OAR_INLINE void gemm(I block, T *shared, Exists exists, Left left, Right right,
                              Store store_result) {
    if constexpr (TILE_N > 0) {
      tiled_gemm<T, I, BATCH, M, OUTPUTS, K, TILE_N, LEFT_ALONG_K>(block, shared, exists, left,
                                                                   right, store_result);
    } else {
      untiled_gemm<T, I, BATCH, M, OUTPUTS, K>(block, exists, left, right, store_result);
    }
  }

  // A convolution or, if TRANSPOSED, a convolution's input gradient. `bias` may be null.
  static OAR_INLINE void convolution(I block, T *shared, const T *x, const T *weights,
                                     const T *bias, const int32_t *positions, T *result) {
    auto exists = [](I, I window_index, I k) { return source(window_index, k / INPUTS).is_in_x(); };
    auto left = [=](I group, I window_index, I k) {
      return im2col(x, positions, group, window_index, k);
    };
    auto right = [=](I group, I k, I j) { return weights[(k * GROUPS + group) * OUTPUTS + j]; };
    auto store_result = [=](I group, I window_index, I j, T sum) {
      result[(window_index * GROUPS + group) * OUTPUTS + j] =
          bias ? sum + bias[group * OUTPUTS + j] : sum;
    };
    gemm<GROUPS, WINDOWS, AREA * INPUTS, true>(block, shared, exists, left, right, store_result);
  }

  // The weights' gradient as PARTIAL_SUMS partial sums, where `y` is the gradient of the
  // convolution's result. The unnamed parameter stands for the bias, so that both kernels are
  // called alike.
  template <I PARTIAL_SUMS>
  static OAR_INLINE void weight_gradient(I block, T *shared, const T *x, const T *y, const T *,
                                         const int32_t *positions, T *result) {
    constexpr I K = (WINDOWS + PARTIAL_SUMS - 1) / PARTIAL_SUMS;
    auto exists = [](I batch, I i, I k) {
      return source(batch / GROUPS * K + k, i / INPUTS).is_in_x();
    };
    auto left = [=](I batch, I i, I k) {
      I window_index = batch / GROUPS * K + k;
      return window_index < WINDOWS ? im2col(x, nullptr, batch % GROUPS, window_index, i) : 0;
    };
    auto right = [=](I batch, I k, I j) {
      I window_index = batch / GROUPS * K + k;
      I channel = batch % GROUPS * OUTPUTS + j;
      if (window_index >= WINDOWS) return T(0);
      return unpooled<Y::out_size, X::out_size, GROUPS * OUTPUTS>(y, positions,
                                                                  pixel_at(window_index), channel);
    };
    auto store_result = [=](I batch, I i, I j, T sum) {
      result[((batch / GROUPS * AREA * INPUTS + i) * GROUPS + batch % GROUPS) * OUTPUTS + j] = sum;
    };
    gemm<PARTIAL_SUMS * GROUPS, AREA * INPUTS, K, false>(block, shared, exists, left, right,
                                                         store_result);
  }

  // Computes element i of a sum pooling. If there are `positions`, only the window element that
  // they name counts, which gives the gradients of a max pooling. Each channel is a group.
  static OAR_INLINE void sum_pool(I i, const T *x, const int32_t *positions, T *result) {
    long_sum<T, AREA> total;
    uint32_t count = 0;
    for (I element = 0; element < AREA; element++) {
      pixel p = source(i / GROUPS, element);
      if (!p.is_in_x()) continue;
      I from = p.index_in_x() * GROUPS + i % GROUPS;
      if (!positions || positions[TRANSPOSED ? from : i] == (int32_t)element) {
        count++;
        total.add(x[from], count);
      }
    }
    result[i] = total.value();
  }

  // Computes element i of a max pooling, and where in its window it was found. A NaN wins.
  static OAR_INLINE void max_pool(I i, const T *x, int32_t *positions, T *result) {
    T largest = 0;
    int32_t position = -1;
    for (I element = 0; element < AREA; element++) {
      pixel p = source(i / GROUPS, element);
      if (!p.is_in_x()) continue;
      T value = x[p.index_in_x() * GROUPS + i % GROUPS];
      if (position < 0 || value > largest || value != value) {
        largest = value;
        position = element;
      }
    }
    result[i] = largest;
    positions[i] = position;
  }
};
