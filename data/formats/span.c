// Taking prefixes, header fields and lines from the front of a span.
#include "data/formats/span.h"

#include <string.h>

#include "base/utf8.h"

static const char byte_order_mark[] = "\xef\xbb\xbf";

bool oar_span_skip(oar_span *span, const char *prefix) {
  size_t size = strlen(prefix);
  if (span->size < size || memcmp(span->bytes, prefix, size) != 0) return false;
  oar_span_advance(span, size);
  return true;
}

oar_error *oar_span_take_header(oar_span *file, void *bytes, size_t size) {
  if (file->size < size) return oar_errorf(OAR_ERROR_DATA, "cut short within its header");
  memcpy(bytes, file->bytes, size);
  oar_span_advance(file, size);
  return NULL;
}

bool oar_span_take_line(oar_span *text, oar_span *line) {
  size_t size = 0;
  while (size < text->size && text->bytes[size] != '\n' && text->bytes[size] != '\r') size++;
  *line = (oar_span){.bytes = text->bytes, .size = size};
  oar_span_advance(text, size);
  return oar_span_skip(text, "\r\n") || oar_span_skip(text, "\n") || oar_span_skip(text, "\r");
}

oar_error *oar_span_as_text(oar_span *span) {
  oar_span_skip(span, byte_order_mark);
  oar_span rest = *span;
  for (size_t number = 1; rest.size; number++) {
    oar_span line;
    oar_span_take_line(&rest, &line);
    const char *problem = oar_string_problem(line.bytes, line.size);
    if (!problem) continue;
    return oar_errorf(OAR_ERROR_DATA, "line %zu %s; save the file as UTF-8 text", number, problem);
  }
  return NULL;
}
