// The start of every module. NVRTC has no standard headers, so this supplies what the headers that
// are shared with the host need. They come next, then the skeletons, then the generated kernels.

typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef int int32_t;
typedef unsigned uint32_t;
typedef long long int64_t;
typedef unsigned long long uint64_t;

#define OAR_INLINE __device__ __forceinline__
#define OAR_MATH(function) function

// Without the 1, ptxas spills registers to fit more blocks.
#define KERNEL extern "C" __global__ void __launch_bounds__(OAR_GPU_BLOCK_THREADS, 1)
