#include "executor/cpu/kernels/blas.h"

#include <cblas.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>

// OpenBLAS asks this as it loads, and starts that many threads less one. The link redirects it
// here. NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl*)
int __wrap_openblas_num_threads_env(void);
int __wrap_openblas_num_threads_env(void) { return 1; }
// NOLINTEND(bugprone-reserved-identifier,cert-dcl*)

// OpenBLAS's pool of buffers. It retries for ever when it cannot map one.
void *blas_memory_alloc(int position);
void blas_memory_free(void *buffer);
#define BUFFER_BYTES ((size_t)129 << 20)

// That pool has a lock, which a forked child must not inherit while another thread holds it. So
// each call of OpenBLAS holds this for reading, and a fork holds it for writing.
static pthread_rwlock_t calls = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;

static void before_fork(void) { pthread_rwlock_wrlock(&calls); }
static void in_parent(void) { pthread_rwlock_unlock(&calls); }
static void in_child(void) {
  calls = (pthread_rwlock_t)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
}

__attribute__((constructor)) static void watch_for_forks(void) {
  pthread_atfork(before_fork, in_parent, in_child);
}

oar_error *oar_blas_reserve(int threads) {
  size_t bytes = (size_t)threads * BUFFER_BYTES;
  void *room = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (room == MAP_FAILED) {
    return oar_errorf(OAR_ERROR_MEMORY, "OpenBLAS needs %zu MiB of address space for %d threads",
                      bytes >> 20, threads);
  }
  void **buffers = calloc((size_t)threads, sizeof *buffers);
  munmap(room, bytes);
  if (!buffers) return oar_out_of_memory();
  pthread_rwlock_rdlock(&calls);
  for (int i = 0; i < threads; i++) buffers[i] = blas_memory_alloc(0);
  for (int i = 0; i < threads; i++) blas_memory_free(buffers[i]);
  pthread_rwlock_unlock(&calls);
  free(buffers);
  return NULL;
}

// A matrix of one column may have both strides 1, and is then as well taken for a transposed row.
static bool is_transposed(oar_matrix matrix, int64_t columns) {
  return matrix.column_stride != 1 || matrix.row_stride < columns;
}

void oar_blas_gemm(oar_dtype dtype, const oar_gemm *p) {
  bool flips_left = is_transposed(p->left, p->depth);
  bool flips_right = is_transposed(p->right, p->extent.columns);
  enum CBLAS_TRANSPOSE left_form = flips_left ? CblasTrans : CblasNoTrans;
  enum CBLAS_TRANSPOSE right_form = flips_right ? CblasTrans : CblasNoTrans;
  int left_stride = (int)(flips_left ? p->left.column_stride : p->left.row_stride);
  int right_stride = (int)(flips_right ? p->right.column_stride : p->right.row_stride);
  int m = (int)p->extent.rows, n = (int)p->extent.columns, k = (int)p->depth;
  pthread_rwlock_rdlock(&calls);
  if (dtype == OAR_FLOAT32) {
    cblas_sgemm(CblasRowMajor, left_form, right_form, m, n, k, 1, p->left.data, left_stride,
                p->right.data, right_stride, p->accumulates, p->out, (int)p->out_stride);
  } else {
    cblas_dgemm(CblasRowMajor, left_form, right_form, m, n, k, 1, p->left.data, left_stride,
                p->right.data, right_stride, p->accumulates, p->out, (int)p->out_stride);
  }
  pthread_rwlock_unlock(&calls);
}
