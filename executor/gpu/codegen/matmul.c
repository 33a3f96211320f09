// Turns a kernel's matrix product into cuBLAS calls.
#include "executor/gpu/codegen/emitter.h"
#include "ops/primitive/summation.h"

// cuBLAS may add up a product's whole depth in one chain. So a deep one is cut into parts
// (split-K), whose results a kernel then sums. Those pass through memory, so a larger result has
// longer parts.
enum { DEEPEST_WHOLE = 2048, FEWEST_PARTS = 8, RESULTS_FOR_EACH_TERM = 512 };

static oar_gpu_matrix matrix_of(const oar_operand *operand) {
  const oar_view *view = &operand->view;
  const int64_t *shape = view->shape + view->rank - 2, *strides = view->strides + view->rank - 2;
  bool transposed = strides[1] != 1 || strides[0] < shape[1];
  return (oar_gpu_matrix){operand->buffer, view->offset, strides[transposed],
                          .transposed = transposed};
}

// The batch axes of the two factors and the result, which have one shape.
enum { LEFT, RIGHT, RESULT, MATRICES };
typedef struct {
  oar_view views[MATRICES];
} batches;

// Merges the axes along which both factors are evenly spaced.
static batches batches_of(const oar_matmul_kernel *kernel, int64_t result_count) {
  const oar_view *left = &kernel->left.view, *right = &kernel->right.view;
  batches b = {0};
  int rank = 0;
  for (int axis = left->rank - 2; axis-- > 0;) {  // So the innermost comes first.
    int64_t size = left->shape[axis];
    if (size == 1) continue;
    int64_t strides[MATRICES] = {left->strides[axis], right->strides[axis], result_count};
    bool merges = rank > 0;
    for (int i = 0; i < MATRICES && merges; i++) {
      merges = strides[i] == b.views[i].strides[rank - 1] * b.views[i].shape[rank - 1];
    }
    rank += !merges;
    for (oar_view *view = b.views; view < b.views + MATRICES; view++) {
      view->rank = rank;
      view->shape[rank - 1] = merges ? view->shape[rank - 1] * size : size;
      if (!merges) view->strides[rank - 1] = strides[view - b.views];
    }
    result_count *= size;
  }
  return b;
}

// One call covers one axis, and cuBLAS says nothing of negative strides. -1 if none will do.
static int longest_axis(const batches *b) {
  const oar_view *left = &b->views[LEFT], *right = &b->views[RIGHT];
  int best = -1;
  for (int axis = 0; axis < left->rank; axis++) {
    if (left->strides[axis] < 0 || right->strides[axis] < 0) continue;
    if (best < 0 || left->shape[axis] > left->shape[best]) best = axis;
  }
  return best;
}

static bool fits_cublas(const oar_gpu_gemm *p) {
  return (p->m | p->n | p->k | p->batch | p->left.leading | p->right.leading) <= INT32_MAX;
}

static void write_calls(oar_gpu_emitter *w, oar_gpu_gemm whole, batches b) {
  oar_gpu_matrix *matrices[MATRICES] = {&whole.left, &whole.right, &whole.result};
  int axis = longest_axis(&b);
  for (int i = 0; i < MATRICES && axis >= 0; i++) {
    whole.batch = b.views[i].shape[axis];
    matrices[i]->batch_stride = b.views[i].strides[axis];
    b.views[i].shape[axis] = 1;
  }
  if (!fits_cublas(&whole)) oar_gpu_refuse_kernel(w, "too long an axis");

  int64_t calls = oar_product(b.views[RESULT].shape, b.views[RESULT].rank);
  for (int64_t call = 0; call < calls; call++) {
    oar_gpu_launch launch = {OAR_LAUNCH_MATMUL, .product = whole};
    launch.product.left.offset += oar_view_locate(&b.views[LEFT], call);
    launch.product.right.offset += oar_view_locate(&b.views[RIGHT], call);
    launch.product.result.offset += oar_view_locate(&b.views[RESULT], call);
    oar_gpu_add_launch(w, launch);
  }
}

