// Turns a matmul into strided, batched GEMM calls of the vendor's BLAS library.
//
// One call covers one evenly spaced batch axis. Batch axes are merged where they can be, and any
// that remain are unrolled into separate calls.
//
// The library may add up all K terms in one chain, whose rounding error grows with K. So a matmul
// with a long K is split-K: slices of K are multiplied separately, as one more batch axis, and a
// generated kernel sums their results.
#include "executor/gpu/codegen/emit_kernels.h"
#include "ops/primitive/summation.h"

enum {
  MAX_UNSPLIT_K = 2048,  // A K up to this long is never split.
  MIN_SLICES = 8,        // Nor is a K that would give fewer slices than this.
  // The slices' results pass through memory, so a larger result gets longer slices: one term for
  // every so many of its elements.
  RESULT_ELEMENTS_PER_TERM = 512,
};

// ---- Batch axes ---------------------------------------------------------------------------------

// The batch axes of a matmul's three matrices, innermost first. The views have the same shape.
typedef struct {
  oar_view left, right, result;
} batch_views;

// One batch axis, with its stride in each matrix.
typedef struct {
  int64_t size;
  int64_t left, right, result;
} batch_axis;

static void append_to_view(oar_view *view, int64_t size, int64_t stride) {
  view->shape[view->rank] = size;
  view->strides[view->rank] = stride;
  view->rank++;
}

static void append_axis(batch_views *batch, batch_axis axis) {
  append_to_view(&batch->left, axis.size, axis.left);
  append_to_view(&batch->right, axis.size, axis.right);
  append_to_view(&batch->result, axis.size, axis.result);
}

static void set_axis_size(batch_views *batch, int axis, int64_t size) {
  batch->left.shape[axis] = size;
  batch->right.shape[axis] = size;
  batch->result.shape[axis] = size;
}

// Whether an axis with this stride continues the even spacing of the view's last axis.
static bool continues(const oar_view *view, int64_t stride) {
  int last = view->rank - 1;
  return last >= 0 && stride == view->strides[last] * view->shape[last];
}

// Collects the batch axes, and merges neighbours along which all three matrices are evenly spaced.
// The result is dense, and each of its matrices has `matrix_elements`.
static batch_views merge_batch_axes(const oar_matmul_kernel *kernel, int64_t matrix_elements) {
  const oar_view *left = &kernel->left.view, *right = &kernel->right.view;
  batch_views batch = {0};
  int64_t result_stride = matrix_elements;
  for (int i = left->rank - 3; i >= 0; i--) {
    const batch_axis axis = {.size = left->shape[i],
                             .left = left->strides[i],
                             .right = right->strides[i],
                             .result = result_stride};
    if (axis.size == 1) continue;
    if (continues(&batch.left, axis.left) && continues(&batch.right, axis.right) &&
        continues(&batch.result, axis.result)) {
      int last = batch.result.rank - 1;
      set_axis_size(&batch, last, batch.result.shape[last] * axis.size);
    } else {
      append_axis(&batch, axis);
    }
    result_stride *= axis.size;
  }
  return batch;
}

// Returns the longest batch axis that one call can cover, or -1 if there is none. BLAS libraries do
// not promise that a negative stride works.
static int choose_call_axis(const batch_views *batch) {
  int best = -1;
  for (int axis = 0; axis < batch->left.rank; axis++) {
    if (batch->left.strides[axis] < 0 || batch->right.strides[axis] < 0) continue;
    if (best < 0 || batch->left.shape[axis] > batch->left.shape[best]) best = axis;
  }
  return best;
}

// ---- Calls --------------------------------------------------------------------------------------

static int64_t largest_size(const oar_gpu_gemm *gemm) {
  int64_t largest = oar_max(oar_max(gemm->m, gemm->n), oar_max(gemm->k, gemm->batch));
  return oar_max(largest, oar_max(gemm->left.leading, gemm->right.leading));
}

// Emits the calls that repeat `gemm`, which is a single matmul, over a batch.
static void emit_calls(oar_gpu_emitter *e, oar_gpu_gemm gemm, batch_views batch) {
  int axis = choose_call_axis(&batch);
  if (axis >= 0) {
    gemm.batch = batch.result.shape[axis];
    gemm.left.batch_stride = batch.left.strides[axis];
    gemm.right.batch_stride = batch.right.strides[axis];
    gemm.result.batch_stride = batch.result.strides[axis];
    set_axis_size(&batch, axis, 1);
  }
  int64_t limit = e->vendor->max_blas_size;
  if (largest_size(&gemm) > limit) oar_gpu_exceed_limit(e, "too long an axis", limit);

  int64_t calls = oar_product(batch.result.shape, batch.result.rank);
  for (int64_t call = 0; call < calls; call++) {
    oar_gpu_launch launch = {.kind = OAR_LAUNCH_MATMUL, .gemm = gemm};
    launch.gemm.left.offset += oar_view_locate(&batch.left, call);
    launch.gemm.right.offset += oar_view_locate(&batch.right, call);
    launch.gemm.result.offset += oar_view_locate(&batch.result, call);
    oar_gpu_add_launch(e, launch);
  }
}

