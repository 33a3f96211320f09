// Scaled dot-product attention, and the multi-head self-attention layer.
//
// Both decompose into the fused ops of ops/primitive/attention.c. They turn their masks into one
// that is added to the scores, and draw dropout's mask as an ordinary tensor. Lowering later folds
// both into the kernels, so that neither is stored in the shape of the scores.
#include <inttypes.h>
#include <math.h>

#include "framework/ir/builder.h"
#include "framework/ir/emit.h"
#include "framework/ir/parameter.h"
#include "ops/primitive/attention.h"
#include "ops/primitive/schema.h"
#include "ops/primitive/shape_inference.h"
#include "ops/primitive/shorthands.h"
#include "ops/primitive/unfused_attention.h"

// clang-format off
#define DROPOUT(name) \
  {OAR_FLOAT(name, 0), .summary = "The dropout rate of the attention weights in training."}
#define GENERATOR \
  {OAR_STRING("generator", ""), .summary = "A named generator for dropout to draw from."}
// clang-format on

// Turns a bool mask into 0 and -inf, to add to the scores. `true_hides` says whether true hides a
// key or shows it. A floating mask is returned as it is.
static oar_value *additive_mask(oar_builder *b, oar_value *mask, bool true_hides, oar_value *like) {
  if (!mask || oar_is_floating(mask->type.dtype)) return mask;
  if (mask->type.dtype != OAR_BOOL) {
    return oar_fail(b,
                    "a mask of %s is ambiguous: make it bool, true where a key is %s, or floating, "
                    "to add it to the scores",
                    oar_dtype_name(mask->type.dtype), true_hides ? "hidden" : "seen");
  }
  oar_value *if_true = oar_scalar_like(b, like, true_hides ? -INFINITY : 0);
  return oar_where(b, mask, if_true, oar_scalar_like(b, like, true_hides ? 0 : -INFINITY));
}

// Draws the dropout mask, at the rate in the op's `attribute`. It is the mask that a dropout op of
// the same name would give the probabilities. Only the shape of the scores is read.
static void draw_dropout(oar_builder *b, oar_attention_operands *a, const char *attribute) {
  oar_require_probability(b, a->op, attribute);
  double p = oar_float_attribute(a->op, attribute);
  if (p == 0) return;
  const oar_op_spec spec = {
      OAR_INPUTS(oar_full_like(b, oar_attention_scores(b, a), 1)),
      OAR_ATTRIBUTES(OAR_FLOAT("p", p),
                     OAR_STRING("generator", oar_op_attribute(a->op, "generator")->s))};
  oar_op *dropout = oar_pending_op(b, b->graph->registry->find_built_in("dropout"), &spec);
  if (dropout) dropout->random_stream = a->op->random_stream;
  oar_op_add(b, dropout);
  a->dropout_mask = oar_builder_output(b, 1);
  oar_value *is_training = OAR_EMIT(b, "is_training", .input_count = 0);
  a->dropout_p = oar_masked(b, is_training, oar_scalar(b, OAR_FLOAT64, p));
}

static void sdpa_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  oar_attention_operands a = {.op = op, .q = op->inputs[0], .k = op->inputs[1], .v = op->inputs[2]};
  oar_attention_result_type(b, &a);
  if (!oar_builder_ok(b)) return;
  a.mask = additive_mask(b, op->inputs[3], false, a.q);
  draw_dropout(b, &a, "dropout_p");
  oar_attribute attributes[3] = {*oar_op_attribute(op, "is_causal"),
                                 *oar_op_attribute(op, "enable_gqa")};
  const oar_attribute *scale = oar_op_attribute(op, "scale");
  if (scale) attributes[2] = *scale;
  outputs[0] = OAR_EMIT(b, "unpacked_attention",
                        OAR_INPUTS(a.q, a.k, a.v, a.mask, a.dropout_mask, a.dropout_p),
                        .attributes = attributes, .attribute_count = scale ? 3 : 2);
}

