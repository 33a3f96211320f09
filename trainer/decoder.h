// What a model's output says in the terms of its target: a class by name, or numbers in the units
// that the table had.
#ifndef OARLOCK_TRAINER_DECODER_H_
#define OARLOCK_TRAINER_DECODER_H_

#include <jansson.h>

#include "framework/graph.h"

typedef enum {
  OAR_MEANS_NUMBERS,
  OAR_MEANS_CLASS,  // The last axis has a score for each.
  OAR_MEANS_FLAGS,  // Each element has the score of a yes.
} oar_meaning;

typedef struct {
  oar_meaning meaning;
  bool is_probability;  // Already, rather than a logit.
  const char *name;     // Of the target or, failing that, of the output.
  json_t *columns;      // Borrowed from what was learnt of the target, or NULL.
} oar_decoder;

// `target` is an input that the output does not depend on, or NULL.
oar_decoder oar_decoder_create(const oar_value *output, const oar_value *target, json_t *learnt);

// Works in place on the last axis: scores become probabilities, and numbers lose their scaling.
void oar_decode(const oar_decoder *decoder, double *values, int64_t count);

// NULL where there are only numbers to go by.
const char *oar_decoder_column_name(const oar_decoder *decoder, int64_t column);
const char *oar_decoder_class_name(const oar_decoder *decoder, int64_t column, int64_t index);

#endif  // OARLOCK_TRAINER_DECODER_H_
