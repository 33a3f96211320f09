// Defines, for the host compiler, the part of CUDA C++ that kernels may use. It comes after abi.h.
//
// Add nothing that the real NVRTC lacks. Use each addition in tests/executor/gpu/cuda/kernels.cu,
// which a test gives to the real NVRTC.

#define __global__ __attribute__((noinline))
#define __device__
#define __host__
#define __constant__
#define __forceinline__ inline __attribute__((always_inline))
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
// This is dropped, because other fibers write through such pointers while one waits at a barrier.
#define __restrict__
// A block's fibers run on one host thread. The driver finds these variables in the symbol table.
#define __shared__ thread_local

#define SIM_EXPORT extern "C" __attribute__((visibility("default")))
#define SIM_LINE int line = __builtin_LINE()

typedef __SIZE_TYPE__ size_t;
typedef __PTRDIFF_TYPE__ ptrdiff_t;

SIM_EXPORT sim_thread_state sim_thread;
sim_thread_state sim_thread;
SIM_EXPORT thread_local char sim_shared_anchor;
thread_local char sim_shared_anchor;

static const sim_index &threadIdx = sim_thread.thread, &blockIdx = sim_thread.block;
static const sim_index &blockDim = sim_thread.block_size, &gridDim = sim_thread.grid_size;
static const int warpSize = 32;

// ---- Vectors ------------------------------------------------------------------------------------

#define SIM_VECTOR2(name, T)              \
  struct alignas(2 * sizeof(T)) name##2 { \
    T x, y;                               \
  };                                      \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; }
#define SIM_VECTORS(name, T)              \
  SIM_VECTOR2(name, T)                    \
  struct alignas(4 * sizeof(T)) name##4 { \
    T x, y, z, w;                         \
  };                                      \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }

SIM_VECTORS(float, float)
SIM_VECTORS(int, int)
SIM_VECTORS(uint, unsigned)
SIM_VECTORS(short, short)
SIM_VECTORS(ushort, unsigned short)
SIM_VECTORS(char, signed char)
SIM_VECTORS(uchar, unsigned char)
SIM_VECTOR2(double, double)
SIM_VECTOR2(longlong, long long)
SIM_VECTOR2(ulonglong, unsigned long long)

// ---- Barriers, shuffles and atomics -------------------------------------------------------------

inline void __syncthreads(SIM_LINE) { sim_thread.barrier(line); }
inline void __threadfence() { asm volatile("" ::: "memory"); }
inline void __threadfence_block() { __threadfence(); }
inline void __trap(SIM_LINE) { sim_thread.trap(SIM_TRAPPED, line); }

inline unsigned __ballot_sync(unsigned mask, int vote, SIM_LINE) {
  return sim_thread.exchange(mask, vote != 0, SIM_VOTE, line);
}
inline int __any_sync(unsigned mask, int vote, SIM_LINE) {
  return __ballot_sync(mask, vote, line) != 0;
}
inline int __all_sync(unsigned mask, int vote, SIM_LINE) { return !__any_sync(mask, !vote, line); }
inline void __syncwarp(unsigned mask = ~0u, SIM_LINE) { __ballot_sync(mask, 0, line); }

// Unary plus promotes small integers, as CUDA's overloads do, and refuses structs.
#define SIM_SHUFFLE(name, source)                                           \
  template <class T>                                                        \
  auto name(unsigned mask, T given, int by, int width = 32, SIM_LINE) {     \
    auto value = +given;                                                    \
    int lane = sim_thread.lane, first = lane & -width, end = first + width; \
    unsigned long long bits = 0;                                            \
    __builtin_memcpy(&bits, &value, sizeof value);                          \
    bits = sim_thread.exchange(mask, bits, source, line);                   \
    __builtin_memcpy(&value, &bits, sizeof value);                          \
    return value;                                                           \
  }
SIM_SHUFFLE(__shfl_sync, first + (by & (width - 1)))
SIM_SHUFFLE(__shfl_up_sync, lane - by >= first ? lane - by : lane)
SIM_SHUFFLE(__shfl_down_sync, lane + by < end ? lane + by : lane)
SIM_SHUFFLE(__shfl_xor_sync, (lane ^ by) < end ? lane ^ by : lane)

// There are no floating-point atomics, because their result would depend on the threads' order.
#define SIM_ATOMIC(name, T, result) \
  inline T name(T *address, T x) {  \
    T old = *address;               \
    *address = result;              \
    return old;                     \
  }
#define SIM_ORDERED_ATOMICS(T)                \
  SIM_ATOMIC(atomicMin, T, x < old ? x : old) \
  SIM_ATOMIC(atomicMax, T, x > old ? x : old)
#define SIM_ATOMICS(T)                                               \
  SIM_ORDERED_ATOMICS(T)                                             \
  SIM_ATOMIC(atomicAdd, T, old + x)                                  \
  SIM_ATOMIC(atomicAnd, T, old &x)                                   \
  SIM_ATOMIC(atomicOr, T, old | x)                                   \
  SIM_ATOMIC(atomicExch, T, x)                                       \
  inline T atomicCAS(T *address, T expected, T x) {                  \
    return atomicExch(address, *address == expected ? x : *address); \
  }
SIM_ATOMICS(int)
SIM_ATOMICS(unsigned)
SIM_ATOMICS(unsigned long long)
SIM_ORDERED_ATOMICS(long long)
SIM_ATOMIC(atomicInc, unsigned, old >= x ? 0 : old + 1)

// ---- Arithmetic ---------------------------------------------------------------------------------

