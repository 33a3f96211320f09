#include "data/table/csv.h"

#include <string.h>

#include "data/table/cell.h"

enum { SAMPLE_RECORDS = 100 };

typedef struct {
  oar_csv *records;
  oar_span text;  // The lines that are left.
  oar_span line;  // What is left of the current one.
  size_t line_number;
  oar_csv_record open;
  bool has_quotes;  // Whether `open` has.
  oar_text quoted;  // The current cell, if it has quotes.
} splitter;

static oar_span trimmed(oar_span cell) {
  static const char *const spaces[] = {" ", "\t", "\n", "\u00a0"};
  for (size_t before = SIZE_MAX; cell.size && cell.size < before;) {
    before = cell.size;
    if (cell.bytes[0] > ' ' && cell.bytes[0] < '\x7f' && cell.bytes[cell.size - 1] > ' ' &&
        cell.bytes[cell.size - 1] < '\x7f') {
      break;
    }
    for (size_t i = 0; i < OAR_COUNT(spaces); i++) {
      size_t size = strlen(spaces[i]);
      oar_span_skip(&cell, spaces[i]);
      if (cell.size >= size && memcmp(cell.bytes + cell.size - size, spaces[i], size) == 0) {
        cell.size -= size;
      }
    }
  }
  return cell;
}

static void add_cell(splitter *s, oar_span cell) {
  cell = trimmed(cell);
  oar_text_append(&s->records->offsets, &s->records->cells.size, sizeof(size_t));
  oar_text_append(&s->records->cells, cell.bytes, cell.size);
  oar_text_append(&s->records->cells, "", 1);
  s->open.count++;
  if (!cell.size) return;
  s->open.filled++;
  s->open.used = s->open.count;
}

static void add_record(splitter *s) {
  oar_csv *records = s->records;
  if (s->open.filled) {
    oar_text_append(&records->records, &s->open, sizeof s->open);
  } else if (s->open.count > 1 || s->has_quotes) {
    oar_text_append(&records->blanks, &s->open, sizeof s->open);
  }
  records->count = records->records.size / sizeof s->open;
  records->blank_count = records->blanks.size / sizeof s->open;
}

static bool take_line(splitter *s) {
  if (!s->text.size) return false;
  oar_span_take_line(&s->text, &s->line);
  s->line_number++;
  return true;
}

static bool take_byte(oar_span *line, char byte) {
  if (!line->size || *line->bytes != byte) return false;
  *line = (oar_span){line->bytes + 1, line->size - 1};
  return true;
}

// Takes what comes before `byte`, or all.
static oar_span take_until(oar_span *line, char byte) {
  const char *end = memchr(line->bytes, byte, line->size);
  oar_span taken = {line->bytes, end ? (size_t)(end - line->bytes) : line->size};
  *line = (oar_span){line->bytes + taken.size, line->size - taken.size};
  return taken;
}

// Takes a cell after its opening quote. Text may follow the closing one, as in `"Big" Joe`, but not
// once the cell has run over a line's end: a quote that is never closed would swallow rows up to
// the next quote. False if it is not closed.
static bool take_quoted(splitter *s) {
  size_t first_line = s->line_number;
  s->quoted.size = 0;
  for (;;) {
    oar_span run = take_until(&s->line, '"');
    oar_text_append(&s->quoted, run.bytes, run.size);
    bool is_at_quote = take_byte(&s->line, '"');
    if (is_at_quote && !take_byte(&s->line, '"')) break;
    if (!is_at_quote && !take_line(s)) return false;
    oar_text_append(&s->quoted, is_at_quote ? "\"" : "\n", 1);
  }
  oar_span rest = take_until(&s->line, s->records->separator);
  oar_text_append(&s->quoted, rest.bytes, rest.size);
  return s->line_number == first_line || !trimmed(rest).size;
}

// A quote within a cell, as in 5", is taken as it stands.
static bool take_record(splitter *s) {
  char separator = s->records->separator;
  s->open = (oar_csv_record){.line = s->line_number, .first = s->open.first + s->open.count};
  s->has_quotes = false;
  do {
    while ((separator != ' ' && take_byte(&s->line, ' ')) ||
           (separator != '\t' && take_byte(&s->line, '\t'))) {
    }
    if (take_byte(&s->line, '"')) {
      s->has_quotes = true;
      if (!take_quoted(s) || s->quoted.failed) return false;
      add_cell(s, (oar_span){s->quoted.data, s->quoted.size});
    } else {
      add_cell(s, take_until(&s->line, separator));
    }
  } while (take_byte(&s->line, separator));
  add_record(s);
  return true;
}

