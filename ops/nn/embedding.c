// Ops that turn ids into vectors: the embedding lookup, and one-hot encoding.
#include <inttypes.h>

#include "framework/ir/builder.h"
#include "framework/ir/emit.h"
#include "framework/ir/parameter.h"
#include "ops/primitive/schema.h"
#include "ops/primitive/shape_inference.h"
#include "ops/primitive/shorthands.h"

enum { IDS, WEIGHT };

static bool is_row(int64_t index, int64_t rows) { return index >= -rows && index < rows; }

static void embedding_add_parameters(oar_builder *b, oar_op *op) {
  if (op->inputs[WEIGHT]) return;
  const oar_attribute *rows = oar_op_attribute(op, "num_embeddings");
  const oar_attribute *width = oar_op_attribute(op, "embedding_dim");
  if (!rows || !width) {
    oar_fail(b, "set attributes \"num_embeddings\" and \"embedding_dim\", or pass a weight");
  } else if (rows->i < 0 || width->i < 0) {
    oar_fail(b, "%s is negative", rows->i < 0 ? rows->name : width->name);
  } else {
    const oar_initializer normal = {.size = sizeof normal, .type = OAR_INIT_NORMAL, .std = 1};
    oar_layer_parameter(b, op, WEIGHT,
                        &(oar_type){.dtype = OAR_FLOAT32, .rank = 2, .shape = {rows->i, width->i}},
                        &normal);
    const oar_attribute *padding = oar_op_attribute(op, "padding_idx");
    bool is_new = op->created_inputs >> WEIGHT & 1;
    if (padding && is_new && is_row(padding->i, rows->i)) {
      oar_zero_initialize_row(b, op->inputs[WEIGHT], padding->i);
    }
  }
}

static void check_table(oar_builder *b, const oar_op *op) {
  const oar_value *weight = op->inputs[WEIGHT];
  if (weight->type.rank != 2) {
    oar_fail(b, "the weight must be [num_embeddings, embedding_dim], not %s",
             oar_value_shape_phrase(weight).text);
  }
  for (int axis = 0; axis < 2 && oar_builder_ok(b); axis++) {
    const oar_attribute *size = &op->attributes[axis];  // num_embeddings, then embedding_dim.
    if (!size->name) continue;
    if (!oar_sizes_differ(oar_saturated_size(size->i), weight->type.shape[axis])) continue;
    oar_fail(b, "%s does not match the weight, of shape %s", size->name,
             oar_value_shape_phrase(weight).text);
  }
  const oar_attribute *padding = oar_op_attribute(op, "padding_idx");
  oar_size rows = weight->type.shape[0];
  if (padding && !oar_is_symbol(rows) && !is_row(padding->i, rows)) {
    oar_fail(b, "padding_idx %" PRId64 " is outside a table of %" PRId64 " rows", padding->i, rows);
  }
}

static void embedding_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  check_table(b, op);
  oar_value *rows = oar_size_along(b, op->inputs[WEIGHT], 0);
  oar_value *ids = oar_checked_indices(b, op->inputs[IDS], NULL, rows, "id");
  outputs[0] = OAR_EMIT(b, "gather", OAR_INPUTS(op->inputs[WEIGHT], ids));
  const oar_attribute *padding = oar_op_attribute(op, "padding_idx");
  if (!padding) return;
  oar_value *padding_id = oar_int64(b, padding->i);
  if (padding->i < 0) padding_id = oar_add(b, padding_id, rows);
  oar_value *padded = oar_flag_attribute(op, "zero_padding") ? oar_scalar_like(b, outputs[0], 0)
                                                             : oar_stop_gradient(b, outputs[0]);
  oar_value *is_padding = oar_expand_dims(b, oar_equal(b, ids, padding_id), -1);
  outputs[0] = oar_where(b, is_padding, padded, outputs[0]);
}

// At version 1, the padding id gave zeros whatever its row held, and that row was left random. Such
// an op keeps its results through zero_padding.
static size_t embedding_upgrade(const oar_op_def *def, int version, const oar_value *ids,
                                oar_attribute *attributes, size_t count, size_t capacity) {
  (void)def, (void)version, (void)ids, (void)capacity;
  if (!oar_has_attribute(attributes, count, "padding_idx")) return count;
  if (oar_has_attribute(attributes, count, "zero_padding")) return count;
  attributes[count] = (oar_attribute)OAR_FLAG("zero_padding", true);
  return count + 1;
}

static const oar_op_def embedding_op = {
    .type = "embedding",
    .summary =
        "Looks up the weight's row for each id. It creates NAME.weight, filled with standard "
        "normal float32 numbers, unless that is passed in. An id that is out of range fails the "
        "step.",
    .version = 2,
    .upgrade = embedding_upgrade,
    .inputs = {{"ids", OAR_INTEGER}, {"weight", OAR_FLOATING, OAR_PORT_OPTIONAL}},
    .outputs = {{"result"}},
    .attributes = {{OAR_INT("num_embeddings", 0), OAR_OPTIONAL, "The number of rows."},
                   {OAR_INT("embedding_dim", 0), OAR_OPTIONAL, "The length of each row."},
                   {OAR_INT("padding_idx", 0), OAR_OPTIONAL,
                    "An id whose row gets no gradient. In a weight that the layer creates, that "
                    "row starts as zeros."},
                   {OAR_FLAG("zero_padding", false),
                    .summary = "Whether padding_idx gives zeros whatever its row holds, as in "
                               "PaddlePaddle."},
                   {OAR_FLAG("sparse", false),
                    .summary = "Whether optimizers are lazy for the weight: the rows that a step "
                               "does not read keep their values and moments, as under PyTorch's "
                               "SparseAdam."}},
    .add_parameters = embedding_add_parameters,
    .decompose = embedding_decompose,
};

static void one_hot_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  oar_size_list size = oar_read_sizes(b, op, "num_classes");
  if (op->inputs[1] && op->inputs[1]->type.rank) oar_fail(b, "num_classes must be a scalar");
  if (!oar_is_symbol(size.items[0]) && size.items[0] < 0) oar_fail(b, "num_classes is negative");
  oar_value *count = op->inputs[1] ? op->inputs[1] : oar_int64(b, size.items[0]);
  oar_value *ids = oar_checked_indices(b, op->inputs[IDS], NULL, count, "id");
  oar_value *classes = OAR_EMIT(b, "arange", OAR_INPUTS(count));
  outputs[0] = OAR_EMIT(b, "cast", OAR_INPUTS(oar_equal(b, classes, oar_expand_dims(b, ids, -1))),
                        .attributes = oar_op_attribute(op, "dtype"), .attribute_count = 1);
}

static const oar_op_def one_hot_op = {
    .type = "one_hot",
    .summary =
        "The one-hot encoding of the ids: a new last axis that holds 1 at each id, and 0 "
        "elsewhere. An id that is out of range fails the step.",
    .inputs = {{"ids", OAR_INTEGER}, {"num_classes", OAR_SIZES, OAR_PORT_ATTRIBUTE}},
    .outputs = {{"result"}},
    .attributes = {{OAR_INT("num_classes", 0), OAR_REQUIRED, "The size of the new axis."},
                   {OAR_STRING("dtype", "int64"), .summary = "The result's type.",
                    .choices = oar_dtype_choices}},
    .decompose = one_hot_decompose,
    .no_gradient = "it takes integers",
};

OAR_FAMILY(oar_embedding_ops, &embedding_op, &one_hot_op);
