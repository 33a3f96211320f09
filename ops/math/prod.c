// The product of the elements along some axes, computed by cumprod.
#include "framework/ir/builder.h"
#include "framework/ir/emit.h"
#include "ops/primitive/cumulative.h"
#include "ops/primitive/reduction.h"
#include "ops/primitive/schema.h"
#include "ops/primitive/shape_inference.h"
#include "ops/primitive/shorthands.h"

// Moves the axes in the mask `axes`, which is not empty, to the end and merges them into one.
static oar_value *merge_axes_last(oar_builder *b, oar_value *x, int rank, unsigned axes) {
  int64_t order[OAR_MAX_RANK];
  int kept = rank - __builtin_popcount(axes);
  for (int axis = 0, front = 0, back = kept; axis < rank; axis++) {
    if (axes >> axis & 1) {
      order[back++] = axis;
    } else {
      order[front++] = axis;
    }
  }
  return OAR_EMIT(b, "flatten", OAR_INPUTS(oar_permute(b, x, order, rank)),
                  OAR_ATTRIBUTES(OAR_INT("start_axis", kept)));
}

// The product is the last element of a cumprod. A 1 is put in front, so that an empty axis gives 1.
static void prod_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  int rank = op->inputs[0]->type.rank;
  unsigned axes = oar_resolve_axes(b, op, rank);
  oar_value *x = oar_sum_prod_terms(b, op);
  if (axes) {
    x = merge_axes_last(b, x, rank, axes);
    oar_value *ones = oar_full_like(b, oar_reduce(b, "sum", x, -1), 1);
    x = oar_emit_cumulative(b, "cumprod", oar_concat_pair(b, ones, x, -1), -1, false);
    x = oar_slice_range(b, x, -1, -1, OAR_MAX_ELEMENTS);
  }
  x = oar_reshape_like(b, x, oar_reduce_like_op(b, "sum", op, op->inputs[0]));
  outputs[0] = oar_cast(b, x, oar_sum_prod_dtype(op));
}

static const oar_op_def prod_op = {
    .type = "prod",
    .summary = "The product of the elements along some axes.",
    OAR_SUM_PROD_VERSION,
    .inputs = {{"x", OAR_ANY}},
    .outputs = {{"result"}},
    .attributes = {OAR_AXES_AND_KEEPDIMS, OAR_SUM_PROD_DTYPE},
    .decompose = prod_decompose,
};

OAR_FAMILY(oar_prod_ops, &prod_op);
