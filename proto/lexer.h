// Splits protobuf's text format into tokens.
#ifndef OARLOCK_PROTO_LEXER_H_
#define OARLOCK_PROTO_LEXER_H_

#include "base/text.h"

typedef enum {
  OAR_TOKEN_END,
  OAR_TOKEN_SYMBOL,  // One character.
  OAR_TOKEN_NAME,
  OAR_TOKEN_DECIMAL,  // An integer. Like the next two, it has no sign.
  OAR_TOKEN_HEX_OR_OCTAL,
  OAR_TOKEN_FLOAT,
  OAR_TOKEN_STRING,
} oar_token_kind;

typedef struct {
  const char *at, *line_start;
  int line;
} oar_text_position;

typedef struct {
  const char *source, *end;
  char line_end;
  oar_text_position next;
  // The current token:
  oar_token_kind kind;
  oar_text_position place;
  oar_text text;  // As written, but a string is unquoted and unescaped.
} oar_lexer;

// Stands before the first token. The caller frees `text`.
oar_lexer oar_lexer_start(const char *data, size_t size, const char *source);
oar_error *oar_lexer_advance(oar_lexer *lexer);

// In characters, from 1.
int oar_position_column(oar_text_position place);

// "SOURCE:LINE:COLUMN: " and the message.
OAR_NEVER_NULL OAR_PRINTF(3) oar_error *oar_lexer_error(const oar_lexer *lexer,
                                                        oar_text_position place, const char *format,
                                                        ...);

#endif  // OARLOCK_PROTO_LEXER_H_
