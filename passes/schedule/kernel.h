// The kernel IR: what a device is asked to run.
//
// A kernel is a tagged union. Whatever reads one switches on `kind` with no `default`, so that the
// compiler finds each place where a new kind needs code. Views leave no kernel, only strides.
#ifndef OARLOCK_PASSES_SCHEDULE_KERNEL_H_
#define OARLOCK_PASSES_SCHEDULE_KERNEL_H_

#include "ops/primitive/attention_kernel.h"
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
  OAR_KERNEL_SCATTER,                      // indexing
  OAR_KERNEL_CUMULATIVE,                   // cumulative
  OAR_KERNEL_ALL_REDUCE,                   // all_reduce
  OAR_KERNEL_LOOP,                         // loop

  // The kernel's op, inputs and outputs say all there is to say of these.
  OAR_KERNEL_CONCAT,
  OAR_KERNEL_UNSLICE,
  OAR_KERNEL_LAST_OCCURRENCE,
  OAR_KERNEL_SPMM,
  OAR_KERNEL_SDDMM,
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

// Attention or its gradient. ops/primitive/attention_kernel.h describes the operands and their
// views. One that the kernel does not have has no buffer.
typedef struct {
  oar_attention_shape shape;
  const oar_operand *inputs;   // Indexed by oar_attention_input.
  const oar_operand *results;  // Attention's result, or else the gradients of Q, K and V.
} oar_attention_kernel;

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
  // If this has code, it runs on a convolution's result, seen as [pixels, channels], and `result`
  // is NULL. It reduces nothing.
  oar_fused_body epilogue;
} oar_window_kernel;

