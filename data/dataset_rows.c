// Reads a data set's rows in one of two ways. Without a `window`, each row of a file is a sample,
// and random rows are held out. With one, each file is a sequence, a sample is a sliding window
// over it, and the end is held out.
#include "data/dataset_rows.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <sys/stat.h>

#include "base/utf8.h"
#include "data/dataset_tables.h"
#include "data/formats/vocabulary.h"
#include "data/table/preprocessing.h"

// ---- Files --------------------------------------------------------------------------------------

static bool are_one_file(const char *path, const char *other) {
  if (strcmp(path, other) == 0) return true;
  struct stat a, b;
  if (stat(path, &a) != 0 || stat(other, &b) != 0) return false;
  return a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

// Inputs that name the same file share a reader. The file is then read once, and may be a pipe. In
// a table, a column that one input takes is also not among the remaining columns for another.
static oar_error *open_reader(oar_dataset *dataset, oar_dataset_input *input) {
  OAR_EACH (reader, dataset->readers) {
    if (!are_one_file((*reader)->path, input->path)) continue;
    input->reader = *reader;
    return NULL;
  }
  input->reader = OAR_NEW(&dataset->arena, oar_data_reader, 1);
  if (!input->reader || !OAR_PUSH(&dataset->arena, dataset->readers, input->reader)) {
    return oar_out_of_memory();
  }
  return oar_data_reader_open(input->path, input->reader);
}

static bool is_in_text_file(const oar_dataset_input *input) {
  return input->reader && input->reader->format == OAR_DATA_TEXT;
}

// An array is never preprocessed, so any setting or state that expects it to be is an error.
static oar_error *read_array(const oar_dataset_options *options, oar_dataset_input *input) {
  const oar_data_file *settings = &input->settings;
  if (options->fits_preprocessing && (settings->standardize || settings->categorical_count)) {
    return oar_errorf(OAR_ERROR_DATA,
                      "%s: is not a table, so `standardize` and `categorical` cannot apply",
                      input->label);
  }
  const json_t *entries = oar_preprocessing_columns(options->preprocessing, input->name);
  oar_error *error = oar_preprocessing_check_array_allowed(entries, input->name);
  OAR_TRY(oar_error_prefix(error, "%s", input->label));
  if (!input->reader) return NULL;
  return oar_data_reader_array(input->reader, input->part, input->name, &input->data);
}

// Checks that all inputs have the same number of rows, and not zero. Messages call a row `unit`.
static oar_error *check_lengths(const oar_dataset *dataset, const char *unit) {
  const oar_dataset_input *first = &dataset->inputs.items[0];
  OAR_EACH (input, dataset->inputs) {
    const oar_type *type = &input->data.type;
    if (!type->rank || !type->shape[0]) {
      return oar_errorf(OAR_ERROR_DATA, "%s: shape %s has no rows", input->label,
                        oar_shape_phrase(type->shape, type->rank).text);
    }
    if (type->shape[0] == first->data.type.shape[0]) continue;
    return oar_errorf(OAR_ERROR_DATA, "%s: has %" PRId64 " %s for \"%s\", but %s has %" PRId64,
                      input->label, type->shape[0], unit, input->name, first->label,
                      first->data.type.shape[0]);
  }
  return NULL;
}

// Rounds count * fraction up, except by the mere rounding error in a fraction such as 0.1.
static int64_t held_out_count(int64_t count, double fraction) {
  const double just_below_one = 1 - 1e-15;
  return (int64_t)ceil((double)count * fraction * just_below_one);
}

// ---- Texts --------------------------------------------------------------------------------------

// The vocabulary has the characters of every text, including the part that is held out.
static oar_error *fit_vocabulary(const oar_dataset *dataset, json_t *preprocessing) {
  oar_text vocabulary = {0};
  oar_error *error = NULL;
  OAR_EACH (reader, dataset->readers) {
    if ((*reader)->format != OAR_DATA_TEXT || (*reader)->is_table) continue;
    oar_span text;
    error = oar_data_reader_text(*reader, &text);
    if (!error) error = oar_vocabulary_extend(&vocabulary, text);
    if (error) break;
  }
  if (!error) {
    error = oar_preprocessing_set(preprocessing, "vocabulary", json_string(vocabulary.data));
  }
  oar_text_free(&vocabulary);
  return error;
}

static oar_error *read_tokens(oar_dataset *dataset, const oar_dataset_options *options,
                              oar_dataset_input *input) {
  if (options->fits_preprocessing && !json_object_get(options->preprocessing, "vocabulary")) {
    OAR_TRY(fit_vocabulary(dataset, options->preprocessing));
  }
  const char *vocabulary = json_string_value(json_object_get(options->preprocessing, "vocabulary"));
  if (!vocabulary) {
    return oar_errorf(OAR_ERROR_DATA, "%s: is text, but the model was not trained on text",
                      input->path);
  }
  input->vocabulary_size = oar_utf8_length(vocabulary, strlen(vocabulary));

  // Inputs that read the same text share its tokens.
  for (const oar_dataset_input *earlier = dataset->inputs.items; earlier < input; earlier++) {
    if (earlier->reader != input->reader) continue;
    input->data = earlier->data;
    return NULL;
  }
  oar_span text;
  OAR_TRY(oar_data_reader_text(input->reader, &text));
  oar_tensor tokens;
  oar_error *error = oar_vocabulary_encode(&dataset->arena, vocabulary, text, &tokens);
  if (!error) input->data = oar_raw_array_of_tensor(&tokens);
  return oar_error_prefix(error, "%s", input->path);
}

// ---- Samples that are windows -------------------------------------------------------------------

static oar_error *check_can_have_windows(const oar_dataset_input *input,
                                         const oar_dataset_input *first) {
  if (!input->settings.window || !first->settings.window) {
    return oar_errorf(OAR_ERROR_DATA, "of inputs \"%s\" and \"%s\", only one has a window",
                      first->name, input->name);
  }
  if (input->data.type.rank < OAR_MAX_RANK) return NULL;
  return oar_errorf(OAR_ERROR_DATA, "%s: windows need fewer than %d axes", input->label,
                    OAR_MAX_RANK);
}

// `part` is what the message calls the stretch of the sequence that is `length` long.
static oar_error *check_long_enough(const oar_dataset *dataset, const char *part, int64_t length,
                                    int64_t extent) {
  if (length >= extent) return NULL;
  return oar_errorf(OAR_ERROR_DATA,
                    "%s: %s has a length of %" PRId64 ", but a window and its shift need %" PRId64,
                    dataset->inputs.items[0].label, part, length, extent);
}

// Returns the samples, `stride` apart, that lie wholly within `length` items from `first` on.
static oar_subset windows_within(int64_t first, int64_t length, int64_t extent, int64_t stride) {
  return (oar_subset){.count = (length - extent) / stride + 1, .first = first, .stride = stride};
}

// Training takes a window at every position. The windows of other splits do not overlap. Held-out
// windows come from the end of the sequence, so that they share no item with a training window.
static oar_error *read_windows(oar_dataset *dataset, const oar_dataset_options *options) {
  int64_t extent = 1;  // How many items one sample spans, over all inputs and their shifts.
  int64_t longest_window = 1;
  OAR_EACH (input, dataset->inputs) {
    OAR_TRY(check_can_have_windows(input, &dataset->inputs.items[0]));
    if (is_in_text_file(input) && !input->encoder.table) {
      OAR_TRY(read_tokens(dataset, options, input));
    }
    extent = oar_max(extent, input->settings.window + input->settings.shift);
    longest_window = oar_max(longest_window, input->settings.window);
  }
  OAR_TRY(check_lengths(dataset, "items"));

  int64_t length = dataset->inputs.items[0].data.type.shape[0];
  int64_t held = held_out_count(length, options->eval_fraction);
  int64_t kept = length - held;
  OAR_TRY(check_long_enough(dataset, held ? "the training part" : "it", kept, extent));
  if (held) {
    OAR_TRY(check_long_enough(dataset, "the held-out part", held, extent));
    dataset->held_out = windows_within(kept, held, extent, longest_window);
  }
  bool is_training = options->fits_preprocessing;
  dataset->subset = windows_within(0, kept, extent, is_training ? 1 : longest_window);

  bool *is_dropped;
  OAR_TRY(oar_dataset_read_tables(dataset, &is_dropped));
  oar_subset training_rows = {.count = kept, .stride = 1};
  OAR_TRY(oar_dataset_encode_tables(dataset, options, &training_rows, is_dropped));
  OAR_EACH (input, dataset->inputs) {
    input->data = oar_raw_array_windows(&input->data, length - extent + 1, input->settings.window,
                                        input->settings.shift);
  }
  return NULL;
}

// ---- Samples that are rows ----------------------------------------------------------------------

static oar_error *drop_rows(oar_dataset *dataset, const bool *is_dropped) {
  int64_t rows = dataset->subset.count;
  int64_t *kept_rows = OAR_NEW(&dataset->arena, int64_t, (size_t)rows);
  if (!kept_rows) return oar_out_of_memory();
  int64_t kept = 0;
  for (int64_t row = 0; row < rows; row++) {
    if (!is_dropped[row]) kept_rows[kept++] = row;
  }
  dataset->subset = (oar_subset){.count = kept, .stride = 1, .kept_rows = kept_rows};

  const char *label = dataset->inputs.items[0].label;
  if (!kept) {
    return oar_errorf(OAR_ERROR_DATA, "%s: every row has a missing value, so none is left", label);
  }
  if (kept < rows) {
    oar_text_printf(&dataset->notes,
                    "%s: %" PRId64 " of %" PRId64 " rows are left out for a missing value\n", label,
                    rows - kept, rows);
  }
  return NULL;
}

static oar_error *hold_out(oar_dataset *dataset, double fraction) {
  oar_subset *training = &dataset->subset;
  int64_t held = held_out_count(training->count, fraction);
  if (!held) return NULL;
  if (held == training->count) {
    return oar_errorf(OAR_ERROR_DATA,
                      "an eval_fraction of %s leaves none of the %" PRId64 " rows for training",
                      oar_number(fraction).text, held);
  }
  training->count -= held;
  training->other_count = held;
  dataset->held_out = (oar_subset){
      .count = held,
      .other_count = training->count,
      .is_held_out = true,
      .kept_rows = training->kept_rows,
  };
  return NULL;
}

// Rows are dropped and held out before the tables are encoded, so that fitting sees neither.
static oar_error *read_samples(oar_dataset *dataset, const oar_dataset_options *options) {
  OAR_TRY(check_lengths(dataset, "rows"));
  dataset->subset = (oar_subset){.count = dataset->inputs.items[0].data.type.shape[0], .stride = 1};
  bool *is_dropped;
  OAR_TRY(oar_dataset_read_tables(dataset, &is_dropped));
  if (is_dropped) OAR_TRY(drop_rows(dataset, is_dropped));
  OAR_TRY(hold_out(dataset, options->eval_fraction));
  return oar_dataset_encode_tables(dataset, options, &dataset->subset, is_dropped);
}

oar_error *oar_dataset_read_rows(oar_dataset *dataset, const oar_program *program,
                                 const oar_dataset_options *options) {
  bool has_windows = false;
  OAR_EACH (input, dataset->inputs) {
    if (input->settings.window > 0) has_windows = true;
    if (input->path) OAR_TRY(open_reader(dataset, input));
    if (!is_in_text_file(input)) OAR_TRY(read_array(options, input));
  }
  OAR_TRY(oar_dataset_open_tables(dataset, program, options));
  return has_windows ? read_windows(dataset, options) : read_samples(dataset, options);
}
