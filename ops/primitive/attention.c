// Fused attention and its gradient. Queries, keys and values are packed into one tensor, and
// devices run both ops as flash attention, which never stores the probabilities.
//
// Each op also has a decomposition. It gives the shapes and the reference results, and runs in
// place of a kernel where no kernel fits.
#include "ops/primitive/attention.h"

#include <math.h>
#include <string.h>

#include "framework/ir/builder.h"
#include "framework/ir/emit.h"
#include "ops/primitive/schema.h"
#include "ops/primitive/shape_inference.h"
#include "ops/primitive/shorthands.h"
#include "ops/primitive/unfused_attention.h"
#include "ops/primitive/view.h"

static oar_value *pack_qkv(oar_builder *b, oar_value *q, oar_value *k, oar_value *v) {
  return OAR_EMIT(b, "stack", OAR_INPUTS(q, k, v), OAR_ATTRIBUTES(OAR_INT("axis", -3)));
}

// The inputs that attention and its gradient have in common.
static oar_value *const *packed_inputs(const oar_op *op) {
  return op->inputs + oar_first_attention_input(op);
}

static oar_attention_operands unpack_operands(oar_builder *b, const oar_op *op) {
  oar_value *const *inputs = packed_inputs(op);
  oar_value *qkv = oar_widened(b, inputs[OAR_ATTENTION_QKV]);
  const oar_type *type = &inputs[OAR_ATTENTION_QKV]->type;
  if (type->rank < 4 || oar_sizes_differ(type->shape[type->rank - 3], 3)) {
    oar_fail(b, "qkv must be [..., time, 3, heads, features], not %s",
             oar_value_shape_phrase(inputs[OAR_ATTENTION_QKV]).text);
  }
  oar_require_probability(b, op, "dropout_p");
  oar_value *p = inputs[OAR_ATTENTION_DROPOUT_P];
  if (p && p->type.rank) oar_fail(b, "dropout_p must be a scalar");
  if (p) {
    p = oar_cast(b, oar_stop_gradient(b, p), OAR_FLOAT64);
  } else {
    p = oar_scalar(b, OAR_FLOAT64, oar_float_attribute(op, "dropout_p"));
  }
  oar_attention_operands a = {.op = op,
                              .mask = oar_widened(b, inputs[OAR_ATTENTION_MASK]),
                              .dropout_mask = inputs[OAR_ATTENTION_DROPOUT_MASK],
                              .dropout_p = p};
  a.q = oar_unpack_qkv(b, qkv, 0);
  a.k = oar_unpack_qkv(b, qkv, 1);
  a.v = oar_unpack_qkv(b, qkv, 2);
  return a;
}

static void packed_attention_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  oar_attention_operands a = unpack_operands(b, op);
  outputs[0] = oar_swap_axes(b, oar_unfused_attention(b, &a), -3);
}

static void packed_attention_vjp(oar_builder *b, const oar_vjp_args *args,
                                 oar_value **input_grads) {
  oar_value *const *x = args->inputs;
  oar_value *g = args->output_grads[0];
  oar_attribute attributes[3];
  size_t count = oar_copy_attributes(args->op, 3, attributes);
  input_grads[OAR_ATTENTION_QKV] =
      OAR_EMIT(b, "packed_attention_gradient", OAR_INPUTS(g, x[0], x[1], x[2], x[3]),
               .attributes = attributes, .attribute_count = count);
  if (args->stop_gradients[OAR_ATTENTION_MASK]) return;

  // No kernel gives the mask's gradient, so it takes the unfused route.
  oar_attention_operands a = unpack_operands(b, args->op);
  oar_value *probabilities = oar_attention_probabilities(b, &a);
  oar_value *terms =
      oar_attention_score_gradient(b, &a, probabilities, oar_swap_axes(b, oar_widened(b, g), -3));
  input_grads[OAR_ATTENTION_MASK] = oar_cast_like(b, oar_sum_like(b, terms, a.mask), g);
}