// Stores the sum of so many dense parts, each of `count` elements.
static void write_sum(oar_gpu_emitter *w, oar_buffer *partials, int64_t parts, int64_t count,
                      const oar_instruction *store) {
  oar_dtype dtype = partials->value->type.dtype;
  const oar_view all = {.rank = 1, .shape = {parts * count}, .strides = {1}};
  oar_instruction body[] = {
      {OAR_DO_LOAD, dtype, .operand = {partials, all}},
      {OAR_DO_REDUCE_COLUMN, dtype, .map = OAR_MAP_add, .argument_count = 1,
       .operand = store->operand},
  };
  const oar_fused_body sum = {.code = {body, OAR_COUNT(body)},
                              .rows = parts,
                              .columns = count,
                              .reduces = OAR_REDUCES_COLUMNS};
  oar_gpu_emit_fused_body(w, &sum, OAR_GPU_FIRST_PHASE);
}

// The parts of full length are one more axis of the batch. What is left over is a last part.
static void write_in_parts(oar_gpu_emitter *w, const oar_matmul_kernel *kernel, oar_gpu_gemm whole,
                           batches b, int64_t length) {
  const oar_instruction *store = &kernel->epilogue.code.items[kernel->epilogue.code.count - 1];
  const oar_value *result = store->operand.buffer->value;
  int64_t count = kernel->epilogue.rows * kernel->epilogue.columns;
  int64_t full = whole.k / length, parts = oar_ceil_div(whole.k, length);
  oar_buffer *partials = oar_gpu_add_scratch(w, parts * count, result->type.dtype);
  if (!partials) return;
  partials->value = result;
  whole.result = (oar_gpu_matrix){.buffer = partials, .leading = whole.n};
  const int64_t strides[MATRICES] = {
      [LEFT] = length * (whole.left.transposed ? whole.left.leading : 1),
      [RIGHT] = length * (whole.right.transposed ? 1 : whole.right.leading),
      [RESULT] = count};

  oar_gpu_gemm last = whole;
  last.k = whole.k % length;
  last.left.offset += full * strides[LEFT];
  last.right.offset += full * strides[RIGHT];
  last.result.offset += full * strides[RESULT];
  if (last.k) write_calls(w, last, b);

  whole.k = length;
  for (int i = 0; i < MATRICES; i++) {
    oar_view *view = &b.views[i];
    view->shape[view->rank] = full;
    view->strides[view->rank++] = strides[i];
  }
  write_calls(w, whole, b);
  write_sum(w, partials, parts, count, store);
}

void oar_gpu_emit_matmul(oar_gpu_emitter *w, const oar_matmul_kernel *kernel) {
  const oar_view *left = &kernel->left.view;
  const oar_operand *stored = &kernel->epilogue.code.items[kernel->epilogue.code.count - 1].operand;
  oar_gpu_gemm whole = {
      matrix_of(&kernel->left),         matrix_of(&kernel->right),
      .m = left->shape[left->rank - 2], .n = kernel->right.view.shape[left->rank - 1],
      .k = left->shape[left->rank - 1], .batch = 1};
  whole.result = (oar_gpu_matrix){stored->buffer, stored->view.offset, whole.n};
  const batches b = batches_of(kernel, whole.m * whole.n);

  // A power of two most often leaves nothing over.
  int64_t length = oar_next_power_of_two(kernel->epilogue.rows * kernel->epilogue.columns /
                                         RESULTS_FOR_EACH_TERM);
  length = oar_max(length, OAR_SUM_BLOCK);
  if (whole.k > DEEPEST_WHOLE && whole.k >= FEWEST_PARTS * length) {
    write_in_parts(w, kernel, whole, b, length);
  } else {
    write_calls(w, whole, b);
  }
}
