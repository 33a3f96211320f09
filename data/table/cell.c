#include "data/table/cell.h"

#include <errno.h>
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <utf8proc.h>

#include "base/utf8.h"
#include "data/formats/file_buffer.h"

enum { LONGEST_NUMBER = 400 };

typedef struct {
  oar_span rest;
  char plain[LONGEST_NUMBER + 1];  // As strtod() takes it.
  size_t size;
} number_reader;

static bool take(number_reader *r, const char *written, char plain) {
  if (!oar_span_skip(&r->rest, written)) return false;
  r->plain[r->size++] = plain;
  return true;
}

static size_t take_digits(number_reader *r) {
  size_t count = 0;
  while (r->rest.bytes[count] >= '0' && r->rest.bytes[count] <= '9') {
    r->plain[r->size++] = r->rest.bytes[count++];
  }
  r->rest = (oar_span){r->rest.bytes + count, r->rest.size - count};
  return count;
}

static void take_sign(number_reader *r) {
  if (*r->rest.bytes >= '0' && *r->rest.bytes <= '9') return;
  if (!take(r, "-", '-') && !take(r, "\u2212", '-')) take(r, "+", '+');
}

static bool take_thousands(number_reader *r, const char *other_mark) {
  const char *const separators[] = {other_mark, " ", "\u00a0", "\u202f", "'", "\u2019"};
  for (size_t i = 0; i < OAR_COUNT(separators); i++) {
    if (!oar_span_skip(&r->rest, separators[i])) continue;
    while (take_digits(r) == 3) {
      if (!oar_span_skip(&r->rest, separators[i])) return true;
    }
    return false;
  }
  return true;
}

static double reading(number_reader *r, oar_span cell, const char *mark, const char *other_mark) {
  r->rest = cell;
  r->size = 0;
  take_sign(r);
  bool leads_with_zero = *r->rest.bytes == '0';
  size_t digits = take_digits(r);
  bool may_go_on = digits >= 1 && digits <= 3 && !leads_with_zero && *r->rest.bytes != *mark;
  if (may_go_on && r->rest.size && !take_thousands(r, other_mark)) return NAN;
  if (take(r, mark, '.')) digits += take_digits(r);
  if (r->rest.size && (take(r, "e", 'e') || take(r, "E", 'e'))) {
    take_sign(r);
    if (!take_digits(r)) return NAN;
  }
  if (!digits || r->rest.size) return NAN;
  r->plain[r->size] = '\0';
  double number = oar_parse_number(r->plain, NULL);
  return isfinite(number) ? number : NAN;
}

// Most cells are like "-12.75". With so few digits, both sides of the division are exact, so it
// rounds as strtod() does.
static bool read_short_decimal(const char *cell, oar_parsed_number *readings) {
  bool is_negative = *cell == '-', has_point = false;
  int64_t whole = 0, scale = 1;
  int digits = 0;
  for (cell += is_negative; *cell; cell++) {
    if (*cell == '.' && !has_point) {
      has_point = true;
      continue;
    }
    if (*cell < '0' || *cell > '9' || ++digits > DBL_DIG) return false;
    whole = 10 * whole + (*cell - '0');
    if (has_point) scale *= 10;
  }
  double number = (is_negative ? -1.0 : 1.0) * (double)whole / (double)scale;
  *readings = (oar_parsed_number){number, has_point ? NAN : number};
  return digits && scale != 1000;  // That point may set off thousands.
}

oar_parsed_number oar_cell_parse_number(const char *cell) {
  oar_parsed_number readings;
  if (read_short_decimal(cell, &readings)) return readings;
  oar_span span = {cell, strlen(cell)};
  if (span.size > LONGEST_NUMBER) return (oar_parsed_number){NAN, NAN};
  number_reader r;
  double with_point = reading(&r, span, ".", ",");
  return (oar_parsed_number){with_point,
                             strpbrk(cell, ".,") ? reading(&r, span, ",", ".") : with_point};
}

double oar_cell_number(const char *cell) {
  oar_parsed_number readings = oar_cell_parse_number(cell);
  return isnan(readings.with_point) ? readings.with_comma : readings.with_point;
}

bool oar_cell_is_number(const char *cell) { return !isnan(oar_cell_number(cell)); }

// Leaves the sign and digits of a whole number that has no exponent in `r->plain`.
static bool read_digits(number_reader *r, const char *cell) {
  oar_span span = {cell, strlen(cell)};
  if (span.size > LONGEST_NUMBER) return false;
  if (isnan(reading(r, span, ".", ",")) && isnan(reading(r, span, ",", "."))) return false;
  char *end = r->plain + strspn(r->plain, "+-0123456789");
  bool is_whole = !*end || (*end == '.' && !end[1 + strspn(end + 1, "0")]);
  *end = '\0';
  return is_whole;
}

bool oar_cell_integer(const char *cell, int64_t *integer) {
  number_reader r;
  if (!read_digits(&r, cell)) return false;
  errno = 0;
  *integer = strtoll(r.plain, NULL, 10);
  return errno != ERANGE;
}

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

// Takes what utf8proc has allocated.
static char *kept(oar_arena *arena, utf8proc_uint8_t *text) {
  char *copy = oar_arena_string(arena, (char *)text);
  arena->failed |= !text;
  free(text);
  return copy;
}

const char *oar_cell_composed(oar_arena *arena, const char *cell) {
  if (oar_string_problem(cell, strlen(cell))) return cell;
  return kept(arena, utf8proc_NFC((const utf8proc_uint8_t *)cell));
}

static const char *folded_number(oar_arena *arena, const char *cell, double number) {
  number_reader r;
  if (fabs(number) < OAR_EXACT_INTEGER_LIMIT || !read_digits(&r, cell)) {
    return oar_arena_string(arena, oar_number(number).text);
  }
  return oar_arena_printf(arena, "%s%s", number < 0 ? "-" : "", r.plain + strspn(r.plain, "+-0"));
}

const char *oar_cell_folded(oar_arena *arena, const char *cell) {
  double number = oar_cell_number(cell);
  if (!isnan(number)) return folded_number(arena, cell, number);
  if (oar_string_problem(cell, strlen(cell))) return cell;
  char *folded = kept(arena, utf8proc_NFKC_Casefold((const utf8proc_uint8_t *)cell));
  if (!folded) return NULL;
  size_t length = 0;
  for (const char *at = folded; *at; at++) {
    if (*at != '"') folded[length++] = (char)(*at == '_' || *at == '-' ? ' ' : *at);
  }
  folded[length - (length > 1 && folded[length - 1] == '.')] = '\0';
  return folded;
}

int oar_cell_compare(const void *first, const void *second) {
  const char *a = *(const char *const *)first, *b = *(const char *const *)second;
  double x = oar_cell_number(a), y = oar_cell_number(b);
  if (isnan(x) != isnan(y)) return isnan(x) ? 1 : -1;
  return x < y ? -1 : x > y ? 1 : strcmp(a, b);
}
