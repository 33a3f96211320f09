// Fused attention and its gradient, as graphs hold them. The unpacked ops take queries, keys and
// values apart. The packed ops take the one tensor that self-attention's projection gives, and give
// its gradient as one tensor too.
//
// Each op has a decomposition, which gives its shapes, its reference results and its higher
// derivatives. For a device, all four are lowered to the same kernels (attention_kernel.h), and are
// decomposed only where those do not fit.
#include "ops/primitive/attention.h"

#include "framework/ir/builder.h"
#include "framework/ir/emit.h"
#include "ops/primitive/attention_kernel.h"
#include "ops/primitive/attention_lowering.h"
#include "ops/primitive/schema.h"
#include "ops/primitive/shape_inference.h"
#include "ops/primitive/shorthands.h"

// ---- What the four ops share --------------------------------------------------------------------

// An op's inputs are the result's gradient if it is a gradient op, then its operands, which are qkv
// or the three parts of that, and then these.
enum { MASK, KEPT, DROPOUT_P };

static const oar_op_def packed_attention_op, packed_attention_gradient_op;
static const char *const part_names[] = {"query", "key", "value", NULL};

static bool is_packed(const oar_op *op) {
  return op->def == &packed_attention_op || op->def == &packed_attention_gradient_op;
}

static bool is_gradient(const oar_op *op) { return op->def->kind == OAR_KIND_ATTENTION_GRADIENT; }

static size_t first_operand(const oar_op *op) { return is_gradient(op) ? 1 : 0; }

static size_t first_mask(const oar_op *op) {
  return first_operand(op) + (is_packed(op) ? 1 : OAR_QKV_COUNT);
}

oar_value *oar_unpack_qkv(oar_builder *b, oar_value *qkv, oar_qkv_part part) {
  oar_value *slice = oar_slice_range(b, qkv, -3, part, part + 1);
  return oar_swap_axes(
      b, OAR_EMIT(b, "squeeze", OAR_INPUTS(slice), OAR_ATTRIBUTES(OAR_INT("axis", -3))), -3);
}

static void unpack(oar_builder *b, oar_value *qkv, oar_attention_operands *a) {
  if (qkv->type.rank < 4 || oar_sizes_differ(qkv->type.shape[qkv->type.rank - 3], 3)) {
    oar_fail(b, "qkv must be [..., time, 3, heads, features], not %s",
             oar_value_shape_phrase(qkv).text);
  }
  qkv = oar_widened(b, qkv);
  a->q = oar_unpack_qkv(b, qkv, OAR_QUERY);
  a->k = oar_unpack_qkv(b, qkv, OAR_KEY);
  a->v = oar_unpack_qkv(b, qkv, OAR_VALUE);
}

// Checks an op's operands, and gives them in float32 or wider.
static oar_attention_operands operands_of(oar_builder *b, const oar_op *op) {
  oar_value *const *operands = op->inputs + first_operand(op);
  oar_value *const *masks = op->inputs + first_mask(op);
  oar_attention_operands a = {
      .op = op, .mask = oar_widened(b, masks[MASK]), .dropout_mask = masks[KEPT]};
  if (is_packed(op)) {
    unpack(b, operands[0], &a);
  } else {
    oar_require_one_dtype(b, op, first_operand(op), first_mask(op));
    a.q = oar_widened(b, operands[OAR_QUERY]);
    a.k = oar_widened(b, operands[OAR_KEY]);
    a.v = oar_widened(b, operands[OAR_VALUE]);
    oar_attention_result_type(b, &a);
  }

  oar_require_probability(b, op, "dropout_p");
  oar_value *p = masks[DROPOUT_P];
  if (p && p->type.rank) oar_fail(b, "dropout_p must be a scalar");
  a.dropout_p = p ? oar_cast(b, oar_stop_gradient(b, p), OAR_FLOAT64)
                  : oar_scalar(b, OAR_FLOAT64, oar_float_attribute(op, "dropout_p"));
  return a;
}

// Converts between the layout of an op's result and [..., heads, queries, features], either way.
static oar_value *swap_if_packed(oar_builder *b, const oar_op *op, oar_value *x) {
  return is_packed(op) ? oar_swap_axes(b, x, -3) : x;
}

