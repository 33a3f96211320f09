// The API suite's kernels.

#define KERNEL extern "C" __global__ void
#define ALL 0xffffffffu

KERNEL affine(float *x, int count, float scale, float shift) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) x[i] = x[i] * scale + shift;
}

struct __align__(8) record {
  char letter;
  double number;
};

KERNEL arguments(char letter, double *out, short small, double real, record pair, long long big) {
  out[0] = letter, out[1] = small, out[2] = real, out[3] = pair.letter, out[4] = pair.number;
  out[5] = big, out[6] = FROM_OPTION, out[7] = __CUDA_ARCH__;
}

// Each thread writes its own number, and the lane before it in its warp.
KERNEL geometry(int2 *out) {
  int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  int thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  int i = block * blockDim.x * blockDim.y * blockDim.z + thread;
  out[i] = make_int2(i, __shfl_up_sync(ALL, i, 1));
}

KERNEL shuffles(double *out) {
  int lane = threadIdx.x;
  out += 7 * lane;
  out[0] = __shfl_sync(ALL, lane + 0.5, 11, 8);
  out[1] = __shfl_down_sync(ALL, (float)lane, 3, 16);
  out[2] = __shfl_xor_sync(ALL, (long long)lane << 40, 5) >> 40;
  out[3] = __ballot_sync(ALL, lane % 4 == 0);
  out[4] = lane < 16 ? __shfl_xor_sync(0xffff, lane, 1) : __shfl_xor_sync(0xffff0000, lane, 2);
  __syncwarp();
  out[5] = __any_sync(ALL, lane == 9) + 2 * __all_sync(ALL, lane != 9);
  out[6] = __shfl_xor_sync(ALL, lane, 8, 8);
}

template <class T>
__device__ __forceinline__ T block_sum(T x) {
  __shared__ T partial[32];
  for (int step = 16; step; step /= 2) x += __shfl_xor_sync(ALL, x, step);
  if (threadIdx.x % warpSize == 0) partial[threadIdx.x / warpSize] = x;
  __syncthreads();
  x = 0;
  for (int warp = 0; warp < blockDim.x / warpSize; warp++) x += partial[warp];
  __syncthreads();
  return x;
}

// The block that finishes last adds up the others' sums, and leaves the ticket at 0 again.
KERNEL __launch_bounds__(256)
    grid_sum(const float4 *__restrict__ x, volatile float *sums, unsigned *ticket, float *total) {
  __shared__ bool last;
  float4 four = x[blockIdx.x * blockDim.x + threadIdx.x];
  float sum = block_sum(four.x + four.y + four.z + four.w);
  if (threadIdx.x == 0) {
    sums[blockIdx.x] = sum;
    __threadfence();
    last = atomicInc(ticket, gridDim.x - 1) == gridDim.x - 1;
  }
  __syncthreads();
  if (!last) return;
  sum = block_sum(threadIdx.x < gridDim.x ? sums[threadIdx.x] : 0.0f);
  if (threadIdx.x == 0) *total = sum;
}

KERNEL atomics(int *x, unsigned long long *wide) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  atomicAdd(x, i);
  atomicMin(x + 1, 5 - i);
  atomicMax(x + 2, i);
  if (atomicCAS(x + 3, 0, i + 1) == 0) atomicAdd(x + 4, 1);
  if (atomicExch(x + 5, 1) == 0) atomicAdd(x + 6, 1);
  atomicOr(x + 7, 1 << i % 8);
  atomicAdd(wide, 1ull << 33);
}

KERNEL through_table(float *const *table) { table[threadIdx.x][0] = threadIdx.x + 10; }

KERNEL arithmetic(double *out, float x, unsigned bits) {
  out[0] = expf(x), out[1] = tanh((double)x), out[2] = erff(x), out[3] = rsqrtf(x);
  out[4] = __umulhi(bits, bits), out[5] = __float_as_uint(x), out[6] = fmaxf(x, sqrtf(-x));
  out[7] = sizeof(exp(x));
}

// The code below is never run. It uses the rest of the simulator's prelude, to check that the real
// NVRTC has all of it too.
template <class T>
__device__ T each_function(T x) {
  return exp2(x) + expm1(x) + log(x) + log2(x) + log10(x) + log1p(x) + cbrt(x) + sin(x) + cos(x) +
         tan(x) + asin(x) + acos(x) + atan(x) + sinh(x) + cosh(x) + erfc(x) + lgamma(x) + fabs(x) +
         floor(x) + ceil(x) + trunc(x) + round(x) + rint(x) + nearbyint(x) + pow(x, x) +
         fmod(x, x) + remainder(x, x) + atan2(x, x) + hypot(x, x) + fmin(x, x) + copysign(x, x) +
         fma(x, x, x) + isnan(x) + isinf(x) + isfinite(x) + signbit(x) + min(x, x) + max(x, x);
}

__constant__ int constant = 3;

KERNEL vocabulary(double *out, long long *wide, unsigned *word, size_t size, ptrdiff_t step) {
  float x = __ldg(out);
  double y = out[1];
  out[0] = each_function(x) + each_function(y) + rsqrt(y) + constant;
  out[1] =
      __fadd_rn(x, __fmul_rn(x, __fdiv_rn(x, x))) + __dadd_rn(y, __dmul_rn(y, __ddiv_rn(y, y)));
  out[2] = __int_as_float(__float_as_int(x)) + __uint_as_float(*word) +
           __longlong_as_double(__double_as_longlong(y));
  out[3] = __popc(*word) + __ffs(*word) + __clz(*word) + min(size, size) + max(step, step);
  out[4] = make_uint4(1, 2, 3, 4).w + make_short4(1, 2, 3, 4).w + make_ushort2(1, 2).y +
           make_char4(1, 2, 3, 4).w + make_uchar4(1, 2, 3, 4).w + make_double2(1, 2).y +
           make_longlong2(1, 2).y + make_ulonglong2(1, 2).y;
  atomicMin(wide, atomicMax(wide, 1ll));
  atomicAnd(word, 1u);
  memcpy(word, &x, sizeof x);
  __threadfence_block();
  if (!size) __trap();
}
