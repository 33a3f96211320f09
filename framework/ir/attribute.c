#include "framework/ir/attribute.h"

#include <inttypes.h>

#include "base/suggest.h"
#include "base/utf8.h"

const char *oar_attribute_type_name(oar_attribute_type type) {
  static const char *const names[] = {"nothing", "int",    "float",  "bool", "string",
                                      "ints",    "floats", "tensor", "block"};
  return names[(unsigned)type < OAR_COUNT(names) ? type : 0];
}

// Views a number, a list or a tensor as a tensor. False for anything else.
static bool view_as_tensor(const oar_attribute *attribute, int64_t *length, oar_feed *view) {
  *length = (int64_t)attribute->count;
  switch (attribute->type) {
    case OAR_ATTRIBUTE_INT: *view = (oar_feed){NULL, OAR_INT64, 0, NULL, &attribute->i}; break;
    case OAR_ATTRIBUTE_FLOAT: *view = (oar_feed){NULL, OAR_FLOAT64, 0, NULL, &attribute->f}; break;
    case OAR_ATTRIBUTE_BOOL: *view = (oar_feed){NULL, OAR_BOOL, 0, NULL, &attribute->b}; break;
    case OAR_ATTRIBUTE_INTS: *view = (oar_feed){NULL, OAR_INT64, 1, length, attribute->ints}; break;
    case OAR_ATTRIBUTE_FLOATS:
      *view = (oar_feed){NULL, OAR_FLOAT64, 1, length, attribute->floats};
      break;
    case OAR_ATTRIBUTE_TENSOR:
      if (!attribute->tensor) return false;
      *view = *attribute->tensor;
      break;
    default: return false;
  }
  return true;
}

static bool serves_as(oar_attribute_type given, oar_attribute_type wanted) {
  switch (wanted) {
    case OAR_ATTRIBUTE_FLOAT:
    case OAR_ATTRIBUTE_INTS: return given == wanted || given == OAR_ATTRIBUTE_INT;
    case OAR_ATTRIBUTE_FLOATS:
      return given == wanted || given == OAR_ATTRIBUTE_INTS ||
             serves_as(given, OAR_ATTRIBUTE_FLOAT);
    case OAR_ATTRIBUTE_TENSOR: return given != OAR_ATTRIBUTE_STRING;
    default: return given == wanted;
  }
}

static oar_error *adopt_string(oar_arena *arena, const oar_attribute_def *def, const char *string,
                               oar_attribute *adopted) {
  if (!string) return oar_errorf(OAR_ERROR_PROGRAM, "the string is NULL");
  const char *fault = oar_string_problem(string, strlen(string));
  if (fault) return oar_errorf(OAR_ERROR_PROGRAM, "the string %s", fault);
  if (!def->choices) {
    adopted->s = oar_arena_string(arena, string);
    return adopted->s ? NULL : oar_out_of_memory();
  }
  oar_phrase listed = {""};
  for (const char *const *choice = def->choices; *choice; choice++) {
    adopted->s = *choice;
    if (strcmp(*choice, string) == 0) return NULL;
    listed = oar_phrasef("%s%s%s", listed.text, choice == def->choices ? "" : ", ", *choice);
  }
  return oar_errorf(OAR_ERROR_PROGRAM, "\"%s\" is not one of %s", string, listed.text);
}

