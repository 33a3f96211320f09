#include "trainer/dataset_rows.h"

#include <inttypes.h>
#include <math.h>

#include "proto/utf8.h"
#include "trainer/vocabulary.h"

// Inputs that name one file share it, so that it is read once, and may be a pipe.
static oar_error *open_source(oar_dataset *dataset, oar_column *column) {
  OAR_EACH (source, dataset->sources) {
    column->source = *source;
    if (strcmp(column->source->path, column->path) == 0) return NULL;
  }
  column->source = OAR_NEW(&dataset->arena, oar_source, 1);
  if (!column->source || !OAR_PUSH(&dataset->arena, dataset->sources, column->source)) {
    return oar_out_of_memory();
  }
  return oar_source_open(column->path, column->source);
}

static bool is_in_text(const oar_column *column) {
  return column->source && column->source->kind == OAR_SOURCE_TEXT;
}

static oar_error *check_lengths(const oar_dataset *dataset, const char *unit) {
  const oar_column *first = dataset->columns.items;
  OAR_EACH (column, dataset->columns) {
    const oar_type *type = &column->all.type;
    if (!type->rank || !type->shape[0]) {
      return oar_errorf(OAR_ERROR_DATA, "%s: shape %s has no rows", column->label,
                        oar_shape_phrase(type->shape, type->rank).text);
    }
    if (type->shape[0] == first->all.type.shape[0]) continue;
    return oar_errorf(OAR_ERROR_DATA, "%s: has %" PRId64 " %s for \"%s\", but %s has %" PRId64,
                      column->label, type->shape[0], unit, column->input, first->label,
                      first->all.type.shape[0]);
  }
  return NULL;
}

// Rounded up, but not for the error in a fraction such as 0.1.
static int64_t share_of(int64_t count, double fraction) {
  return (int64_t)ceil((double)count * fraction * (1 - 1e-15));
}

// ---- Sequences, in windows ----------------------------------------------------------------------

static oar_error *learn_vocabulary(const oar_dataset *dataset, json_t *learnt) {
  oar_text vocabulary = {0};
  oar_error *error = NULL;
  OAR_EACH (source, dataset->sources) {
    if (error || (*source)->kind != OAR_SOURCE_TEXT) continue;
    oar_span text;
    error = oar_source_text(*source, &text);
    if (!error) error = oar_vocabulary_extend(&vocabulary, text);
  }
  if (!error && json_object_set_new(learnt, "vocabulary", json_string(vocabulary.data)) != 0) {
    error = oar_out_of_memory();
  }
  oar_text_free(&vocabulary);
  return error;
}

static oar_error *read_characters(oar_dataset *dataset, const oar_data_sources *sources,
                                  oar_column *column) {
  if (column->part || column->settings.column_count) {
    return oar_errorf(OAR_ERROR_DATA, "%s: with a window it is read as text, which has no columns",
                      column->path);
  }
  if (sources->learns && !json_object_get(sources->learnt, "vocabulary")) {
    OAR_TRY(learn_vocabulary(dataset, sources->learnt));
  }
  const char *vocabulary = json_string_value(json_object_get(sources->learnt, "vocabulary"));
  if (!vocabulary) {
    return oar_errorf(OAR_ERROR_DATA, "%s: is text, but the model was not trained on text",
                      column->path);
  }
  column->vocabulary_size = oar_utf8_width(vocabulary, strlen(vocabulary));
  for (const oar_column *earlier = dataset->columns.items; earlier < column; earlier++) {
    column->all = earlier->all;
    if (earlier->source == column->source) return NULL;
  }
  oar_span text;
  OAR_TRY(oar_source_text(column->source, &text));
  oar_tensor tokens;
  oar_error *error = oar_vocabulary_encode(&dataset->arena, vocabulary, text, &tokens);
  if (!error) column->all = oar_stored_of_tensor(&tokens);
  return oar_error_within(error, "%s", column->path);
}

