// A hand-written scanner for protobuf's text format. It follows protoc's rules for numbers and
// escapes, and tests/proto/protoc_test.c compares the two.
#include "proto/lexer.h"

#include <string.h>

#include "base/utf8.h"

// peek() gives END past the last byte. NOT_A_DIGIT is too large to be a digit in any base up to 16.
enum { END = -1, NOT_A_DIGIT = 16 };

int oar_position_column(oar_text_position place) {
  return 1 + (int)oar_utf8_length(place.line_start, (size_t)(place.at - place.line_start));
}

oar_error *oar_lexer_error(const oar_lexer *lexer, oar_text_position place, const char *format,
                           ...) {
  va_list arguments;
  va_start(arguments, format);
  oar_error *error = oar_verrorf(OAR_ERROR_PROGRAM, format, arguments);
  va_end(arguments);
  return oar_error_prefix(error, "%s:%d:%d", lexer->source, place.line, oar_position_column(place));
}

oar_lexer oar_lexer_start(const char *data, size_t size, const char *source) {
  bool has_byte_order_mark = size >= 3 && memcmp(data, "\xef\xbb\xbf", 3) == 0;
  const char *start = has_byte_order_mark ? data + 3 : data;
  return (oar_lexer){
      .source = source,
      .end = data + size,
      // In a file without LF, lines end in CR. Otherwise its first comment would never end.
      .line_end = memchr(data, '\n', size) ? '\n' : '\r',
      .next = {.at = start, .line_start = start, .line = 1},
  };
}

// ---- Character classes. Those of <ctype.h> would depend on the host's locale --------------------

static int peek(const oar_lexer *lexer, ptrdiff_t ahead) {
  return ahead < lexer->end - lexer->next.at ? (unsigned char)lexer->next.at[ahead] : END;
}

static bool is_any(int c, const char *set) { return c > 0 && strchr(set, c); }

