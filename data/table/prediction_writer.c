// Formats the lines of a prediction table, quoted so that both CSV parsers and spreadsheets read
// each cell as the text that it is.
#include "data/table/prediction_writer.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/c_locale.h"
#include "base/text.h"
#include "data/table/cell.h"
#include "framework/ir/tensor.h"

enum { NO_INDEX = -1 };

typedef struct {
  const oar_prediction_writer *writer;
  FILE *stream;
  size_t cell_count;  // Number of cells written so far.
} output_line;

// ---- Cells --------------------------------------------------------------------------------------

// A file gets the text as it is. A terminal must not act on control characters from the data.
static void put_text(output_line *line, const char *text, size_t size) {
  if (!line->writer->is_on_a_terminal) {
    fwrite(text, 1, size, line->stream);
    return;
  }
  oar_text shown = {0};
  oar_text_append(&shown, text, size);
  oar_text_make_printable(&shown, 0);
  if (shown.size) fputs(shown.data, line->stream);
  oar_text_free(&shown);
}

static bool looks_like_a_formula(const char *text) {
  return *text && strchr("=+-@\t\r", *text) && text[1] && !oar_cell_is_number(text);
}

// A spreadsheet would evaluate a cell such as =1+1 (CSV injection), unless an apostrophe leads it.
static void put_cell(output_line *line, const char *text) {
  if (line->cell_count) fputc(line->writer->separator, line->stream);
  line->cell_count++;
  bool is_formula = looks_like_a_formula(text);
  if (!is_formula && !strpbrk(text, ",;\t|\"\r\n")) {
    put_text(line, text, strlen(text));
    return;
  }
  fputs(is_formula ? "\"'" : "\"", line->stream);
  for (const char *quote = strchr(text, '"'); quote; quote = strchr(text, '"')) {
    put_text(line, text, (size_t)(quote - text));
    fputs("\"\"", line->stream);
    text = quote + 1;
  }
  put_text(line, text, strlen(text));
  fputc('"', line->stream);
}

// Formats a float32 with the fewest digits that parse back to it.
static oar_phrase format_float32(float number) {
  oar_phrase text = {""};
  for (int digits = FLT_DIG + 1; digits <= FLT_DECIMAL_DIG; digits++) {
    text = oar_phrasef("%.*g", digits, number);
    if ((float)oar_parse_number(text.text, NULL) == number) break;
  }
  return text;
}

static void put_number(output_line *line, double number) {
  if (isnan(number)) {
    put_cell(line, "");
  } else if (line->writer->dtype == OAR_FLOAT32) {
    put_cell(line, format_float32((float)number).text);
  } else {
    put_cell(line, oar_number(number).text);
  }
}

static void put_name_or_integer(output_line *line, const char *name, int64_t integer) {
  put_cell(line, name ? name : oar_phrasef("%" PRId64, integer).text);
}

static void put_class(output_line *line, int64_t column, int64_t index, double probability) {
  if (isnan(probability)) {
    put_cell(line, "");
    return;
  }
  put_name_or_integer(line, oar_decoder_class_name(&line->writer->decoder, column, index), index);
}

// ---- The header ---------------------------------------------------------------------------------

// Writes PREFIX_NAME_INDEX. `name` may be NULL, and `index` may be NO_INDEX.
static oar_error *put_heading(output_line *line, const char *prefix, const char *name,
                              int64_t index) {
  oar_text text = {0};
  oar_text_printf(&text, "%s", prefix);
  if (name) oar_text_printf(&text, "_%s", name);
  if (index != NO_INDEX) oar_text_printf(&text, "_%" PRId64, index);
  bool failed = text.failed;
  if (!failed) put_cell(line, text.data);
  oar_text_free(&text);
  return failed ? oar_out_of_memory() : NULL;
}

