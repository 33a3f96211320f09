// The launch list: a plan as a GPU runs it. It holds the launches in order, and the source of the
// kernels that they launch. Making one needs no driver and no GPU.
//
// A matmul becomes a call of the vendor's BLAS library. The other kernels of a wave are fused
// horizontally into one generated kernel, in which each has its own range of blocks (emitter.h).
// A scatter, an attention gradient, a long cumsum or a long column reduction needs a second
// generated kernel. An all-reduce runs on a side stream, so that it overlaps with later waves.
#ifndef OARLOCK_EXECUTOR_GPU_CODEGEN_LAUNCH_LIST_H_
#define OARLOCK_EXECUTOR_GPU_CODEGEN_LAUNCH_LIST_H_

#include "base/text.h"
#include "executor/gpu/codegen/vendor.h"
#include "executor/plan.h"

// A kernel may have 4 KiB of arguments. Two of those 512 words are the status block and the site.
enum { OAR_GPU_MAX_KERNEL_BUFFERS = 510 };

// An operand or the result of a GEMM. All distances are in elements.
typedef struct {
  const oar_buffer *buffer;
  int64_t offset;
  int64_t leading;  // The leading dimension: the distance between rows, or columns if transposed.
  int64_t batch_stride;
  bool transposed;  // Whether the matrix is column-major.
} oar_gpu_matrix;

// One strided, batched GEMM call: `batch` matmuls of [m, k] by [k, n].
typedef struct {
  oar_gpu_matrix left, right, result;
  int64_t m, n, k, batch;
} oar_gpu_gemm;

typedef enum {
  OAR_LAUNCH_KERNEL,      // A generated kernel.
  OAR_LAUNCH_MATMUL,      // A call of the BLAS library.
  OAR_LAUNCH_HOST_CALL,   // A user's callback, which runs on the host.
  OAR_LAUNCH_ALL_REDUCE,  // An all-reduce of a bucket.
  OAR_LAUNCH_VOTE,        // An all-reduce of the vote's tokens (kernels/status_block.h).
} oar_gpu_launch_kind;

typedef struct {
  oar_gpu_launch_kind kind;
  size_t wave;

  // A launch on the side stream waits for all earlier launches. The main stream does not wait for
  // it in return until a launch has `waits_for_side_stream`, or the step ends.
  bool on_side_stream;
  bool waits_for_side_stream;

  // The schedule's kernels whose work this launch does, in whole or in part. There is at least one
  // entry. A NULL entry stands for adding up the metric totals.
  OAR_LIST(const oar_kernel *) kernels;

  // For OAR_LAUNCH_KERNEL. Launches whose code is equal share one entry point.
  const char *entry_point;
  int64_t blocks;
  OAR_LIST(const oar_buffer *) arguments;  // The arguments that follow the fault site.

  oar_gpu_gemm gemm;  // For OAR_LAUNCH_MATMUL.
  // A host call's own fault index. For a generated kernel, the first fault index of its wave.
  size_t fault_index;
} oar_gpu_launch;

typedef struct {
  oar_arena arena;  // Owns the lists below, and the scratch buffers' structs.
  const oar_plan *plan;
  OAR_LIST(oar_gpu_launch) launches;

  // The kernel library and the generated kernels, to be compiled after the vendor's prelude. It is
  // empty if no generated kernel is launched.
  oar_text source;

  // The ops that can fail, by wave and then in the graph's order. An op's place here is its fault
  // index. If several ops fail, the lowest index is reported.
  OAR_LIST(const oar_op *) fallible_ops;

  OAR_LIST(oar_buffer *) buffers;  // The schedule's buffers, and then the scratch buffers, by id.
  size_t arena_bytes;              // The size of the plan's arena plus the scratch buffers.

  bool has_metric_totals;  // Whether all results are scalars, which the last launch adds up.
  bool calls_host;         // Whether any launch is a host call.
} oar_gpu_launch_list;

// Generates the launch list of `plan`, which must outlive it. The caller frees `list` even if this
// fails.
oar_error *oar_gpu_launch_list_create(const oar_plan *plan, const oar_gpu_vendor *vendor,
                                      oar_gpu_launch_list *list);
void oar_gpu_launch_list_free(oar_gpu_launch_list *list);

#endif  // OARLOCK_EXECUTOR_GPU_CODEGEN_LAUNCH_LIST_H_
