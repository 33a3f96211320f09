// Parses numbers as spreadsheets of any locale write them, by rewriting each in the plain form that
// strtod() takes. Normalises names with utf8proc.
#include "data/table/cell.h"

#include <errno.h>
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <utf8proc.h>

#include "base/c_locale.h"
#include "base/text.h"
#include "base/utf8.h"
#include "data/formats/span.h"

// ---- Numbers ------------------------------------------------------------------------------------

enum { MAX_NUMBER_LENGTH = 400, THOUSANDS_DIGITS = 3 };

typedef struct {
  oar_span rest;                      // The unparsed part of the cell, which ends in NUL.
  char plain[MAX_NUMBER_LENGTH + 1];  // The parsed part, rewritten for strtod().
  size_t size;
} number_parser;

static bool is_digit(char byte) { return byte >= '0' && byte <= '9'; }

// If `written` comes next, consumes it and emits `plain` in its place.
static bool take(number_parser *parser, const char *written, char plain) {
  if (!oar_span_skip(&parser->rest, written)) return false;
  parser->plain[parser->size++] = plain;
  return true;
}

static size_t take_digits(number_parser *parser) {
  size_t count = 0;
  for (; is_digit(parser->rest.bytes[count]); count++) {
    parser->plain[parser->size++] = parser->rest.bytes[count];
  }
  oar_span_advance(&parser->rest, count);
  return count;
}

static void take_sign(number_parser *parser) {
  if (is_digit(*parser->rest.bytes)) return;
  if (take(parser, "-", '-') || take(parser, "\u2212", '-')) return;
  take(parser, "+", '+');
}

// Takes any groups of thousands, all with the same separator. Returns false for a group that does
// not have three digits.
static bool take_thousands(number_parser *parser, const char *other_mark) {
  const char *const separators[] = {other_mark, " ", "\u00a0", "\u202f", "'", "\u2019"};
  for (size_t i = 0; i < OAR_COUNT(separators); i++) {
    if (!oar_span_skip(&parser->rest, separators[i])) continue;
    while (take_digits(parser) == THOUSANDS_DIGITS) {
      if (!oar_span_skip(&parser->rest, separators[i])) return true;
    }
    return false;
  }
  return true;
}

// Parses the cell with `mark` as its decimal mark. Returns NaN unless it is a finite number.
static double parse_with_mark(number_parser *parser, oar_span cell, const char *mark,
                              const char *other_mark) {
  parser->rest = cell;
  parser->size = 0;
  take_sign(parser);
  bool starts_with_zero = *parser->rest.bytes == '0';
  size_t digits = take_digits(parser);
  bool may_have_thousands = digits >= 1 && digits <= THOUSANDS_DIGITS && !starts_with_zero &&
                            parser->rest.size && *parser->rest.bytes != *mark;
  if (may_have_thousands && !take_thousands(parser, other_mark)) return NAN;
  if (take(parser, mark, '.')) digits += take_digits(parser);
  if (parser->rest.size && (take(parser, "e", 'e') || take(parser, "E", 'e'))) {
    take_sign(parser);
    if (!take_digits(parser)) return NAN;
  }
  if (!digits || parser->rest.size) return NAN;
  parser->plain[parser->size] = '\0';
  double number = oar_parse_number(parser->plain, NULL);
  return isfinite(number) ? number : NAN;
}

// The fast path, for the usual cell such as "-12.75" (Clinger's method). With at most DBL_DIG
// digits, both operands of the division are exact, so it rounds as strtod() does. Returns false if
// the cell needs the full parser.
static bool parse_short_decimal(const char *cell, oar_parsed_number *parsed) {
  bool is_negative = *cell == '-';
  if (is_negative) cell++;
  bool has_point = false;
  int64_t significand = 0, scale = 1;
  int digits = 0;
  for (; *cell; cell++) {
    if (*cell == '.' && !has_point) {
      has_point = true;
      continue;
    }
    if (!is_digit(*cell) || digits == DBL_DIG) return false;
    digits++;
    significand = 10 * significand + (*cell - '0');
    if (has_point) scale *= 10;
  }
  double number = (is_negative ? -1.0 : 1.0) * (double)significand / (double)scale;
  *parsed = (oar_parsed_number){.with_point = number, .with_comma = has_point ? NAN : number};
  bool may_be_thousands = scale == 1000;
  return digits && !may_be_thousands;
}