// The leading batch axes can be sharded, and so can the heads. Attention mixes all other axes.
static int packed_label(const oar_op *op, size_t input, int axis) {
  int sequence_rank = packed_inputs(op)[OAR_ATTENTION_QKV]->type.rank - 4;
  int rank = op->inputs[input]->type.rank;
  bool is_mask = input > oar_first_attention_input(op) + OAR_ATTENTION_QKV;
  int heads_axis = is_mask ? rank - 3 : rank - 2;
  if (axis == heads_axis) return op->outputs[0]->type.rank - 2;
  if (is_mask) axis += sequence_rank + 3 - rank;  // A mask broadcasts to the scores.
  return axis < sequence_rank ? axis : OAR_AXIS_MIXED;
}

static bool suits_kernels(const oar_op *op) {
  oar_value *const *inputs = packed_inputs(op);
  const oar_type *qkv = &inputs[OAR_ATTENTION_QKV]->type;
  return qkv->dtype != OAR_FLOAT64 && !inputs[OAR_ATTENTION_DROPOUT_P] &&
         qkv->shape[qkv->rank - 1] <= OAR_MAX_HEAD_SIZE;
}

// Widens half types, and drops a dropout mask that is never read. An op that the kernels cannot
// take even then is decomposed.
static oar_value *packed_legalize(oar_builder *b, const oar_op *op) {
  if (!suits_kernels(op)) {
    oar_value *result = NULL;
    oar_emit_decomposition(b, op, &result);
    return result;
  }
  oar_value *inputs[OAR_MAX_PORTS];
  for (size_t i = 0; i < op->input_count; i++) inputs[i] = oar_widened(b, op->inputs[i]);
  if (oar_float_attribute(op, "dropout_p") == 0) {
    inputs[oar_first_attention_input(op) + OAR_ATTENTION_DROPOUT_MASK] = NULL;
  }
  if (memcmp(inputs, op->inputs, op->input_count * sizeof(oar_value *)) == 0) return NULL;
  return oar_cast_like(b, oar_emit_like(b, op, inputs), op->outputs[0]);
}

// clang-format off
#define PACKED_INPUTS                                                    \
  {"qkv", OAR_FLOATING}, {"attn_mask", OAR_FLOATING, OAR_PORT_OPTIONAL}, \
  {"kept", 1 << OAR_UINT8, OAR_PORT_OPTIONAL}, {"dropout_p", OAR_FLOATING, OAR_PORT_ATTRIBUTE}

#define PACKED_OP                                                               \
  .outputs = {{"result"}}, .widens = true, .sharding = {.label = packed_label}, \
  .legalize = packed_legalize, .flops = oar_attention_flops,                    \
  .attributes = {OAR_IS_CAUSAL_ATTRIBUTE, OAR_SCALE_ATTRIBUTE,                  \
                 {OAR_FLOAT("dropout_p", 0),                                    \
                  .summary = "The dropout probability of `kept`, which is not read if this is 0."}}
// clang-format on

static const oar_op_def packed_attention_op = {
    .type = "packed_attention",
    .visibility = OAR_VISIBILITY_STORED,
    .summary =
        "The attention within self_attention: from qkv, [..., time, 3, heads, features], to [..., "
        "time, heads, features]. attn_mask is added to the scores, and `kept` is dropout's mask "
        "for the probabilities. Both broadcast to [..., heads, time, time].",
    .inputs = {PACKED_INPUTS},
    PACKED_OP,
    .kind = OAR_KIND_ATTENTION,
    .decompose = packed_attention_decompose,
    .vjp = packed_attention_vjp,
};

