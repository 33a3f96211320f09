// Scaled dot-product attention, and the multi-head layer.
//
// Wherever queries, keys and values have one shape they are packed into one tensor, since devices
// have kernels for packed_attention and its gradient that never store the probabilities.
#include "ops/primitive/attention.h"

#include <inttypes.h>
#include <math.h>

#include "framework/ir/parameter.h"
#include "ops/families.h"
#include "ops/primitive/shorthands.h"

// clang-format off
#define IS_CAUSAL \
  {OAR_FLAG("is_causal", false), .summary = "Whether query i sees only the keys up to i."}
#define SCALE \
  {OAR_FLOAT("scale", 0), OAR_OPTIONAL, "The scores' factor. By default 1 / sqrt(a key's size)."}
#define DROPOUT(name) \
  {OAR_FLOAT(name, 0), .summary = "The chance that a probability is dropped in training."}
#define GENERATOR \
  {OAR_STRING("generator", ""), .summary = "A named generator for dropout to draw from."}
// clang-format on

typedef struct {
  const oar_op *op;      // Has "is_causal", and perhaps "scale".
  oar_value *q, *k, *v;  // [..., time, features]
  oar_value *mask;       // Added to the scores, or NULL.
  oar_value *kept, *p;   // Dropout's mask and its scalar chance, or NULL.
} attention;

// ---- The mathematics ----------------------------------------------------------------------------

// Exchanges `axis`, which counts from the end, with the next.
static oar_value *swapped(oar_builder *b, oar_value *x, int axis) {
  if (!x) return NULL;
  int64_t axes[OAR_MAX_RANK];
  int first = x->type.rank + axis;
  for (int i = 0; i < x->type.rank; i++) axes[i] = i + (i == first) - (i == first + 1);
  return OAR_EMIT(b, "transpose", OAR_INPUTS(x),
                  OAR_ATTRIBUTES(OAR_INTS("axes", axes, (size_t)x->type.rank)));
}

static oar_value *times_scale(oar_builder *b, const attention *a, oar_value *x) {
  const oar_attribute *scale = oar_op_attribute(a->op, "scale");
  if (scale) return oar_scaled(b, x, scale->f);
  oar_value *features = oar_maximum(b, oar_size_along(b, a->k, -1), oar_int64(b, 1));
  return oar_mul(b, x, OAR_EMIT(b, "rsqrt", OAR_INPUTS(oar_cast_like(b, features, x))));
}

static oar_value *scores_of(oar_builder *b, const attention *a) {
  return times_scale(b, a, oar_matmul(b, a->q, swapped(b, a->k, -2)));
}

static void require_per_score(oar_builder *b, const oar_value *mask, const oar_value *scores) {
  if (!mask || !scores || oar_may_broadcast(&mask->type, &scores->type)) return;
  oar_fail(b, "a mask of shape %s does not broadcast to the scores', %s",
           oar_value_shape_phrase(mask).text, oar_value_shape_phrase(scores).text);
}

static oar_value *probabilities_of(oar_builder *b, const attention *a) {
  oar_value *scores = scores_of(b, a);
  require_per_score(b, a->mask, scores);
  require_per_score(b, a->kept, scores);
  if (a->mask) scores = oar_add(b, scores, a->mask);
  if (oar_flag_attribute(a->op, "is_causal")) {
    oar_value *queries = oar_expand_dims(b, oar_iota(b, oar_size_along(b, a->q, -2)), -1);
    oar_value *seen = oar_greater_equal(b, queries, oar_iota(b, oar_size_along(b, a->k, -2)));
    scores = oar_where(b, seen, scores, oar_scalar_like(b, scores, -INFINITY));
  }
  return OAR_EMIT(b, "softmax", OAR_INPUTS(scores));
}

static oar_value *thinned(oar_builder *b, const attention *a, oar_value *x) {
  if (!a->kept) return x;
  oar_value *share = oar_one_minus(b, a->p);
  oar_value *gain =
      oar_masked(b, oar_is_positive(b, share), OAR_EMIT(b, "reciprocal", OAR_INPUTS(share)));
  oar_value *kept = oar_masked(b, oar_cast(b, a->kept, OAR_BOOL), x);
  return oar_where(b, oar_is_positive(b, a->p), oar_mul(b, kept, oar_cast_like(b, gain, x)), x);
}