static const oar_op_def scaled_dot_product_attention_op = {
    .type = "scaled_dot_product_attention",
    .summary =
        "dropout(softmax(query @ key^T * scale + attn_mask)) @ value, on the last two axes. A bool "
        "attn_mask is true where a query may see a key. A query that sees no key gives zeros.",
    .inputs = {{"query", OAR_FLOATING},
               {"key", OAR_FLOATING},
               {"value", OAR_FLOATING},
               {"attn_mask", OAR_ANY, OAR_PORT_OPTIONAL}},
    .outputs = {{"result"}},
    .attributes = {DROPOUT("dropout_p"), OAR_IS_CAUSAL_ATTRIBUTE, OAR_SCALE_ATTRIBUTE, GENERATOR,
                   OAR_ENABLE_GQA_ATTRIBUTE},
    .decompose = sdpa_decompose,
    .widens = true,
};

enum { X, ATTN_MASK, KEY_PADDING_MASK, IN_WEIGHT, IN_BIAS, OUT_WEIGHT, OUT_BIAS };

static void self_attention_add_parameters(oar_builder *b, oar_op *op) {
  const oar_type *x = &op->inputs[X]->type;
  if (x->rank < 2) {
    oar_fail(b, "x must be [..., time, features], not %s",
             oar_value_shape_phrase(op->inputs[X]).text);
    return;
  }
  oar_size width = x->shape[x->rank - 1];
  oar_size triple = oar_size_multiply(&b->graph->sizes, width, 3);
  const oar_initializer xavier = {.size = sizeof xavier, .type = OAR_INIT_XAVIER_UNIFORM};
  const oar_initializer uniform = {.size = sizeof uniform, .type = OAR_INIT_FAN_IN_UNIFORM};
  const oar_initializer zeros = {.size = sizeof zeros, .type = OAR_INIT_CONSTANT};
  bool biased = oar_flag_attribute(op, "bias");
  oar_layer_parameter(b, op, IN_WEIGHT,
                      &(oar_type){.dtype = x->dtype, .rank = 2, .shape = {triple, width}}, &xavier);
  if (biased)
    oar_layer_parameter(b, op, IN_BIAS,
                        &(oar_type){.dtype = x->dtype, .rank = 1, .shape = {triple}}, &zeros);
  oar_layer_parameter_named(b, op, OUT_WEIGHT, "out_proj.weight",
                            &(oar_type){.dtype = x->dtype, .rank = 2, .shape = {width, width}},
                            &uniform);
  if (!biased) return;
  oar_layer_parameter_named(b, op, OUT_BIAS, "out_proj.bias",
                            &(oar_type){.dtype = x->dtype, .rank = 1, .shape = {width}}, &zeros);
}

static oar_value *project(oar_builder *b, oar_value *x, oar_value *weight, oar_value *bias) {
  return OAR_EMIT(b, "linear", OAR_INPUTS(x, weight, bias),
                  OAR_ATTRIBUTES(OAR_FLAG("bias", false)));
}

// Reshapes [..., time, 3 * features] to [..., time, 3, heads, features / heads].
static oar_value *split_heads(oar_builder *b, const oar_op *op, oar_value *qkv) {
  const oar_type *x = &op->inputs[X]->type;
  int64_t heads = oar_int_attribute(op, "num_heads");
  oar_size width = x->shape[x->rank - 1];
  if (heads < 1 || (!oar_is_symbol(width) && width % heads)) {
    return oar_fail(b, "%s features do not divide among %" PRId64 " heads",
                    oar_size_phrase(&b->graph->sizes, width).text, heads);
  }
  if (x->rank + 2 > OAR_MAX_RANK) return oar_fail(b, "x has more than %d axes", OAR_MAX_RANK - 2);
  oar_value *sizes[OAR_MAX_RANK];
  int last = x->rank - 1;
  for (int axis = 0; axis <= last; axis++) sizes[axis] = oar_size_along(b, op->inputs[X], axis);
  sizes[last + 1] = oar_int64(b, heads);
  sizes[last + 2] = OAR_EMIT(b, "floor_divide", OAR_INPUTS(sizes[last], sizes[last + 1]));
  sizes[last] = oar_int64(b, 3);
  return OAR_EMIT(b, "reshape", OAR_INPUTS(qkv, oar_shape_from(b, sizes, last + 3)));
}

