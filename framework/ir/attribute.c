// Converts, copies, compares and prints attribute values. Numbers, lists and tensors share one code
// path, by being viewed as tensors.
#include "framework/ir/attribute.h"

#include <inttypes.h>
#include <string.h>

#include "base/suggest.h"
#include "base/utf8.h"

// A listing shows this many elements of an attribute, which is enough for any shape.
enum { MAX_PRINTED_ELEMENTS = OAR_MAX_RANK };

const char *oar_attribute_type_name(oar_attribute_type type) {
  switch (type) {
    case OAR_ATTRIBUTE_INT: return "int";
    case OAR_ATTRIBUTE_FLOAT: return "float";
    case OAR_ATTRIBUTE_BOOL: return "bool";
    case OAR_ATTRIBUTE_STRING: return "string";
    case OAR_ATTRIBUTE_INTS: return "ints";
    case OAR_ATTRIBUTE_FLOATS: return "floats";
    case OAR_ATTRIBUTE_TENSOR: return "tensor";
    case OAR_ATTRIBUTE_BLOCK: return "block";
  }
  return "nothing";
}

static oar_feed scalar_view(oar_dtype dtype, const void *data) {
  return (oar_feed){.dtype = dtype, .data = data};
}

static oar_feed vector_view(oar_dtype dtype, const int64_t *length, const void *data) {
  return (oar_feed){.dtype = dtype, .rank = 1, .shape = length, .data = data};
}

// Views a number, a list or a tensor as a tensor, or returns false for any other attribute.
// `length` is storage for a list's shape, and must live as long as the view.
static bool view_as_tensor(const oar_attribute *attribute, int64_t *length, oar_feed *view) {
  *length = (int64_t)attribute->count;
  switch (attribute->type) {
    case OAR_ATTRIBUTE_INT: *view = scalar_view(OAR_INT64, &attribute->i); break;
    case OAR_ATTRIBUTE_FLOAT: *view = scalar_view(OAR_FLOAT64, &attribute->f); break;
    case OAR_ATTRIBUTE_BOOL: *view = scalar_view(OAR_BOOL, &attribute->b); break;
    case OAR_ATTRIBUTE_INTS: *view = vector_view(OAR_INT64, length, attribute->ints); break;
    case OAR_ATTRIBUTE_FLOATS: *view = vector_view(OAR_FLOAT64, length, attribute->floats); break;
    case OAR_ATTRIBUTE_TENSOR:
      if (!attribute->tensor) return false;
      *view = *attribute->tensor;
      break;
    default: return false;
  }
  return true;
}

// ---- Converting and copying ----

static bool is_convertible(oar_attribute_type given, oar_attribute_type wanted) {
  if (given == wanted) return true;
  switch (wanted) {
    case OAR_ATTRIBUTE_FLOAT:
    case OAR_ATTRIBUTE_INTS: return given == OAR_ATTRIBUTE_INT;
    case OAR_ATTRIBUTE_FLOATS:
      return given == OAR_ATTRIBUTE_INT || given == OAR_ATTRIBUTE_FLOAT ||
             given == OAR_ATTRIBUTE_INTS;
    case OAR_ATTRIBUTE_TENSOR: return given != OAR_ATTRIBUTE_STRING;
    default: return false;
  }
}

static oar_error *copy_string(oar_arena *arena, const oar_attribute_def *def, const char *string,
                              oar_attribute *result) {
  if (!string) return oar_errorf(OAR_ERROR_PROGRAM, "the string is NULL");
  const char *problem = oar_string_problem(string, strlen(string));
  if (problem) return oar_errorf(OAR_ERROR_PROGRAM, "the string %s", problem);
  if (!def->choices) {
    result->s = oar_arena_string(arena, string);
    return result->s ? NULL : oar_out_of_memory();
  }
  oar_phrase listed = {""};
  for (size_t i = 0; def->choices[i]; i++) {
    const char *choice = def->choices[i];
    if (strcmp(choice, string) == 0) {
      result->s = choice;  // The schema outlives every op, so its string needs no copy.
      return NULL;
    }
    listed = oar_phrasef("%s%s%s", listed.text, i ? ", " : "", choice);
  }
  return oar_errorf(OAR_ERROR_PROGRAM, "\"%s\" is not one of %s", string, listed.text);
}

