#include "data/table/prediction_writer.h"

#include <inttypes.h>
#include <math.h>

#include "base/text.h"
#include "data/table/cell.h"

typedef struct {
  const oar_prediction_writer *writer;
  FILE *stream;
  size_t cells;
} line;

// A file gets the text as it is. On a terminal, its controls must not act.
static void put_text(line *l, const char *text, size_t size) {
  if (!l->writer->is_on_a_terminal) {
    fwrite(text, 1, size, l->stream);
    return;
  }
  oar_text shown = {0};
  oar_text_append(&shown, text, size);
  oar_text_make_printable(&shown, 0);
  if (shown.size) fputs(shown.data, l->stream);
  oar_text_free(&shown);
}

// A spreadsheet would run text such as =1+1, unless an apostrophe comes first.
static void put(line *l, const char *text) {
  if (l->cells++) fputc(l->writer->separator, l->stream);
  bool would_run = *text && strchr("=+-@\t\r", *text) && text[1] && !oar_cell_is_number(text);
  if (!would_run && !strpbrk(text, ",;\t|\"\r\n")) {
    put_text(l, text, strlen(text));
    return;
  }
  fputs(would_run ? "\"'" : "\"", l->stream);
  for (const char *quote; (quote = strchr(text, '"')); text = quote + 1) {
    put_text(l, text, (size_t)(quote - text));
    fputs("\"\"", l->stream);
  }
  put_text(l, text, strlen(text));
  fputc('"', l->stream);
}

// With the fewest digits that give the number back.
static void put_number(line *l, double number) {
  oar_phrase text = {""};
  if (l->writer->dtype != OAR_FLOAT32) {
    text = oar_number(number);
  } else {
    for (int digits = 7; digits <= 9; digits++) {
      text = oar_phrasef("%.*g", digits, (float)number);
      if ((float)oar_parse_number(text.text, NULL) == (float)number) break;
    }
  }
  put(l, isnan(number) ? "" : text.text);
}

static oar_error *put_name(line *l, const char *prefix, const char *name, int64_t index) {
  oar_text text = {0};
  oar_text_printf(&text, "%s%s%s", prefix, name ? "_" : "", name ? name : "");
  if (index >= 0) oar_text_printf(&text, "_%" PRId64, index);
  bool failed = text.failed;
  if (!failed) put(l, text.data);
  oar_text_free(&text);
  return failed ? oar_out_of_memory() : NULL;
}

static oar_error *put_column_name(line *l, const char *prefix, int64_t column, int64_t count) {
  const char *name = oar_decoder_column_name(&l->writer->decoder, column);
  bool is_unique = count == 1 || count == (int64_t)json_array_size(l->writer->decoder.columns);
  return put_name(l, prefix, name ? name : l->writer->decoder.name, is_unique ? -1 : column);
}

oar_error *oar_prediction_writer_header(const oar_prediction_writer *writer, FILE *stream) {
  const oar_decoder *decoder = &writer->decoder;
  line l = {writer, stream};
  OAR_EACH (column, writer->kept) put(&l, writer->input_table->columns[*column].name);
  bool is_class = decoder->kind == OAR_PREDICTION_MULTICLASS;
  for (int64_t i = 0, count = is_class ? 1 : writer->width; i < count; i++) {
    OAR_TRY(put_column_name(&l, "predicted", i, count));
  }
  for (int64_t i = 0; i < writer->width && writer->has_probabilities; i++) {
    const char *name = oar_decoder_class_name(decoder, 0, is_class ? i : 1);
    OAR_TRY(is_class || (name && writer->width == 1)
                ? put_name(&l, "probability", name, name ? -1 : i)
                : put_column_name(&l, "probability", i, writer->width));
  }
  fputc('\n', stream);
  return NULL;
}

static void put_class(line *l, int64_t column, int64_t index, double probability) {
  const char *name = oar_decoder_class_name(&l->writer->decoder, column, index);
  put(l, isnan(probability) ? "" : name ? name : oar_phrasef("%" PRId64, index).text);
}

void oar_prediction_writer_row(const oar_prediction_writer *writer, FILE *stream, int64_t row,
                               const double *values, const void *result) {
  line l = {writer, stream};
  OAR_EACH (column, writer->kept) put(&l, oar_table_cell(writer->input_table, row, *column));
  oar_prediction_kind meaning = writer->decoder.kind;
  int64_t best = 0;
  for (int64_t i = 0; i < writer->width; i++) {
    if (result && !oar_is_floating(writer->dtype)) {
      int64_t integer = oar_load_int(writer->dtype, result, i);
      const char *name = meaning == OAR_PREDICTION_CLASS_INDEX
                             ? oar_decoder_class_name(&writer->decoder, i, integer)
                             : NULL;
      put(&l, name ? name : oar_phrasef("%" PRId64, integer).text);
    } else if (meaning == OAR_PREDICTION_BINARY) {
      put_class(&l, i, values[i] > 0.5, values[i]);
    } else if (meaning != OAR_PREDICTION_MULTICLASS) {
      put_number(&l, values[i]);
    }
    if (values[i] > values[best]) best = i;
  }
  if (meaning == OAR_PREDICTION_MULTICLASS) put_class(&l, 0, best, values[best]);
  for (int64_t i = 0; i < writer->width && writer->has_probabilities; i++)
    put_number(&l, values[i]);
  // Readers pass over an empty line, and the rows would no longer match.
  fputs(l.cells == 1 && isnan(*values) ? "\"\"\n" : "\n", stream);
}
