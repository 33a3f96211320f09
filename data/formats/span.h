// What is left of some bytes, for a parser to take from.
#ifndef OARLOCK_DATA_FORMATS_SPAN_H_
#define OARLOCK_DATA_FORMATS_SPAN_H_

#include "base/text.h"

typedef struct {
  const char *bytes;
  size_t size;
} oar_span;

// Drops `prefix` if the span starts with it.
bool oar_span_skip(oar_span *span, const char *prefix);

// Checks that the span is UTF-8, and drops a byte-order mark.
oar_error *oar_span_as_text(oar_span *span);

// Takes the next line, without its end: LF, CRLF or CR. False if it has none, as the last may not.
bool oar_span_take_line(oar_span *text, oar_span *line);

#endif  // OARLOCK_DATA_FORMATS_SPAN_H_
