// Turns a model's output back into the terms of its target, as scikit-learn's inverse_transform
// does: logits become probabilities of named classes, and numbers regain the table's units.
#ifndef OARLOCK_DATA_TABLE_DECODER_H_
#define OARLOCK_DATA_TABLE_DECODER_H_

#include <jansson.h>

#include "base/error.h"
#include "framework/ir/graph.h"

typedef enum {
  OAR_PREDICTION_NUMBERS,
  OAR_PREDICTION_MULTICLASS,   // The last axis has a score for each class.
  OAR_PREDICTION_BINARY,       // Each element is the score of a yes.
  OAR_PREDICTION_CLASS_INDEX,  // Each element is the index of a named class.
} oar_prediction_kind;

// A decoder borrows its strings from the program.
typedef struct {
  oar_prediction_kind kind;
  bool is_probability;  // Whether the scores are probabilities already, and not logits.
  const char *target;   // Name of the input that the output predicts, or NULL.
  const char *name;     // Name for the predictions: the target's or, failing that, the output's.
  // A reference to the target's column entries in the preprocessing state, or NULL. If a sample has
  // more elements than there are entries, as a window does, the entries repeat.
  json_t *columns;
} oar_decoder;

// Finds the value called `name` or, if that is NULL, the program's first output.
oar_error *oar_find_output(const oar_program *program, const char *name, oar_value **output);

// Works out how to decode `output`. The caller frees `decoder` even if this fails.
oar_error *oar_decoder_create(const oar_value *output, const oar_training *training,
                              const json_t *preprocessing, oar_decoder *decoder);
void oar_decoder_free(oar_decoder *decoder);

static inline bool oar_decoder_has_scores(const oar_decoder *decoder) {
  return decoder->kind == OAR_PREDICTION_MULTICLASS || decoder->kind == OAR_PREDICTION_BINARY;
}

// Decodes one sample of `count` elements in place: turns scores into probabilities, and undoes
// standardisation. `last_size` is the size of the sample's last axis.
void oar_decode(const oar_decoder *decoder, double *values, int64_t count, int64_t last_size);

// Return the name of a column of the target, and of one of its classes, or NULL if it has none.
const char *oar_decoder_column_name(const oar_decoder *decoder, int64_t column);
const char *oar_decoder_class_name(const oar_decoder *decoder, int64_t column, int64_t index);

#endif  // OARLOCK_DATA_TABLE_DECODER_H_
