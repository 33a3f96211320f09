#include "trainer/records.h"

#include <csv.h>
#include <string.h>

#include "base/arena.h"

enum { SAMPLE_RECORDS = 100 };

typedef struct {
  oar_records *records;
  oar_record open;
} splitter;

// What libcsv leaves: spaces within quotes, and those that do not break.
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

static void on_cell(void *bytes, size_t size, void *context) {
  splitter *s = context;
  oar_span cell = trimmed((oar_span){bytes, size});
  oar_text_append(&s->records->offsets, &s->records->cells.size, sizeof(size_t));
  oar_text_append(&s->records->cells, cell.bytes, cell.size);
  oar_text_append(&s->records->cells, "", 1);
  s->open.count++;
  if (!cell.size) return;
  s->open.filled++;
  s->open.used = s->open.count;
}

static void on_record(int terminator, void *context) {
  (void)terminator;
  splitter *s = context;
  if (s->open.filled) oar_text_append(&s->records->records, &s->open, sizeof s->open);
  s->records->count = s->records->records.size / sizeof s->open;
  s->open = (oar_record){.first = s->open.first + s->open.count};
}

// A stray quote, as in 5", is taken as it stands. But once a quoted cell has run over a line's end
// the rules are strict, or else a quote that is never closed would swallow rows unnoticed.
static bool split_line(struct csv_parser *parser, splitter *s, oar_span line, size_t number) {
  csv_set_opts(parser, CSV_REPALL_NL | (s->open.line ? CSV_STRICT : 0));
  if (!s->open.line) s->open.line = number;
  return csv_parse(parser, line.bytes, line.size, on_cell, on_record, s) == line.size &&
         csv_parse(parser, "\n", 1, on_cell, on_record, s) == 1;
}

static oar_error *split(oar_span text, size_t first_line, size_t most, oar_records *records) {
  struct csv_parser parser;
  csv_init(&parser, 0);
  csv_set_delim(&parser, (unsigned char)records->separator);
  splitter s = {records};
  oar_span line;
  for (size_t number = first_line; text.size && records->count < most; number++) {
    oar_span_take_line(&text, &line);
    if (!split_line(&parser, &s, line, number)) break;
  }
  bool is_full = csv_error(&parser) > CSV_EPARSE || records->records.failed ||
                 records->offsets.failed || records->cells.failed;
  csv_free(&parser);
  if (is_full) return oar_out_of_memory();
  if (!s.open.line) return NULL;
  return oar_errorf(OAR_ERROR_DATA, "line %zu, column %zu: its opening quote is not closed",
                    s.open.line, s.open.count + 1);
}

size_t oar_records_usual_width(const oar_records *records, size_t *votes) {
  size_t sample = records->count < SAMPLE_RECORDS ? records->count : SAMPLE_RECORDS, usual = 1;
  *votes = 0;
  for (size_t i = 0; i < sample; i++) {
    size_t width = oar_record_at(records, i)->count, same = 0;
    for (size_t j = 0; j < sample; j++) same += oar_record_at(records, j)->count == width;
    if (width == 1 || same <= *votes) continue;
    usual = width;
    *votes = same;
  }
  return usual;
}

// The one that gives the most records of one width. Commas come last, for numbers may hold them.
static oar_error *find_separator(oar_span text, char *separator) {
  size_t most_votes = 0;
  *separator = ',';
  for (const char *candidate = "\t;|,"; *candidate; candidate++) {
    oar_records sample = {*candidate};
    oar_error *error = split(text, 1, SAMPLE_RECORDS, &sample);
    size_t votes;
    oar_records_usual_width(&sample, &votes);
    if (votes == 1 && sample.count > 2 && *candidate != ',') votes = 0;  // A cell's own text.
    oar_records_free(&sample);
    if (error && oar_error_get_code(error) == OAR_ERROR_MEMORY) return error;
    oar_error_free(error);
    if (votes <= most_votes) continue;
    most_votes = votes;
    *separator = *candidate;
  }
  return NULL;
}

oar_error *oar_records_read(oar_span text, oar_records *records) {
  oar_span rest = text, line;
  oar_span_take_line(&rest, &line);
  if (oar_span_skip(&line, "sep=") && line.size == 1) {  // As Excel reads it.
    records->separator = *line.bytes;
    return split(rest, 2, SIZE_MAX, records);
  }
  OAR_TRY(find_separator(text, &records->separator));
  return split(text, 1, SIZE_MAX, records);
}

void oar_records_free(oar_records *records) {
  oar_text_free(&records->records);
  oar_text_free(&records->offsets);
  oar_text_free(&records->cells);
}
