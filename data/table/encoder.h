// Turns columns of a table into the rows of one input, much as scikit-learn's ColumnTransformer
// does. Its parameters are fitted to the training rows, and kept in the preprocessing state.
//
// The functions are called in the order in which they are declared. They are separate because the
// data set runs each for all of its inputs before the next: one input's columns decide which remain
// for another, and one input's missing values drop rows from all.
#ifndef OARLOCK_DATA_TABLE_ENCODER_H_
#define OARLOCK_DATA_TABLE_ENCODER_H_

#include <jansson.h>

#include "base/arena.h"
#include "base/error.h"
#include "base/hash_table.h"
#include "base/text.h"
#include "data/formats/raw_array.h"
#include "data/table/categories.h"
#include "data/table/table.h"
#include "framework/ir/tensor.h"

typedef enum {
  OAR_ENCODING_NUMBER,   // One value, which may be standardised.
  OAR_ENCODING_ONE_HOT,  // One value for each category.
  OAR_ENCODING_ORDINAL,  // One value: the index of the class.
} oar_column_encoding;

typedef struct {
  size_t index;  // Index of the column in the table.
  oar_column_encoding encoding;
  json_t *entry;    // The column's entry in the preprocessing state, or NULL until it is fitted.
  double *numbers;  // For a numeric column, each row's value, or NaN if it is missing.
  // These two are for the other encodings.
  oar_categories categories;     // The table's own categories, if the column is still to be fitted.
  oar_hash_table missing_words;  // The set of cells that mark a missing value.
} oar_encoded_column;

// The caller sets all fields but `columns`. An encoder borrows what it points to, and allocates in
// the table's arena, so there is nothing to free.
typedef struct {
  oar_table *table;
  const oar_data_file *settings;
  oar_dtype dtype;  // The input's dtype.
  bool is_target;
  bool drops_blank_rows;  // Whether a blank row is dropped where the policy would refuse it.
  json_t *entries;  // The input's list in the preprocessing state, or NULL until it is fitted.
  OAR_LIST(oar_encoded_column) columns;
} oar_encoder;

typedef struct {
  const int64_t *rows;
  int64_t count;
} oar_training_rows;

// Takes the columns that `selector` names. If that is NULL, takes those of the settings, or else
// those that were fitted. There may be none.
oar_error *oar_encoder_select_columns(oar_encoder *encoder, const char *selector);

// If the encoder has no columns yet, takes those that no other input has or, with a window, all.
oar_error *oar_encoder_select_remaining(oar_encoder *encoder);

// Parses the cells. Sets `is_dropped[row]` for each row that the policy for missing values drops.
oar_error *oar_encoder_read(oar_encoder *encoder, bool *is_dropped);

// Fits the columns to the training rows, for an encoder that has no `entries` yet. Appends an entry
// for each column to the empty list `entries`, and borrows the list. If `training` is NULL, nothing
// is fitted: numbers pass through, and words need listed classes.
oar_error *oar_encoder_fit(oar_encoder *encoder, const oar_training_rows *training,
                           json_t *entries);

// Encodes the table as an array of shape [rows, width], in which dropped rows are zeros. One-hot
// columns are kept as indices. `input_width` is the width that the input needs, or -1 if any will
// do. With a one-hot column, a narrower row is padded with zeros. Adds a line to `notes` for each
// column with unknown categories.
oar_error *oar_encoder_encode(const oar_encoder *encoder, const bool *is_dropped,
                              int64_t input_width, oar_text *notes, oar_raw_array *encoded);

#endif  // OARLOCK_DATA_TABLE_ENCODER_H_
