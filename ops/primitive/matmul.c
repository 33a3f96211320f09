// Matrix multiplication, with NumPy's rules for vectors and batch axes.
#include "ops/primitive/matmul.h"

#include "framework/ir/emit.h"
#include "ops/primitive/schema.h"
#include "ops/primitive/shape_inference.h"
#include "ops/primitive/shorthands.h"
#include "ops/primitive/summation.h"
#include "ops/primitive/view.h"

static void matmul_infer(oar_builder *b, oar_op *op) {
  const oar_type *x = &op->inputs[0]->type;
  const oar_type *y = &op->inputs[1]->type;
  oar_require_one_dtype(b, op, 0, 2);
  oar_type type = *x, y_batch = *y;
  type.rank = (int)oar_max(x->rank - 2, 0);
  y_batch.rank = (int)oar_max(y->rank - 2, 0);

  const char *problem = NULL;
  if (!x->rank || !y->rank) {
    problem = "a scalar is not a matrix";
  } else if (oar_sizes_differ(x->shape[x->rank - 1], y->shape[y_batch.rank])) {
    problem = "inner sizes differ";
  } else if (!oar_broadcast_shapes(b, &type, &y_batch)) {
    problem = "batch sizes do not broadcast";
  }
  if (problem) {
    oar_fail(b, "%s x %s: %s", oar_value_shape_phrase(op->inputs[0]).text,
             oar_value_shape_phrase(op->inputs[1]).text, problem);
    return;
  }
  if (x->rank > 1) type.shape[type.rank++] = x->shape[x->rank - 2];
  if (y->rank > 1) type.shape[type.rank++] = y->shape[y->rank - 1];
  op->outputs[0]->type = type;
}

// Broadcasts the batch axes of a view to those of `batch`, and keeps its last two axes.
static void broadcast_batch(oar_view *view, oar_type batch) {
  batch.shape[batch.rank - 2] = view->shape[view->rank - 2];
  batch.shape[batch.rank - 1] = view->shape[view->rank - 1];
  *view = oar_view_broadcast(view, &batch);
}

void oar_matmul_views(oar_view *left, oar_view *right) {
  if (left->rank == 1) {
    *left = (oar_view){.rank = 2,
                       .offset = left->offset,
                       .shape = {1, left->shape[0]},
                       .strides = {0, left->strides[0]}};
  }
  if (right->rank == 1) {
    *right = (oar_view){.rank = 2,
                        .offset = right->offset,
                        .shape = {right->shape[0], 1},
                        .strides = {right->strides[0], 0}};
  }
  oar_type batch = {.rank = (int)oar_max(left->rank, right->rank)};
  for (int back = 3; back <= batch.rank; back++) {
    int64_t size = back <= left->rank ? left->shape[left->rank - back] : 1;
    if (size == 1 && back <= right->rank) size = right->shape[right->rank - back];
    batch.shape[batch.rank - back] = size;
  }
  broadcast_batch(left, batch);
  broadcast_batch(right, batch);
}

static void matmul_reference(const oar_op *op, void *const *inputs, void *const *outputs,
                             oar_fault *fault) {
  (void)fault;
  oar_dtype dtype = op->inputs[0]->type.dtype;
  oar_view x = oar_view_dense(&op->inputs[0]->type);
  oar_view y = oar_view_dense(&op->inputs[1]->type);
  oar_matmul_views(&x, &y);
  int last = x.rank - 1;
  int64_t m = x.shape[last - 1], k_size = x.shape[last], n = y.shape[last];
  for (int64_t i = 0; i < oar_element_count(&op->outputs[0]->type); i++) {
    oar_accumulator sum = {0};
    int64_t row = k_size ? oar_view_locate(&x, i / n * k_size) : 0;
    int64_t column = k_size ? oar_view_locate(&y, i / (m * n) * k_size * n + i % n) : 0;
    for (int64_t k = 0; k < k_size; k++) {
      oar_accumulate(&sum, oar_load_float(dtype, inputs[0], row + k * x.strides[last]) *
                               oar_load_float(dtype, inputs[1], column + k * y.strides[last - 1]));
    }
    oar_store_float(op->outputs[0]->type.dtype, outputs[0], i, oar_accumulated(&sum));
  }
}

