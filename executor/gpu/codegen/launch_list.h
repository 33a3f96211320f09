// The launch list: a plan as a GPU runs it. It holds the launches in order, and the source of the
// kernels that they launch. Making one needs no driver and no GPU.
//
// A matmul becomes a call of the vendor's BLAS library. The other kernels of a wave are fused
// horizontally into one generated kernel, in which each has its own range of blocks (emitter.h).
// A scatter, an attention gradient, a long cumsum or a long column reduction needs a second
// generated kernel. An all-reduce runs on a side stream, so that it overlaps with later waves.
//
// A loop is one launch, which the launches of its body follow in the list. The host issues those
// again for each iteration, with that iteration's addresses. Each body's kernels are a module of
// their own, whose source does not depend on the loop's length.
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
  OAR_LAUNCH_LOOP,        // Repeats the launches that follow it.
} oar_gpu_launch_kind;

typedef struct {
  oar_gpu_launch_kind kind;
  size_t wave;  // The wave's index, which counts the waves of loops' bodies too.

  // A launch on the side stream waits for all earlier launches. The main stream does not wait for
  // it in return until a launch has `waits_for_side_stream`, or an iteration or a segment ends.
  bool on_side_stream;
  bool waits_for_side_stream;

  // The schedule's kernels whose work this launch does, in whole or in part. There is at least one
  // entry. A NULL entry stands for adding up the metric totals.
  OAR_LIST(const oar_kernel *) kernels;

  // For OAR_LAUNCH_KERNEL. Launches whose code is equal share one entry point of a module.
  size_t module;
  const char *entry_point;
  int64_t blocks;
  OAR_LIST(const oar_buffer *) arguments;  // The arguments that follow the fault site.

  oar_gpu_gemm gemm;  // For OAR_LAUNCH_MATMUL.
  // For a generated kernel, a host call or a loop: the first fault index of its wave.
  size_t fault_index;
  size_t body_launches;  // For OAR_LAUNCH_LOOP. This includes the launches of nested loops.
} oar_gpu_launch;

// Returns the launch that comes after this one, and after its body if it is a loop.
static inline const oar_gpu_launch *oar_gpu_next_launch(const oar_gpu_launch *launch) {
  return launch + 1 + launch->body_launches;
}

// Consecutive launches of the same depth, with the bodies of any loops among them.
typedef struct {
  const oar_gpu_launch *begin, *end;
} oar_gpu_launch_range;

#define OAR_EACH_LAUNCH(launch, range)                                       \
  for (const oar_gpu_launch *launch = (range).begin; (launch) < (range).end; \
       (launch) = oar_gpu_next_launch(launch))

// These two describe an OAR_LAUNCH_LOOP.
static inline const oar_loop_kernel *oar_gpu_loop_of(const oar_gpu_launch *launch) {
  return &launch->kernels.items[0]->loop;
}

static inline oar_gpu_launch_range oar_gpu_body_of(const oar_gpu_launch *launch) {
  return (oar_gpu_launch_range){.begin = launch + 1, .end = oar_gpu_next_launch(launch)};
}

// A part of a step that is either recorded as one graph, or issued anew at each step (segments.h).
typedef struct {
  oar_gpu_launch_range launches;
  int64_t graph_nodes;  // The launches in its graph, with each iteration's. It is 0 for no graph.
} oar_gpu_segment;

typedef struct {
  oar_arena arena;  // Owns the lists below, and the scratch buffers' structs.
  const oar_plan *plan;
  OAR_LIST(oar_gpu_launch) launches;

  // The launches that undo the schedule's early writes. They come after those of all the waves, and
  // act only if the step has a fault. A step that is queued behind a failed one thus writes, and
  // then undoes that. If an error cuts a step short, the host issues them with the number of waves
  // that it has begun in place of an iteration, and they then undo the writes of those waves.
  size_t first_undo_launch, undo_launches;

  OAR_LIST(oar_gpu_segment) segments;

  // The source of each module: the kernel library and some generated kernels, to be compiled after
  // the vendor's prelude. The first is for the launches that are in no loop. A source is empty if
  // it would have no kernel.
  OAR_LIST(oar_text) modules;

  // The ops that can fail, by wave and then in the graph's order. An op's place here is its fault
  // index. If several ops fail in one iteration, the lowest index is reported.
  OAR_LIST(const oar_op *) fallible_ops;

  OAR_LIST(oar_buffer *) buffers;  // The schedule's buffers, and then the scratch buffers, by id.
  size_t arena_bytes;              // The size of the plan's arena plus the scratch buffers.

  bool has_metric_totals;  // Whether all results are scalars, which the last launch adds up.
  bool host_waits;         // Whether a host call or a loop's condition makes the host wait.
} oar_gpu_launch_list;

static inline oar_gpu_launch_range oar_gpu_all_launches(const oar_gpu_launch_list *list) {
  if (!list->launches.count) return (oar_gpu_launch_range){0};
  return (oar_gpu_launch_range){.begin = list->launches.items,
                                .end = list->launches.items + list->launches.count};
}

// Whether the whole step is recorded as one graph.
static inline bool oar_gpu_is_one_graph(const oar_gpu_launch_list *list) {
  OAR_EACH (segment, list->segments) {
    if (!segment->graph_nodes) return false;
  }
  return true;
}

// Generates the launch list of `plan`, which must outlive it. The caller frees `list` even if this
// fails.
oar_error *oar_gpu_launch_list_create(const oar_plan *plan, const oar_gpu_vendor *vendor,
                                      oar_gpu_launch_list *list);
void oar_gpu_launch_list_free(oar_gpu_launch_list *list);

#endif  // OARLOCK_EXECUTOR_GPU_CODEGEN_LAUNCH_LIST_H_