static oar_error *check_can_slide(const oar_column *column, const oar_column *first) {
  if (!column->settings.window || !first->settings.window) {
    return oar_errorf(OAR_ERROR_DATA, "of inputs \"%s\" and \"%s\", only one has a window",
                      first->input, column->input);
  }
  if (!column->all.column_major && column->all.type.rank < OAR_MAX_RANK) return NULL;
  return oar_errorf(OAR_ERROR_DATA, "%s: windows need C order and fewer than %d axes",
                    column->label, OAR_MAX_RANK);
}

static oar_error *too_short(const oar_dataset *dataset, const char *part, int64_t length,
                            int64_t reach) {
  return oar_errorf(OAR_ERROR_DATA,
                    "%s: %s has a length of %" PRId64 ", but a window and its shift need %" PRId64,
                    dataset->columns.items->label, part, length, reach);
}

// Training takes a window at every place. Those of other splits do not overlap, and the held-out
// ones come from the end, so that none shares anything with a training window.
static oar_error *read_windows(oar_dataset *dataset, const oar_data_sources *sources) {
  int64_t reach = 1, step = 1;
  OAR_EACH (column, dataset->columns) {
    OAR_TRY(check_can_slide(column, dataset->columns.items));
    if (is_in_text(column)) OAR_TRY(read_characters(dataset, sources, column));
    reach = oar_larger(reach, column->settings.window + column->settings.shift);
    step = oar_larger(step, column->settings.window);
  }
  OAR_TRY(check_lengths(dataset, "items"));
  int64_t length = dataset->columns.items->all.type.shape[0];
  int64_t held = share_of(length, sources->eval_fraction), kept = length - held;
  if (kept < reach) return too_short(dataset, held ? "the training part" : "it", kept, reach);
  if (held && held < reach) return too_short(dataset, "the held-out part", held, reach);
  if (held) dataset->held_out = (oar_selection){(held - reach) / step + 1, kept, step};
  if (sources->learns) step = 1;
  dataset->selection = (oar_selection){(kept - reach) / step + 1, 0, step};
  OAR_EACH (column, dataset->columns) {
    column->all = oar_stored_windows(&column->all, length - reach + 1, column->settings.window,
                                     column->settings.shift);
  }
  return NULL;
}

// ---- Samples, in arrays and tables --------------------------------------------------------------

static oar_error *choose_columns(const oar_data_sources *sources, oar_column *column) {
  json_t *learnt = json_object_get(json_object_get(sources->learnt, "tables"), column->input);
  oar_encoder *encoder = &column->encoder;
  *encoder = (oar_encoder){NULL, &column->settings, oar_value_dtype(column->value), learnt};
  OAR_TRY(oar_source_sheet(column->source, &encoder->sheet));
  column->all.type = (oar_type){encoder->dtype, 1, {encoder->sheet->rows}};
  return oar_encoder_choose(encoder, column->part);
}

static oar_error *drop_rows(oar_dataset *dataset, const bool *is_dropped) {
  oar_selection *selection = &dataset->selection;
  int64_t rows = selection->count, *usable = OAR_NEW(&dataset->arena, int64_t, (size_t)rows);
  if (!usable) return oar_out_of_memory();
  *selection = (oar_selection){.step = 1, .usable = usable};
  for (int64_t row = 0; row < rows; row++) {
    if (!is_dropped[row]) usable[selection->count++] = row;
  }
  if (!selection->count) {
    return oar_errorf(OAR_ERROR_DATA, "%s: every row has a missing value, so none is left",
                      dataset->columns.items->label);
  }
  if (selection->count == rows) return NULL;
  oar_text_printf(&dataset->notes,
                  "%s: %" PRId64 " of %" PRId64 " rows are left out for a missing value\n",
                  dataset->columns.items->label, rows - selection->count, rows);
  return NULL;
}

static oar_error *hold_out(oar_dataset *dataset, double fraction) {
  oar_selection *selection = &dataset->selection;
  int64_t held = share_of(selection->count, fraction);
  if (!held) return NULL;
  if (held == selection->count) {
    return oar_errorf(OAR_ERROR_DATA,
                      "an eval_fraction of %s leaves none of the %" PRId64 " rows for training",
                      oar_number(fraction).text, held);
  }
  selection->count -= held;
  selection->others = held;
  dataset->held_out = (oar_selection){held, .others = selection->count, true, selection->usable};
  return NULL;
}