static void packed_attention_gradient_decompose(oar_builder *b, const oar_op *op,
                                                oar_value **outputs) {
  oar_attention_operands a = unpack_operands(b, op);
  oar_value *result = oar_swap_axes(b, a.q, -3);
  if (result && !oar_shapes_may_match(&op->inputs[0]->type, &result->type)) {
    oar_fail(b, "the gradient has shape %s, but attention gives %s",
             oar_value_shape_phrase(op->inputs[0]).text, oar_value_shape_phrase(result).text);
  }
  if (!oar_builder_ok(b)) return;
  oar_value *g = oar_swap_axes(b, op->inputs[0], -3);
  oar_value *probabilities = oar_attention_probabilities(b, &a);
  oar_value *ds = oar_attention_scale(b, &a, oar_attention_score_gradient(b, &a, probabilities, g));
  oar_value *dq = oar_swap_axes(b, oar_matmul(b, ds, a.k), -3);
  oar_value *dk = oar_swap_axes(b, oar_matmul(b, oar_swap_axes(b, ds, -2), a.q), -3);
  oar_value *dv = oar_swap_axes(
      b, oar_matmul(b, oar_swap_axes(b, oar_attention_dropout(b, &a, probabilities), -2), g), -3);
  outputs[0] = oar_reshape_like(b, pack_qkv(b, dq, dk, dv), op->inputs[1]);
}

static const oar_op_def packed_attention_gradient_op = {
    .type = "packed_attention_gradient",
    .visibility = OAR_VISIBILITY_STORED,
    .summary = "The gradient of packed_attention's qkv, from that of its result.",
    .inputs = {{"gradient", OAR_FLOATING}, PACKED_INPUTS},
    PACKED_OP,
    .kind = OAR_KIND_ATTENTION_GRADIENT,
    .decompose = packed_attention_gradient_decompose,
};

static oar_view broadcast_to_scores(const oar_value *mask, const oar_type *scores) {
  if (!mask) return (oar_view){0};
  oar_view dense = oar_view_dense(&mask->type);
  return oar_view_broadcast(&dense, scores);
}

oar_attention_shape oar_attention_shape_of(const oar_op *op) {
  oar_value *const *inputs = packed_inputs(op);
  const oar_type *qkv = &inputs[OAR_ATTENTION_QKV]->type;
  int batch_rank = qkv->rank - 4;
  oar_attention_shape s = {
      .batch = oar_product(qkv->shape, batch_rank),
      .length = qkv->shape[batch_rank],
      .heads = qkv->shape[batch_rank + 2],
      .head_size = qkv->shape[batch_rank + 3],
      .is_causal = oar_flag_attribute(op, "is_causal"),
  };
  const oar_attribute *scale = oar_op_attribute(op, "scale");
  double p = oar_float_attribute(op, "dropout_p");
  s.scale = (float)(scale ? scale->f : 1 / sqrt((double)s.head_size));
  s.dropout_scale = (float)(p < 1 ? 1 / (1 - p) : 0);

  oar_type scores = *qkv;  // Becomes [..., heads, length, length].
  scores.rank = batch_rank + 3;
  scores.shape[batch_rank] = s.heads;
  scores.shape[batch_rank + 1] = s.length;
  scores.shape[batch_rank + 2] = s.length;
  s.mask = broadcast_to_scores(inputs[OAR_ATTENTION_MASK], &scores);
  s.dropout_mask = broadcast_to_scores(inputs[OAR_ATTENTION_DROPOUT_MASK], &scores);
  return s;
}

double oar_attention_flops(const oar_op *op) {
  oar_attention_shape s = oar_attention_shape_of(op);
  double keys = s.is_causal ? (double)(s.length + 1) / 2 : (double)s.length;
  double matmuls = op->def->kind == OAR_KIND_ATTENTION_GRADIENT ? 4 : 2;
  return 2 * matmuls * keys * (double)(s.batch * s.heads * s.length * s.head_size);
}

OAR_FAMILY(oar_packed_attention_ops, &packed_attention_op, &packed_attention_gradient_op);
