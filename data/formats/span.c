#include "data/formats/span.h"

#include <string.h>

#include "base/utf8.h"

bool oar_span_skip(oar_span *span, const char *prefix) {
  size_t size = strlen(prefix);
  if (span->size < size || memcmp(span->bytes, prefix, size) != 0) return false;
  span->bytes += size;
  span->size -= size;
  return true;
}

bool oar_span_take_line(oar_span *text, oar_span *line) {
  size_t size = 0;
  while (size < text->size && text->bytes[size] != '\n' && text->bytes[size] != '\r') size++;
  *line = (oar_span){text->bytes, size};
  *text = (oar_span){text->bytes + size, text->size - size};
  return oar_span_skip(text, "\r\n") || oar_span_skip(text, "\n") || oar_span_skip(text, "\r");
}

oar_error *oar_span_as_text(oar_span *span) {
  oar_span_skip(span, "\xef\xbb\xbf");
  oar_span rest = *span, line;
  for (size_t number = 1; rest.size; number++) {
    oar_span_take_line(&rest, &line);
    const char *fault = oar_string_problem(line.bytes, line.size);
    if (!fault) continue;
    return oar_errorf(OAR_ERROR_DATA, "line %zu %s; save the file as UTF-8 text", number, fault);
  }
  return NULL;
}
