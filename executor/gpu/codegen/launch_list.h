// A plan as a GPU runs it: launches in order, and the source of their kernels. Making one needs no
// driver.
//
// A matrix product is a cuBLAS call. Everything else in a wave is one kernel, whose blocks are
// shared out among its parts. A scatter, or a long column reduction or cumsum, takes a second
// kernel. An all-reduce runs on a side stream, between two tiny kernels that handle its failure
// flag. The last is followed there by the replicas' vote.
#ifndef OARLOCK_EXECUTOR_GPU_CODEGEN_LAUNCH_LIST_H_
#define OARLOCK_EXECUTOR_GPU_CODEGEN_LAUNCH_LIST_H_

#include "base/json.h"
#include "executor/plan.h"

// A kernel may have 4 KiB of arguments. One is the ledger.
enum { OAR_GPU_MAX_KERNEL_BUFFERS = 511 };

// Row-major, or if `transposed` column-major. Sizes are in elements.
typedef struct {
  const oar_buffer *buffer;
  int64_t offset, leading, batch_stride;
  bool transposed;
} oar_gpu_matrix;

// [m, k] times [k, n], `batch` times.
typedef struct {
  oar_gpu_matrix left, right, result;
  int64_t m, n, k, batch;
} oar_gpu_gemm;

typedef enum {
  OAR_LAUNCH_KERNEL,
  OAR_LAUNCH_MATMUL,
  OAR_LAUNCH_HOST_CALL,
  OAR_LAUNCH_ALL_REDUCE,
  OAR_LAUNCH_VOTE  // An all-reduce of the ledger's tokens.
} oar_gpu_launch_kind;

typedef struct {
  oar_gpu_launch_kind kind;
  size_t wave;
  bool is_aside;  // It is on the side stream, and later launches do not wait for it until one
  bool rejoins;   // that rejoins, or the end of the step.
  OAR_LIST(const oar_kernel *) kernels;  // Those of the schedule that it runs, or helps to.

  const char *name;  // Launches of equal code share a kernel.
  int64_t blocks;
  OAR_LIST(const oar_buffer *) arguments;  // After the ledger.

  oar_gpu_gemm product;
  size_t site;  // Of a host op.
} oar_gpu_launch;

typedef struct {
  oar_arena arena;
  const oar_plan *plan;
  OAR_LIST(oar_gpu_launch) launches;
  oar_text source;                 // Empty if no kernel is launched.
  OAR_LIST(const oar_op *) sites;  // The ops that can fail, as the ledger numbers them.
  OAR_LIST(oar_buffer *) buffers;  // The schedule's, then temporaries of the script's own.
  size_t arena_bytes;              // With those.
  bool adds_up;                    // The results are scalars, and the ledger has their sums.
  bool calls_host;
} oar_gpu_launch_list;

oar_target oar_cuda_target(bool optimize);

// The caller frees `script` whatever happens.
oar_error *oar_gpu_launch_list_create(const oar_plan *plan, oar_gpu_launch_list *script);
void oar_gpu_launch_list_free(oar_gpu_launch_list *script);

// Lists a plan's launches for a person.
oar_error *oar_cuda_describe(const oar_plan *plan, oar_text *out);
// Adds a plan's launches to its JSON, and counts their scratch buffers into its arena.
oar_error *oar_cuda_describe_json(const oar_plan *plan, json_t **object);

#endif  // OARLOCK_EXECUTOR_GPU_CODEGEN_LAUNCH_LIST_H_
