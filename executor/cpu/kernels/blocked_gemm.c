// Cuts a GEMM into blocks of K, and joins the blocks' results by compensated summation.
#include "executor/cpu/kernels/blocked_gemm.h"

#include "executor/cpu/kernels/blas.h"

// Prefetching a larger part of an operand would evict what the current task is using.
enum { MAX_PREFETCHED_ELEMENTS = 1 << 17 };

void oar_prefetch_operand(oar_prefetch_stack *prefetches, oar_matrix operand, int64_t rows,
                          int64_t columns) {
  const int64_t size = sizeof(float);
  if (rows * columns > MAX_PREFETCHED_ELEMENTS) return;
  if (operand.column_stride == 1) {
    oar_push_prefetch(prefetches, operand.data, rows, columns * size, operand.row_stride * size);
  } else {
    oar_push_prefetch(prefetches, operand.data, columns, rows * size, operand.column_stride * size);
  }
}

// The part of a GEMM that sums over at most `count` values of k, from `first` on.
static oar_gemm slice_k(oar_gemm gemm, oar_dtype dtype, int64_t first, int64_t count) {
  int64_t size = gemm.operands == OAR_GEMM_FLOAT32 ? (int64_t)oar_dtype_size(dtype) : 2;
  gemm.left.data = (const char *)gemm.left.data + first * gemm.left.column_stride * size;
  gemm.right.data = (const char *)gemm.right.data + first * gemm.right.row_stride * size;
  gemm.k = oar_min(gemm.k - first, count);
  gemm.accumulates |= first > 0;
  return gemm;
}

void oar_blocked_gemm(const oar_cpu_job *job, oar_dtype dtype, const oar_gemm *gemm,
                      oar_prefetch_stack *prefetches, void *workspace) {
  oar_long_sums sums = {.microkernels = job->microkernels,
                        .dtype = dtype,
                        .count = gemm->extent.rows * gemm->out_stride,
                        .sums = gemm->out,
                        .totals = (char *)workspace + OAR_GEMM_PACKING_BYTES};
  // Shorter blocks take a tenth more time, and leave a third of the error.
  bool is_very_long = gemm->k > OAR_VERY_LONG_K || gemm->is_part_of_very_long_sum;
  int64_t k_block = is_very_long ? OAR_SUM_BLOCK : OAR_LONGEST_PLAIN_SUM;
  int64_t k_between_carries = OAR_K_BLOCKS_BETWEEN_CARRIES * k_block;
  // The microkernel cuts K into blocks of the usual length by itself. BLAS may add up all that it
  // is given in one chain, so it gets one block at a time.
  int64_t k_per_call = job->uses_blas || is_very_long ? k_block : k_between_carries;

  for (int64_t k = 0; k < gemm->k; k += k_per_call) {
    if (k > 0 && k % k_between_carries == 0) oar_carry_sums(&sums);
    oar_gemm part = slice_k(*gemm, dtype, k, k_per_call);
    if (job->uses_blas) {
      oar_blas_gemm(dtype, &part);
    } else if (k + k_per_call < gemm->k) {
      const oar_gemm next = slice_k(*gemm, dtype, k + k_per_call, k_per_call);
      part.next = &next;
      job->microkernels->gemm(&part, NULL, workspace);
    } else {
      job->microkernels->gemm(&part, prefetches, workspace);
    }
  }
  oar_finish_sums(&sums);
}