static oar_error *split(oar_span text, size_t first_line, size_t most, oar_csv *records) {
  splitter s = {.records = records, .text = text, .line_number = first_line - 1};
  bool is_whole = true;
  while (is_whole && records->count < most && take_line(&s)) is_whole = take_record(&s);
  bool is_full = s.quoted.failed || records->records.failed || records->blanks.failed ||
                 records->offsets.failed || records->cells.failed;
  oar_text_free(&s.quoted);
  if (is_full) return oar_out_of_memory();
  if (is_whole) return NULL;
  return oar_errorf(OAR_ERROR_DATA, "line %zu, column %zu: its opening quote is not closed",
                    s.open.line, s.open.count + 1);
}

size_t oar_csv_usual_width(const oar_csv *records, size_t *votes) {
  size_t sample = records->count < SAMPLE_RECORDS ? records->count : SAMPLE_RECORDS, usual = 1;
  *votes = 0;
  for (size_t i = 0; i < sample; i++) {
    size_t width = oar_csv_record_at(records, i)->count, same = 0;
    for (size_t j = 0; j < sample; j++) same += oar_csv_record_at(records, j)->count == width;
    if (width == 1 || same <= *votes) continue;
    usual = width;
    *votes = same;
  }
  return usual;
}

// A quote that is not closed only ends the sample. The caller frees it whatever happens.
static oar_error *split_sample(oar_span text, oar_csv *sample) {
  oar_error *error = split(text, 1, SAMPLE_RECORDS, sample);
  if (error && oar_error_get_code(error) == OAR_ERROR_MEMORY) return error;
  oar_error_free(error);
  return NULL;
}

// The one that gives the most records of one width. Commas come last, for numbers may hold them.
static oar_error *find_separator(oar_span text, char *separator) {
  size_t most_votes = 0;
  *separator = ',';
  for (const char *candidate = "\t;|,"; *candidate; candidate++) {
    oar_csv sample = {*candidate};
    oar_error *error = split_sample(text, &sample);
    size_t votes;
    oar_csv_usual_width(&sample, &votes);
    if (votes == 1 && sample.count > 2 && *candidate != ',') votes = 0;  // A cell's own text.
    oar_csv_free(&sample);
    OAR_TRY(error);
    if (votes <= most_votes) continue;
    most_votes = votes;
    *separator = *candidate;
  }
  return NULL;
}

// A spreadsheet that separates with semicolons writes none in a table of one column.
static oar_error *allow_for_lone_column(oar_span text, char *separator) {
  oar_csv sample = {.separator = ';'};
  oar_error *error = split_sample(text, &sample);
  bool is_lone = !error && sample.count && !strchr(oar_csv_cell(&sample, 0, 0), ',');
  for (size_t i = 1; is_lone && i < sample.count; i++) {
    const char *cell = oar_csv_cell(&sample, i, 0);
    is_lone = oar_cell_is_number(cell) || oar_cell_is_missing_number(cell);
  }
  if (is_lone) *separator = ';';
  oar_csv_free(&sample);
  return error;
}

oar_error *oar_csv_parse(oar_span text, bool expects_decimal_commas, oar_csv *records) {
  oar_span rest = text, line;
  oar_span_take_line(&rest, &line);
  if (oar_span_skip(&line, "sep=") && line.size == 1) {  // As Excel reads it.
    records->separator = *line.bytes;
    return split(rest, 2, SIZE_MAX, records);
  }
  OAR_TRY(find_separator(text, &records->separator));
  if (expects_decimal_commas && records->separator == ',') {
    OAR_TRY(allow_for_lone_column(text, &records->separator));
  }
  return split(text, 1, SIZE_MAX, records);
}

// Cells such as 100% and $5 count too, so that they are refused by name and not read as a text.
static bool has_a_quantity(const oar_csv *records, size_t index) {
  for (size_t i = 0; i < oar_csv_record_at(records, index)->used; i++) {
    const char *cell = oar_csv_cell(records, index, i);
    size_t digits = 0;
    for (const char *at = cell; *at; at++) digits += *at >= '0' && *at <= '9';
    if (digits && 4 * digits >= strlen(cell)) return true;
  }
  return false;
}

oar_error *oar_csv_looks_numeric(oar_span text, bool *answer) {
  oar_csv sample = {0};
  oar_error *error = find_separator(text, &sample.separator);
  if (!error) error = split_sample(text, &sample);
  size_t with_numbers = 0;
  for (size_t i = 0; !error && i < sample.count; i++) {
    with_numbers += has_a_quantity(&sample, i);
  }
  *answer = with_numbers && 4 * with_numbers >= sample.count;
  oar_csv_free(&sample);
  return error;
}

size_t oar_csv_count_numbers(const oar_csv *records, size_t index) {
  size_t count = 0;
  for (size_t i = 0; i < oar_csv_record_at(records, index)->used; i++) {
    count += oar_cell_is_number(oar_csv_cell(records, index, i));
  }
  return count;
}

void oar_csv_free(oar_csv *records) {
  oar_text_free(&records->records);
  oar_text_free(&records->blanks);
  oar_text_free(&records->offsets);
  oar_text_free(&records->cells);
}
