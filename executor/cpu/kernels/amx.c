// Finds out once whether AMX can be used, and gives the GEMM its instructions.
#include "executor/cpu/kernels/amx.h"

#ifdef __x86_64__

#include <cpuid.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

// GCC's intrinsics do not tell it which memory these instructions touch.
#define LOAD_CONFIG(config) __asm__ volatile("ldtilecfg (%0)" : : "r"(config) : "memory")
#define RELEASE() __asm__ volatile("tilerelease")
#define ZERO(tile) __asm__ volatile("tilezero %tmm" #tile)
#define LOAD(tile, from, stride) \
  __asm__ volatile("tileloadd (%0,%1,1), %%tmm" #tile : : "r"(from), "r"(stride) : "memory")
#define STORE(tile, to, stride) \
  __asm__ volatile("tilestored %%tmm" #tile ", (%0,%1,1)" : : "r"(to), "r"(stride) : "memory")
#define DOT(sums, left, right) \
  __asm__ volatile("tdpbf16ps %tmm" #right ", %tmm" #left ", %tmm" #sums)

#include "executor/cpu/kernels/amx_template.h"

// ---- The self-check -----------------------------------------------------------------------------

// These sizes leave an edge on each axis, and make two blocks of K.
enum { M = 37, N = 83, K = 171, OUT_STRIDE = 96 };

typedef struct {
  alignas(OAR_CACHE_LINE) char packing[OAR_GEMM_PACKING_BYTES];
  float plain[M * OUT_STRIDE], tiled[M * OUT_STRIDE];
  uint16_t left[M * K], right[K * N];
} check_memory;

// Fills an operand with integers from -8 to 7, in no pattern.
static void fill(uint16_t *operand, int64_t count) {
  uint32_t state = (uint32_t)count;
  for (int64_t i = 0; i < count; i++) {
    state = state * 1664525 + 1013904223;
    oar_store_float(OAR_BFLOAT16, operand, i, (double)(state >> 28) - 8);
  }
}

static oar_matrix matrix_of(const void *data, int64_t rows, int64_t columns, bool is_transposed) {
  return (oar_matrix){.data = data,
                      .row_stride = is_transposed ? 1 : columns,
                      .column_stride = is_transposed ? rows : 1};
}

static bool agrees(const oar_amx *amx, check_memory *memory, bool is_transposed) {
  oar_gemm gemm = {.out = memory->plain,
                   .out_stride = OUT_STRIDE,
                   .left = matrix_of(memory->left, M, K, is_transposed),
                   .right = matrix_of(memory->right, K, N, is_transposed),
                   .extent = {.rows = M, .columns = N},
                   .k = K,
                   .operands = OAR_GEMM_BFLOAT16};
  oar_microkernels_avx512.gemm(&gemm, NULL, memory->packing);
  gemm.out = memory->tiled;
  gemm.operands = OAR_GEMM_BFLOAT16_DOT;
  gemm.amx = amx;
  oar_microkernels_avx512.gemm(&gemm, NULL, memory->packing);
  for (int i = 0; i < M * OUT_STRIDE; i++) {
    if (i % OUT_STRIDE < N && memory->tiled[i] != memory->plain[i]) return false;
  }
  return true;
}

bool oar_amx_is_correct(const oar_amx *amx) {
  check_memory *memory = aligned_alloc(alignof(check_memory), sizeof *memory);
  if (!memory) return false;
  fill(memory->left, OAR_COUNT(memory->left));
  fill(memory->right, OAR_COUNT(memory->right));
  bool is_correct = agrees(amx, memory, false) && agrees(amx, memory, true);
  free(memory);
  return is_correct;
}

// ---- Detection ----------------------------------------------------------------------------------

static bool processor_has_amx(void) {
  enum { EXTENDED_FEATURES = 7, AMX_BF16 = 1 << 22, AMX_TILE = 1 << 24 };
  unsigned eax, ebx, ecx, edx;
  if (!__get_cpuid_count(EXTENDED_FEATURES, 0, &eax, &ebx, &ecx, &edx)) return false;
  return (edx & AMX_BF16) && (edx & AMX_TILE);
}

// The tiles enlarge a signal's frame, so a process must ask for them. Linux refuses if it does not
// support them, or if a thread's alternate signal stack is too small.
static bool linux_permits_amx(void) {
  enum { REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };  // ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA
  return syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0;
}

static const oar_amx *usable_amx;

static void detect(void) {
  if (processor_has_amx() && linux_permits_amx() && oar_amx_is_correct(&amx_tiles)) {
    usable_amx = &amx_tiles;
  }
}

const oar_amx *oar_usable_amx(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, detect);
  return usable_amx;
}

#else

const oar_amx *oar_usable_amx(void) { return NULL; }

bool oar_amx_is_correct(const oar_amx *amx) {
  (void)amx;
  return false;
}

#endif
