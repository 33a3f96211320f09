// What a model's output says in the terms of its target: a class by name, or numbers in the units
// that the table had.
#ifndef OARLOCK_DATA_TABLE_DECODER_H_
#define OARLOCK_DATA_TABLE_DECODER_H_

#include <jansson.h>

#include "framework/ir/graph.h"

typedef enum {
  OAR_PREDICTION_NUMBERS,
  OAR_PREDICTION_MULTICLASS,   // The last axis has a score for each.
  OAR_PREDICTION_BINARY,       // Each element has the score of a yes.
  OAR_PREDICTION_CLASS_INDEX,  // Each element is the index of a named class.
} oar_prediction_kind;

typedef struct {
  oar_prediction_kind kind;
  bool is_probability;  // Already, rather than a logit.
  const char *target;   // The input that it predicts, or NULL.
  const char *name;     // Of the target or, failing that, of the output.
  // What was learnt of the target's columns, or NULL. They repeat along a sample that is longer.
  json_t *columns;
} oar_decoder;

// `name` may be NULL, for the program's first output.
oar_error *oar_find_output(const oar_program *program, const char *name, oar_value **output);

// The caller frees `decoder` whatever happens.
oar_error *oar_decoder_create(const oar_value *output, const oar_training *training,
                              const json_t *learnt, oar_decoder *decoder);
void oar_decoder_free(oar_decoder *decoder);

static inline bool oar_decoder_has_scores(const oar_decoder *decoder) {
  return decoder->kind == OAR_PREDICTION_MULTICLASS || decoder->kind == OAR_PREDICTION_BINARY;
}

// Works in place on a sample of `count` elements, whose last axis has `last`. Scores become
// probabilities, and numbers lose their scaling.
void oar_decode(const oar_decoder *decoder, double *values, int64_t count, int64_t last);

// NULL where there are only numbers to go by.
const char *oar_decoder_column_name(const oar_decoder *decoder, int64_t column);
const char *oar_decoder_class_name(const oar_decoder *decoder, int64_t column, int64_t index);

#endif  // OARLOCK_DATA_TABLE_DECODER_H_