// Checks the first input of a gradient op, and gives it as [..., heads, queries, features].
static oar_value *result_gradient(oar_builder *b, const oar_attention_operands *a) {
  const oar_value *packed = is_packed(a->op) ? oar_swap_axes(b, a->q, -3) : NULL;
  const oar_type result = packed ? packed->type : oar_attention_result_type(b, a);
  oar_value *g = a->op->inputs[0];
  if (!oar_shapes_may_match(&g->type, &result)) {
    return oar_fail(b, "the gradient has shape %s, but attention gives %s",
                    oar_value_shape_phrase(g).text,
                    oar_sizes_phrase(&b->graph->sizes, result.shape, result.rank).text);
  }
  return swap_if_packed(b, a->op, oar_widened(b, g));
}

// The operand whose gradient an unpacked_attention_gradient gives.
static oar_qkv_part differentiated_part(const oar_op *op) {
  if (oar_attribute_is(op, "of", part_names[OAR_QUERY])) return OAR_QUERY;
  return oar_attribute_is(op, "of", part_names[OAR_KEY]) ? OAR_KEY : OAR_VALUE;
}

// Emits an op of another type, or of the same, that has the attributes of `op` and perhaps one
// more.
static oar_value *emit_with_attributes(oar_builder *b, const oar_op *op, oar_op_spec spec,
                                       const oar_attribute *extra) {
  oar_attribute attributes[OAR_MAX_ATTRIBUTES];
  spec.attributes = attributes;
  spec.attribute_count = oar_copy_attributes(op, oar_attribute_count(op->def), attributes);
  if (extra) attributes[spec.attribute_count++] = *extra;
  return oar_emit(b, &spec);
}

static void attention_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  const oar_attention_operands a = operands_of(b, op);
  outputs[0] = swap_if_packed(b, op, oar_unfused_attention(b, &a));
}

// No kernel gives the mask's gradient, so it takes the unfused route.
static void mask_vjp(oar_builder *b, const oar_vjp_args *args, oar_value **input_grads) {
  size_t port = first_mask(args->op) + MASK;
  if (args->stop_gradients[port]) return;
  const oar_attention_operands a = operands_of(b, args->op);
  oar_value *probabilities = oar_attention_probabilities(b, &a);
  oar_value *g = swap_if_packed(b, args->op, oar_widened(b, args->output_grads[0]));
  oar_value *terms = oar_attention_score_gradient(b, &a, probabilities, g);
  input_grads[port] = oar_cast_like(b, oar_sum_like(b, terms, a.mask), args->inputs[port]);
}

static bool suits_kernels(const oar_attention_operands *a) {
  const oar_type *q = &a->q->type, *k = &a->k->type, *v = &a->v->type;
  bool is_empty = !oar_element_count(q) || !oar_element_count(k) || !oar_element_count(v);
  bool has_constant_rate = !a->op->inputs[first_mask(a->op) + DROPOUT_P];
  bool is_for_training = is_gradient(a->op) || oar_float_attribute(a->op, "dropout_p") > 0;
  if (is_for_training && oar_has_few_queries(q->shape[q->rank - 2], k->shape[k->rank - 2])) {
    return false;
  }
  return q->dtype == OAR_FLOAT32 && !is_empty && has_constant_rate &&
         oar_max(k->shape[k->rank - 1], v->shape[v->rank - 1]) <= OAR_MAX_HEAD_SIZE;
}

// The unpacked gradient ops of one attention all become the same kernel op, with three outputs.
// Common-subexpression elimination then leaves one.
static oar_value *attention_legalize(oar_builder *b, const oar_op *op) {
  const oar_attention_operands a = operands_of(b, op);
  if (!oar_builder_ok(b)) return NULL;
  oar_value *result = NULL;
  if (!suits_kernels(&a)) {
    oar_emit_decomposition(b, op, &result);
    return result;
  }
  result =
      oar_lower_attention(b, &a, is_gradient(op) ? result_gradient(b, &a) : NULL, is_packed(op));
  if (!is_packed(op)) {
    if (is_gradient(op)) result = oar_builder_output(b, differentiated_part(op));
    result = oar_reshape_like(b, oar_swap_axes(b, result, -3), op->outputs[0]);
  }
  return oar_cast_like(b, result, op->outputs[0]);
}

oar_size oar_attention_shorter_length(const oar_op *op) {
  oar_value *const *operands = op->inputs + first_operand(op);
  const oar_type *q = &operands[0]->type;
  if (is_packed(op)) return q->shape[q->rank - 4];
  const oar_type *k = &operands[OAR_KEY]->type;
  return oar_min(q->shape[q->rank - 2], k->shape[k->rank - 2]);
}

