// A one-pass CSV parser. The separator is detected by parsing the first records with each
// candidate, and taking the one that gives the most records of equal width.
#include "data/table/csv.h"

#include <string.h>

#include "base/arena.h"
#include "data/table/cell.h"

enum { SAMPLE_RECORDS = 100 };

typedef struct {
  oar_csv *csv;
  oar_span text;  // The lines after the current one.
  oar_span line;  // The rest of the current line.
  size_t line_number;
  oar_csv_record record;  // The record that is being parsed.
  bool has_quotes;        // Whether that record has a quoted cell.
  oar_text quoted;        // The current cell with its quoting removed, if it is quoted.
} csv_parser;

// ---- Parsing ------------------------------------------------------------------------------------

static bool is_visible_ascii(char byte) { return byte > ' ' && byte < '\x7f'; }

static void drop_suffix(oar_span *span, const char *suffix) {
  size_t size = strlen(suffix);
  if (span->size < size || memcmp(span->bytes + span->size - size, suffix, size) != 0) return;
  span->size -= size;
}

static oar_span trimmed(oar_span cell) {
  static const char *const spaces[] = {" ", "\t", "\n", "\u00a0"};
  while (cell.size) {
    if (is_visible_ascii(cell.bytes[0]) && is_visible_ascii(cell.bytes[cell.size - 1])) break;
    size_t before = cell.size;
    for (size_t i = 0; i < OAR_COUNT(spaces); i++) {
      oar_span_skip(&cell, spaces[i]);
      drop_suffix(&cell, spaces[i]);
    }
    if (cell.size == before) break;
  }
  return cell;
}

static void add_cell(csv_parser *parser, oar_span cell) {
  oar_csv *csv = parser->csv;
  cell = trimmed(cell);
  oar_text_append(&csv->offsets, &csv->cells.size, sizeof(size_t));
  oar_text_append(&csv->cells, cell.bytes, cell.size);
  oar_text_append(&csv->cells, "", 1);
  parser->record.cell_count++;
  if (!cell.size) return;
  parser->record.filled_count++;
  parser->record.trimmed_count = parser->record.cell_count;
}

static void add_record(csv_parser *parser) {
  oar_csv *csv = parser->csv;
  const oar_csv_record *record = &parser->record;
  if (record->filled_count) {
    oar_text_append(&csv->records, record, sizeof *record);
  } else if (record->cell_count > 1 || parser->has_quotes) {
    oar_text_append(&csv->blanks, record, sizeof *record);
  }
  csv->count = csv->records.size / sizeof *record;
  csv->blank_count = csv->blanks.size / sizeof *record;
}

static bool take_line(csv_parser *parser) {
  if (!parser->text.size) return false;
  oar_span_take_line(&parser->text, &parser->line);
  parser->line_number++;
  return true;
}

static bool take_byte(oar_span *line, char byte) {
  if (!line->size || *line->bytes != byte) return false;
  oar_span_advance(line, 1);
  return true;
}

// Takes what comes before `byte`, or the whole line if `byte` does not occur.
static oar_span take_until(oar_span *line, char byte) {
  const char *end = memchr(line->bytes, byte, line->size);
  oar_span taken = {.bytes = line->bytes, .size = end ? (size_t)(end - line->bytes) : line->size};
  oar_span_advance(line, taken.size);
  return taken;
}

// Takes the rest of a cell whose opening quote has been taken. Returns false if the quote is not
// closed.
//
// Text may follow the closing quote, as in `"Big" Joe`, but not in a cell that spans lines. There
// the "closing" quote is more likely to open a later cell, with the rows between swallowed.
static bool take_quoted(csv_parser *parser) {
  size_t first_line = parser->line_number;
  oar_text *cell = &parser->quoted;
  cell->size = 0;
  for (;;) {
    oar_span run = take_until(&parser->line, '"');
    oar_text_append(cell, run.bytes, run.size);
    if (take_byte(&parser->line, '"')) {
      if (!take_byte(&parser->line, '"')) break;
      oar_text_append(cell, "\"", 1);  // Two quotes stand for one.
    } else {
      if (!take_line(parser)) return false;
      oar_text_append(cell, "\n", 1);
    }
  }
  oar_span rest = take_until(&parser->line, parser->csv->separator);
  oar_text_append(cell, rest.bytes, rest.size);
  return parser->line_number == first_line || !trimmed(rest).size;
}

static void skip_spaces(oar_span *line, char separator) {
  while (line->size && *line->bytes != separator && (*line->bytes == ' ' || *line->bytes == '\t')) {
    oar_span_advance(line, 1);
  }
}

// Parses the record that starts on the current line. Returns false if a quote is not closed. A
// quote that does not start a cell, as in 5", is an ordinary character.
static bool take_record(csv_parser *parser) {
  char separator = parser->csv->separator;
  size_t first_cell = parser->record.first_cell + parser->record.cell_count;
  parser->record = (oar_csv_record){.line = parser->line_number, .first_cell = first_cell};
  parser->has_quotes = false;
  do {
    skip_spaces(&parser->line, separator);
    if (take_byte(&parser->line, '"')) {
      parser->has_quotes = true;
      if (!take_quoted(parser) || parser->quoted.failed) return false;
      add_cell(parser, (oar_span){.bytes = parser->quoted.data, .size = parser->quoted.size});
    } else {
      add_cell(parser, take_until(&parser->line, separator));
    }
  } while (take_byte(&parser->line, separator));
  add_record(parser);
  return true;
}