static oar_value *attend(oar_builder *b, const attention *a) {
  return oar_matmul(b, thinned(b, a, probabilities_of(b, a)), a->v);
}

// The gradient of the scores, from that of the result.
static oar_value *score_gradient(oar_builder *b, const attention *a, oar_value *probabilities,
                                 oar_value *g) {
  oar_value *h = thinned(b, a, oar_matmul(b, g, swapped(b, a->v, -2)));
  oar_value *expected = oar_reduce(b, "sum", oar_mul(b, h, probabilities), -1);
  return oar_mul(b, probabilities, oar_sub(b, h, expected));
}

// ---- The packed form ----------------------------------------------------------------------------

static oar_value *part_of(oar_builder *b, oar_value *qkv, int index) {
  oar_value *part = oar_slice_range(b, qkv, -3, index, index + 1);
  return swapped(b, OAR_EMIT(b, "squeeze", OAR_INPUTS(part), OAR_ATTRIBUTES(OAR_INT("axis", -3))),
                 -3);
}

static oar_value *packed(oar_builder *b, oar_value *q, oar_value *k, oar_value *v) {
  return OAR_EMIT(b, "stack", OAR_INPUTS(q, k, v), OAR_ATTRIBUTES(OAR_INT("axis", -3)));
}

static void require_chance(oar_builder *b, const oar_op *op, const char *name) {
  double p = oar_float_attribute(op, name);
  if (!(p >= 0 && p <= 1)) oar_fail(b, "%s %s is outside [0, 1]", name, oar_number(p).text);
}

// The inputs that attention and its gradient have in common.
static oar_value *const *packed_inputs(const oar_op *op) {
  return op->inputs + oar_first_attention_input(op);
}

static attention unpacked(oar_builder *b, const oar_op *op) {
  oar_value *const *inputs = packed_inputs(op);
  oar_value *qkv = oar_widened(b, inputs[OAR_ATTENTION_QKV]);
  const oar_type *type = &inputs[OAR_ATTENTION_QKV]->type;
  if (type->rank < 4 || oar_sizes_differ(type->shape[type->rank - 3], 3)) {
    oar_fail(b, "qkv must be [..., time, 3, heads, features], not %s",
             oar_value_shape_phrase(inputs[OAR_ATTENTION_QKV]).text);
  }
  require_chance(b, op, "dropout_p");
  oar_value *p = inputs[OAR_ATTENTION_DROPOUT_P];
  if (p && p->type.rank) oar_fail(b, "dropout_p must be a scalar");
  p = p ? oar_cast(b, oar_stop_gradient(b, p), OAR_FLOAT64)
        : oar_scalar(b, OAR_FLOAT64, oar_float_attribute(op, "dropout_p"));
  attention a = {op, .mask = oar_widened(b, inputs[OAR_ATTENTION_MASK]),
                 .kept = inputs[OAR_ATTENTION_DROPOUT_MASK], .p = p};
  a.q = part_of(b, qkv, 0);
  a.k = part_of(b, qkv, 1);
  a.v = part_of(b, qkv, 2);
  return a;
}

static void packed_attention_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  attention a = unpacked(b, op);
  outputs[0] = swapped(b, attend(b, &a), -3);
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
  attention a = unpacked(b, args->op);
  oar_value *probabilities = probabilities_of(b, &a);
  oar_value *terms = score_gradient(b, &a, probabilities, swapped(b, oar_widened(b, g), -3));
  input_grads[OAR_ATTENTION_MASK] = oar_cast_like(b, oar_sum_like(b, terms, a.mask), g);
}

// Sequences, whose axes lead, are independent, and so are heads.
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
#define PACKED_INPUTS                                                                   \
  {"qkv", OAR_FLOATING}, {"attn_mask", OAR_FLOATING, OAR_PORT_OPTIONAL},                \
  {"kept", 1 << OAR_UINT8, OAR_PORT_OPTIONAL}, {"dropout_p", OAR_FLOATING, OAR_PORT_ATTRIBUTE}
#define PACKED                                                                          \
  .outputs = {{"result"}}, .widens = true, .sharding = {.label = packed_label},         \
  .legalize = packed_legalize, .flops = oar_attention_flops,                            \
  .attributes = {IS_CAUSAL, SCALE,                                                      \
                 {OAR_FLOAT("dropout_p", 0),                                            \
                  .summary = "The chance with which `kept` was drawn. At 0, that is not read."}}