// Adds attn_mask and key_padding_mask into one mask. Returns NULL if the op has neither.
static oar_value *combined_mask(oar_builder *b, const oar_op *op) {
  oar_value *x = op->inputs[X];
  oar_value *mask = additive_mask(b, op->inputs[ATTN_MASK], true, x);
  oar_value *padding = additive_mask(b, op->inputs[KEY_PADDING_MASK], true, x);
  // With any other rank, the batch axis could be mistaken for the axis of the heads.
  if (mask && mask->type.rank != 2 && mask->type.rank != x->type.rank + 1) {
    oar_fail(b, "attn_mask must be [time, time] or have %d axes, [..., heads, time, time], not %s",
             x->type.rank + 1, oar_value_shape_phrase(mask).text);
  }
  if (!padding) return mask;
  oar_type keys = x->type;
  keys.rank--;
  if (!oar_shapes_may_match(&padding->type, &keys)) {
    oar_fail(b, "key_padding_mask must be %s, not %s",
             oar_sizes_phrase(&b->graph->sizes, keys.shape, keys.rank).text,
             oar_value_shape_phrase(padding).text);
  }
  padding = oar_expand_dims(b, oar_expand_dims(b, padding, -2), -2);
  return mask ? oar_add(b, mask, padding) : padding;
}

static void require_weight(oar_builder *b, const oar_op *op, size_t port, int64_t parts) {
  const oar_type *x = &op->inputs[X]->type;
  oar_size width = x->shape[x->rank - 1];
  const oar_type wanted = {.rank = 2,
                           .shape = {oar_size_multiply(&b->graph->sizes, width, parts), width}};
  if (oar_shapes_may_match(&op->inputs[port]->type, &wanted)) return;
  oar_fail(b, "%s must be %s, not %s", op->def->inputs[port].name,
           oar_sizes_phrase(&b->graph->sizes, wanted.shape, 2).text,
           oar_value_shape_phrase(op->inputs[port]).text);
}

static void self_attention_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  oar_value *const *x = op->inputs;
  require_weight(b, op, IN_WEIGHT, 3);
  require_weight(b, op, OUT_WEIGHT, 1);
  oar_value *qkv = split_heads(b, op, project(b, x[X], x[IN_WEIGHT], x[IN_BIAS]));
  oar_attention_operands a = {.op = op, .mask = combined_mask(b, op)};
  // The dropout mask needs only the shapes of the queries and the keys, which are equal.
  a.q = oar_unpack_qkv(b, qkv, OAR_QUERY);
  a.k = a.q;
  draw_dropout(b, &a, "dropout");
  oar_value *heads =
      OAR_EMIT(b, "packed_attention", OAR_INPUTS(qkv, a.mask, a.dropout_mask, a.dropout_p),
               OAR_ATTRIBUTES(*oar_op_attribute(op, "is_causal")));
  oar_value *joined = oar_reshape_like(b, heads, x[X]);
  outputs[0] = project(b, joined, x[OUT_WEIGHT], x[OUT_BIAS]);
}

static const oar_op_def self_attention_op = {
    .type = "self_attention",
    .summary =
        "Multi-head attention of x, [..., time, features], to itself. It creates "
        "NAME.in_proj_weight, NAME.in_proj_bias, NAME.out_proj.weight and NAME.out_proj.bias, "
        "unless they are passed in. attn_mask is [time, time] or [..., heads, time, time], and "
        "key_padding_mask is [..., time]. A floating mask is added to the scores, and a bool mask "
        "hides the keys where it is true.",
    .inputs = {{"x", OAR_FLOATING},
               {"attn_mask", OAR_ANY, OAR_PORT_OPTIONAL},
               {"key_padding_mask", OAR_ANY, OAR_PORT_OPTIONAL},
               {"in_proj_weight", OAR_FLOATING, OAR_PORT_OPTIONAL},
               {"in_proj_bias", OAR_FLOATING, OAR_PORT_OPTIONAL},
               {"out_proj_weight", OAR_FLOATING, OAR_PORT_OPTIONAL},
               {"out_proj_bias", OAR_FLOATING, OAR_PORT_OPTIONAL}},
    .outputs = {{"result"}},
    .attributes = {{OAR_INT("num_heads", 0), OAR_REQUIRED, "The number of heads."},
                   OAR_IS_CAUSAL_ATTRIBUTE,
                   DROPOUT("dropout"),
                   {OAR_FLAG("bias", true), .summary = "Whether to create biases."},
                   GENERATOR},
    .add_parameters = self_attention_add_parameters,
    .decompose = self_attention_decompose,
    .widens = true,
};

OAR_FAMILY(oar_attention_ops, &scaled_dot_product_attention_op, &self_attention_op);
