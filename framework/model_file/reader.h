// What the parts of reading a model share: its declarations (model_read.c), its ops (model_ops.c),
// its blocks' captures (model_captures.c) and its size (model_size.c).
#ifndef OARLOCK_FRAMEWORK_MODEL_FILE_READER_H_
#define OARLOCK_FRAMEWORK_MODEL_FILE_READER_H_

#include "framework/ir/program.h"
#include "proto/document.h"

enum { OAR_MAX_CALL_DEPTH = 64 };

typedef OAR_LIST(const char *) oar_names;

typedef struct {
  oar_builder *b;
  oar_document document;
  oar_arena *scratch;  // The document's arena, or one that lasts as long as the innermost call.
  oar_hash_table functions;
  oar_hash_table captures;  // The oar_names of the functions that are blocks, by name.
  oar_hash_table versions;  // The OpVersion messages, by type.
} oar_reader;

// Blames what follows on the line of a message. `type` and `name` may be NULL.
void oar_reader_set_location(oar_reader *reader, const void *message, const char *type,
                             const char *name);

// Whether all is well, scratch memory included.
bool oar_reader_ok(oar_reader *reader);

// Converts a tensor message, into scratch memory.
bool oar_reader_tensor(oar_reader *reader, const Oarlock__Tensor *message, oar_feed *tensor);

// These are NULL if there is none. An empty name skips an output.
const char *oar_first_output(const Oarlock__Op *op);
const Oarlock__Attribute *oar_attribute_named(Oarlock__Attribute *const *list, size_t count,
                                              const char *name);
// The function called `value`, if `attribute` of the op takes a block. Either may be NULL.
const Oarlock__Function *oar_reader_block(const oar_reader *reader, const Oarlock__Op *op,
                                          const char *attribute, const char *value);

// Fails if the program, with its functions inlined, would be past a limit.
void oar_reader_check_size(oar_reader *reader);

// The names that an op reads: its inputs, and then what its blocks take from around it.
oar_names oar_reader_reads(oar_reader *reader, const Oarlock__Op *op);

// Builds the program's ops and aliases, in an order in which they can run.
void oar_reader_build_ops(oar_reader *reader);

#endif  // OARLOCK_FRAMEWORK_MODEL_FILE_READER_H_