// Returns where the matmul's result goes. A GPU's target allows no epilogue but the store.
static const oar_operand *destination_of(const oar_matmul_kernel *kernel) {
  return &kernel->epilogue.code.items[kernel->epilogue.code.count - 1].operand;
}

static int64_t result_elements(const oar_matmul_kernel *kernel) {
  return kernel->epilogue.rows * kernel->epilogue.columns;
}

// ---- Split-K ------------------------------------------------------------------------------------

// Emits the sum of the slices' results, which are the rows of `partials`.
static void emit_sum_of_slices(oar_gpu_emitter *e, const oar_matmul_kernel *kernel,
                               oar_buffer *partials, int64_t slices) {
  oar_dtype dtype = oar_buffer_dtype(partials);
  int64_t count = result_elements(kernel);
  const oar_view all = {.rank = 1, .shape = {slices * count}, .strides = {1}};
  oar_instruction code[] = {
      {.opcode = OAR_DO_LOAD, .dtype = dtype, .operand = {.buffer = partials, .view = all}},
      {.opcode = OAR_DO_REDUCE_COLUMN,
       .dtype = dtype,
       .map = OAR_MAP_add,
       .argument_count = 1,
       .arguments = {0},
       .operand = *destination_of(kernel)},
  };
  const oar_fused_body sum = {.code = {.items = code, .count = OAR_COUNT(code)},
                              .rows = slices,
                              .columns = count,
                              .slab_rows = slices};
  // The wave's generated kernel is launched after its GEMM calls, so the first phase is soon
  // enough.
  oar_gpu_emit_fused_body(e, &sum, OAR_GPU_FIRST_PHASE);
}

static void emit_split_k(oar_gpu_emitter *e, const oar_matmul_kernel *kernel, oar_gpu_gemm gemm,
                         batch_views batch, int64_t slice_k) {
  const oar_value *result = destination_of(kernel)->buffer->value;
  int64_t slices = oar_ceil_div(gemm.k, slice_k);
  oar_buffer *partials =
      oar_gpu_add_scratch(e, slices * result_elements(kernel), result->type.dtype);
  if (!partials) return;
  partials->value = result;  // The GEMM call takes its result's element type from here.
  gemm.result = (oar_gpu_matrix){.buffer = partials, .leading = gemm.n};

  // The slices of full length make one more batch axis.
  const batch_axis full = {.size = gemm.k / slice_k,
                           .left = slice_k * (gemm.left.transposed ? gemm.left.leading : 1),
                           .right = slice_k * (gemm.right.transposed ? 1 : gemm.right.leading),
                           .result = result_elements(kernel)};

  // The terms that are left over make a last, shorter slice.
  oar_gpu_gemm remainder = gemm;
  remainder.k = gemm.k % slice_k;
  remainder.left.offset += full.size * full.left;
  remainder.right.offset += full.size * full.right;
  remainder.result.offset += full.size * full.result;
  if (remainder.k) emit_calls(e, remainder, batch);

  gemm.k = slice_k;
  append_axis(&batch, full);
  emit_calls(e, gemm, batch);
  emit_sum_of_slices(e, kernel, partials, slices);
}

// ---- The matmul ---------------------------------------------------------------------------------

static oar_gpu_matrix matrix_of(const oar_operand *operand) {
  const oar_view *view = &operand->view;
  int64_t columns = view->shape[view->rank - 1];
  int64_t row_stride = view->strides[view->rank - 2];
  int64_t column_stride = view->strides[view->rank - 1];
  bool is_row_major = column_stride == 1 && row_stride >= columns;
  return (oar_gpu_matrix){.buffer = operand->buffer,
                          .offset = view->offset,
                          .leading = is_row_major ? row_stride : column_stride,
                          .transposed = !is_row_major};
}

void oar_gpu_emit_matmul(oar_gpu_emitter *e, const oar_matmul_kernel *kernel) {
  const oar_operand *destination = destination_of(kernel);
  int rank = kernel->left.view.rank;
  int64_t m = kernel->left.view.shape[rank - 2];
  int64_t n = kernel->right.view.shape[rank - 1];
  const oar_gpu_gemm gemm = {
      .left = matrix_of(&kernel->left),
      .right = matrix_of(&kernel->right),
      .result = {.buffer = destination->buffer, .offset = destination->view.offset, .leading = n},
      .m = m,
      .n = n,
      .k = oar_matmul_k(kernel),
      .batch = 1,
  };
  const batch_views batch = merge_batch_axes(kernel, m * n);

  // A power of two is the length that most often divides K with nothing left over.
  int64_t slice_k = oar_next_power_of_two(result_elements(kernel) / RESULT_ELEMENTS_PER_TERM);
  slice_k = oar_max(slice_k, OAR_SUM_BLOCK);
  if (gemm.k > MAX_UNSPLIT_K && gemm.k >= MIN_SLICES * slice_k) {
    emit_split_k(e, kernel, gemm, batch, slice_k);
  } else {
    emit_calls(e, gemm, batch);
  }
}