oar_value *oar_attention_in_precision(oar_builder *b, const oar_op *op, oar_dtype half) {
  if (oar_op_attribute(op, "precision")) return NULL;
  const oar_op_spec spec = {
      .type = op->def->type, .inputs = op->inputs, .input_count = op->input_count};
  const oar_attribute precision = OAR_STRING("precision", oar_dtype_name(half));
  return emit_with_attributes(b, op, spec, &precision);
}

// clang-format off
#define MASK_INPUTS                                                                           \
  {"attn_mask", OAR_FLOATING, OAR_PORT_OPTIONAL}, {"kept", 1 << OAR_UINT8, OAR_PORT_OPTIONAL}, \
  {"dropout_p", OAR_FLOATING, OAR_PORT_ATTRIBUTE}

#define STORED_OP                                                              \
  .visibility = OAR_VISIBILITY_STORED, .outputs = {{"result"}}, .widens = true, \
  .legalize = attention_legalize
// clang-format on

// ---- Queries, keys and values apart -------------------------------------------------------------

static void unpacked_attention_vjp(oar_builder *b, const oar_vjp_args *args,
                                   oar_value **input_grads) {
  oar_value *const *x = args->inputs;
  const oar_op_spec spec = {.type = "unpacked_attention_gradient",
                            OAR_INPUTS(args->output_grads[0], x[0], x[1], x[2], x[3], x[4], x[5])};
  for (oar_qkv_part part = OAR_QUERY; part < OAR_QKV_COUNT; part++) {
    if (args->stop_gradients[part]) continue;
    const oar_attribute of = OAR_STRING("of", part_names[part]);
    input_grads[part] = oar_cast_like(b, emit_with_attributes(b, args->op, spec, &of), x[part]);
  }
  mask_vjp(b, args, input_grads);
}

static void unpacked_attention_gradient_decompose(oar_builder *b, const oar_op *op,
                                                  oar_value **outputs) {
  const oar_attention_operands a = operands_of(b, op);
  oar_value *g = result_gradient(b, &a);
  oar_value *probabilities = oar_attention_probabilities(b, &a);
  oar_qkv_part part = differentiated_part(op);
  oar_value *ds = part == OAR_VALUE ? NULL : oar_attention_score_gradient(b, &a, probabilities, g);
  outputs[0] = oar_attention_operand_gradient(b, &a, part, probabilities, ds, g);
}

// The leading axes can be sharded, except heads that form groups. So can the queries, unless a
// causal mask needs their positions.
static int unpacked_label(const oar_op *op, size_t input, int axis) {
  oar_value *const *operands = op->inputs + first_operand(op);
  int from_end = axis - op->inputs[input]->type.rank;
  int result_axis = op->outputs[0]->type.rank + from_end;
  if (from_end == -1) return OAR_AXIS_MIXED;
  if (from_end == -2) {
    bool has_keys = input > first_operand(op) + OAR_QUERY && input < first_mask(op);
    if (has_keys || oar_flag_attribute(op, "is_causal")) return OAR_AXIS_MIXED;
    bool sums_over_queries = is_gradient(op) && differentiated_part(op) != OAR_QUERY;
    return sums_over_queries ? oar_contracted_axis(0) : result_axis;
  }
  if (from_end == -3 && oar_groups_heads(op)) {
    const oar_type *q = &operands[OAR_QUERY]->type, *k = &operands[OAR_KEY]->type;
    if (q->shape[q->rank - 3] != k->shape[k->rank - 3]) return OAR_AXIS_MIXED;
  }
  return result_axis;
}

// Keys that are the samples, as when a few learned queries pool the batch, are gathered.
static bool unpacked_takes_whole_batch(const oar_op *op, size_t input, int axis) {
  return unpacked_label(op, input, axis) == OAR_AXIS_MIXED;
}

#define UNPACKED_INPUTS \
  {"query", OAR_FLOATING}, {"key", OAR_FLOATING}, {"value", OAR_FLOATING}, MASK_INPUTS

static const oar_op_def unpacked_attention_op = {
    .type = "unpacked_attention",
    .summary =
        "The attention within scaled_dot_product_attention. attn_mask is added to the scores, and "
        "`kept` is dropout's mask for the probabilities. Both broadcast to the scores.",
    .inputs = {UNPACKED_INPUTS},
    .attributes = {OAR_ATTENTION_ATTRIBUTES, OAR_ENABLE_GQA_ATTRIBUTE},
    STORED_OP,
    .kind = OAR_KIND_ATTENTION,
    .decompose = attention_decompose,
    .vjp = unpacked_attention_vjp,
    .sharding = {.label = unpacked_label, .takes_whole_batch = unpacked_takes_whole_batch},
};

