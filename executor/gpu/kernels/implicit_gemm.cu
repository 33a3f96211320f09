// Implicit GEMM: a batch of [M, K] x [K, N] matmuls whose operands are given as functions, so that
// they need never be in memory as matrices. window.cu computes convolutions with it. It uses fused
// multiply-adds, and no tensor cores.
//
// The caller gives four functions:
//
//     left(batch, i, k), right(batch, k, j)   the elements of the operands
//     exists(batch, i, k)                     false for a term that is padding, where left() is 0
//     store_result(batch, i, j, sum)          stores an element of the result
//
// A term of padding must be left out and not just be zero, since 0 times an infinity is NaN.

// A term costs only one instruction, so these sums carry as seldom as is allowed.
template <class T, uint64_t K>
using gemm_sum = long_sum<T, K, OAR_LONGEST_PLAIN_SUM>;

// Computes one element of the result in one thread, leaving out the terms that are padding.
template <class T, class I, I K, bool STOPS_AT_NAN, class Exists, class Left, class Right>
OAR_INLINE T gemm_element(I batch, I row, I column, Exists exists, Left left, Right right) {
  gemm_sum<T, K> sum;
  for (I k = 0; k < K; k++) {
    T with_term = fma(left(batch, row, k), right(batch, k, column), sum.recent);
    sum.recent = exists(batch, row, k) ? with_term : sum.recent;
    if (STOPS_AT_NAN && sum.recent != sum.recent) break;
    if (sum.ends_block(k + 1)) sum.end_block();
  }
  return sum.value();
}

// The plain version: one thread for each element of the result. It is for an N so small that most
// of a tile would be empty, as in a depthwise convolution.
template <class T, class I, I BATCH, I M, I N, I K, class Exists, class Left, class Right,
          class Store>
OAR_INLINE void untiled_gemm(I block, Exists exists, Left left, Right right, Store store_result) {
  I at = block * THREADS + threadIdx.x;
  if (at >= BATCH * M * N) return;
  I column = at % N;
  I batch = at / N % BATCH;
  I row = at / N / BATCH;
  store_result(batch, row, column,
               gemm_element<T, I, K, false>(batch, row, column, exists, left, right));
}

// The fast version: one block for each TILE_M x TILE_N tile of the result.
//
// The block goes along K in slices of TILE_K. It fetches a slice of each operand into shared
// memory, so that the index arithmetic of left() and right() is paid once for a whole row or column
// of the tile. The block's threads form a 16 x 16 grid, and each keeps in registers the sums of the
// tile's elements that are multiples of 16 rows and columns away from its own place.
//
// Neighbouring threads fetch neighbouring elements of the left operand: along K if LEFT_ALONG_K,
// and otherwise along M. The caller picks the direction that is contiguous in memory.
//
// The inner loop multiplies padding too, so as to have no branch. A NaN in the result may therefore
// be false, and a thread computes each of its NaNs again with gemm_element().
template <class T, class I, I BATCH, I M, I N, I K, uint32_t TILE_N, bool LEFT_ALONG_K,
          class Exists, class Left, class Right, class Store>
OAR_INLINE void tiled_gemm(I block, T *shared, Exists exists, Left left, Right right,
                           Store store_result) {
  constexpr uint32_t TILE_M = OAR_GPU_TILE_M, TILE_K = OAR_GPU_TILE_K;
  constexpr uint32_t PITCH = OAR_GPU_LEFT_TILE_PITCH;
  constexpr uint32_t SIDE = 16;  // The side of the grid of threads.
  constexpr uint32_t THREAD_M = TILE_M / SIDE, THREAD_N = TILE_N / SIDE;
  constexpr I TILES_DOWN = (M + TILE_M - 1) / TILE_M, TILES_ACROSS = (N + TILE_N - 1) / TILE_N;
  T *left_tile = shared;
  T *right_tile = shared + TILE_K * PITCH;
  I first_column = block % TILES_ACROSS * TILE_N;
  I first_row = block / TILES_ACROSS % TILES_DOWN * TILE_M;
  I batch = block / TILES_ACROSS / TILES_DOWN;
  uint32_t own_row = threadIdx.x / SIDE, own_column = threadIdx.x % SIDE;

  gemm_sum<T, K> sums[THREAD_M * THREAD_N];
  for (I first_k = 0; first_k < K; first_k += TILE_K) {
    // Fetch a slice of each operand, with zeros beyond its edges.
#pragma unroll
    for (uint32_t iteration = 0; iteration < TILE_M * TILE_K / THREADS; iteration++) {
      uint32_t at = iteration * THREADS + threadIdx.x;
      uint32_t i = LEFT_ALONG_K ? at / TILE_K : at % TILE_M;
      uint32_t k = LEFT_ALONG_K ? at % TILE_K : at / TILE_M;
      bool inside = first_row + i < M && first_k + k < K;
      left_tile[k * PITCH + i] = inside ? left(batch, first_row + i, first_k + k) : 0;
    }
#pragma unroll
    for (uint32_t iteration = 0; iteration < TILE_N * TILE_K / THREADS; iteration++) {
      uint32_t at = iteration * THREADS + threadIdx.x;
      uint32_t j = at % TILE_N, k = at / TILE_N;
      bool inside = first_column + j < N && first_k + k < K;
      right_tile[at] = inside ? right(batch, first_k + k, first_column + j) : 0;
    }
    __syncthreads();

    // Multiply the slices.
#pragma unroll 4
    for (uint32_t k = 0; k < TILE_K; k++) {
#pragma unroll
      for (uint32_t at = 0; at < THREAD_M * THREAD_N; at++) {
        uint32_t i = at / THREAD_N, j = at % THREAD_N;
        sums[at].recent = fma(left_tile[k * PITCH + i * SIDE + own_row],
                              right_tile[k * TILE_N + j * SIDE + own_column], sums[at].recent);
      }
    }
    __syncthreads();
    if (!sums[0].ends_block(first_k + TILE_K)) continue;
#pragma unroll
    for (uint32_t at = 0; at < THREAD_M * THREAD_N; at++) sums[at].end_block();
  }

  // Store the sums, and note which of them are NaN.
  auto row_of = [=](uint32_t at) { return first_row + at / THREAD_N * SIDE + own_row; };
  auto column_of = [=](uint32_t at) { return first_column + at % THREAD_N * SIDE + own_column; };
  uint32_t nan_mask = 0;
#pragma unroll
  for (uint32_t at = 0; at < THREAD_M * THREAD_N; at++) {
    if (row_of(at) >= M || column_of(at) >= N) continue;
    T sum = sums[at].value();
    nan_mask |= (uint32_t)(sum != sum) << at;
    store_result(batch, row_of(at), column_of(at), sum);
  }

  // Compute the NaNs again without the padding.
#pragma unroll 1
  for (uint32_t at = 0; nan_mask >> at; at++) {
    if (!(nan_mask >> at & 1)) continue;
    I row = row_of(at), column = column_of(at);
    store_result(batch, row, column,
                 gemm_element<T, I, K, true>(batch, row, column, exists, left, right));
  }
}