// Reshapes [..., n] to [rows, n].
static oar_value *flatten_to_matrix(oar_builder *b, oar_value *x) {
  if (!x || x->type.rank == 2) return x;
  if (x->type.rank == 1) return oar_expand_dims(b, x, 0);
  return OAR_EMIT(b, "flatten", OAR_INPUTS(x),
                  OAR_ATTRIBUTES(OAR_INT("start_axis", 0), OAR_INT("end_axis", -2)));
}

oar_value *oar_sum_outer_products(oar_builder *b, oar_value *x, oar_value *y) {
  oar_value *left = oar_swap_axes(b, flatten_to_matrix(b, x), -2);
  return oar_matmul(b, left, flatten_to_matrix(b, y));
}

// d (x y) = dx y + x dy
static void matmul_vjp(oar_builder *b, const oar_vjp_args *args, oar_value **input_grads) {
  oar_value *x = args->inputs[0];
  oar_value *y = args->inputs[1];
  oar_value *g = args->output_grads[0];
  bool x_is_vector = x->type.rank == 1, y_is_vector = y->type.rank == 1;
  if (y_is_vector) {
    y = oar_expand_dims(b, y, -1);
    g = oar_expand_dims(b, g, -1);
  }
  if (x_is_vector) {
    x = oar_expand_dims(b, x, -2);
    g = oar_expand_dims(b, g, -2);
  }
  if (!oar_builder_ok(b)) return;

  if (!args->stop_gradients[0]) input_grads[0] = oar_matmul(b, g, oar_swap_axes(b, y, -2));
  if (args->stop_gradients[1]) return;
  if (y->type.rank == 2) {
    input_grads[1] = oar_sum_outer_products(b, x, g);
  } else {
    input_grads[1] = oar_matmul(b, oar_swap_axes(b, x, -2), g);
  }
  if (y_is_vector) input_grads[1] = oar_reshape_like(b, input_grads[1], args->inputs[1]);
}

static int matmul_label(const oar_op *op, size_t input, int axis) {
  int rank = op->inputs[input]->type.rank;
  int result_rank = op->outputs[0]->type.rank;
  // A vector operand gives the result no axis for its rows, or its columns.
  int row_axes = op->inputs[0]->type.rank > 1 ? 1 : 0;
  int column_axes = op->inputs[1]->type.rank > 1 ? 1 : 0;
  int result_batch_rank = result_rank - row_axes - column_axes;
  if (axis < rank - 2) return axis - (rank - 2) + result_batch_rank;

  int k_axis = input == 0 ? rank - 1 : rank - 2;
  if (rank == 1 || axis == k_axis) return oar_contracted_axis(0);
  return input == 0 ? result_batch_rank : result_rank - 1;
}

static double matmul_flops(const oar_op *op) {
  const oar_type *left = &op->inputs[0]->type;
  return 2 * (double)oar_element_count(&op->outputs[0]->type) * (double)left->shape[left->rank - 1];
}

static const oar_op_def matmul_op = {
    .type = "matmul",
    .summary =
        "The matrix product of x and y over their last two axes, as NumPy's matmul. The other axes "
        "are broadcast. A vector counts as a row on the left, and as a column on the right.",
    .inputs = {{"x", OAR_FLOATING}, {"y", OAR_FLOATING}},
    .outputs = {{"result"}},
    .infer = matmul_infer,
    .vjp = matmul_vjp,
    .kind = OAR_KIND_MATMUL,
    .is_fusible = true,
    .widens_vjp = true,
    .accumulates = true,
    .sharding = {.label = matmul_label},
    .flops = matmul_flops,
    .reference = matmul_reference,
};

static void widening_matmul_infer(oar_builder *b, oar_op *op) {
  matmul_infer(b, op);
  op->outputs[0]->type.dtype = OAR_FLOAT32;
}

// A matmul of half-precision operands with a float32 result, which is what tensor cores compute.
static const oar_op_def widening_matmul_op = {
    .type = "widening_matmul",
    .visibility = OAR_VISIBILITY_TRANSIENT,
    .inputs = {{"x", OAR_FLOATING}, {"y", OAR_FLOATING}},
    .outputs = {{"result"}},
    .infer = widening_matmul_infer,
    .no_gradient = "it appears after the gradients",
    .kind = OAR_KIND_MATMUL,
    .is_fusible = true,
    .widens_vjp = true,
    .accumulates = true,
    .sharding = {.label = matmul_label},
    .flops = matmul_flops,
    .reference = matmul_reference,
};

OAR_FAMILY(oar_matmul_ops, &matmul_op, &widening_matmul_op);