static const oar_op_def unpacked_attention_gradient_op = {
    .type = "unpacked_attention_gradient",
    .summary =
        "The gradient of one of unpacked_attention's operands, from that of its result. It is not "
        "summed over the leading axes along which the operand is broadcast.",
    .inputs = {{"gradient", OAR_FLOATING}, UNPACKED_INPUTS},
    .attributes = {OAR_ATTENTION_ATTRIBUTES,
                   OAR_ENABLE_GQA_ATTRIBUTE,
                   {OAR_STRING("of", ""), OAR_REQUIRED, "The operand.", .choices = part_names}},
    STORED_OP,
    .kind = OAR_KIND_ATTENTION_GRADIENT,
    .decompose = unpacked_attention_gradient_decompose,
    .sharding = {.label = unpacked_label, .takes_whole_batch = unpacked_takes_whole_batch},
};

// ---- Queries, keys and values in one tensor -----------------------------------------------------

static void packed_attention_vjp(oar_builder *b, const oar_vjp_args *args,
                                 oar_value **input_grads) {
  oar_value *const *x = args->inputs;
  const oar_op_spec spec = {.type = "packed_attention_gradient",
                            OAR_INPUTS(args->output_grads[0], x[0], x[1], x[2], x[3])};
  input_grads[0] = oar_cast_like(b, emit_with_attributes(b, args->op, spec, NULL), x[0]);
  mask_vjp(b, args, input_grads);
}

static void packed_attention_gradient_decompose(oar_builder *b, const oar_op *op,
                                                oar_value **outputs) {
  const oar_attention_operands a = operands_of(b, op);
  oar_value *g = result_gradient(b, &a);
  oar_value *probabilities = oar_attention_probabilities(b, &a);
  oar_value *ds = oar_attention_score_gradient(b, &a, probabilities, g);
  oar_value *parts[OAR_QKV_COUNT];
  for (oar_qkv_part part = OAR_QUERY; part < OAR_QKV_COUNT; part++) {
    oar_value *gradient = oar_attention_operand_gradient(b, &a, part, probabilities, ds, g);
    parts[part] = oar_swap_axes(b, gradient, -3);
  }
  oar_value *qkv = OAR_EMIT(b, "stack", .inputs = parts, .input_count = OAR_QKV_COUNT,
                            OAR_ATTRIBUTES(OAR_INT("axis", -3)));
  outputs[0] = oar_reshape_like(b, qkv, op->inputs[1]);
}

// The leading batch axes can be sharded, and so can the heads. Attention mixes all other axes.
static int packed_label(const oar_op *op, size_t input, int axis) {
  int sequence_rank = op->inputs[first_operand(op)]->type.rank - 4;
  int rank = op->inputs[input]->type.rank;
  bool is_mask = input >= first_mask(op);
  int heads_axis = is_mask ? rank - 3 : rank - 2;
  if (axis == heads_axis) return op->outputs[0]->type.rank - 2;
  if (is_mask) axis += sequence_rank + 3 - rank;  // A mask broadcasts to the scores.
  return axis < sequence_rank ? axis : OAR_AXIS_MIXED;
}

static const oar_op_def packed_attention_op = {
    .type = "packed_attention",
    .summary =
        "The attention within self_attention: from qkv, [..., time, 3, heads, features], to [..., "
        "time, heads, features]. attn_mask is added to the scores, and `kept` is dropout's mask "
        "for the probabilities. Both broadcast to [..., heads, time, time].",
    .inputs = {{"qkv", OAR_FLOATING}, MASK_INPUTS},
    .attributes = {OAR_ATTENTION_ATTRIBUTES},
    STORED_OP,
    .kind = OAR_KIND_ATTENTION,
    .decompose = attention_decompose,
    .vjp = packed_attention_vjp,
    .sharding = {.label = packed_label},
};

static const oar_op_def packed_attention_gradient_op = {
    .type = "packed_attention_gradient",
    .summary = "The gradient of packed_attention's qkv, from that of its result.",
    .inputs = {{"gradient", OAR_FLOATING}, {"qkv", OAR_FLOATING}, MASK_INPUTS},
    .attributes = {OAR_ATTENTION_ATTRIBUTES},
    STORED_OP,
    .kind = OAR_KIND_ATTENTION_GRADIENT,
    .decompose = packed_attention_gradient_decompose,
    .sharding = {.label = packed_label},
};

OAR_FAMILY(oar_fused_attention_ops, &unpacked_attention_op, &unpacked_attention_gradient_op,
           &packed_attention_op, &packed_attention_gradient_op);
