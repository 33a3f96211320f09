// A *document* is a model file that has been parsed into protobuf-c messages. This header is the
// entry to the folder: it reads and writes both the binary and the text encoding. It knows the
// schema's syntax only, and framework/model_file gives the messages their meaning.
#ifndef OARLOCK_PROTO_DOCUMENT_H_
#define OARLOCK_PROTO_DOCUMENT_H_

#include "base/hash_table.h"
#include "base/text.h"
#include "proto/program.pb-c.h"

typedef struct {
  oar_arena arena;  // The arena that owns every message.
  Oarlock__Program *program;
  oar_hash_table lines;  // A map from a message's address to the line on which it starts.
} oar_document;

// Parses a model file's contents. `source` is the file's name in errors, which start with
// "SOURCE:LINE:COLUMN: " for a place in text, and otherwise with "SOURCE: ". Every string in the
// result is valid UTF-8, and none points into `data`. The caller frees `document` even after an
// error.
oar_error *oar_document_parse(const void *data, size_t size, oar_format format, const char *source,
                              oar_document *document);

// Returns the line on which one of the document's messages starts, or 0 if it was not read from
// text.
int oar_document_line(const oar_document *document, const void *message);

void oar_document_free(oar_document *document);

// Appends the program's encoding to `out`. Text is laid out for people, like the example models.
void oar_document_write(const Oarlock__Program *program, oar_format format, oar_text *out);

#endif  // OARLOCK_PROTO_DOCUMENT_H_
