// A model file as protobuf-c messages, read from and written to the binary and text encodings.
#ifndef OARLOCK_PROTO_DOCUMENT_H_
#define OARLOCK_PROTO_DOCUMENT_H_

#include "base/hash_table.h"
#include "base/text.h"
#include "proto/program.pb-c.h"

typedef struct {
  oar_arena arena;  // Owns every message.
  Oarlock__Program *program;
  oar_hash_table lines;  // From a message's address to the line on which it starts.
} oar_document;

// Errors start with "SOURCE:LINE:COLUMN: " for a place in text, and otherwise with "SOURCE: ".
// Every string in the result is UTF-8. The caller frees `document` whatever happens.
oar_error *oar_document_parse(const void *data, size_t size, oar_format format, const char *source,
                              oar_document *document);

// The line of a message of the document, or 0 if it was not read from text.
int oar_document_line(const oar_document *document, const void *message);

void oar_document_free(oar_document *document);

// Appends the encoding. Text is laid out for people, as the example models are.
void oar_document_write(const Oarlock__Program *program, oar_format format, oar_text *out);

#endif  // OARLOCK_PROTO_DOCUMENT_H_
