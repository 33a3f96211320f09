// The bytes of a data file. A large one is mapped, so that the system decides how much of it is in
// memory. Any other is read, through gzip if it is compressed. Pipes work too.
#ifndef OARLOCK_TRAINER_CONTENTS_H_
#define OARLOCK_TRAINER_CONTENTS_H_

#include "base/text.h"

typedef struct {
  const char *bytes;
  size_t size;
  bool is_mapped;
} oar_contents;

// The caller frees `contents` whatever happens.
oar_error *oar_contents_open(const char *path, oar_contents *contents);
void oar_contents_free(oar_contents *contents);

// What is left of some bytes, for a parser to take from.
typedef struct {
  const char *bytes;
  size_t size;
} oar_span;

static inline oar_span oar_span_of(const oar_contents *contents) {
  return (oar_span){contents->bytes, contents->size};
}

// Drops `prefix` if the span starts with it.
bool oar_span_skip(oar_span *span, const char *prefix);

// Checks that the span is UTF-8, and drops a byte-order mark.
oar_error *oar_span_as_text(oar_span *span);

// Takes the next line, without its end: LF, CRLF or CR. False if it has none, as the last may not.
bool oar_span_take_line(oar_span *text, oar_span *line);

#endif  // OARLOCK_TRAINER_CONTENTS_H_
