// Lowering folds the ops that compute attention's masks into the kernel, as a producer is fused
// into its consumer. A mask is then never stored in the shape of the scores.
//
// This happens after partitioning, which has already given each replica and micro-batch its own run
// of the random stream.
#include "ops/primitive/attention_lowering.h"

#include <math.h>

#include "framework/ir/emit.h"
#include "ops/primitive/attention_kernel.h"
#include "ops/primitive/causal_mask.h"
#include "ops/primitive/map.h"
#include "ops/primitive/schema.h"
#include "ops/primitive/shorthands.h"

// The kernel op, as it is put together.
typedef struct {
  oar_type scores;
  oar_value *inputs[OAR_ATTENTION_INPUT_COUNT];
  bool is_causal;
  int64_t true_hides[OAR_ATTENTION_MASK_COUNT];
  int64_t threshold;
  oar_view words;
} kernel_op;

// Returns the value of a constant scalar, or NaN for any other tensor.
static double constant_scalar(const oar_value *x) {
  const void *data = x->type.rank ? NULL : oar_known_data(x);
  return data ? oar_load_float(x->type.dtype, data, 0) : NAN;
}

// ---- Masks that are added to the scores ---------------------------------------------------------

// Undoes a broadcast, which the kernel does by itself.
static oar_value *unbroadcast(oar_builder *b, oar_value *x) {
  if (x->op->def->kind == OAR_KIND_BROADCAST) return unbroadcast(b, x->op->inputs[0]);
  if (x->op->def->kind != OAR_KIND_CAST) return x;
  oar_value *small = unbroadcast(b, x->op->inputs[0]);
  return small == x->op->inputs[0] ? x : oar_cast_like(b, small, x);
}

// Sets one of the op's masks. If `term` picks 0 or -inf by a condition, the condition is enough.
static void set_mask(oar_builder *b, kernel_op *op, int index, oar_value *term) {
  term = unbroadcast(b, term);
  if (term && oar_is_map(term->op, OAR_MAP_where)) {
    double if_true = constant_scalar(term->op->inputs[1]);
    double if_false = constant_scalar(term->op->inputs[2]);
    op->true_hides[index] = if_true == -INFINITY && if_false == 0;
    bool true_shows = if_true == 0 && if_false == -INFINITY;
    if (op->true_hides[index] || true_shows) term = unbroadcast(b, term->op->inputs[0]);
  }
  op->inputs[OAR_ATTENTION_MASK + index] = term;
}

// Whether `x` is a sum that is larger than either of its terms, as that of a [queries, keys] mask
// and a [batch, 1, 1, keys] one is.
static bool is_outer_sum(const oar_value *x) {
  if (!oar_is_map(x->op, OAR_MAP_add)) return false;
  int64_t count = oar_element_count(&x->type);
  return oar_element_count(&x->op->inputs[0]->type) < count &&
         oar_element_count(&x->op->inputs[1]->type) < count;
}

// Returns whether the kernel can do without a term, because that is all zeros or a causal mask.
// Beside another term, a finite one may leave a query that the other hides with later keys only.
static bool fold_causality(kernel_op *op, const oar_value *term, bool is_alone) {
  double later_keys;
  if (!oar_is_triangular_mask(term, &op->scores, &later_keys)) return false;
  bool hides = is_alone ? later_keys <= OAR_HIDING_TERM : later_keys == -INFINITY;
  op->is_causal |= hides;
  return hides || later_keys == 0;
}

static void fold_mask(oar_builder *b, kernel_op *op, oar_value *mask) {
  if (fold_causality(op, mask, true)) return;
  if (!is_outer_sum(mask)) {
    set_mask(b, op, 0, mask);
    return;
  }
  for (int i = 0, count = 0; i < OAR_ATTENTION_MASK_COUNT; i++) {
    oar_value *term = mask->op->inputs[i];
    if (!fold_causality(op, term, false)) set_mask(b, op, count++, term);
  }
}

// ---- Dropout's mask -----------------------------------------------------------------------------

// A mask is cast(greater_equal(shift_right_logical(random_bits, 8), threshold)), perhaps with views
// between those ops. These are its stages, from the last to the first.
typedef enum { CAST, COMPARISON, SHIFT, RANDOM_BITS } mask_stage;

// Whether `x` comes from the elementwise op of this stage.
static bool is_stage(const oar_value *x, mask_stage stage) {
  if (stage == CAST) return x->op->def->kind == OAR_KIND_CAST;
  if (!oar_is_map(x->op, stage == SHIFT ? OAR_MAP_shift_right_logical : OAR_MAP_greater_equal))
    return false;
  double operand = constant_scalar(x->op->inputs[1]);
  return stage == SHIFT ? operand == 8 : operand >= 0 && operand <= 0x1p24;
}

// Follows a mask back to its `random_bits` op, and returns that. Sets the threshold, and sets the
// words to a view of the stream in the shape of `x`. Returns NULL for a mask of another origin.
static const oar_op *trace_draw(const oar_value *x, mask_stage stage, kernel_op *op) {
  const oar_op *producer = x->op;
  if (producer->def->is_view) {
    const oar_op *bits = trace_draw(producer->inputs[0], stage, op);
    return bits && oar_view_through(producer, &op->words) ? bits : NULL;
  }
  if (stage == RANDOM_BITS) {
    if (producer->def->kind != OAR_KIND_RANDOM_BITS) return NULL;
    op->words = oar_view_dense(&x->type);
    op->words.offset = oar_int_attribute(producer, "start");
    return producer;
  }
  if (!is_stage(x, stage)) return NULL;
  if (stage == COMPARISON) op->threshold = (int64_t)constant_scalar(producer->inputs[1]);
  return trace_draw(producer->inputs[0], stage + 1, op);
}

