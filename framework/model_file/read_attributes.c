// Converts Attribute messages, and checks a call's attributes against its function's.
#include "framework/model_file/read_attributes.h"

#include "base/suggest.h"

static const char *name_of(const Oarlock__Attribute *attribute) {
  return attribute->name ? attribute->name : "";
}

// Counts the value fields that are set. A valid attribute has one, or none for an empty list.
static size_t count_values(const Oarlock__Attribute *a) {
  const bool is_set[] = {a->has_i,      a->has_f,        a->has_b,          a->s != NULL,
                         a->n_ints > 0, a->n_floats > 0, a->tensor != NULL, a->ref != NULL};
  size_t count = 0;
  for (size_t i = 0; i < OAR_COUNT(is_set); i++) {
    if (is_set[i]) count++;
  }
  return count;
}

// Returns the function's declaration of an attribute, or fails and suggests the nearest.
static const Oarlock__Attribute *find_declared(oar_model_reader *reader,
                                               const Oarlock__Function *function,
                                               const char *name) {
  const Oarlock__Attribute *declared = oar_attribute_named(function->attr, function->n_attr, name);
  if (declared) return declared;
  oar_suggestion suggestion = {.name = name};
  for (size_t i = 0; i < function->n_attr; i++) {
    if (function->attr[i]->name) oar_suggestion_consider(&suggestion, function->attr[i]->name);
  }
  return oar_fail(reader->b, "function \"%s\" has no attribute \"%s\"%s", function->name, name,
                  oar_suggestion_phrase(&suggestion).text);
}

// Follows `ref`s outward, one frame at a time, to a call's attribute or a function's default.
static const Oarlock__Attribute *follow_refs(oar_model_reader *reader, const oar_frame *frame,
                                             const Oarlock__Attribute *attribute) {
  for (;; frame = frame->caller) {
    if (count_values(attribute) > 1) {
      return oar_fail(reader->b, "attribute \"%s\" has more than one value", name_of(attribute));
    }
    const char *ref = attribute->ref;
    if (!ref) return attribute;
    if (!frame->function) return oar_fail(reader->b, "ref \"%s\" is outside any function", ref);
    const Oarlock__Attribute *declared = find_declared(reader, frame->function, ref);
    if (!declared) return NULL;
    attribute = oar_attribute_named(frame->call->attr, frame->call->n_attr, ref);
    if (!attribute) attribute = declared;
  }
}

oar_attribute oar_read_attribute(oar_model_reader *reader, const oar_frame *frame,
                                 const Oarlock__Attribute *message) {
  const char *name = name_of(message);
  const Oarlock__Attribute *a = follow_refs(reader, frame, message);
  if (!a) return (oar_attribute){0};
  if (a->has_i) return (oar_attribute)OAR_INT(name, a->i);
  if (a->has_f) return (oar_attribute)OAR_FLOAT(name, a->f);
  if (a->has_b) return (oar_attribute)OAR_FLAG(name, a->b);
  if (a->s) return (oar_attribute)OAR_STRING(name, a->s);
  if (a->n_floats) return (oar_attribute)OAR_FLOATS(name, a->floats, a->n_floats);
  if (a->tensor) {
    oar_feed *tensor = OAR_NEW(reader->scratch, oar_feed, 1);
    if (tensor) oar_model_reader_tensor(reader, a->tensor, tensor);
    return (oar_attribute)OAR_TENSOR(name, tensor);
  }
  // Protobuf cannot tell an empty list from no value, so this covers both.
  return (oar_attribute)OAR_INTS(name, a->ints, a->n_ints);
}

void oar_check_call_attributes(oar_model_reader *reader, const Oarlock__Op *call,
                               const Oarlock__Function *function) {
  for (size_t i = 0; i < call->n_attr; i++) {
    const char *name = name_of(call->attr[i]);
    if (find_declared(reader, function, name) && oar_attribute_named(call->attr, i, name)) {
      oar_fail(reader->b, "attribute \"%s\" is given twice", name);
    }
  }
}

void oar_require_function_attributes(oar_model_reader *reader, const Oarlock__Op *op,
                                     const Oarlock__Function *function) {
  for (size_t i = 0; i < function->n_attr; i++) {
    const char *name = name_of(function->attr[i]);
    bool has_default = count_values(function->attr[i]) > 0;
    if (!has_default && !oar_attribute_named(op->attr, op->n_attr, name)) {
      oar_fail(reader->b, "attribute \"%s\" must be set", name);
    }
  }
}