// Reads, adds to or overwrites the rows of x at some indices, with x seen as `outer` matrices of
// `size` rows. An index that is out of range fails the step. Any of the buffers may be empty.
//
// A scatter works in place: its result lies over x, and it touches no other rows.
typedef struct {
  oar_axis_extents extents;  // The shape of x, around the indexed axis.
  int64_t index_count;
  oar_buffer *x, *indices;
  oar_buffer *updates;  // The values that a scatter adds or writes.
  oar_buffer *result;   // NULL for a gather that only checks the indices of a later scatter.

  // A gather reads x through any strides. Element e of row r of matrix m is at
  // locate(matrices, m) + r * row_stride + locate(row, e). Both views are coalesced.
  oar_view matrices, row;
  int64_t row_stride;

  // The indices need no check, because they are constants or an earlier kernel has checked them.
  // If that check failed, a GPU may run this kernel anyway, so it must still skip a bad index.
  bool has_checked_indices;

  // A scatter whose result lies in a state has one of these two. If it commits, it must not run
  // after a fault. Otherwise it is an early write: an earlier gather has saved the rows that it
  // changes, and a step that fails must put those back.
  bool commits;
  oar_buffer *old_rows;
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
//
// A replica that has failed skips to the next all-reduce of the waves that it is in, and leaves a
// loop that has none. So an all-reduce always comes between a kernel that can fail and the start of
// a loop that communicates, or the end of such a loop's body.
typedef struct {
  oar_buffer *bucket;
} oar_all_reduce_kernel;

// Kernels that do not depend on each other, and so may run at the same time. Only kernels with a
// body share a wave.
//
// Of several faults, a step reports the one in the wave that runs first. Within a wave it reports
// the op with the lowest index, and then the lowest position.
typedef struct {
  struct oar_kernel *kernels;
  size_t count;
  // The waves of a schedule are numbered in preorder: those of a loop's body come right after the
  // loop's own.
  size_t index;
} oar_wave;

typedef OAR_LIST(oar_wave) oar_wave_list;

// A value that a loop carries from one iteration to the next.
typedef struct {
  oar_buffer *last;            // The loop's output. It lies over the initial value, its input.
  oar_buffer *current, *next;  // What the body reads, and what it writes. They may be one buffer.
  // If this is NULL, `current` and `next` both lie over `last`. Otherwise they alternate between
  // `last` and this buffer, with `current` starting in `last`.
  oar_buffer *spare;
} oar_carry;

// Runs the waves of a body repeatedly (ops/primitive/loop.h). A device does this:
//
//     for (number = 0; number < count; number++) {
//       work out the address of each `moving` buffer;
//       if (stops_early && !carries[0].current) break;
//       run the waves, and stop at a fault;
//     }
//     if (number is odd) copy each carry's `spare`, if it has one, to its `last`;
//
// The body's kernels read the invariants from the buffers outside the loop, and read and write rows
// in place, through aliases. They never commit, and nothing in them depends on `length`.
typedef struct oar_loop_kernel {
  int64_t length;
  oar_buffer *count;  // An int64 scalar, or NULL for `length`.
  bool reverse;
  bool stops_early;
  bool communicates;  // The body has an all-reduce, perhaps in a loop of its own.

  oar_wave_list waves;
  size_t last_wave;  // The index of the last wave at any depth in the loop, or of the loop's own.

  OAR_LIST(oar_carry) carries;
  oar_buffer_list scanned, stacked;  // The rows that the body reads, and those that it writes.
  // Each buffer that this loop moves: its rows, its alternating buffers, and the fixed aliases of
  // those, in this body or in a nested one. An alias comes after its storage.
  oar_buffer_list moving;
} oar_loop_kernel;

// A loop's iteration `number`, out of `count`.
static inline oar_iteration oar_iteration_of(const oar_loop_kernel *loop, int64_t count,
                                             int64_t number) {
  return (oar_iteration){.number = number, .position = loop->reverse ? count - 1 - number : number};
}

typedef struct oar_kernel {
  oar_kernel_kind kind;
  const oar_op *op;  // The op that the kernel runs. NULL for a fused kernel, which runs many.

  // All that the kernel reads and writes. For a kernel with a body, these are the matmul's
  // operands, the loads and the stores. For any other they match the op's inputs and outputs one to
  // one, with NULL for an input that the op lacks. A loop also writes its spare buffers, and the
  // temporaries of its body.
  oar_buffer_list inputs, outputs;

  union {
    oar_fused_body fused;
    oar_matmul_kernel matmul;
    oar_window_kernel window;
    oar_attention_kernel attention;
    oar_indexing_kernel indexing;
    oar_cumulative_kernel cumulative;
    oar_all_reduce_kernel all_reduce;
    oar_loop_kernel loop;
  };
} oar_kernel;

// A fused kernel's body, or the epilogue of a matmul or a convolution. NULL if there is none.
static inline const oar_fused_body *oar_kernel_body(const oar_kernel *kernel) {
  if (kernel->kind == OAR_KERNEL_FUSED) return &kernel->fused;
  if (kernel->kind == OAR_KERNEL_CONVOLUTION) {
    return kernel->window.epilogue.code.count ? &kernel->window.epilogue : NULL;
  }
  return kernel->kind == OAR_KERNEL_MATMUL ? &kernel->matmul.epilogue : NULL;
}

// Whether the kernel is an all-reduce, or a loop that holds one.
static inline bool oar_kernel_communicates(const oar_kernel *kernel) {
  if (kernel->kind == OAR_KERNEL_LOOP) return kernel->loop.communicates;
  return kernel->kind == OAR_KERNEL_ALL_REDUCE;
}

static inline bool oar_kernel_scatters(const oar_kernel *kernel) {
  return kernel->kind == OAR_KERNEL_SCATTER_ADD || kernel->kind == OAR_KERNEL_SCATTER;
}

// Whether the kernel writes state for good. Every kernel that can fail is in an earlier wave.
static inline bool oar_kernel_commits(const oar_kernel *kernel) {
  if (oar_kernel_scatters(kernel)) return kernel->indexing.commits;
  const oar_fused_body *body = oar_kernel_body(kernel);
  return body && body->commits;
}

#endif  // OARLOCK_PASSES_SCHEDULE_KERNEL_H_
