// The kernel IR: what a device is asked to run.
//
// A kernel is a tagged union. Whatever reads one switches on `kind` with no `default`, so that the
// compiler finds each place where a new kind needs code. Views leave no kernel, only strides.
#ifndef OARLOCK_PASSES_SCHEDULE_KERNEL_H_
#define OARLOCK_PASSES_SCHEDULE_KERNEL_H_

#include "ops/primitive/attention.h"
#include "ops/primitive/shape_inference.h"
#include "ops/primitive/window.h"
#include "passes/schedule/body.h"

// Beside each kind is the member of oar_kernel's union that describes it.
typedef enum {
  OAR_KERNEL_FUSED,                        // fused
  OAR_KERNEL_MATMUL,                       // matmul
  OAR_KERNEL_CONVOLUTION,                  // window. A transposed one is the input gradient.
  OAR_KERNEL_CONVOLUTION_WEIGHT_GRADIENT,  // window
  OAR_KERNEL_POOLING,                      // window
  OAR_KERNEL_ATTENTION,                    // attention
  OAR_KERNEL_ATTENTION_GRADIENT,           // attention
  OAR_KERNEL_GATHER,                       // indexing
  OAR_KERNEL_SCATTER_ADD,                  // indexing
  OAR_KERNEL_CUMULATIVE,                   // cumulative
  OAR_KERNEL_ALL_REDUCE,                   // all_reduce

  // The kernel's op, inputs and outputs say all there is to say of these.
  OAR_KERNEL_CONCAT,
  OAR_KERNEL_UNSLICE,
  OAR_KERNEL_HOST_CALL,  // A user's callback, which takes host memory.
  OAR_KERNEL_REFERENCE,  // Any op's reference kernel, if the target runs those.
} oar_kernel_kind;

// [batch..., M, K] times [batch..., K, N], where K is not 0. Each matrix has stride 1 on one axis,
// and on the other a stride that is at least the first axis's size, as BLAS requires.
typedef struct {
  oar_operand left, right;
  // Runs on the result, seen as [batch... * M, N]. At the least, it stores the result.
  oar_fused_body epilogue;
} oar_matmul_kernel;

static inline int64_t oar_matmul_k(const oar_matmul_kernel *matmul) {
  return matmul->left.view.shape[matmul->left.view.rank - 1];
}

// Whether the epilogue is just OAR_DO_MATMUL and a store of its value.
static inline bool oar_matmul_only_stores(const oar_matmul_kernel *matmul) {
  OAR_EACH (instruction, matmul->epilogue.code) {
    if (instruction->opcode != OAR_DO_MATMUL && instruction->opcode != OAR_DO_STORE) return false;
  }
  return true;
}

// The buffers of the kernels below are dense. One that a kernel does not have is NULL.

// ops/primitive/window.h explains the geometry, and how a convolution takes in a max pooling.
typedef struct {
  oar_window geometry;
  oar_buffer *x;
  oar_buffer *y;  // A convolution's weights, or for a weight gradient the result's gradient.
  oar_buffer *bias;
  oar_buffer *positions;  // Where in its window each pooled element of x or y belongs.
  oar_buffer *result;
  oar_buffer *result_positions;  // Where in its window each maximum was found.
} oar_window_kernel;

typedef struct {
  oar_attention_shape shape;
  oar_buffer *qkv;
  oar_buffer *mask;          // Added to the scores.
  oar_buffer *dropout_mask;  // Dropout's mask for the probabilities.
  oar_buffer *gradient;      // For the backward kernel: the gradient of attention's result.
  oar_buffer *result;        // Attention's result, or the gradient of qkv.
} oar_attention_kernel;

// Reads or adds to the slices of x at some indices of one axis. An index that is out of range fails
// the step. Any of the buffers may be empty.
typedef struct {
  oar_axis_extents extents;  // The shape of x, around the indexed axis.
  int64_t index_count;
  oar_buffer *x, *indices;
  oar_buffer *updates;  // The values that a scatter adds.
  oar_buffer *result;
} oar_indexing_kernel;

// A running sum or product along one axis. ops/primitive/cumulative.h says how exact it must be.
typedef struct {
  oar_axis_extents extents;
  oar_map fold;  // OAR_MAP_add or OAR_MAP_multiply.
  bool reverse;
  oar_buffer *x, *result;
} oar_cumulative_kernel;

// Sums a bucket over the replicas, in place. The kernel's inputs and outputs lie in the bucket.
//
// The bucket's last element is first set to whether this replica has failed, so that afterwards
// each replica knows whether any has. All replicas run the same all-reduces in the same order, and
// one of those follows every op that can fail on some replicas only.
typedef struct {
  oar_buffer *bucket;
} oar_all_reduce_kernel;

// A conjunction: the bool at `offset` in `buffer` equals `truth`, and the rest of the list holds.
typedef struct oar_predicate {
  oar_buffer *buffer;
  int64_t offset;
  bool truth;
  const struct oar_predicate *next;
} oar_predicate;

typedef struct {
  oar_kernel_kind kind;
  const oar_op *op;  // The op that the kernel runs. NULL for a fused kernel, which runs many.

  // All that the kernel reads and writes, but for its predicate. For a kernel with a body, these
  // are the matmul's operands, the loads and the stores. For any other they match the op's inputs
  // and outputs one to one, with NULL for an input that the op lacks.
  oar_buffer_list inputs, outputs;

  // Nothing needs the kernel's outputs unless this holds, so it may be skipped. NULL for always.
  const oar_predicate *predicate;

  union {
    oar_fused_body fused;
    oar_matmul_kernel matmul;
    oar_window_kernel window;
    oar_attention_kernel attention;
    oar_indexing_kernel indexing;
    oar_cumulative_kernel cumulative;
    oar_all_reduce_kernel all_reduce;
  };
} oar_kernel;

// A fused kernel's body, or a matmul's epilogue. NULL for any other kernel.
static inline const oar_fused_body *oar_kernel_body(const oar_kernel *kernel) {
  if (kernel->kind == OAR_KERNEL_FUSED) return &kernel->fused;
  return kernel->kind == OAR_KERNEL_MATMUL ? &kernel->matmul.epilogue : NULL;
}

// Whether the kernel writes state. Every kernel that can fail is in an earlier wave, except a
// scatter whose indices a gather has checked already.
static inline bool oar_kernel_commits(const oar_kernel *kernel) {
  const oar_fused_body *body = oar_kernel_body(kernel);
  return body && body->commits;
}

#endif  // OARLOCK_PASSES_SCHEDULE_KERNEL_H_
