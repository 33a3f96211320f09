// What the parts of the model reader share: its tables, how it reports errors, and small helpers
// for messages. Errors go to the builder, so each part carries on until oar_model_reader_ok() is
// false.
#ifndef OARLOCK_FRAMEWORK_MODEL_FILE_READER_H_
#define OARLOCK_FRAMEWORK_MODEL_FILE_READER_H_

#include "framework/ir/program.h"
#include "proto/document.h"

// How deeply function calls and blocks may nest.
enum { OAR_MAX_CALL_DEPTH = 64 };

typedef OAR_LIST(const char *) oar_names;

typedef struct {
  oar_builder *b;
  oar_document document;
  // The document's arena at the top level, or an arena that is freed when the innermost call ends.
  oar_arena *scratch;
  oar_hash_table functions;  // The Function messages, by name.
  oar_hash_table captures;   // The oar_names that each function captures as a block, by its name.
  oar_hash_table versions;   // The OpVersion messages, by op type.
} oar_model_reader;

// Blames later errors on the line of `message`, and on `type` and `name`. Any may be NULL.
void oar_model_reader_set_location(oar_model_reader *reader, const void *message, const char *type,
                                   const char *name);

// Whether there has been no error. This also notices if scratch memory has run out.
bool oar_model_reader_ok(oar_model_reader *reader);

// Returns the function of this name, or NULL. `name` may be NULL.
const Oarlock__Function *oar_model_reader_function(const oar_model_reader *reader,
                                                   const char *name);

// Returns the definition of an op's type, or NULL if the type is missing or unknown.
const oar_op_def *oar_model_reader_op_def(const oar_model_reader *reader, const Oarlock__Op *op);

// Returns the function named `value`, if the op's attribute `attribute` takes a block. Otherwise
// returns NULL. Either string may be NULL.
const Oarlock__Function *oar_model_reader_block(const oar_model_reader *reader,
                                                const Oarlock__Op *op, const char *attribute,
                                                const char *value);

// Returns the value with this full name, or fails and returns NULL.
oar_value *oar_model_reader_value(oar_model_reader *reader, const char *name);

// Converts a Tensor message. The elements are in scratch memory. Returns false on failure.
bool oar_model_reader_tensor(oar_model_reader *reader, const Oarlock__Tensor *message,
                             oar_feed *tensor);

// Converts a shape's length to a rank, without letting a huge length wrap around to a valid one.
static inline int oar_rank_of(size_t size_count) {
  return (int)oar_min((int64_t)size_count, INT32_MAX);
}

// Returns an op's type, or "op" if the message has none, for use in names and errors.
static inline const char *oar_type_in_message(const Oarlock__Op *op) {
  return op->type ? op->type : "op";
}

// Returns the name of the op's first output that is not skipped by "", or NULL if there is none.
const char *oar_first_output(const Oarlock__Op *op);

// Searches a list of attributes by name. Returns NULL if there is no such attribute.
const Oarlock__Attribute *oar_attribute_named(Oarlock__Attribute *const *list, size_t count,
                                              const char *name);

#endif  // OARLOCK_FRAMEWORK_MODEL_FILE_READER_H_