oar_parsed_number oar_cell_parse_number(const char *cell) {
  oar_parsed_number parsed;
  if (parse_short_decimal(cell, &parsed)) return parsed;
  oar_span span = {.bytes = cell, .size = strlen(cell)};
  if (span.size > MAX_NUMBER_LENGTH) {
    return (oar_parsed_number){.with_point = NAN, .with_comma = NAN};
  }
  number_parser parser;
  parsed.with_point = parse_with_mark(&parser, span, ".", ",");
  bool has_mark = strpbrk(cell, ".,");
  parsed.with_comma = has_mark ? parse_with_mark(&parser, span, ",", ".") : parsed.with_point;
  return parsed;
}

double oar_cell_number(const char *cell) {
  oar_parsed_number parsed = oar_cell_parse_number(cell);
  return isnan(parsed.with_point) ? parsed.with_comma : parsed.with_point;
}

bool oar_cell_is_number(const char *cell) { return !isnan(oar_cell_number(cell)); }

// Returns whether the cell is a whole number without an exponent, such as "12" or "12.0". If so,
// `parser->plain` has its sign and digits.
static bool parse_integer_digits(number_parser *parser, const char *cell) {
  oar_span span = {.bytes = cell, .size = strlen(cell)};
  if (span.size > MAX_NUMBER_LENGTH) return false;
  bool is_number = !isnan(parse_with_mark(parser, span, ".", ",")) ||
                   !isnan(parse_with_mark(parser, span, ",", "."));
  if (!is_number) return false;
  char *end = parser->plain + strspn(parser->plain, "+-0123456789");
  const char *rest = end;
  if (*rest == '.') rest += 1 + strspn(rest + 1, "0");
  bool is_whole = !*rest;
  *end = '\0';
  return is_whole;
}

bool oar_cell_integer(const char *cell, int64_t *integer) {
  number_parser parser;
  if (!parse_integer_digits(&parser, cell)) return false;
  errno = 0;
  *integer = strtoll(parser.plain, NULL, 10);
  return errno != ERANGE;
}

// ---- Missing values -----------------------------------------------------------------------------

const char *const oar_missing_words[] = {"",    "NA",   "N/A",  "n/a", "#N/A", "NaN",
                                         "nan", "NULL", "null", "?",   NULL};

bool oar_cell_is_missing_word(const char *cell) {
  for (const char *const *word = oar_missing_words; *word; word++) {
    if (strcmp(cell, *word) == 0) return true;
  }
  return false;
}

bool oar_cell_is_missing_number(const char *cell) {
  for (const char *const *word = oar_missing_words; *word; word++) {
    if (strcasecmp(cell, *word) == 0) return true;
  }
  return strcasecmp(cell, "None") == 0;
}

// ---- Names --------------------------------------------------------------------------------------

// Moves a result of utf8proc into the arena. A NULL result means that memory ran out.
static char *move_to_arena(oar_arena *arena, utf8proc_uint8_t *text) {
  if (!text) arena->failed = true;
  char *copy = oar_arena_string(arena, (char *)text);
  free(text);
  return copy;
}

const char *oar_cell_composed(oar_arena *arena, const char *cell) {
  if (oar_string_problem(cell, strlen(cell))) return cell;
  return move_to_arena(arena, utf8proc_NFC((const utf8proc_uint8_t *)cell));
}

// A long integer keeps its digits, because different ones may round to the same double.
static const char *folded_number(oar_arena *arena, const char *cell, double number) {
  number_parser parser;
  if (fabs(number) < OAR_EXACT_INTEGER_LIMIT || !parse_integer_digits(&parser, cell)) {
    return oar_arena_string(arena, oar_number(number).text);
  }
  const char *digits = parser.plain + strspn(parser.plain, "+-0");
  return oar_arena_printf(arena, "%s%s", number < 0 ? "-" : "", digits);
}

const char *oar_cell_folded(oar_arena *arena, const char *cell) {
  double number = oar_cell_number(cell);
  if (!isnan(number)) return folded_number(arena, cell, number);
  if (oar_string_problem(cell, strlen(cell))) return cell;
  char *folded = move_to_arena(arena, utf8proc_NFKC_Casefold((const utf8proc_uint8_t *)cell));
  if (!folded) return NULL;
  size_t length = 0;
  for (const char *at = folded; *at; at++) {
    if (*at == '"') continue;
    folded[length++] = (char)(*at == '_' || *at == '-' ? ' ' : *at);
  }
  if (length > 1 && folded[length - 1] == '.') length--;
  folded[length] = '\0';
  return folded;
}

int oar_cell_compare(const void *first, const void *second) {
  const char *a = *(const char *const *)first, *b = *(const char *const *)second;
  double x = oar_cell_number(a), y = oar_cell_number(b);
  if (isnan(x) != isnan(y)) return isnan(x) ? 1 : -1;
  if (x < y) return -1;
  if (x > y) return 1;
  return strcmp(a, b);
}
