#include "trainer/cell.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <utf8proc.h>

#include "proto/utf8.h"
#include "trainer/contents.h"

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

static double reading(oar_span cell, const char *mark, const char *other_mark) {
  number_reader r;
  r.rest = cell;
  r.size = 0;
  take_sign(&r);
  bool leads_with_zero = *r.rest.bytes == '0';
  size_t digits = take_digits(&r);
  bool may_go_on = digits >= 1 && digits <= 3 && !leads_with_zero && *r.rest.bytes != *mark;
  if (may_go_on && r.rest.size && !take_thousands(&r, other_mark)) return NAN;
  if (take(&r, mark, '.')) digits += take_digits(&r);
  if (r.rest.size && (take(&r, "e", 'e') || take(&r, "E", 'e'))) {
    take_sign(&r);
    if (!take_digits(&r)) return NAN;
  }
  if (!digits || r.rest.size) return NAN;
  r.plain[r.size] = '\0';
  double number = oar_parse_number(r.plain, NULL);
  return isfinite(number) ? number : NAN;
}

// Most cells are like "-12.75". With so few digits, both sides of the division are exact, so it
// rounds as strtod() does.
static bool read_short_decimal(const char *cell, oar_readings *readings) {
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
  *readings = (oar_readings){number, has_point ? NAN : number};
  return digits && scale != 1000;  // That point may set off thousands.
}

oar_readings oar_cell_readings(const char *cell) {
  oar_readings readings;
  if (read_short_decimal(cell, &readings)) return readings;
  oar_span span = {cell, strlen(cell)};
  if (span.size > LONGEST_NUMBER) return (oar_readings){NAN, NAN};
  double with_point = reading(span, ".", ",");
  return (oar_readings){with_point, strpbrk(cell, ".,") ? reading(span, ",", ".") : with_point};
}

// NaN if it has none.
static double first_reading(const char *cell) {
  oar_readings readings = oar_cell_readings(cell);
  return isnan(readings.with_point) ? readings.with_comma : readings.with_point;
}

bool oar_cell_is_number(const char *cell) { return !isnan(first_reading(cell)); }

static const char *const gap_marks[] = {"",    "NA",  "N/A",  "n/a",  "#N/A",
                                        "NaN", "nan", "NULL", "null", "?"};

bool oar_cell_is_missing_word(const char *cell) {
  for (size_t i = 0; i < OAR_COUNT(gap_marks); i++) {
    if (strcmp(cell, gap_marks[i]) == 0) return true;
  }
  return false;
}

bool oar_cell_is_missing_number(const char *cell) {
  for (size_t i = 0; i < OAR_COUNT(gap_marks); i++) {
    if (strcasecmp(cell, gap_marks[i]) == 0) return true;
  }
  return strcasecmp(cell, "None") == 0;
}

const char *oar_cell_folded(oar_arena *arena, const char *cell) {
  double number = first_reading(cell);
  if (!isnan(number)) return oar_arena_string(arena, oar_number(number).text);
  if (oar_string_fault(cell, strlen(cell))) return cell;
  char *normal = (char *)utf8proc_NFKC_Casefold((const utf8proc_uint8_t *)cell);
  char *folded = oar_arena_string(arena, normal);
  arena->failed |= !normal;
  free(normal);
  for (char *at = folded; at && *at; at++) {
    if (*at == '_' || *at == '-') *at = ' ';
  }
  size_t length = folded ? strlen(folded) : 0;
  if (length > 1 && folded[length - 1] == '.') folded[length - 1] = '\0';
  return folded;
}

int oar_cell_order(const void *first, const void *second) {
  const char *a = *(const char *const *)first, *b = *(const char *const *)second;
  double x = first_reading(a), y = first_reading(b);
  if (isnan(x) != isnan(y)) return isnan(x) ? 1 : -1;
  return x < y ? -1 : x > y ? 1 : strcmp(a, b);
}
