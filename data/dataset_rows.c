#include "data/dataset_rows.h"

#include <inttypes.h>
#include <math.h>
#include <sys/stat.h>

#include "base/utf8.h"
#include "data/dataset_tables.h"
#include "data/formats/vocabulary.h"
#include "data/table/preprocessing.h"

static bool are_one_file(const char *path, const char *other) {
  struct stat a, b;
  if (strcmp(path, other) == 0) return true;
  return stat(path, &a) == 0 && stat(other, &b) == 0 && a.st_dev == b.st_dev &&
         a.st_ino == b.st_ino;
}

// Inputs that name one file share it. So it is read once and may be a pipe, and a column that one
// input takes is not among the rest for another.
static oar_error *open_source(oar_dataset *dataset, oar_dataset_input *column) {
  OAR_EACH (source, dataset->readers) {
    column->source = *source;
    if (are_one_file(column->source->path, column->path)) return NULL;
  }
  column->source = OAR_NEW(&dataset->arena, oar_data_reader, 1);
  if (!column->source || !OAR_PUSH(&dataset->arena, dataset->readers, column->source)) {
    return oar_out_of_memory();
  }
  return oar_data_reader_open(column->path, column->source);
}

static bool is_in_text(const oar_dataset_input *column) {
  return column->source && column->source->kind == OAR_SOURCE_TEXT;
}

