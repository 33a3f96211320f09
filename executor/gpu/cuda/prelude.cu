// NVIDIA's spellings of what the kernels need from a vendor. This text starts every module, and is
// followed by the kernel library and the generated kernels. Another vendor would replace this file.
//
// Beyond these aliases, kernels use only what CUDA and HIP spell alike: threadIdx, blockIdx,
// __shared__, __syncthreads() and the functions of math.h.

// NVRTC has no standard headers.
typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef int int32_t;
typedef unsigned uint32_t;
typedef long long int64_t;
typedef unsigned long long uint64_t;

// The headers that kernels share with the host are written in terms of these two.
#define OAR_INLINE __device__ __forceinline__
#define OAR_MATH(function) function

// Declares an entry point. The 1 asks for only one resident block on each multiprocessor. Without
// it, ptxas spills registers in order to fit more blocks.
#define KERNEL extern "C" __global__ void __launch_bounds__(OAR_GPU_BLOCK_THREADS, 1)

// Gives the `value` of the thread whose lane is this thread's lane XOR `distance`. Every thread of
// the warp must take part.
#define SHUFFLE_XOR(value, distance) __shfl_xor_sync(~0u, value, distance)

#define ATOMIC_MIN(address, value) atomicMin(address, value)
#define ATOMIC_MAX(address, value) atomicMax(address, value)
#define ATOMIC_CAS(address, expected, value) atomicCAS(address, expected, value)
#define BITS_OF_DOUBLE(value) __double_as_longlong(value)
#define DOUBLE_OF_BITS(bits) __longlong_as_double(bits)
