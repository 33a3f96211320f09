// The model reader's error locations, lookups and conversion of tensors.
#include "framework/model_file/reader.h"

#include <inttypes.h>
#include <string.h>

// The most elements that one number may fill, because a tiny file could otherwise ask for any
// amount of memory. writer.c keeps within this.
#define MAX_FILLED_ELEMENTS ((int64_t)1 << 28)

void oar_model_reader_set_location(oar_model_reader *reader, const void *message, const char *type,
                                   const char *name) {
  oar_source_info *location = &reader->b->program->location;
  location->type = type;
  location->name = name;
  location->line = oar_document_line(&reader->document, message);
  reader->b->scope.source_info = location;
}

bool oar_model_reader_ok(oar_model_reader *reader) {
  if (reader->scratch->failed) reader->document.arena.failed = true;
  if (reader->document.arena.failed) oar_fail_with(reader->b, oar_out_of_memory());
  return oar_builder_ok(reader->b);
}

// ---- Lookups ----

const Oarlock__Function *oar_model_reader_function(const oar_model_reader *reader,
                                                   const char *name) {
  return name ? oar_hash_table_get(&reader->functions, name) : NULL;
}

const oar_op_def *oar_model_reader_op_def(const oar_model_reader *reader, const Oarlock__Op *op) {
  return op->type ? reader->b->graph->registry->find(op->type) : NULL;
}

const Oarlock__Function *oar_model_reader_block(const oar_model_reader *reader,
                                                const Oarlock__Op *op, const char *attribute,
                                                const char *value) {
  if (!attribute || !value) return NULL;
  const oar_op_def *def = oar_model_reader_op_def(reader, op);
  int index = def ? oar_attribute_index(def, attribute) : -1;
  if (index < 0 || def->attributes[index].value.type != OAR_ATTRIBUTE_BLOCK) return NULL;
  return oar_model_reader_function(reader, value);
}

oar_value *oar_model_reader_value(oar_model_reader *reader, const char *name) {
  oar_value *value = NULL;
  oar_error *error = oar_graph_find(reader->b->graph, name, &value);
  // Only the message is kept, because here the mistake is in the program and not in an argument.
  if (error) oar_fail(reader->b, "%s", oar_error_message(error));
  oar_error_free(error);
  return value;
}

const char *oar_first_output(const Oarlock__Op *op) {
  for (size_t i = 0; i < op->n_output; i++) {
    if (*op->output[i]) return op->output[i];
  }
  return NULL;
}

const Oarlock__Attribute *oar_attribute_named(Oarlock__Attribute *const *list, size_t count,
                                              const char *name) {
  for (size_t i = 0; i < count; i++) {
    if (list[i]->name && strcmp(list[i]->name, name) == 0) return list[i];
  }
  return NULL;
}

// ---- Tensors ----

// Stores the message's number `from` as element `to` of `data`, or fails if it does not fit.
static bool store_element(oar_builder *b, const Oarlock__Tensor *message, int64_t from,
                          oar_dtype dtype, void *data, int64_t to) {
  bool is_int = message->n_ints > 0;
  double number = is_int ? (double)message->ints[from] : message->floats[from];
  // Any int fits int64, although the largest ones round to a double that does not.
  bool fits = (is_int && dtype == OAR_INT64) || oar_dtype_holds(dtype, number);
  if (!fits) {
    return oar_fail(b, "%s cannot hold %s", oar_dtype_name(dtype), oar_number(number).text);
  }
  if (is_int) {
    oar_store_int(dtype, data, to, message->ints[from]);
  } else {
    oar_store_float(dtype, data, to, number);
  }
  return true;
}

bool oar_model_reader_tensor(oar_model_reader *reader, const Oarlock__Tensor *message,
                             oar_feed *tensor) {
  oar_builder *b = reader->b;
  *tensor = (oar_feed){
      .dtype = (oar_dtype)message->dtype,
      .rank = oar_rank_of(message->n_shape),
      .shape = message->shape,
  };
  oar_type type;
  oar_fail_with(b, oar_type_of_feed(tensor, &type));
  if (!oar_builder_ok(b)) return false;
  if (message->n_floats && message->n_ints) return oar_fail(b, "a tensor has both floats and ints");

  int64_t count = oar_element_count(&type);
  int64_t given = (int64_t)(message->n_floats + message->n_ints);
  bool is_filled = given == 1 && count <= MAX_FILLED_ELEMENTS;
  if (given != count && !is_filled) {
    return oar_fail(b, "a tensor of shape %s has %" PRId64 " elements, but %" PRId64 " are given",
                    oar_shape_phrase(type.shape, type.rank).text, count, given);
  }
  void *data = oar_arena_allocate(reader->scratch, oar_byte_count(&type), 1);
  for (int64_t i = 0; data && i < count; i++) {
    if (!store_element(b, message, is_filled ? 0 : i, type.dtype, data, i)) return false;
  }
  tensor->data = data;
  return oar_model_reader_ok(reader);
}