static oar_error *wrap_as_tensor(oar_arena *arena, const oar_type *type, const void *data,
                                 oar_attribute *result) {
  const oar_feed tensor = {
      .dtype = type->dtype,
      .rank = type->rank,
      .shape = oar_arena_copy(arena, type->shape, (size_t)type->rank, sizeof *type->shape),
      .data = data,
  };
  result->tensor = oar_arena_copy(arena, &tensor, 1, sizeof tensor);
  return tensor.shape && result->tensor ? NULL : oar_out_of_memory();
}

// Copies the numbers of `given` into `result`, whose type is a list or a tensor.
static oar_error *copy_numbers(oar_arena *arena, const oar_attribute *given,
                               oar_attribute *result) {
  int64_t length;
  oar_feed view;
  if (!view_as_tensor(given, &length, &view)) {
    return oar_errorf(OAR_ERROR_PROGRAM, "the value is missing");
  }
  oar_type type;
  OAR_TRY(oar_type_of_feed(&view, &type));
  int64_t count = oar_element_count(&type);
  if (count && !view.data) return oar_errorf(OAR_ERROR_PROGRAM, "the data is NULL");

  if (result->type == OAR_ATTRIBUTE_FLOATS) type.dtype = OAR_FLOAT64;
  // Plain floats that stand for a tensor become float32, the default element type.
  bool is_literal = result->type == OAR_ATTRIBUTE_TENSOR && given->type != OAR_ATTRIBUTE_TENSOR;
  if (is_literal && type.dtype == OAR_FLOAT64) type.dtype = OAR_FLOAT32;
  void *data = oar_arena_allocate(arena, (size_t)count, oar_dtype_size(type.dtype));
  if (!data) return oar_out_of_memory();
  oar_cast_elements(view.dtype, view.data, type.dtype, data, count);

  result->count = (size_t)count;
  if (result->type == OAR_ATTRIBUTE_TENSOR) return wrap_as_tensor(arena, &type, data, result);
  if (result->type == OAR_ATTRIBUTE_INTS) {
    result->ints = data;
  } else {
    result->floats = data;
  }
  return NULL;
}

static bool is_exact_as_double(int64_t number) {
  return oar_dtype_holds(OAR_INT64, (double)number) && (int64_t)(double)number == number;
}

oar_error *oar_attribute_coerce(oar_arena *arena, const oar_attribute_def *def,
                                const oar_attribute *given, oar_attribute *result) {
  *result = (oar_attribute){.name = def->value.name, .type = def->value.type};
  if (!is_convertible(given->type, result->type)) {
    // In a model file, an attribute with no value reads as an empty list of ints.
    bool is_empty = given->type == OAR_ATTRIBUTE_INTS && !given->count;
    return oar_errorf(OAR_ERROR_PROGRAM, "attribute \"%s\" takes %s, not %s", result->name,
                      oar_attribute_type_name(result->type),
                      is_empty ? "an empty value" : oar_attribute_type_name(given->type));
  }
  if (def->keeps_integers && given->type == OAR_ATTRIBUTE_INT && !is_exact_as_double(given->i)) {
    result->type = OAR_ATTRIBUTE_INT;
  }
  oar_error *error = NULL;
  switch (result->type) {
    case OAR_ATTRIBUTE_INT: result->i = given->i; break;
    case OAR_ATTRIBUTE_BOOL: result->b = given->b; break;
    case OAR_ATTRIBUTE_FLOAT:
      result->f = given->type == OAR_ATTRIBUTE_INT ? (double)given->i : given->f;
      break;
    case OAR_ATTRIBUTE_BLOCK:
      // Borrowing is enough, because the op replaces the block by its subgraph as it is added.
      result->block = given->block;
      if (!given->block || !given->block->build) {
        error = oar_errorf(OAR_ERROR_PROGRAM, "the block is NULL");
      }
      break;
    case OAR_ATTRIBUTE_STRING: error = copy_string(arena, def, given->s, result); break;
    case OAR_ATTRIBUTE_INTS:
    case OAR_ATTRIBUTE_FLOATS:
    case OAR_ATTRIBUTE_TENSOR: error = copy_numbers(arena, given, result); break;
  }
  return oar_error_prefix(error, "attribute \"%s\"", result->name);
}

static oar_error *unknown_attribute(const oar_op_def *def, const char *name) {
  oar_suggestion suggestion = {.name = name};
  for (size_t i = 0; i < oar_attribute_count(def); i++) {
    oar_suggestion_consider(&suggestion, def->attributes[i].value.name);
  }
  return oar_errorf(OAR_ERROR_PROGRAM, "unknown attribute \"%s\"%s", name,
                    oar_suggestion_phrase(&suggestion).text);
}