// clang-format on

static const oar_op_def packed_attention_op = {
    .type = "packed_attention",
    .visibility = OAR_VISIBILITY_STORED,
    .summary =
        "The attention within self_attention: from qkv, [..., time, 3, heads, features], to [..., "
        "time, heads, features]. attn_mask is added to the scores, and `kept` is dropout's mask "
        "for "
        "the probabilities. Both broadcast to [..., heads, time, time].",
    .inputs = {PACKED_INPUTS},
    PACKED,
    .kind = OAR_KIND_ATTENTION,
    .decompose = packed_attention_decompose,
    .vjp = packed_attention_vjp,
};

static void packed_attention_gradient_decompose(oar_builder *b, const oar_op *op,
                                                oar_value **outputs) {
  attention a = unpacked(b, op);
  oar_value *result = swapped(b, a.q, -3);
  if (result && !oar_shapes_may_match(&op->inputs[0]->type, &result->type)) {
    oar_fail(b, "the gradient has shape %s, but attention gives %s",
             oar_value_shape_phrase(op->inputs[0]).text, oar_value_shape_phrase(result).text);
  }
  if (!oar_builder_ok(b)) return;
  oar_value *g = swapped(b, op->inputs[0], -3);
  oar_value *probabilities = probabilities_of(b, &a);
  oar_value *ds = times_scale(b, &a, score_gradient(b, &a, probabilities, g));
  oar_value *dq = swapped(b, oar_matmul(b, ds, a.k), -3);
  oar_value *dk = swapped(b, oar_matmul(b, swapped(b, ds, -2), a.q), -3);
  oar_value *dv = swapped(b, oar_matmul(b, swapped(b, thinned(b, &a, probabilities), -2), g), -3);
  outputs[0] = oar_reshape_like(b, packed(b, dq, dk, dv), op->inputs[1]);
}

static const oar_op_def packed_attention_gradient_op = {
    .type = "packed_attention_gradient",
    .visibility = OAR_VISIBILITY_STORED,
    .summary = "The gradient of packed_attention's qkv, from that of its result.",
    .inputs = {{"gradient", OAR_FLOATING}, PACKED_INPUTS},
    PACKED,
    .kind = OAR_KIND_ATTENTION_GRADIENT,
    .decompose = packed_attention_gradient_decompose,
};

static oar_view per_score(const oar_value *mask, const oar_type *scores) {
  if (!mask) return (oar_view){0};
  oar_view dense = oar_view_dense(&mask->type);
  return oar_view_broadcast(&dense, scores);
}

oar_attention_shape oar_attention_shape_of(const oar_op *op) {
  oar_value *const *inputs = packed_inputs(op);
  oar_type scores = inputs[OAR_ATTENTION_QKV]->type;
  int64_t *own = scores.shape + scores.rank - 4;
  oar_attention_shape s = {oar_product(scores.shape, scores.rank - 4), own[0], own[2], own[3],
                           oar_flag_attribute(op, "is_causal")};
  const oar_attribute *scale = oar_op_attribute(op, "scale");
  double p = oar_float_attribute(op, "dropout_p");
  s.scale = (float)(scale ? scale->f : 1 / sqrt((double)s.head_size));
  s.dropout_scale = (float)(p < 1 ? 1 / (1 - p) : 0);
  own[0] = s.heads;
  own[1] = own[2] = s.length;
  scores.rank--;
  s.mask = per_score(inputs[OAR_ATTENTION_MASK], &scores);
  s.dropout_mask = per_score(inputs[OAR_ATTENTION_DROPOUT_MASK], &scores);
  return s;
}

double oar_attention_flops(const oar_op *op) {
  oar_attention_shape s = oar_attention_shape_of(op);
  double keys = s.is_causal ? (double)(s.length + 1) / 2 : (double)s.length;
  double products = op->def->kind == OAR_KIND_ATTENTION_GRADIENT ? 4 : 2;
  return 2 * products * keys * (double)(s.batch * s.heads * s.length * s.head_size);
}

// ---- What users write ---------------------------------------------------------------------------

