// Defines the lowered attention ops, and describes them to devices. attention_lowering.c builds
// them, from ops whose shapes are static and have been checked.
#include "ops/primitive/attention_kernel.h"

#include <math.h>

#include "framework/ir/emit.h"
#include "ops/primitive/schema.h"
#include "ops/primitive/shorthands.h"
#include "ops/primitive/unfused_attention.h"

static bool is_gradient(const oar_op *op) { return op->def->kind == OAR_KIND_ATTENTION_GRADIENT; }

// The size of an axis that is counted from the end. It is 1 if the tensor lacks that axis.
static int64_t size_at(const oar_type *type, int axis) {
  return type->rank + axis < 0 ? 1 : type->shape[type->rank + axis];
}

// ---- Shapes -------------------------------------------------------------------------------------

static void read_dropout(const oar_op *op, oar_attention_shape *shape) {
  double p = oar_float_attribute(op, "dropout_p");
  shape->dropout_scale = (float)(p < 1 ? 1 / (1 - p) : 0);
  if (!op->inputs[OAR_ATTENTION_RANDOM_KEY]) return;
  shape->threshold = (uint32_t)oar_int_attribute(op, "threshold");
  shape->words = oar_view_dense(&shape->scores);
  shape->words.offset = oar_int_attribute(op, "first_word");
  const int64_t *strides = oar_op_attribute(op, "word_strides")->ints;
  for (int axis = 0; axis < shape->words.rank; axis++) shape->words.strides[axis] = strides[axis];
}

static bool packs_gradients(const oar_op *op) {
  return is_gradient(op) && oar_flag_attribute(op, "packed");
}

// Each part has its own queries, so the parts share dQ unless that lies among the other results.
static void read_parts(const oar_op *op, oar_attention_shape *shape) {
  shape->parts = oar_int_attribute(op, "parts");
  if (shape->parts == 1) return;
  int64_t *strides = shape->part_strides;
  int64_t key_rows = shape->heads / shape->group_size * shape->keys;
  strides[OAR_ATTENTION_K] = key_rows * shape->key_size;
  strides[OAR_ATTENTION_V] = key_rows * shape->value_size;
  for (int i = 0; packs_gradients(op) && i < OAR_ATTENTION_RESULT_COUNT; i++) {
    strides[i] = OAR_QKV_COUNT * key_rows * shape->key_size;
  }
}

oar_attention_shape oar_attention_shape_of(const oar_op *op) {
  const oar_type *k = &op->inputs[OAR_ATTENTION_K]->type, *v = &op->inputs[OAR_ATTENTION_V]->type;
  const oar_attribute *scores = oar_op_attribute(op, "scores_shape");
  const oar_attribute *scale = oar_op_attribute(op, "scale");
  const oar_attribute *precision = oar_op_attribute(op, "precision");
  int rank = (int)scores->count;
  oar_attention_shape shape = {
      .scores = {.dtype = OAR_FLOAT32, .rank = rank},
      .heads = oar_product(scores->ints, rank - 2),
      .group_size = oar_int_attribute(op, "group_size"),
      .queries = scores->ints[rank - 2],
      .keys = scores->ints[rank - 1],
      .key_size = size_at(k, -1),
      .value_size = size_at(v, -1),
      .is_causal = oar_flag_attribute(op, "is_causal"),
      .scale = (float)(scale ? scale->f : 1 / sqrt((double)size_at(k, -1))),
      .precision = precision ? oar_dtype_named(precision->s) : OAR_ANY_DTYPE,
  };
  for (int axis = 0; axis < rank; axis++) shape.scores.shape[axis] = scores->ints[axis];
  for (int i = 0; i < OAR_ATTENTION_MASK_COUNT; i++) {
    bool true_hides = oar_op_attribute(op, "true_hides")->ints[i];
    shape.if_true[i] = true_hides ? -INFINITY : 0;
    shape.if_false[i] = true_hides ? 0 : -INFINITY;
  }
  read_dropout(op, &shape);
  read_parts(op, &shape);
  return shape;
}

