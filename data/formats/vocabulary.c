#include "data/formats/vocabulary.h"

#include <stdlib.h>
#include <string.h>

#include "base/utf8.h"

enum { CODE_POINTS = 0x110000 };

// `text` is UTF-8, and not empty.
static uint32_t take_character(oar_span *text) {
  if (*text->bytes == '\r' && (oar_span_skip(text, "\r\n") || oar_span_skip(text, "\r"))) {
    return '\n';
  }
  uint32_t code = 0;
  size_t length = oar_utf8_decode(text->bytes, text->size, &code);
  *text = (oar_span){text->bytes + length, text->size - length};
  return code;
}

// For each code point, its place in the vocabulary plus 1, or 0. NULL if memory ran out.
static int32_t *places_in(oar_span vocabulary, int32_t *count) {
  int32_t *places = calloc(CODE_POINTS, sizeof *places);
  for (*count = 0; places && vocabulary.size;) places[take_character(&vocabulary)] = ++*count;
  return places;
}

oar_error *oar_vocabulary_extend(oar_text *vocabulary, oar_span text) {
  int32_t count, *places = places_in((oar_span){vocabulary->data, vocabulary->size}, &count);
  if (!places) return oar_out_of_memory();
  while (text.size) {
    int32_t *place = &places[take_character(&text)];
    if (!*place) *place = ++count;
  }
  vocabulary->size = 0;
  oar_text_append(vocabulary, "", 0);
  for (uint32_t code = 0; count > 0 && code < CODE_POINTS; code++) {
    if (!places[code]) continue;
    oar_utf8_append(vocabulary, code);
    count--;
  }
  free(places);
  return vocabulary->failed ? oar_out_of_memory() : NULL;
}

static oar_error *encode(const int32_t *places, oar_span text, oar_tensor *tokens) {
  for (size_t line = 1, column = 1; text.size; column++) {
    const char *start = text.bytes;
    uint32_t code = take_character(&text);
    if (!places[code]) {
      return oar_errorf(OAR_ERROR_DATA,
                        "line %zu, column %zu: the training text has no \"%.*s\" (U+%04X)", line,
                        column, (int)(text.bytes - start), start, code);
    }
    oar_store_int(tokens->type.dtype, tokens->data, tokens->type.shape[0]++, places[code] - 1);
    if (code != '\n') continue;
    line++;
    column = 0;
  }
  return NULL;
}

oar_error *oar_vocabulary_encode(oar_arena *arena, const char *vocabulary, oar_span text,
                                 oar_tensor *tokens) {
  int32_t count, *places = places_in((oar_span){vocabulary, strlen(vocabulary)}, &count);
  oar_dtype dtype = count <= UINT8_MAX + 1 ? OAR_UINT8 : OAR_INT32;
  *tokens = (oar_tensor){{dtype, 1}, oar_arena_allocate(arena, text.size, oar_dtype_size(dtype))};
  oar_error *error = places && tokens->data ? encode(places, text, tokens) : oar_out_of_memory();
  free(places);
  return error;
}