// Heads one of `count` columns with its target's name, and with its index if the names repeat.
static oar_error *put_target_heading(output_line *line, const char *prefix, int64_t column,
                                     int64_t count) {
  const oar_decoder *decoder = &line->writer->decoder;
  const char *name = oar_decoder_column_name(decoder, column);
  bool is_unique = count == 1 || count == (int64_t)json_array_size(decoder->columns);
  return put_heading(line, prefix, name ? name : decoder->name, is_unique ? NO_INDEX : column);
}

static oar_error *put_probability_heading(output_line *line, int64_t column) {
  const oar_prediction_writer *writer = line->writer;
  if (writer->decoder.kind == OAR_PREDICTION_MULTICLASS) {
    const char *name = oar_decoder_class_name(&writer->decoder, 0, column);
    return put_heading(line, "probability", name, name ? NO_INDEX : column);
  }
  const char *positive_class = oar_decoder_class_name(&writer->decoder, 0, 1);
  if (positive_class && writer->width == 1) {
    return put_heading(line, "probability", positive_class, NO_INDEX);
  }
  return put_target_heading(line, "probability", column, writer->width);
}

oar_error *oar_prediction_writer_header(const oar_prediction_writer *writer, FILE *stream) {
  output_line line = {.writer = writer, .stream = stream};
  OAR_EACH (column, writer->kept) put_cell(&line, writer->input_table->columns[*column].name);
  int64_t count = writer->decoder.kind == OAR_PREDICTION_MULTICLASS ? 1 : writer->width;
  for (int64_t i = 0; i < count; i++) OAR_TRY(put_target_heading(&line, "predicted", i, count));
  if (writer->has_probabilities) {
    for (int64_t i = 0; i < writer->width; i++) OAR_TRY(put_probability_heading(&line, i));
  }
  fputc('\n', stream);
  return NULL;
}

// ---- Rows ---------------------------------------------------------------------------------------

static void put_integers(output_line *line, const void *result) {
  const oar_prediction_writer *writer = line->writer;
  bool are_classes = writer->decoder.kind == OAR_PREDICTION_CLASS_INDEX;
  for (int64_t i = 0; i < writer->width; i++) {
    int64_t integer = oar_load_int(writer->dtype, result, i);
    const char *name = are_classes ? oar_decoder_class_name(&writer->decoder, i, integer) : NULL;
    put_name_or_integer(line, name, integer);
  }
}

static void put_numbers(output_line *line, const double *values) {
  for (int64_t i = 0; i < line->writer->width; i++) put_number(line, values[i]);
}

static int64_t argmax(const double *values, int64_t count) {
  int64_t best = 0;
  for (int64_t i = 1; i < count; i++) {
    if (values[i] > values[best]) best = i;
  }
  return best;
}

static void put_predictions(output_line *line, const double *values, const void *result) {
  const oar_prediction_writer *writer = line->writer;
  switch (writer->decoder.kind) {
    case OAR_PREDICTION_MULTICLASS: {
      int64_t best = argmax(values, writer->width);
      put_class(line, 0, best, values[best]);
      break;
    }
    case OAR_PREDICTION_BINARY:
      for (int64_t i = 0; i < writer->width; i++) {
        put_class(line, i, values[i] > 0.5 ? 1 : 0, values[i]);
      }
      break;
    case OAR_PREDICTION_NUMBERS:
    case OAR_PREDICTION_CLASS_INDEX:
      if (result && !oar_is_floating(writer->dtype)) {
        put_integers(line, result);
      } else {
        put_numbers(line, values);
      }
      break;
  }
}

void oar_prediction_writer_row(const oar_prediction_writer *writer, FILE *stream, int64_t row,
                               const double *values, const void *result) {
  output_line line = {.writer = writer, .stream = stream};
  OAR_EACH (column, writer->kept)
    put_cell(&line, oar_table_cell(writer->input_table, row, *column));
  put_predictions(&line, values, result);
  if (writer->has_probabilities) put_numbers(&line, values);
  // A lone blank cell is quoted. Readers skip an empty line, which would shift the later rows.
  if (line.cell_count == 1 && isnan(*values)) fputs("\"\"", stream);
  fputc('\n', stream);
}