// The type of an input or of its gradient, with the leading axes of the scores.
static oar_type broadcast_type(const oar_attention_shape *shape, oar_attention_input input) {
  oar_type type = shape->scores;
  if (!oar_is_attention_matrix(input)) return type;
  oar_size *end = type.shape + type.rank;
  if (input == OAR_ATTENTION_K || input == OAR_ATTENTION_V) {
    end[-3] /= shape->group_size;
    end[-2] = shape->keys;
  }
  bool has_key_features = input == OAR_ATTENTION_Q || input == OAR_ATTENTION_K;
  end[-1] = has_key_features ? shape->key_size : shape->value_size;
  return type;
}

// ---- Views --------------------------------------------------------------------------------------

bool oar_attention_can_read(const oar_view *matrix) {
  const int64_t *shape = matrix->shape + matrix->rank, *strides = matrix->strides + matrix->rank;
  return (shape[-1] == 1 || strides[-1] == 1) && (shape[-2] == 1 || strides[-2] >= shape[-1]);
}

oar_view oar_attention_input_view(const oar_attention_shape *shape, oar_attention_input input,
                                  const oar_view *view) {
  if (input >= OAR_ATTENTION_RANDOM_KEY) return *view;
  const oar_type type = broadcast_type(shape, input);
  return oar_view_broadcast(view, &type);
}

// Exchanges the axes of the heads and of time.
static void swap_heads_and_time(int64_t *axes, int rank) {
  int64_t heads = axes[rank - 3];
  axes[rank - 3] = axes[rank - 2];
  axes[rank - 2] = heads;
}

// The type of one part of a result as it is stored, [..., time, heads, features].
static oar_type result_type(const oar_op *op, size_t result) {
  const oar_attention_shape shape = oar_attention_shape_of(op);
  oar_type type = broadcast_type(
      &shape, is_gradient(op) ? (oar_attention_input)result : OAR_ATTENTION_RESULT_GRADIENT);
  swap_heads_and_time(type.shape, type.rank);
  return type;
}

oar_view oar_attention_result_view(const oar_op *op, size_t result, size_t *output) {
  const oar_type type = result_type(op, result);
  oar_view view = oar_view_dense(&type);
  *output = packs_gradients(op) ? 0 : result;
  if (packs_gradients(op)) {
    int time = view.rank - 3;
    view.offset = (int64_t)result * view.strides[time];
    for (int axis = 0; axis <= time; axis++) view.strides[axis] *= OAR_QKV_COUNT;
  }
  swap_heads_and_time(view.shape, view.rank);
  swap_heads_and_time(view.strides, view.rank);
  return view;
}

// ---- The ops ------------------------------------------------------------------------------------

static size_t count_gradients(oar_builder *b, const oar_op *op) {
  (void)b;
  return packs_gradients(op) ? 1 : OAR_QKV_COUNT;
}

static void kernel_infer(oar_builder *b, oar_op *op) {
  (void)b;
  const oar_attention_shape shape = oar_attention_shape_of(op);
  for (size_t i = 0; i < op->output_count; i++) {
    op->outputs[i]->type = result_type(op, i);
    if (shape.part_strides[i]) op->outputs[i]->type.shape[0] *= shape.parts;
  }
  if (!packs_gradients(op)) return;
  oar_type *packed = &op->outputs[0]->type;  // Becomes [..., time, 3, heads, features].
  oar_size *end = packed->shape + ++packed->rank;
  end[-1] = end[-2];
  end[-2] = end[-3];
  end[-3] = OAR_QKV_COUNT;
}

// Keys that a causal mask hides do not count, nor does work that the gradient recomputes.
static double kernel_flops(const oar_op *op) {
  const oar_attention_shape shape = oar_attention_shape_of(op);
  double scores = (double)shape.queries * (double)shape.keys;
  if (shape.is_causal) {
    double diagonal = (double)oar_min(shape.queries, shape.keys);
    scores = (double)shape.queries * diagonal - diagonal * (diagonal - 1) / 2;
  }
  double passes = is_gradient(op) ? 2 : 1;
  return 2 * passes * scores * (double)(shape.heads * (shape.key_size + shape.value_size));
}

