// Turns a kernel's matrix product into cuBLAS calls.
#include "executor/cuda/writer.h"

static oar_cuda_matrix matrix_of(const oar_operand *operand) {
  const oar_view *view = &operand->view;
  const int64_t *shape = view->shape + view->rank - 2, *strides = view->strides + view->rank - 2;
  bool transposed = strides[1] != 1 || strides[0] < shape[1];
  return (oar_cuda_matrix){operand->buffer, view->offset, strides[transposed],
                           .transposed = transposed};
}

// The batch axes of the two factors and the result, which have one shape.
enum { LEFT, RIGHT, RESULT, MATRICES };
typedef struct {
  oar_view views[MATRICES];
} batches;

// Merges the axes along which both factors are evenly spaced.
static batches batches_of(const oar_kernel *kernel, int64_t result_count) {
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

static bool fits_cublas(const oar_cuda_product *p) {
  return (p->m | p->n | p->k | p->batch | p->left.leading | p->right.leading) <= INT32_MAX;
}

void oar_write_product(oar_writer *w, const oar_kernel *kernel) {
  const oar_view *left = &kernel->left.view;
  const oar_operand *stored = &kernel->body.items[kernel->body.count - 1].operand;
  oar_cuda_product whole = {
      matrix_of(&kernel->left),         matrix_of(&kernel->right),
      .m = left->shape[left->rank - 2], .n = kernel->right.view.shape[left->rank - 1],
      .k = left->shape[left->rank - 1], .batch = 1};
  whole.result = (oar_cuda_matrix){stored->buffer, stored->view.offset, whole.n};

  batches b = batches_of(kernel, whole.m * whole.n);
  oar_cuda_matrix *matrices[MATRICES] = {&whole.left, &whole.right, &whole.result};
  int axis = longest_axis(&b);
  for (int i = 0; i < MATRICES && axis >= 0; i++) {
    whole.batch = b.views[i].shape[axis];
    matrices[i]->batch_stride = b.views[i].strides[axis];
    b.views[i].shape[axis] = 1;
  }
  if (!fits_cublas(&whole)) oar_refuse_kernel(w, "too long an axis");

  int64_t calls = oar_product(b.views[RESULT].shape, b.views[RESULT].rank);
  for (int64_t call = 0; call < calls; call++) {
    oar_launch launch = {OAR_LAUNCH_PRODUCT, .product = whole};
    launch.product.left.offset += oar_view_locate(&b.views[LEFT], call);
    launch.product.right.offset += oar_view_locate(&b.views[RIGHT], call);
    launch.product.result.offset += oar_view_locate(&b.views[RESULT], call);
    oar_add_launch(w, launch);
  }
}