#define SIM_MATH1(name)            \
  extern "C" double name(double);  \
  extern "C" float name##f(float); \
  inline float name(float x) { return name##f(x); }
#define SIM_MATH2(name)                   \
  extern "C" double name(double, double); \
  extern "C" float name##f(float, float); \
  inline float name(float x, float y) { return name##f(x, y); }
// clang-format off
SIM_MATH1(exp) SIM_MATH1(exp2) SIM_MATH1(expm1) SIM_MATH1(log) SIM_MATH1(log2) SIM_MATH1(log10)
SIM_MATH1(log1p) SIM_MATH1(sqrt) SIM_MATH1(cbrt) SIM_MATH1(sin) SIM_MATH1(cos) SIM_MATH1(tan)
SIM_MATH1(asin) SIM_MATH1(acos) SIM_MATH1(atan) SIM_MATH1(sinh) SIM_MATH1(cosh) SIM_MATH1(tanh)
SIM_MATH1(erf) SIM_MATH1(erfc) SIM_MATH1(lgamma) SIM_MATH1(fabs) SIM_MATH1(floor) SIM_MATH1(ceil)
SIM_MATH1(trunc) SIM_MATH1(round) SIM_MATH1(rint) SIM_MATH1(nearbyint)
SIM_MATH2(pow) SIM_MATH2(fmod) SIM_MATH2(remainder) SIM_MATH2(atan2) SIM_MATH2(hypot)
SIM_MATH2(fmin) SIM_MATH2(fmax) SIM_MATH2(copysign)
    // clang-format on
    extern "C" double fma(double, double, double);
extern "C" float fmaf(float, float, float);
extern "C" void *memcpy(void *, const void *, size_t);
inline float fma(float x, float y, float z) { return fmaf(x, y, z); }

#define SIM_FLOATING(T, suffix, letter)                       \
  inline T rsqrt##suffix(T x) { return 1 / sqrt(x); }         \
  inline bool isnan(T x) { return __builtin_isnan(x); }       \
  inline bool isinf(T x) { return __builtin_isinf(x); }       \
  inline bool isfinite(T x) { return __builtin_isfinite(x); } \
  inline bool signbit(T x) { return __builtin_signbit(x); }   \
  inline T min(T x, T y) { return fmin(x, y); }               \
  inline T max(T x, T y) { return fmax(x, y); }               \
  inline T __##letter##add_rn(T x, T y) { return x + y; }     \
  inline T __##letter##mul_rn(T x, T y) { return x * y; }     \
  inline T __##letter##div_rn(T x, T y) { return x / y; }
SIM_FLOATING(float, f, f)
SIM_FLOATING(double, , d)

#define SIM_INTEGER(T)                             \
  inline T min(T x, T y) { return x < y ? x : y; } \
  inline T max(T x, T y) { return x > y ? x : y; }
SIM_INTEGER(int)
SIM_INTEGER(unsigned)
SIM_INTEGER(long)
SIM_INTEGER(unsigned long)
SIM_INTEGER(long long)
SIM_INTEGER(unsigned long long)

#define SIM_BIT_CAST(name, To, From) \
  inline To name(From x) { return __builtin_bit_cast(To, x); }
SIM_BIT_CAST(__float_as_int, int, float)
SIM_BIT_CAST(__float_as_uint, unsigned, float)
SIM_BIT_CAST(__int_as_float, float, int)
SIM_BIT_CAST(__uint_as_float, float, unsigned)
SIM_BIT_CAST(__double_as_longlong, long long, double)
SIM_BIT_CAST(__longlong_as_double, double, long long)

inline unsigned __umulhi(unsigned x, unsigned y) { return (unsigned long long)x * y >> 32; }
inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
template <class T>
T __ldg(const T *address) {
  return *address;
}

// ---- The interface to the driver ----------------------------------------------------------------

// The compiler's alignment and bounds checks call these.
struct sim_check_site {
  const char *file;
  int line;
};
#define SIM_CHECK(name, cause)                                                     \
  extern "C" __attribute__((visibility("hidden"))) void name(void *site, void *) { \
    sim_thread.trap(cause, static_cast<sim_check_site *>(site)->line);             \
    __builtin_trap();                                                              \
  }
SIM_CHECK(__ubsan_handle_type_mismatch_v1_abort, SIM_MISALIGNED)
SIM_CHECK(__ubsan_handle_out_of_bounds_abort, SIM_OUT_OF_BOUNDS)

template <class T>
constexpr bool sim_is_pointer = false;
template <class T>
constexpr bool sim_is_pointer<T *> = true;

template <class Function>
struct sim_signature;
template <class... Parameters>
struct sim_signature<void(Parameters...)> {
  static constexpr sim_parameter parameters[] = {
      {sizeof(Parameters), sim_is_pointer<Parameters>}..., {}};

  // Braces evaluate their items in order, which a call's arguments do not.
  struct in_order {
    __attribute__((always_inline)) in_order(void (*function)(), Parameters... values) {
      reinterpret_cast<void (*)(Parameters...)>(function)(values...);
    }
  };
  __attribute__((no_sanitize("alignment"))) static void call(void (*function)(),
                                                             void *const *arguments) {
    in_order{function, *static_cast<Parameters *>(*arguments++)...};
  }
};

constexpr unsigned sim_max_threads(unsigned threads = 1024, unsigned = 0) { return threads; }

#define SIM_KERNEL(name, ...)                                    \
  {#name, (void (*)())name, sim_signature<decltype(name)>::call, \
   sim_signature<decltype(name)>::parameters, sim_max_threads(__VA_ARGS__)},