// A bool mask as numbers to add, where `hides` is the value that hides a key.
static oar_value *additive(oar_builder *b, oar_value *mask, bool hides, oar_value *like) {
  if (!mask || oar_is_floating(mask->type.dtype)) return mask;
  if (mask->type.dtype != OAR_BOOL) {
    return oar_fail(b,
                    "a mask of %s is ambiguous: make it bool, true where a key is %s, or floating, "
                    "to add it to the scores",
                    oar_dtype_name(mask->type.dtype), hides ? "hidden" : "seen");
  }
  oar_value *if_true = oar_scalar_like(b, like, hides ? -INFINITY : 0);
  return oar_where(b, mask, if_true, oar_scalar_like(b, like, hides ? 0 : -INFINITY));
}

// The mask is that of a dropout op of the same name on the probabilities.
static void draw_dropout(oar_builder *b, attention *a, const char *chance) {
  require_chance(b, a->op, chance);
  double p = oar_float_attribute(a->op, chance);
  if (p == 0) return;
  const oar_op_spec spec = {
      OAR_INPUTS(oar_full_like(b, scores_of(b, a), 1)),
      OAR_ATTRIBUTES(OAR_FLOAT("p", p),
                     OAR_STRING("generator", oar_op_attribute(a->op, "generator")->s))};
  oar_op *dropout = oar_pending_op(b, b->graph->registry->find_built_in("dropout"), &spec);
  if (dropout) dropout->random_stream = a->op->random_stream;
  oar_op_add(b, dropout);
  a->kept = oar_builder_output(b, 1);
  oar_value *is_training = OAR_EMIT(b, "is_training", .input_count = 0);
  a->p = oar_masked(b, is_training, oar_scalar(b, OAR_FLOAT64, p));
}

static oar_value *attend_packed(oar_builder *b, const attention *a, oar_value *qkv) {
  const oar_attribute *scale = oar_op_attribute(a->op, "scale");
  oar_attribute attributes[2] = {*oar_op_attribute(a->op, "is_causal")};
  if (scale) attributes[1] = *scale;
  return OAR_EMIT(b, "packed_attention", OAR_INPUTS(qkv, a->mask, a->kept, a->p),
                  .attributes = attributes, .attribute_count = scale ? 2 : 1);
}

static oar_value *as_one_head(oar_builder *b, oar_value *mask) {
  return mask && mask->type.rank > 2 ? oar_expand_dims(b, mask, -3) : mask;
}

static void sdpa_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  attention a = {op, op->inputs[0], op->inputs[1], op->inputs[2]};
  const oar_type *q = &a.q->type, *k = &a.k->type, *v = &a.v->type;
  if (q->rank < 2 || k->rank < 2 || v->rank < 2 ||
      oar_sizes_differ(q->shape[q->rank - 1], k->shape[k->rank - 1]) ||
      oar_sizes_differ(k->shape[k->rank - 2], v->shape[v->rank - 2])) {
    oar_fail(b, "query %s, key %s and value %s are not [..., L, E], [..., S, E] and [..., S, V]",
             oar_value_shape_phrase(a.q).text, oar_value_shape_phrase(a.k).text,
             oar_value_shape_phrase(a.v).text);
    return;
  }
  a.mask = additive(b, op->inputs[3], false, a.q);
  draw_dropout(b, &a, "dropout_p");
  if (!oar_same_shape(q, k) || !oar_same_shape(q, v) || q->rank + 2 > OAR_MAX_RANK) {
    outputs[0] = attend(b, &a);
    return;
  }
  require_per_score(b, a.mask, scores_of(b, &a));
  a.mask = as_one_head(b, a.mask);
  a.kept = as_one_head(b, a.kept);
  oar_value *qkv =
      OAR_EMIT(b, "stack", OAR_INPUTS(a.q, a.k, a.v), OAR_ATTRIBUTES(OAR_INT("axis", -2)));
  outputs[0] = oar_reshape_like(b, attend_packed(b, &a, oar_expand_dims(b, qkv, -2)), a.q);
}