static bool kernels_can_draw(const oar_view *words) {
  for (int axis = 0; axis < words->rank; axis++) {
    if (words->strides[axis] < 0) return false;
  }
  return words->shape[words->rank - 1] == 1 || words->strides[words->rank - 1] == 1;
}

static void fold_dropout(oar_builder *b, kernel_op *op, oar_value *kept) {
  const oar_op *bits = trace_draw(kept, CAST, op);
  if (bits) op->words = oar_view_broadcast(&op->words, &op->scores);
  if (!bits || !kernels_can_draw(&op->words)) {
    op->inputs[OAR_ATTENTION_KEPT] = kept;
    return;
  }
  op->inputs[OAR_ATTENTION_RANDOM_KEY] = bits->inputs[0];
  op->inputs[OAR_ATTENTION_RANDOM_STREAM] = bits->inputs[1];
  // In a loop over micro-batches, each iteration starts further along the stream.
  const oar_attribute *step = oar_op_attribute(bits, "step");
  if (!step) return;
  op->inputs[OAR_ATTENTION_RANDOM_OFFSET] = oar_mul(b, bits->inputs[2], oar_int64(b, step->i));
}

// ---- The op -------------------------------------------------------------------------------------

// The shape of the scores, with the leading axes of the result and at least one head.
static oar_type scores_type(oar_builder *b, const oar_attention_operands *a) {
  oar_type type = oar_attention_result_type(b, a);
  if (type.rank == 2) type = (oar_type){.rank = 3, .shape = {1, type.shape[0]}};
  if (type.rank) type.shape[type.rank - 1] = a->k->type.shape[a->k->type.rank - 2];
  return type;
}

static int64_t group_size(const oar_attention_operands *a) {
  if (!oar_groups_heads(a->op)) return 1;
  const oar_type *q = &a->q->type, *k = &a->k->type;
  return q->shape[q->rank - 3] / k->shape[k->rank - 3];
}

// Returns the half tensor that `x` widens, or NULL.
static oar_value *before_widening(const oar_value *x) {
  oar_value *source = x->op->def->kind == OAR_KIND_CAST ? x->op->inputs[0] : NULL;
  return source && oar_is_half(source->type.dtype) ? source : NULL;
}

// Few queries read each key once, so widening a whole cache first would triple the traffic.
static void fold_widening(const oar_attention_operands *a, kernel_op *op) {
  const oar_size *end = op->scores.shape + op->scores.rank;
  if (!oar_has_few_queries(end[-2], end[-1]) || oar_op_attribute(a->op, "precision")) return;
  oar_value *k = before_widening(a->k), *v = before_widening(a->v);
  if (!k || !v || k->type.dtype != v->type.dtype) return;
  op->inputs[OAR_ATTENTION_K] = k;
  op->inputs[OAR_ATTENTION_V] = v;
}

oar_value *oar_lower_attention(oar_builder *b, const oar_attention_operands *a, oar_value *gradient,
                               bool packed) {
  kernel_op op = {.scores = scores_type(b, a),
                  .inputs = {a->q, a->k, a->v, gradient},
                  .is_causal = oar_flag_attribute(a->op, "is_causal")};
  if (!oar_builder_ok(b)) return NULL;
  for (size_t i = 0; oar_is_attention_matrix(i); i++) {
    op.inputs[i] = oar_attention_rounded(b, a, op.inputs[i]);
  }
  fold_widening(a, &op);
  if (a->mask) fold_mask(b, &op, a->mask);
  bool drops = a->dropout_mask && oar_float_attribute(a->op, "dropout_p") > 0;
  if (drops) fold_dropout(b, &op, a->dropout_mask);

  size_t rank = (size_t)op.scores.rank;
  oar_attribute attributes[OAR_MAX_ATTRIBUTES];
  size_t count = oar_copy_attributes(a->op, OAR_ATTENTION_ATTRIBUTE_COUNT, attributes);
  attributes[0] = (oar_attribute)OAR_FLAG("is_causal", op.is_causal);  // It is the first of those.
  attributes[count++] = (oar_attribute)OAR_INTS("scores_shape", op.scores.shape, rank);
  attributes[count++] = (oar_attribute)OAR_INT("group_size", group_size(a));
  attributes[count++] =
      (oar_attribute)OAR_INTS("true_hides", op.true_hides, OAR_ATTENTION_MASK_COUNT);
  attributes[count++] = (oar_attribute)OAR_FLAG("packed", packed && gradient);
  if (op.inputs[OAR_ATTENTION_RANDOM_KEY]) {
    attributes[count++] = (oar_attribute)OAR_INT("threshold", op.threshold);
    attributes[count++] = (oar_attribute)OAR_INT("first_word", op.words.offset);
    attributes[count++] = (oar_attribute)OAR_INTS("word_strides", op.words.strides, rank);
  }
  return OAR_EMIT(b, gradient ? "attention_gradient_kernel" : "attention_kernel",
                  .inputs = op.inputs, .input_count = OAR_ATTENTION_INPUT_COUNT,
                  .attributes = attributes, .attribute_count = count);
}