// clang-format off
#define KERNEL_OP                                                                                  \
  .visibility = OAR_VISIBILITY_TRANSIENT,                                                          \
  .inputs = {{"query", OAR_FLOATING}, {"key", OAR_FLOATING}, {"value", OAR_FLOATING},              \
             {"gradient", OAR_FLOATING, OAR_PORT_OPTIONAL},                                        \
             {"mask", OAR_FLOATING | OAR_BOOLEAN, OAR_PORT_OPTIONAL},                              \
             {"second_mask", OAR_FLOATING | OAR_BOOLEAN, OAR_PORT_OPTIONAL},                       \
             {"kept", 1 << OAR_UINT8, OAR_PORT_OPTIONAL},                                          \
             {"random_key", OAR_SIZES, OAR_PORT_OPTIONAL},                                         \
             {"random_stream", OAR_SIZES, OAR_PORT_OPTIONAL},                                      \
             {"random_offset", OAR_SIZES, OAR_PORT_OPTIONAL}},                                     \
  .attributes = {OAR_ATTENTION_ATTRIBUTES,                                                         \
                 {OAR_LIST_ATTRIBUTE("scores_shape"), OAR_REQUIRED}, {OAR_INT("group_size", 1)},   \
                 {OAR_LIST_ATTRIBUTE("true_hides"), OAR_REQUIRED}, {OAR_FLAG("packed", false)},    \
                 {OAR_INT("threshold", 0)}, {OAR_INT("first_word", 0)},                            \
                 {OAR_LIST_ATTRIBUTE("word_strides"), OAR_OPTIONAL}, {OAR_INT("parts", 1)}},                            \
  .infer = kernel_infer, .flops = kernel_flops
// clang-format on

static const oar_op_def attention_kernel_op = {
    .type = "attention_kernel",
    .kind = OAR_KIND_ATTENTION,
    .outputs = {{"result"}},
    KERNEL_OP,
};

static const oar_op_def attention_gradient_kernel_op = {
    .type = "attention_gradient_kernel",
    .kind = OAR_KIND_ATTENTION_GRADIENT,
    .outputs = {{"gradients", .use = OAR_PORT_VARIADIC}},
    .count_outputs = count_gradients,
    KERNEL_OP,
};

// ---- Parts --------------------------------------------------------------------------------------

// A part stores its own dK and dV, so it needs many queries to repay that. An odd number of tasks
// would leave a thread idle for a whole task, which is worth more to avoid.
static int64_t choose_parts(const oar_attention_shape *shape, int max_parts) {
  enum { ENOUGH_TASKS = 4, ENOUGH_ODD_TASKS = 8, FEWEST_QUERIES = 512, FEWEST_IF_ODD = 128 };
  int64_t parts = 1;
  for (; 2 * parts <= max_parts; parts *= 2) {
    int64_t tasks = shape->heads / shape->group_size * parts;
    int64_t queries = shape->group_size * shape->queries / (2 * parts);
    bool gains = tasks % 2 ? tasks < ENOUGH_ODD_TASKS && queries >= FEWEST_IF_ODD
                           : tasks < ENOUGH_TASKS && queries >= FEWEST_QUERIES;
    if (!gains) break;
  }
  return parts;
}

bool oar_divide_attention_gradient(oar_builder *b, const oar_op *op, int max_parts,
                                   oar_value **outputs) {
  if (op->def != &attention_gradient_kernel_op) return false;
  const oar_attention_shape shape = oar_attention_shape_of(op);
  int64_t parts = choose_parts(&shape, max_parts);
  if (shape.parts > 1 || parts == 1) return false;

  oar_attribute attributes[OAR_MAX_ATTRIBUTES];
  size_t count = oar_copy_attributes(op, oar_attribute_count(op->def) - 1, attributes);
  attributes[count++] = (oar_attribute)OAR_INT("parts", parts);
  OAR_EMIT(b, op->def->type, .inputs = op->inputs, .input_count = op->input_count,
           .attributes = attributes, .attribute_count = count);
  oar_value *divided[OAR_ATTENTION_RESULT_COUNT];
  for (size_t i = 0; i < op->output_count; i++) divided[i] = oar_builder_output(b, i);
  for (size_t i = 0; i < op->output_count && oar_builder_ok(b); i++) {
    int64_t size = op->outputs[i]->type.shape[0];
    outputs[i] = oar_slice_range(b, divided[i], 0, 0, size);
    for (int64_t start = size; start < divided[i]->type.shape[0]; start += size) {
      outputs[i] = oar_add(b, outputs[i], oar_slice_range(b, divided[i], 0, start, start + size));
    }
  }
  return true;
}

OAR_FAMILY(oar_attention_kernel_ops, &attention_kernel_op, &attention_gradient_kernel_op);
