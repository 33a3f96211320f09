// A view of bytes that a parser consumes from the front.
#ifndef OARLOCK_DATA_FORMATS_SPAN_H_
#define OARLOCK_DATA_FORMATS_SPAN_H_

#include "base/error.h"

// A span borrows its bytes, which need not end in NUL.
typedef struct {
  const char *bytes;
  size_t size;
} oar_span;

// Drops the first `size` bytes. The span must have that many.
static inline void oar_span_advance(oar_span *span, size_t size) {
  span->bytes += size;
  span->size -= size;
}

// Drops `prefix` if the span starts with it, and returns whether it did.
bool oar_span_skip(oar_span *span, const char *prefix);

// Moves the next `size` bytes of a file's header to `bytes`. Fails if the file ends before them.
oar_error *oar_span_take_header(oar_span *file, void *bytes, size_t size);

// Takes the next line, without its ending (LF, CRLF or CR). Returns whether the line had an ending,
// which the last line may lack.
bool oar_span_take_line(oar_span *text, oar_span *line);

// Drops a byte-order mark, and checks that the rest is UTF-8 text.
oar_error *oar_span_as_text(oar_span *span);

#endif  // OARLOCK_DATA_FORMATS_SPAN_H_