// Parses up to `max_records` with the separator that `csv` has.
static oar_error *parse(oar_span text, size_t first_line, size_t max_records, oar_csv *csv) {
  csv_parser parser = {.csv = csv, .text = text, .line_number = first_line - 1};
  bool is_closed = true;
  while (is_closed && csv->count < max_records && take_line(&parser)) {
    is_closed = take_record(&parser);
  }
  bool lacks_memory = parser.quoted.failed || csv->records.failed || csv->blanks.failed ||
                      csv->offsets.failed || csv->cells.failed;
  oar_text_free(&parser.quoted);
  if (lacks_memory) return oar_out_of_memory();
  if (is_closed) return NULL;
  return oar_errorf(OAR_ERROR_DATA, "line %zu, column %zu: its opening quote is not closed",
                    parser.record.line, parser.record.cell_count + 1);
}

// ---- Detecting the separator --------------------------------------------------------------------

size_t oar_csv_usual_width(const oar_csv *csv, size_t *votes) {
  size_t sample = csv->count < SAMPLE_RECORDS ? csv->count : SAMPLE_RECORDS;
  size_t usual = 1;
  *votes = 0;
  for (size_t i = 0; i < sample; i++) {
    size_t width = oar_csv_record_at(csv, i)->cell_count;
    size_t same = 0;
    for (size_t j = 0; j < sample; j++) {
      if (oar_csv_record_at(csv, j)->cell_count == width) same++;
    }
    if (width == 1 || same <= *votes) continue;
    usual = width;
    *votes = same;
  }
  return usual;
}

// Parses the first records. An unclosed quote is no error here, and only ends the sample. The
// caller frees `sample` even if this fails.
static oar_error *parse_sample(oar_span text, oar_csv *sample) {
  oar_error *error = parse(text, 1, SAMPLE_RECORDS, sample);
  if (error && oar_error_get_code(error) == OAR_ERROR_MEMORY) return error;
  oar_error_free(error);
  return NULL;
}

static oar_error *detect_separator(oar_span text, char *separator) {
  size_t most_votes = 0;
  *separator = ',';
  // The first candidate wins a tie. The comma is last, because numbers may contain commas.
  for (const char *candidate = "\t;|,"; *candidate; candidate++) {
    oar_csv sample = {.separator = *candidate};
    oar_error *error = parse_sample(text, &sample);
    size_t votes;
    oar_csv_usual_width(&sample, &votes);
    // A rarer separator that splits just one of several records is part of a cell's text.
    if (votes == 1 && sample.count > 2 && *candidate != ',') votes = 0;
    oar_csv_free(&sample);
    OAR_TRY(error);
    if (votes <= most_votes) continue;
    most_votes = votes;
    *separator = *candidate;
  }
  return NULL;
}

// A spreadsheet that separates with semicolons writes none in a table of one column, whose decimal
// commas then look like separators. Switches to semicolons if the text reads as such a column.
static oar_error *detect_single_column(oar_span text, char *separator) {
  oar_csv sample = {.separator = ';'};
  oar_error *error = parse_sample(text, &sample);
  bool is_single = !error && sample.count && !strchr(oar_csv_cell(&sample, 0, 0), ',');
  for (size_t i = 1; is_single && i < sample.count; i++) {
    const char *cell = oar_csv_cell(&sample, i, 0);
    is_single = oar_cell_is_number(cell) || oar_cell_is_missing_number(cell);
  }
  if (is_single) *separator = ';';
  oar_csv_free(&sample);
  return error;
}

oar_error *oar_csv_parse(oar_span text, bool expects_decimal_commas, oar_csv *csv) {
  // As in Excel, a first line such as "sep=;" names the separator.
  oar_span rest = text, line;
  oar_span_take_line(&rest, &line);
  if (oar_span_skip(&line, "sep=") && line.size == 1) {
    csv->separator = *line.bytes;
    return parse(rest, 2, SIZE_MAX, csv);
  }
  OAR_TRY(detect_separator(text, &csv->separator));
  if (expects_decimal_commas && csv->separator == ',') {
    OAR_TRY(detect_single_column(text, &csv->separator));
  }
  return parse(text, 1, SIZE_MAX, csv);
}

void oar_csv_free(oar_csv *csv) {
  oar_text_free(&csv->records);
  oar_text_free(&csv->blanks);
  oar_text_free(&csv->offsets);
  oar_text_free(&csv->cells);
}

// ---- Looking for numbers ------------------------------------------------------------------------

// Returns whether a quarter of the cell's bytes are digits. This lets "100%" and "$5" pass, so that
// a table of them is refused with the cell's place, and not silently read as prose.
static bool looks_like_a_number(const char *cell) {
  size_t digits = 0;
  for (const char *at = cell; *at; at++) {
    if (*at >= '0' && *at <= '9') digits++;
  }
  return digits && 4 * digits >= strlen(cell);
}

static bool record_looks_numeric(const oar_csv *csv, size_t index) {
  for (size_t i = 0; i < oar_csv_record_at(csv, index)->trimmed_count; i++) {
    if (looks_like_a_number(oar_csv_cell(csv, index, i))) return true;
  }
  return false;
}

oar_error *oar_csv_looks_numeric(oar_span text, bool *answer) {
  oar_csv sample = {0};
  oar_error *error = detect_separator(text, &sample.separator);
  if (!error) error = parse_sample(text, &sample);
  size_t numeric = 0;
  for (size_t i = 0; !error && i < sample.count; i++) {
    if (record_looks_numeric(&sample, i)) numeric++;
  }
  *answer = numeric && 4 * numeric >= sample.count;
  oar_csv_free(&sample);
  return error;
}

size_t oar_csv_count_numbers(const oar_csv *csv, size_t index) {
  size_t count = 0;
  for (size_t i = 0; i < oar_csv_record_at(csv, index)->trimmed_count; i++) {
    if (oar_cell_is_number(oar_csv_cell(csv, index, i))) count++;
  }
  return count;
}