static oar_error *check_lengths(const oar_dataset *dataset, const char *unit) {
  const oar_dataset_input *first = dataset->inputs.items;
  OAR_EACH (column, dataset->inputs) {
    const oar_type *type = &column->data.type;
    if (!type->rank || !type->shape[0]) {
      return oar_errorf(OAR_ERROR_DATA, "%s: shape %s has no rows", column->label,
                        oar_shape_phrase(type->shape, type->rank).text);
    }
    if (type->shape[0] == first->data.type.shape[0]) continue;
    return oar_errorf(OAR_ERROR_DATA, "%s: has %" PRId64 " %s for \"%s\", but %s has %" PRId64,
                      column->label, type->shape[0], unit, column->name, first->label,
                      first->data.type.shape[0]);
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
  OAR_EACH (source, dataset->readers) {
    if (error || (*source)->kind != OAR_SOURCE_TEXT || (*source)->table.path) continue;
    oar_span text;
    error = oar_data_reader_text(*source, &text);
    if (!error) error = oar_vocabulary_extend(&vocabulary, text);
  }
  if (!error && json_object_set_new(learnt, "vocabulary", json_string(vocabulary.data)) != 0) {
    error = oar_out_of_memory();
  }
  oar_text_free(&vocabulary);
  return error;
}

static oar_error *read_characters(oar_dataset *dataset, const oar_dataset_options *sources,
                                  oar_dataset_input *column) {
  if (sources->fits_preprocessing && !json_object_get(sources->preprocessing, "vocabulary")) {
    OAR_TRY(learn_vocabulary(dataset, sources->preprocessing));
  }
  const char *vocabulary = json_string_value(json_object_get(sources->preprocessing, "vocabulary"));
  if (!vocabulary) {
    return oar_errorf(OAR_ERROR_DATA, "%s: is text, but the model was not trained on text",
                      column->path);
  }
  column->vocabulary_size = oar_utf8_length(vocabulary, strlen(vocabulary));
  for (const oar_dataset_input *earlier = dataset->inputs.items; earlier < column; earlier++) {
    column->data = earlier->data;
    if (earlier->source == column->source) return NULL;
  }
  oar_span text;
  OAR_TRY(oar_data_reader_text(column->source, &text));
  oar_tensor tokens;
  oar_error *error = oar_vocabulary_encode(&dataset->arena, vocabulary, text, &tokens);
  if (!error) column->data = oar_raw_array_of_tensor(&tokens);
  return oar_error_prefix(error, "%s", column->path);
}

static oar_error *check_can_slide(const oar_dataset_input *column, const oar_dataset_input *first) {
  if (!column->settings.window || !first->settings.window) {
    return oar_errorf(OAR_ERROR_DATA, "of inputs \"%s\" and \"%s\", only one has a window",
                      first->name, column->name);
  }
  if (column->data.type.rank < OAR_MAX_RANK) return NULL;
  return oar_errorf(OAR_ERROR_DATA, "%s: windows need fewer than %d axes", column->label,
                    OAR_MAX_RANK);
}

static oar_error *too_short(const oar_dataset *dataset, const char *part, int64_t length,
                            int64_t reach) {
  return oar_errorf(OAR_ERROR_DATA,
                    "%s: %s has a length of %" PRId64 ", but a window and its shift need %" PRId64,
                    dataset->inputs.items->label, part, length, reach);
}

// Training takes a window at every place. Those of other splits do not overlap, and the held-out
// ones come from the end, so that none shares anything with a training window.
static oar_error *read_windows(oar_dataset *dataset, const oar_dataset_options *sources) {
  int64_t reach = 1, step = 1;
  OAR_EACH (column, dataset->inputs) {
    OAR_TRY(check_can_slide(column, dataset->inputs.items));
    if (is_in_text(column) && !column->encoder.table)
      OAR_TRY(read_characters(dataset, sources, column));
    reach = oar_max(reach, column->settings.window + column->settings.shift);
    step = oar_max(step, column->settings.window);
  }
  OAR_TRY(check_lengths(dataset, "items"));
  int64_t length = dataset->inputs.items->data.type.shape[0];
  int64_t held = share_of(length, sources->eval_fraction), kept = length - held;
  if (kept < reach) return too_short(dataset, held ? "the training part" : "it", kept, reach);
  if (held && held < reach) return too_short(dataset, "the held-out part", held, reach);
  if (held) dataset->held_out = (oar_subset){(held - reach) / step + 1, kept, step};
  if (sources->fits_preprocessing) step = 1;
  dataset->subset = (oar_subset){(kept - reach) / step + 1, 0, step};
  bool *is_dropped;
  OAR_TRY(oar_dataset_read_tables(dataset, &is_dropped));
  oar_subset training_rows = {.count = kept, .step = 1};
  OAR_TRY(oar_dataset_encode_tables(dataset, sources, &training_rows, is_dropped));
  OAR_EACH (column, dataset->inputs) {
    column->data = oar_raw_array_windows(&column->data, length - reach + 1, column->settings.window,
                                         column->settings.shift);
  }
  return NULL;
}

// ---- Samples, in arrays and tables --------------------------------------------------------------

static oar_error *drop_rows(oar_dataset *dataset, const bool *is_dropped) {
  oar_subset *selection = &dataset->subset;
  int64_t rows = selection->count, *usable = OAR_NEW(&dataset->arena, int64_t, (size_t)rows);
  if (!usable) return oar_out_of_memory();
  *selection = (oar_subset){.step = 1, .kept_rows = usable};
  for (int64_t row = 0; row < rows; row++) {
    if (!is_dropped[row]) usable[selection->count++] = row;
  }
  if (!selection->count) {
    return oar_errorf(OAR_ERROR_DATA, "%s: every row has a missing value, so none is left",
                      dataset->inputs.items->label);
  }
  if (selection->count == rows) return NULL;
  oar_text_printf(&dataset->notes,
                  "%s: %" PRId64 " of %" PRId64 " rows are left out for a missing value\n",
                  dataset->inputs.items->label, rows - selection->count, rows);
  return NULL;
}

static oar_error *hold_out(oar_dataset *dataset, double fraction) {
  oar_subset *selection = &dataset->subset;
  int64_t held = share_of(selection->count, fraction);
  if (!held) return NULL;
  if (held == selection->count) {
    return oar_errorf(OAR_ERROR_DATA,
                      "an eval_fraction of %s leaves none of the %" PRId64 " rows for training",
                      oar_number(fraction).text, held);
  }
  selection->count -= held;
  selection->others = held;
  dataset->held_out = (oar_subset){held, .others = selection->count, true, selection->kept_rows};
  return NULL;
}

static oar_error *read_samples(oar_dataset *dataset, const oar_dataset_options *sources) {
  OAR_TRY(check_lengths(dataset, "rows"));
  dataset->subset = (oar_subset){dataset->inputs.items->data.type.shape[0], .step = 1};
  bool *is_dropped;
  OAR_TRY(oar_dataset_read_tables(dataset, &is_dropped));
  if (is_dropped) OAR_TRY(drop_rows(dataset, is_dropped));
  OAR_TRY(hold_out(dataset, sources->eval_fraction));
  return oar_dataset_encode_tables(dataset, sources, &dataset->subset, is_dropped);
}

// An array is taken as it is, so what is done to a table must not seem to be done to it.
static oar_error *read_array(const oar_dataset_options *sources, oar_dataset_input *column) {
  const oar_data_file *settings = &column->settings;
  if (sources->fits_preprocessing && (settings->standardize || settings->categorical_count)) {
    return oar_errorf(OAR_ERROR_DATA,
                      "%s: is no table, so `standardize` and `categorical` cannot apply",
                      column->label);
  }
  const json_t *columns = oar_preprocessing_columns(sources->preprocessing, column->name);
  OAR_TRY(oar_error_prefix(oar_preprocessing_check_array_allowed(columns, column->name), "%s",
                           column->label));
  if (!column->source) return NULL;
  return oar_data_reader_array(column->source, column->part, column->name, &column->data);
}

oar_error *oar_dataset_read_rows(oar_dataset *dataset, const oar_program *program,
                                 const oar_dataset_options *sources) {
  bool has_windows = false;
  OAR_EACH (column, dataset->inputs) {
    has_windows |= column->settings.window > 0;
    if (column->path) OAR_TRY(open_source(dataset, column));
    if (!is_in_text(column)) OAR_TRY(read_array(sources, column));
  }
  OAR_TRY(oar_dataset_open_tables(dataset, program, sources));
  return has_windows ? read_windows(dataset, sources) : read_samples(dataset, sources);
}