static oar_error *adopt_numbers(oar_arena *arena, const oar_attribute *given,
                                oar_attribute *adopted) {
  int64_t length;
  oar_feed view;
  if (!view_as_tensor(given, &length, &view)) return oar_errorf(OAR_ERROR_PROGRAM, "has no value");
  oar_type type;
  OAR_TRY(oar_type_of_feed(&view, &type));
  int64_t count = oar_element_count(&type);
  if (count && !view.data) return oar_errorf(OAR_ERROR_PROGRAM, "the data is NULL");

  if (adopted->type == OAR_ATTRIBUTE_FLOATS) type.dtype = OAR_FLOAT64;
  bool literal = adopted->type == OAR_ATTRIBUTE_TENSOR && given->type != OAR_ATTRIBUTE_TENSOR;
  if (literal && type.dtype == OAR_FLOAT64) type.dtype = OAR_FLOAT32;
  void *data = oar_arena_allocate(arena, (size_t)count, oar_dtype_size(type.dtype));
  if (!data) return oar_out_of_memory();
  oar_cast_elements(view.dtype, view.data, type.dtype, data, count);

  adopted->count = (size_t)count;
  if (adopted->type == OAR_ATTRIBUTE_INTS) adopted->ints = data;
  if (adopted->type == OAR_ATTRIBUTE_FLOATS) adopted->floats = data;
  if (adopted->type != OAR_ATTRIBUTE_TENSOR) return NULL;
  view = (oar_feed){NULL, type.dtype, type.rank, NULL, data};
  view.shape = oar_arena_copy(arena, type.shape, (size_t)type.rank, sizeof *type.shape);
  adopted->tensor = oar_arena_copy(arena, &view, 1, sizeof view);
  return view.shape && adopted->tensor ? NULL : oar_out_of_memory();
}

static bool survives_a_double(int64_t number) {
  return oar_dtype_holds(OAR_INT64, (double)number) && (int64_t)(double)number == number;
}

oar_error *oar_attribute_coerce(oar_arena *arena, const oar_attribute_def *def,
                                const oar_attribute *given, oar_attribute *adopted) {
  *adopted = (oar_attribute){.name = def->value.name, .type = def->value.type};
  if (!serves_as(given->type, adopted->type)) {
    // That is how a model file's attribute with no value reads.
    bool empty = given->type == OAR_ATTRIBUTE_INTS && !given->count;
    return oar_errorf(OAR_ERROR_PROGRAM, "attribute \"%s\" takes %s, not %s", adopted->name,
                      oar_attribute_type_name(adopted->type),
                      empty ? "an empty value" : oar_attribute_type_name(given->type));
  }
  if (def->keeps_integers && given->type == OAR_ATTRIBUTE_INT && !survives_a_double(given->i)) {
    adopted->type = OAR_ATTRIBUTE_INT;
  }
  oar_error *error = NULL;
  switch (adopted->type) {
    case OAR_ATTRIBUTE_INT: adopted->i = given->i; break;
    case OAR_ATTRIBUTE_BOOL: adopted->b = given->b; break;
    case OAR_ATTRIBUTE_FLOAT:
      adopted->f = given->type == OAR_ATTRIBUTE_INT ? (double)given->i : given->f;
      break;
    case OAR_ATTRIBUTE_BLOCK:  // The op replaces it by what it builds.
      adopted->block = given->block;
      if (!given->block || !given->block->build) error = oar_errorf(OAR_ERROR_PROGRAM, "is NULL");
      break;
    case OAR_ATTRIBUTE_STRING: error = adopt_string(arena, def, given->s, adopted); break;
    default: error = adopt_numbers(arena, given, adopted);
  }
  return oar_error_prefix(error, "attribute \"%s\"", adopted->name);
}

static oar_error *unknown_attribute(const oar_op_def *def, const char *name) {
  oar_suggestion suggestion = {name};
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

// The bytes of a value, apart from a tensor's type.
static size_t contents_of(const oar_attribute *attribute, const void **bytes) {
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
  size_t size = contents_of(attribute, &bytes);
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
  size_t size = contents_of(attribute, &bytes);
  return size == contents_of(&def->value, &default_bytes) &&
         (!size || memcmp(bytes, default_bytes, size) == 0);
}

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
  oar_text_printf(out, "%s", view.rank ? "[" : "");
  for (int64_t i = 0; i < oar_min(count, OAR_MAX_RANK); i++) {
    oar_text_printf(out, "%s%s", i ? ", " : "", element_phrase(&view, i).text);
  }
  oar_text_printf(out, "%s%s", count > OAR_MAX_RANK ? ", ..." : "", view.rank ? "]" : "");
}