static bool is_letter(int c) {
  return c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

static bool is_digit(int c) { return c >= '0' && c <= '9'; }

static int digit_value(int c) {
  if (is_digit(c)) return c - '0';
  if (c >= 'a' && c <= 'f') return c - 'a' + 10;
  if (c >= 'A' && c <= 'F') return c - 'A' + 10;
  return NOT_A_DIGIT;
}

static bool is_word_part(int c) { return is_letter(c) || is_digit(c); }

// Skips one character if it is in `set`, and returns whether it did.
static bool skip_any(oar_lexer *lexer, const char *set) {
  bool found = is_any(peek(lexer, 0), set);
  if (found) lexer->next.at++;
  return found;
}

// Skips a run of digits, and returns whether there were any.
static bool skip_digits(oar_lexer *lexer, int base) {
  const char *start = lexer->next.at;
  while (digit_value(peek(lexer, 0)) < base) lexer->next.at++;
  return lexer->next.at > start;
}

// Skips white space and comments, and counts lines.
static void skip_blanks(oar_lexer *lexer) {
  bool in_comment = false;
  for (; peek(lexer, 0) > 0; lexer->next.at++) {
    int c = peek(lexer, 0);
    if (c == lexer->line_end) {
      lexer->next.line++;
      lexer->next.line_start = lexer->next.at + 1;
      in_comment = false;
    } else if (c == '#') {
      in_comment = true;
    } else if (!in_comment && !is_any(c, " \t\r\v\f")) {
      return;
    }
  }
}

// ---- Numbers ------------------------------------------------------------------------------------

// Skips a number and sets the token's kind. Returns false if digits are missing, as in "1e" or
// "0x".
static bool skip_number(oar_lexer *lexer) {
  if (peek(lexer, 0) == '0' && (is_any(peek(lexer, 1), "xX") || is_digit(peek(lexer, 1)))) {
    lexer->kind = OAR_TOKEN_HEX_OR_OCTAL;
    lexer->next.at++;
    int base = skip_any(lexer, "xX") ? 16 : 8;
    return skip_digits(lexer, base);
  }
  skip_digits(lexer, 10);
  const char *integer_end = lexer->next.at;
  if (skip_any(lexer, ".")) skip_digits(lexer, 10);
  if (skip_any(lexer, "eE")) {
    skip_any(lexer, "+-");
    if (!skip_digits(lexer, 10)) return false;
  }
  skip_any(lexer, "fF");
  lexer->kind = lexer->next.at == integer_end ? OAR_TOKEN_DECIMAL : OAR_TOKEN_FLOAT;
  return true;
}

static oar_error *scan_number(oar_lexer *lexer) {
  bool valid = skip_number(lexer);
  // Letters or points right after a number spoil it. They are skipped so that the error shows them.
  while (is_word_part(peek(lexer, 0)) || peek(lexer, 0) == '.') {
    valid = false;
    lexer->next.at++;
  }
  if (valid) return NULL;
  const char *start = lexer->place.at;
  bool is_octal = lexer->kind == OAR_TOKEN_HEX_OR_OCTAL && is_digit(start[1]);
  return oar_lexer_error(lexer, lexer->place, "\"%s\" is not a number%s",
                         oar_phrasef("%.*s", (int)(lexer->next.at - start), start).text,
                         is_octal ? ": a leading 0 means an octal integer" : "");
}

// ---- Strings ------------------------------------------------------------------------------------

// Reads up to `max` digits into `value`. Returns false if there are fewer than `min`.
static bool scan_digits(oar_lexer *lexer, int base, int min, int max, uint32_t *value) {
  int count = 0;
  for (*value = 0; count < max && digit_value(peek(lexer, 0)) < base; count++) {
    *value = *value * (uint32_t)base + (uint32_t)digit_value(*lexer->next.at++);
  }
  return count >= min;
}

// Reads the digits that follow \u or \U, and appends the character. A UTF-16 surrogate pair,
// written as two escapes, makes one character.
static bool scan_code_point(oar_lexer *lexer, int digits) {
  uint32_t code, low;
  if (!scan_digits(lexer, 16, digits, digits, &code)) return false;
  bool is_high_surrogate = code >= 0xd800 && code <= 0xdbff;
  if (is_high_surrogate && peek(lexer, 0) == '\\' && peek(lexer, 1) == 'u') {
    lexer->next.at += 2;
    if (!scan_digits(lexer, 16, 4, 4, &low)) return false;
    bool is_low_surrogate = low >= 0xdc00 && low <= 0xdfff;
    if (!is_low_surrogate) return false;
    code = 0x10000 + ((code & 0x3ff) << 10 | (low & 0x3ff));
  }
  if (code > 0x10ffff) return false;
  oar_utf8_append(&lexer->text, code);
  return true;
}

// Reads what follows a backslash, and appends what it stands for. Returns false if it is invalid.
static bool scan_escape(oar_lexer *lexer) {
  static const char letters[] = "abfnrtv\\?'\"";
  static const char meanings[] = "\a\b\f\n\r\t\v\\?'\"";
  if (skip_any(lexer, "u")) return scan_code_point(lexer, 4);
  if (skip_any(lexer, "U")) return scan_code_point(lexer, 8);
  uint32_t byte;
  if (skip_any(lexer, letters)) {
    byte = (unsigned char)meanings[strchr(letters, lexer->next.at[-1]) - letters];
  } else if (skip_any(lexer, "x")) {
    if (!scan_digits(lexer, 16, 1, 2, &byte)) return false;
  } else if (!scan_digits(lexer, 8, 1, 3, &byte)) {
    return false;
  }
  oar_text_append(&lexer->text, &(uint8_t){(uint8_t)byte}, 1);
  return true;
}

static oar_error *scan_string(oar_lexer *lexer) {
  lexer->kind = OAR_TOKEN_STRING;
  int quote = (unsigned char)*lexer->next.at++;
  for (;;) {
    oar_text_position place = lexer->next;
    int c = peek(lexer, 0);
    if (c == END || c == lexer->line_end) {
      return oar_lexer_error(lexer, lexer->place, "this string is not closed on its line");
    }
    lexer->next.at++;
    if (c == quote) return NULL;
    if (c != '\\') {
      oar_text_append(&lexer->text, place.at, 1);
    } else if (!scan_escape(lexer)) {
      return oar_lexer_error(lexer, place, "invalid escape; a backslash itself is written \\\\");
    }
  }
}

// ---- Tokens -------------------------------------------------------------------------------------

// Returns the error for a character that starts no token, with a hint for those that word
// processors put in.
static oar_error *stray_character(const oar_lexer *lexer) {
  uint32_t code;
  if (!oar_utf8_decode(lexer->next.at, (size_t)(lexer->end - lexer->next.at), &code)) {
    return oar_lexer_error(lexer, lexer->place, "byte 0x%02x is not valid UTF-8", peek(lexer, 0));
  }
  const char *hint = "";
  if (code == 0xa0 || code == 0x202f) hint = ", a no-break space; use a plain one";
  if (code >= 0x2018 && code <= 0x201f) hint = ", a typographic quote; use a plain \"";
  if (code == 0x2013 || code == 0x2212) hint = ", a typographic minus; use a plain -";
  return oar_lexer_error(lexer, lexer->place, "unexpected character U+%04X%s", code, hint);
}

static oar_error *scan_token(oar_lexer *lexer) {
  int c = peek(lexer, 0);
  if (c == '"' || c == '\'') return scan_string(lexer);
  if (is_digit(c) || (c == '.' && is_digit(peek(lexer, 1)))) return scan_number(lexer);
  if (c == END) {
    lexer->kind = OAR_TOKEN_END;
  } else if (is_letter(c)) {
    lexer->kind = OAR_TOKEN_NAME;
    while (is_word_part(peek(lexer, 0))) lexer->next.at++;
  } else if (c > ' ' && c <= '~') {
    lexer->kind = OAR_TOKEN_SYMBOL;
    lexer->next.at++;
  } else {
    return stray_character(lexer);
  }
  return NULL;
}

oar_error *oar_lexer_advance(oar_lexer *lexer) {
  skip_blanks(lexer);
  lexer->place = lexer->next;
  lexer->text.size = 0;
  OAR_TRY(scan_token(lexer));
  // A string's contents have been appended already. Appending nothing still ends them with a NUL.
  size_t size = lexer->kind == OAR_TOKEN_STRING ? 0 : (size_t)(lexer->next.at - lexer->place.at);
  oar_text_append(&lexer->text, lexer->place.at, size);
  return lexer->text.failed ? oar_out_of_memory() : NULL;
}
