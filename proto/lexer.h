// Splits protobuf's text format into tokens, one at a time, for the parser.
#ifndef OARLOCK_PROTO_LEXER_H_
#define OARLOCK_PROTO_LEXER_H_

#include "base/text.h"

typedef enum {
  OAR_TOKEN_END,           // The end of the file.
  OAR_TOKEN_SYMBOL,        // One punctuation character. A number's minus sign is a symbol too.
  OAR_TOKEN_NAME,          // An identifier.
  OAR_TOKEN_DECIMAL,       // An integer in base 10.
  OAR_TOKEN_HEX_OR_OCTAL,  // An integer that starts with 0x, or with 0 and another digit.
  OAR_TOKEN_FLOAT,         // A number with a point, an exponent or the suffix f.
  OAR_TOKEN_STRING,
} oar_token_kind;

// A position in the text. Lines count from 1.
typedef struct {
  const char *at, *line_start;
  int line;
} oar_text_position;

// A lexer borrows its text and the name of its source.
typedef struct {
  // The file's name for errors, and the end of its text.
  const char *source, *end;
  char line_end;           // The character that ends a line in this file.
  oar_text_position next;  // The first character that has not been read.
  // The remaining fields describe the current token.
  oar_token_kind kind;
  oar_text_position place;
  oar_text text;  // The token as written, except that a string is unquoted and unescaped.
} oar_lexer;

// Returns a lexer that stands before the first token. The caller frees its `text` field.
oar_lexer oar_lexer_start(const char *data, size_t size, const char *source);

// Makes the next token the current one, skipping white space and comments.
oar_error *oar_lexer_advance(oar_lexer *lexer);

// Returns the column of a position, in characters, counting from 1.
int oar_position_column(oar_text_position place);

// Creates the error "SOURCE:LINE:COLUMN: MESSAGE".
OAR_NEVER_NULL OAR_PRINTF(3) oar_error *oar_lexer_error(const oar_lexer *lexer,
                                                        oar_text_position place, const char *format,
                                                        ...);

#endif  // OARLOCK_PROTO_LEXER_H_
