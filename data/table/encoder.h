// Turns columns of a table into an input's rows. What that takes is learnt from the training rows,
// and kept as data/table/preprocessing.h describes.
#ifndef OARLOCK_DATA_TABLE_ENCODER_H_
#define OARLOCK_DATA_TABLE_ENCODER_H_

#include <jansson.h>

#include "data/subset.h"
#include "data/table/categories.h"
#include "framework/ir/tensor.h"

typedef enum { OAR_FIELD_NUMBER, OAR_FIELD_ONE_HOT, OAR_FIELD_INDEX } oar_field_kind;

typedef struct {
  size_t column;
  oar_field_kind kind;
  json_t *learnt;   // Its entry, borrowed. NULL until something has been.
  double *numbers;  // For each row, if that is its kind.
  // Of any other kind:
  oar_categories words;          // If they are to be learnt.
  oar_hash_table missing_words;  // A set.
} oar_field;

// The caller sets all but `fields`. The functions are called in order, and use the table's memory.
typedef struct {
  oar_table *table;
  const oar_data_file *settings;
  oar_dtype dtype;
  bool is_target;
  bool drops_blank_rows;  // Where the policy for missing values would refuse them.
  json_t *learnt;         // Borrowed. NULL until something has been.
  OAR_LIST(oar_field) fields;
} oar_encoder;

// Takes the columns that `part` names, or else the settings, or else what was learnt. That may be
// none.
oar_error *oar_encoder_select_columns(oar_encoder *encoder, const char *part);
// If it is none, takes those that no other input has or, for a window, all.
oar_error *oar_encoder_select_remaining(oar_encoder *encoder);

// Reads the cells, and marks the rows that the policy for missing values drops.
oar_error *oar_encoder_read(oar_encoder *encoder, bool *is_dropped);

// Fills the empty list `learnt`, and borrows it. With no `rows`, it takes numbers as they are.
oar_error *oar_encoder_fit(oar_encoder *encoder, const oar_subset *rows, json_t *learnt);

// Encodes all rows as [rows, width]. One-hot columns may leave room to spare in `input_width`,
// which is -1 if any will do. Adds a line to `notes` for each column with unknown categories.
oar_error *oar_encoder_encode(const oar_encoder *encoder, const bool *is_dropped,
                              int64_t input_width, oar_text *notes, oar_tensor *encoded);

#endif  // OARLOCK_DATA_TABLE_ENCODER_H_
