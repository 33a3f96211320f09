// Calls OpenBLAS, and makes it safe to embed: it starts no threads, does not hang when it runs out
// of address space, and still works in a forked child.
#include "executor/cpu/kernels/blas.h"

#include <cblas.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>

// As it loads, OpenBLAS calls openblas_num_threads_env(), and starts one thread fewer than the
// answer. The linker's --wrap option sends that call here.
// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl*)
int __wrap_openblas_num_threads_env(void);
int __wrap_openblas_num_threads_env(void) { return 1; }
// NOLINTEND(bugprone-reserved-identifier,cert-dcl*)

// OpenBLAS's internal pool of buffers, which retries for ever when it cannot map one.
void *blas_memory_alloc(int position);
void blas_memory_free(void *buffer);
#define BUFFER_BYTES ((size_t)129 << 20)

// The pool has a lock, which a forked child must not inherit while another thread holds it. So each
// call into OpenBLAS holds `fork_lock` for reading, and a fork holds it for writing.
static pthread_rwlock_t fork_lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;

static void before_fork(void) { pthread_rwlock_wrlock(&fork_lock); }
static void after_fork_in_parent(void) { pthread_rwlock_unlock(&fork_lock); }
static void after_fork_in_child(void) {
  fork_lock = (pthread_rwlock_t)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
}

__attribute__((constructor)) static void watch_for_forks(void) {
  pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

oar_error *oar_blas_reserve(int threads) {
  // A trial mapping shows whether OpenBLAS's own would succeed.
  size_t bytes = (size_t)threads * BUFFER_BYTES;
  void *trial = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (trial == MAP_FAILED) {
    return oar_errorf(OAR_ERROR_MEMORY, "OpenBLAS needs %zu MiB of address space for %d threads",
                      bytes >> 20, threads);
  }
  void **buffers = calloc((size_t)threads, sizeof *buffers);
  munmap(trial, bytes);
  if (!buffers) return oar_out_of_memory();

  // The pool keeps a buffer mapped after it is freed.
  pthread_rwlock_rdlock(&fork_lock);
  for (int i = 0; i < threads; i++) buffers[i] = blas_memory_alloc(0);
  for (int i = 0; i < threads; i++) blas_memory_free(buffers[i]);
  pthread_rwlock_unlock(&fork_lock);
  free(buffers);
  return NULL;
}

// Whether BLAS must be told that a matrix is transposed. A single row may have both strides 1, and
// BLAS accepts that only as a transposed column.
static bool is_transposed(oar_matrix matrix, int64_t columns) {
  return matrix.column_stride != 1 || matrix.row_stride < columns;
}

void oar_blas_gemm(oar_dtype dtype, const oar_gemm *gemm) {
  const oar_matrix a = gemm->left, b = gemm->right;
  bool a_is_transposed = is_transposed(a, gemm->k);
  bool b_is_transposed = is_transposed(b, gemm->extent.columns);
  enum CBLAS_TRANSPOSE trans_a = a_is_transposed ? CblasTrans : CblasNoTrans;
  enum CBLAS_TRANSPOSE trans_b = b_is_transposed ? CblasTrans : CblasNoTrans;
  int lda = (int)(a_is_transposed ? a.column_stride : a.row_stride);
  int ldb = (int)(b_is_transposed ? b.column_stride : b.row_stride);
  int ldc = (int)gemm->out_stride;
  int m = (int)gemm->extent.rows, n = (int)gemm->extent.columns, k = (int)gemm->k;
  const float alpha = 1, beta = gemm->accumulates ? 1 : 0;

  pthread_rwlock_rdlock(&fork_lock);
  if (dtype == OAR_FLOAT32) {
    cblas_sgemm(CblasRowMajor, trans_a, trans_b, m, n, k, alpha, a.data, lda, b.data, ldb, beta,
                gemm->out, ldc);
  } else {
    cblas_dgemm(CblasRowMajor, trans_a, trans_b, m, n, k, alpha, a.data, lda, b.data, ldb, beta,
                gemm->out, ldc);
  }
  pthread_rwlock_unlock(&fork_lock);
}
