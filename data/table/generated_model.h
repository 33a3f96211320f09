// What `oarlock init` makes of a table, and the model file that it writes for that.
#ifndef OARLOCK_DATA_TABLE_GENERATED_MODEL_H_
#define OARLOCK_DATA_TABLE_GENERATED_MODEL_H_

#include "data/table/categories.h"
#include "framework/ir/tensor.h"

typedef struct {
  const char *file;          // As the model names it.
  const char *decimal_mark;  // NULL unless it was stated.
  int64_t rows;
  oar_name_list numeric, categorical, targets;
  oar_name_list classes;  // None for a regression.
  int64_t width;          // Of the features.
  bool features_have_gaps, targets_have_gaps;
} oar_generated_model;

void oar_generated_model_print(const oar_generated_model *draft, oar_text *model);

#endif  // OARLOCK_DATA_TABLE_GENERATED_MODEL_H_
