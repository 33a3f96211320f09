// What the two halves of reading a model share: its declarations (model_read.c) and its ops
// (model_ops.c).
#ifndef OARLOCK_FRAMEWORK_MODEL_READER_H_
#define OARLOCK_FRAMEWORK_MODEL_READER_H_

#include "framework/program.h"
#include "proto/document.h"

enum { OAR_MAX_CALL_DEPTH = 64 };

typedef OAR_LIST(const char *) oar_names;

typedef struct {
  oar_builder *b;
  oar_document document;  // Its arena is the reader's scratch memory too.
  oar_table functions;
  oar_table captures;  // The oar_names of the functions that are blocks, by name.
  oar_table versions;  // The OpVersion messages, by type.
  size_t op_count;     // Ops and calls so far.
} oar_reader;

// Blames what follows on the line of a message. `type` and `name` may be NULL.
void oar_reader_at(oar_reader *reader, const void *message, const char *type, const char *name);

// Whether all is well, scratch memory included.
bool oar_reader_ok(oar_reader *reader);

// Converts a tensor message, into scratch memory.
bool oar_reader_tensor(oar_reader *reader, const Oarlock__Tensor *message, oar_feed *tensor);

// The names that an op reads: its inputs, and then what its blocks take from around it.
oar_names oar_reader_reads(oar_reader *reader, const Oarlock__Op *op);

// Builds the program's ops and aliases, in an order in which they can run.
void oar_reader_build_ops(oar_reader *reader);

#endif  // OARLOCK_FRAMEWORK_MODEL_READER_H_