static const oar_op_def scaled_dot_product_attention_op = {
    .type = "scaled_dot_product_attention",
    .summary =
        "dropout(softmax(query @ key^T * scale + attn_mask)) @ value, on the last two axes. A bool "
        "attn_mask is true where a query may see a key. A query that sees none gives zeros.",
    .inputs = {{"query", OAR_FLOATING},
               {"key", OAR_FLOATING},
               {"value", OAR_FLOATING},
               {"attn_mask", OAR_ANY, OAR_PORT_OPTIONAL}},
    .outputs = {{"result"}},
    .attributes = {DROPOUT("dropout_p"), IS_CAUSAL, SCALE, GENERATOR},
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
  const oar_initializer xavier = {sizeof xavier, OAR_INIT_XAVIER_UNIFORM};
  const oar_initializer uniform = {sizeof uniform, OAR_INIT_FAN_IN_UNIFORM};
  const oar_initializer zeros = {sizeof zeros, OAR_INIT_CONSTANT};
  bool biased = oar_flag_attribute(op, "bias");
  oar_layer_parameter(b, op, IN_WEIGHT, &(oar_type){x->dtype, 2, {triple, width}}, &xavier);
  if (biased) oar_layer_parameter(b, op, IN_BIAS, &(oar_type){x->dtype, 1, {triple}}, &zeros);
  oar_layer_parameter_named(b, op, OUT_WEIGHT, "out_proj.weight",
                            &(oar_type){x->dtype, 2, {width, width}}, &uniform);
  if (!biased) return;
  oar_layer_parameter_named(b, op, OUT_BIAS, "out_proj.bias", &(oar_type){x->dtype, 1, {width}},
                            &zeros);
}

static oar_value *project(oar_builder *b, oar_value *x, oar_value *weight, oar_value *bias) {
  return OAR_EMIT(b, "linear", OAR_INPUTS(x, weight, bias),
                  OAR_ATTRIBUTES(OAR_FLAG("bias", false)));
}

// [..., time, 3 * features] as [..., time, 3, heads, features / heads].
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

static oar_value *joint_mask(oar_builder *b, const oar_op *op) {
  oar_value *x = op->inputs[X];
  oar_value *mask = additive(b, op->inputs[ATTN_MASK], true, x);
  oar_value *padding = additive(b, op->inputs[KEY_PADDING_MASK], true, x);
  // With any other rank, the samples' axis could be taken for the heads'.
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
  const oar_type wanted = {0, 2, {oar_size_multiply(&b->graph->sizes, width, parts), width}};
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
  attention a = {op, .mask = joint_mask(b, op)};
  a.q = a.k = part_of(b, qkv, 0);  // Only its shape is read.
  draw_dropout(b, &a, "dropout");
  oar_value *joined = oar_reshape_like(b, attend_packed(b, &a, qkv), x[X]);
  outputs[0] = project(b, joined, x[OUT_WEIGHT], x[OUT_BIAS]);
}

static const oar_op_def self_attention_op = {
    .type = "self_attention",
    .summary =
        "Multi-head attention of x, [..., time, features], to itself. It creates "
        "NAME.in_proj_weight, NAME.in_proj_bias, NAME.out_proj.weight and NAME.out_proj.bias, "
        "unless "
        "they are passed in. attn_mask, [time, time] or [..., heads, time, time], and "
        "key_padding_mask, [..., time], are added to the scores or, if bool, hide keys where true.",
    .inputs = {{"x", OAR_FLOATING},
               {"attn_mask", OAR_ANY, OAR_PORT_OPTIONAL},
               {"key_padding_mask", OAR_ANY, OAR_PORT_OPTIONAL},
               {"in_proj_weight", OAR_FLOATING, OAR_PORT_OPTIONAL},
               {"in_proj_bias", OAR_FLOATING, OAR_PORT_OPTIONAL},
               {"out_proj_weight", OAR_FLOATING, OAR_PORT_OPTIONAL},
               {"out_proj_bias", OAR_FLOATING, OAR_PORT_OPTIONAL}},
    .outputs = {{"result"}},
    .attributes = {{OAR_INT("num_heads", 0), OAR_REQUIRED, "The number of heads."},
                   IS_CAUSAL,
                   DROPOUT("dropout"),
                   {OAR_FLAG("bias", true), .summary = "Whether to create biases."},
                   GENERATOR},
    .add_parameters = self_attention_add_parameters,
    .decompose = self_attention_decompose,
    .widens = true,
};

OAR_FAMILY(oar_attention_ops, &scaled_dot_product_attention_op, &self_attention_op,
           &packed_attention_op, &packed_attention_gradient_op);
