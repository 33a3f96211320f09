// Measures the peak float32 GFLOP/s of one core, with chains of fused multiply-adds that never
// leave its registers. OARLOCK_ISA=avx2 keeps it from using AVX-512.
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

// There are enough independent chains to hide an FMA's latency, and they fit in 16 registers.
enum { CHAINS = 12, ITERATIONS = 1 << 20, TRIALS = 100 };

// These are volatile so that the compiler can neither fold the loop nor drop it.
static volatile float source = 0.5f, sink;

// Defines a function that runs the chains and returns its count of operations.
#define DEFINE_CHAINS(name, lanes, attributes)                                  \
  __attribute__((attributes)) static double name(void) {                        \
    typedef float vector __attribute__((vector_size((lanes) * sizeof(float)))); \
    const vector factor = (vector){0} + source, term = (vector){0} + source;    \
    vector chains[CHAINS];                                                      \
    for (int i = 0; i < CHAINS; i++) chains[i] = (vector){0} + source;          \
    for (int iteration = 0; iteration < ITERATIONS; iteration++) {              \
      _Pragma("GCC unroll 12") for (int i = 0; i < CHAINS; i++) {               \
        chains[i] = chains[i] * factor + term;                                  \
      }                                                                         \
    }                                                                           \
    for (int i = 1; i < CHAINS; i++) chains[0] += chains[i];                    \
    for (int lane = 0; lane < (lanes); lane++) sink = chains[0][lane];          \
    return 2.0 * (lanes)*CHAINS * ITERATIONS;                                   \
  }

DEFINE_CHAINS(run_baseline, 4, noinline)
#ifdef __x86_64__
DEFINE_CHAINS(run_avx2, 8, target("avx2,fma"))
DEFINE_CHAINS(run_avx512, 16, target("avx512f"))
#endif

static double run_widest(void) {
#ifdef __x86_64__
  const char *limit = getenv("OARLOCK_ISA");
  bool is_held_to_avx2 = limit && strcmp(limit, "avx2") == 0;
  if (__builtin_cpu_supports("avx512f") && !is_held_to_avx2) return run_avx512();
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return run_avx2();
#endif
  return run_baseline();
}

static double seconds_now(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

int main(void) {
  // Time the whole run and not the best trial. Otherwise two processes on hyperthreads of one core
  // could each report the whole core's peak.
  double start = seconds_now(), operations = 0;
  for (int trial = 0; trial < TRIALS; trial++) operations += run_widest();
  printf("%.1f\n", operations / (seconds_now() - start) / 1e9);
  return 0;
}
