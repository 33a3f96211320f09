// A target describes a device to the compiler: what it is, what it can fuse, and how it runs
// kernels.
//
// Each kind of device fills in a target, which needs no hardware. The passes and the scheduler know
// a device by nothing else, so a plan can be made and inspected for a device that is not there.
#ifndef OARLOCK_PASSES_GRAPH_TARGET_H_
#define OARLOCK_PASSES_GRAPH_TARGET_H_

#include <stdbool.h>
#include <stdint.h>

// Limits on what one kernel may hold.
typedef struct {
  // Whether a matmul's kernel may have an epilogue, which goes on to compute with the result.
  // Otherwise the kernel only stores the result, and has its wave to itself.
  bool matmul_epilogues;
  // The longest row or column that an epilogue may reduce. One task must compute all of it.
  int64_t max_epilogue_reduction;
  // The longest row that any kernel may reduce. A longer row is reduced in two stages.
  int64_t max_reduced_row;
  // Whether a kernel may reduce the columns of each *slab* of a matrix's rows, and reduce rows too.
  bool reduces_slabs;
  // Whether any body may store over an input, if it has used each element before it stores that.
  bool reuses_inputs;
} oar_fusion_limits;

typedef struct {
  // The instruction set, and the float32 lanes of its vectors or the threads of its warps. Results
  // must be the same on every instruction set, so the order of a sum may not depend on these two.
  const char *architecture;
  int simd_width;

  // Whether to simplify, fuse and reuse buffers. Otherwise each kernel and each wave holds one op.
  bool optimize;
  // Whether each op but `update` runs its reference kernel, which is the oracle for the tests.
  bool runs_reference_kernels;

  oar_fusion_limits fusion;
  bool has_sparse_matmuls;   // It has the kernels of ops/primitive/sparse_matmul.h.
  bool has_half_matmul;      // A matmul may read half types. Its result is still float32.
  bool overlaps_all_reduce;  // Waves that do not read an all-reduce's sums can run during it.
  // Convolutions take their weights as layers store them (`taps_last` in ops/primitive/window.h),
  // and those that are matmuls run as matmuls.
  bool packs_convolution_weights;
  // A convolution's weight gradient is computed as at most this many partial sums.
  int max_weight_gradient_parts;
  int max_attention_gradient_parts;  // Likewise for the gradients of attention's keys and values.
  // About how many logits of a large softmax are computed at a time. If this is 0, all are.
  int64_t strip_elements;
} oar_target;

#endif  // OARLOCK_PASSES_GRAPH_TARGET_H_
