// The model that `oarlock init` generates for a table: which columns are its features and targets,
// and whether it classifies or regresses.
#ifndef OARLOCK_DATA_TABLE_GENERATED_MODEL_H_
#define OARLOCK_DATA_TABLE_GENERATED_MODEL_H_

#include "base/error.h"
#include "base/text.h"
#include "data/table/categories.h"
#include "data/table/table.h"

// The lists and their names live in the table's memory.
typedef struct {
  const char *file;          // The table's path, as the model file will state it.
  const char *decimal_mark;  // NULL unless the user stated one.
  int64_t rows;
  oar_name_list numeric, categorical;  // The names of the feature columns.
  oar_name_list targets;               // The names of the target columns.
  oar_name_list classes;               // The target's classes. A regression has none.
  int64_t feature_width;               // Number of values in an encoded row of features.
  bool has_missing_features, has_missing_targets;
} oar_generated_model;

// Decides what each column is for, and sets all of `model` but `file`. `selector` limits the
// features to some columns, or is NULL. Appends a line to `notes` for each decision.
oar_error *oar_generated_model_infer(oar_table *table, const char *selector,
                                     const oar_draft_options *options, oar_generated_model *model,
                                     oar_text *notes);

// Appends the model file, in protobuf's text format, to `text`.
void oar_generated_model_print(const oar_generated_model *model, oar_text *text);

#endif  // OARLOCK_DATA_TABLE_GENERATED_MODEL_H_