oar_error *oar_attributes_resolve(oar_arena *arena, const oar_op_def *def,
                                  const oar_attribute *given, size_t count,
                                  const oar_attribute **resolved) {
  size_t declared = oar_attribute_count(def);
  oar_attribute *attributes = OAR_NEW(arena, oar_attribute, declared);
  if (!attributes) return oar_out_of_memory();
  for (size_t i = 0; i < count; i++) {
    const char *name = given[i].name ? given[i].name : "";
    int index = oar_attribute_index(def, name);
    if (index < 0) return unknown_attribute(def, name);
    if (attributes[index].name) {
      return oar_errorf(OAR_ERROR_PROGRAM, "attribute \"%s\" is given twice", name);
    }
    OAR_TRY(oar_attribute_coerce(arena, &def->attributes[index], &given[i], &attributes[index]));
  }
  for (size_t i = 0; i < declared; i++) {
    if (!attributes[i].name && def->attributes[i].use == OAR_DEFAULTED) {
      attributes[i] = def->attributes[i].value;
    }
  }
  *resolved = attributes;
  return NULL;
}

// ---- Comparing ----

// Points `bytes` to the attribute's elements or characters, and returns their size in bytes.
static size_t payload_of(const oar_attribute *attribute, const void **bytes) {
  int64_t length;
  oar_feed view;
  if (view_as_tensor(attribute, &length, &view)) {
    *bytes = view.data;
    return (size_t)oar_product(view.shape, view.rank) * oar_dtype_size(view.dtype);
  }
  *bytes = attribute->s;
  return attribute->type == OAR_ATTRIBUTE_STRING ? strlen(attribute->s) : 0;
}

void oar_attribute_encode(const oar_attribute *attribute, oar_text *key) {
  const void *bytes;
  size_t size = payload_of(attribute, &bytes);
  size_t header[] = {attribute->type, size};
  oar_text_append(key, header, sizeof header);
  oar_text_append(key, bytes, size);
  if (attribute->type != OAR_ATTRIBUTE_TENSOR) return;
  const oar_feed *tensor = attribute->tensor;
  int type[] = {tensor->dtype, tensor->rank};
  oar_text_append(key, type, sizeof type);
  oar_text_append(key, tensor->shape, (size_t)tensor->rank * sizeof *tensor->shape);
}

bool oar_attribute_is_default(const oar_attribute_def *def, const oar_attribute *attribute) {
  if (!attribute->name) return true;
  if (def->use != OAR_DEFAULTED || attribute->type == OAR_ATTRIBUTE_TENSOR) return false;
  if (attribute->type != def->value.type) return false;
  const void *bytes, *default_bytes;
  size_t size = payload_of(attribute, &bytes);
  return size == payload_of(&def->value, &default_bytes) &&
         (!size || memcmp(bytes, default_bytes, size) == 0);
}

// ---- Printing ----

static oar_phrase element_phrase(const oar_feed *tensor, int64_t index) {
  if (tensor->dtype == OAR_FLOAT64) return oar_number(((const double *)tensor->data)[index]);
  if (oar_is_floating(tensor->dtype)) {
    return oar_phrasef("%.7g", oar_load_float(tensor->dtype, tensor->data, index));
  }
  int64_t number = oar_load_int(tensor->dtype, tensor->data, index);
  if (tensor->dtype == OAR_BOOL) return oar_phrasef("%s", number ? "true" : "false");
  return oar_phrasef("%" PRId64, number);
}

void oar_attribute_print(const oar_attribute *attribute, oar_text *out) {
  int64_t length;
  oar_feed view;
  if (!view_as_tensor(attribute, &length, &view)) {
    oar_text_printf(out, "\"%s\"", attribute->s);
    return;
  }
  int64_t count = oar_product(view.shape, view.rank);
  if (view.rank) oar_text_printf(out, "[");
  for (int64_t i = 0; i < oar_min(count, MAX_PRINTED_ELEMENTS); i++) {
    oar_text_printf(out, "%s%s", i ? ", " : "", element_phrase(&view, i).text);
  }
  if (count > MAX_PRINTED_ELEMENTS) oar_text_printf(out, ", ...");
  if (view.rank) oar_text_printf(out, "]");
}
