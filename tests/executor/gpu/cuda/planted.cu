// Kernels for tests/cuda_sim/planted_test.c. Each is correct unless `planted` is set, which turns
// on a mistake that the simulator must catch. This file is compiled after kernels.cu.

// One thread in the block hands a value to all the others.
KERNEL broadcast(float *x, int writer, int planted) {
  __shared__ float value;
  if (threadIdx.x == writer) value = x[writer];
  if (!planted) __syncthreads();
  x[threadIdx.x] = value;
}

// Shared memory is written again while slower warps may still be reading it.
KERNEL rotate_twice(float *x, int planted) {
  __shared__ float tile[64];
  float value = x[threadIdx.x];
  for (int round = 0; round < 2; round++) {
    tile[threadIdx.x] = value;
    __syncthreads();
    value = tile[(threadIdx.x + 32) % 64];
    if (!planted) __syncthreads();
  }
  x[threadIdx.x] = value;
}

template <int size>
__device__ float *scratch() {
  __shared__ float tile[size];
  return tile;
}

KERNEL accumulate_shared(float *x, int planted) {
  float *tile = scratch<64>();
  if (!planted || blockIdx.x == 1) tile[threadIdx.x] = 0;
  tile[threadIdx.x] *= 0;
  x[threadIdx.x] += tile[threadIdx.x];
}

KERNEL shared_index(float *x, int planted) {
  __shared__ float tile[64];
  tile[threadIdx.x + planted] = x[threadIdx.x];
  __syncthreads();
  x[threadIdx.x] = tile[threadIdx.x];
}

KERNEL half_shuffle(float *x, int planted) {
  float value = x[threadIdx.x];
  if (threadIdx.x % 32 < 16) value = __shfl_sync(planted ? ALL : 0xffff, value, threadIdx.x);
  __syncthreads();
  x[threadIdx.x] = value;
}

KERNEL shuffle_after_return(float *x, int planted) {
  if (planted && threadIdx.x >= 48) return;
  float other = __shfl_xor_sync(ALL, x[threadIdx.x], 16);
  x[threadIdx.x] = (int)other ^ 16;
}

KERNEL split_barrier(float *x, int planted) {
  if (planted && threadIdx.x < 32) {
    __syncthreads();
  } else {
    __syncthreads();
  }
}

KERNEL vector_load(float *x, int planted) {
  float4 four = *(const float4 *)(x + planted);
  if (four.y - four.x != 1) x[0] = -1;
}

KERNEL vector_store(float *x, int planted) {
  if (threadIdx.x == 0) *(float4 *)(x + 2 * planted) = make_float4(0, 1, 2, 3);
}
