// Builds and applies a vocabulary through a flat table with an entry for every Unicode code point.
#include "data/formats/vocabulary.h"

#include <stdlib.h>
#include <string.h>

#include "base/utf8.h"

enum { CODE_POINTS = 0x110000 };

// Takes the first character of `text`, which must not be empty.
static uint32_t take_character(oar_span *text) {
  if (*text->bytes == '\r' && (oar_span_skip(text, "\r\n") || oar_span_skip(text, "\r"))) {
    return '\n';
  }
  uint32_t code = 0;
  oar_span_advance(text, oar_utf8_decode(text->bytes, text->size, &code));
  return code;
}

// Returns a table that gives each code point its token plus 1, or 0 if the vocabulary lacks it. The
// caller frees the table. Returns NULL if memory ran out.
static int32_t *make_lookup(oar_span vocabulary, int32_t *count) {
  *count = 0;
  int32_t *lookup = calloc(CODE_POINTS, sizeof *lookup);
  while (lookup && vocabulary.size) lookup[take_character(&vocabulary)] = ++*count;
  return lookup;
}

oar_error *oar_vocabulary_extend(oar_text *vocabulary, oar_span text) {
  int32_t count;
  oar_span known = {.bytes = vocabulary->data, .size = vocabulary->size};
  int32_t *lookup = make_lookup(known, &count);
  if (!lookup) return oar_out_of_memory();
  while (text.size) {
    uint32_t code = take_character(&text);
    if (!lookup[code]) lookup[code] = ++count;
  }

  // Write the vocabulary anew, in order of code point.
  vocabulary->size = 0;
  oar_text_append(vocabulary, "", 0);
  for (uint32_t code = 0; count > 0 && code < CODE_POINTS; code++) {
    if (!lookup[code]) continue;
    oar_utf8_append(vocabulary, code);
    count--;
  }
  free(lookup);
  return vocabulary->failed ? oar_out_of_memory() : NULL;
}

// Appends a token for each character to `tokens`, which has room for them.
static oar_error *append_tokens(const int32_t *lookup, oar_span text, oar_tensor *tokens) {
  size_t line = 1, column = 0;
  while (text.size) {
    const char *start = text.bytes;
    uint32_t code = take_character(&text);
    column++;
    if (!lookup[code]) {
      return oar_errorf(OAR_ERROR_DATA,
                        "line %zu, column %zu: the training text has no \"%.*s\" (U+%04X)", line,
                        column, (int)(text.bytes - start), start, code);
    }
    oar_store_int(tokens->type.dtype, tokens->data, tokens->type.shape[0], lookup[code] - 1);
    tokens->type.shape[0]++;
    if (code == '\n') {
      line++;
      column = 0;
    }
  }
  return NULL;
}

oar_error *oar_vocabulary_encode(oar_arena *arena, const char *vocabulary, oar_span text,
                                 oar_tensor *tokens) {
  int32_t count;
  int32_t *lookup =
      make_lookup((oar_span){.bytes = vocabulary, .size = strlen(vocabulary)}, &count);
  if (!lookup) return oar_out_of_memory();
  oar_dtype dtype = count <= UINT8_MAX + 1 ? OAR_UINT8 : OAR_INT32;
  *tokens = (oar_tensor){
      .type = {.dtype = dtype, .rank = 1},
      .data = oar_arena_allocate(arena, text.size, oar_dtype_size(dtype)),
  };
  oar_error *error = tokens->data ? append_tokens(lookup, text, tokens) : oar_out_of_memory();
  free(lookup);
  return error;
}