static oar_error *learn_table(const oar_dataset *dataset, const oar_data_sources *sources,
                              oar_column *column) {
  json_t *tables = json_object_get(sources->learnt, "tables"), *learnt = NULL;
  if (!json_is_object(tables)) {
    tables = json_object();
    if (json_object_set_new(sources->learnt, "tables", tables) != 0) return oar_out_of_memory();
  }
  oar_error *error =
      oar_encoder_learn(&column->encoder, sources->learns ? &dataset->selection : NULL, &learnt);
  column->encoder.learnt = learnt;
  bool is_kept = json_object_set_new(tables, column->input, learnt) == 0;
  return error || is_kept ? error : oar_out_of_memory();
}

// A table's row fills an input of any fixed shape.
static oar_error *encode_table(oar_dataset *dataset, oar_column *column, const bool *is_dropped) {
  oar_type shaped = {column->encoder.dtype, oar_value_rank(column->value)};
  int64_t width = shaped.rank ? 1 : -1;
  for (int axis = 1; axis < shaped.rank && width >= 0; axis++) {
    shaped.shape[axis] = oar_value_size(column->value, axis);
    width = shaped.shape[axis] < 0 ? -1 : width * shaped.shape[axis];
  }
  oar_tensor encoded;
  OAR_TRY(oar_encoder_encode(&column->encoder, is_dropped, width, &dataset->notes, &encoded));
  shaped.shape[0] = encoded.type.shape[0];
  if (width >= 0) encoded.type = shaped;
  column->all = oar_stored_of_tensor(&encoded);
  return NULL;
}

static oar_error *read_samples(oar_dataset *dataset, const oar_data_sources *sources) {
  OAR_EACH (column, dataset->columns) {
    if (is_in_text(column)) OAR_TRY(choose_columns(sources, column));
  }
  OAR_TRY(check_lengths(dataset, "rows"));
  int64_t rows = dataset->columns.items->all.type.shape[0];
  dataset->selection = (oar_selection){rows, .step = 1};
  bool *is_dropped = NULL;
  OAR_EACH (column, dataset->columns) {
    if (!is_in_text(column)) continue;
    if (!is_dropped) is_dropped = OAR_NEW(&dataset->arena, bool, (size_t)rows);
    if (!is_dropped) return oar_out_of_memory();
    OAR_TRY(oar_encoder_choose_rest(&column->encoder));
    OAR_TRY(oar_encoder_read(&column->encoder, is_dropped));
  }
  if (is_dropped) OAR_TRY(drop_rows(dataset, is_dropped));
  OAR_TRY(hold_out(dataset, sources->eval_fraction));
  OAR_EACH (column, dataset->columns) {
    if (!is_in_text(column)) continue;
    if (!column->encoder.learnt) OAR_TRY(learn_table(dataset, sources, column));
    OAR_TRY(encode_table(dataset, column, is_dropped));
  }
  return dataset->notes.failed ? oar_out_of_memory() : NULL;
}

// An array is taken as it is, so what is done to a table must not seem to be done to it.
static oar_error *read_array(const oar_data_sources *sources, oar_column *column) {
  const oar_data_file *settings = &column->settings;
  if (sources->learns && (settings->standardize || settings->categorical_count)) {
    return oar_errorf(OAR_ERROR_DATA,
                      "%s: is no table, so `standardize` and `categorical` cannot apply",
                      column->label);
  }
  return oar_source_array(column->source, column->part, column->input, &column->all);
}

oar_error *oar_dataset_read_rows(oar_dataset *dataset, const oar_data_sources *sources) {
  bool has_windows = false;
  OAR_EACH (column, dataset->columns) {
    has_windows |= column->settings.window > 0;
    if (!column->path) continue;
    OAR_TRY(open_source(dataset, column));
    if (!is_in_text(column)) OAR_TRY(read_array(sources, column));
  }
  return has_windows ? read_windows(dataset, sources) : read_samples(dataset, sources);
}
