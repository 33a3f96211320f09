#include "data/table/decoder.h"

#include <inttypes.h>
#include <math.h>

#include "base/json.h"
#include "data/table/preprocessing.h"
#include "data/table/target.h"
#include "framework/ir/op_def.h"

enum { MOST_MIXED_COLUMNS = 1024 };

static json_t *entry_of(const oar_decoder *decoder, int64_t column) {
  size_t count = json_array_size(decoder->columns);
  return count ? json_array_get(decoder->columns, (size_t)column % count) : NULL;
}

static json_t *learnt_of(const oar_decoder *decoder, int64_t column, const char *key) {
  return json_object_get(entry_of(decoder, column), key);
}

static json_t *class_names(const oar_decoder *decoder, int64_t column) {
  return oar_preprocessing_category_names(entry_of(decoder, column));
}

static bool is_made_by(const oar_value *value, const char *type) {
  return strcmp(value->op->def->type, type) == 0;
}

static bool is_scored_by(const oar_value *value, const char *loss_type) {
  OAR_EACH (op, value->graph->ops) {
    if (strcmp((*op)->def->type, loss_type) == 0 && (*op)->inputs[0] == value) return true;
  }
  return false;
}

static oar_prediction_kind meaning_of(const oar_decoder *decoder, const oar_value *output,
                                      const oar_value *target) {
  size_t classes = json_array_size(class_names(decoder, 0));
  if (!oar_is_floating(output->type.dtype)) {
    return classes && is_made_by(output, "argmax") ? OAR_PREDICTION_CLASS_INDEX
                                                   : OAR_PREDICTION_NUMBERS;
  }
  if (is_scored_by(output, "binary_cross_entropy_with_logits")) return OAR_PREDICTION_BINARY;
  if (is_scored_by(output, "cross_entropy") || is_made_by(output, "softmax")) {
    return OAR_PREDICTION_MULTICLASS;
  }
  if (output->type.rank < 2 || oar_value_size(output, -1) == 1) {
    return classes == 2 ? OAR_PREDICTION_BINARY : OAR_PREDICTION_NUMBERS;
  }
  bool is_index =
      target && !oar_is_floating(target->type.dtype) && target->type.rank < output->type.rank;
  return classes || is_index ? OAR_PREDICTION_MULTICLASS : OAR_PREDICTION_NUMBERS;
}

oar_error *oar_find_output(const oar_program *program, const char *name, oar_value **output) {
  if (!name && !oar_program_list(program, OAR_LIST_OUTPUTS, &name, 1)) {
    return oar_errorf(OAR_ERROR_ARGUMENT, "the model lists no output, so name one (--fetch)");
  }
  return oar_program_find(program, name, output);
}

// The record has the target of each output that the program listed when it was trained.
static oar_error *find_target(const oar_value *output, const oar_training *training,
                              const json_t *learnt, const oar_value **target) {
  const json_t *recorded = json_object_get(json_object_get(learnt, "targets"), output->name);
  const char *name = json_string_value(recorded);
  *target = name ? oar_hash_table_get(&output->graph->values_by_name, name) : NULL;
  return *target ? NULL : oar_find_target(output, training, target);
}

// Whether the elements of a sample go through so many columns in turn.
static bool lines_up(const oar_value *output, int64_t columns) {
  int64_t width = 1;
  for (int axis = output->type.rank - 1; axis > 0 && width > 0 && width < columns; axis--) {
    width *= oar_value_size(output, axis);
  }
  return width == columns || width < 0;
}

static json_t *learnt_entry(const json_t *learnt, oar_column_target target) {
  if (!target.input) return NULL;
  return json_array_get(oar_preprocessing_columns(learnt, target.input->name),
                        (size_t)target.column);
}

// A column is named after its target, or else after the output, with its place if that is needed.
static oar_error *join_columns(const oar_value *output, const oar_column_target *targets,
                               const json_t *learnt, json_t **columns) {
  int64_t width = oar_value_size(output, 1);
  *columns = json_array();
  for (int64_t i = 0; i < width; i++) {
    json_t *known = learnt_entry(learnt, targets[i]);
    const char *name = json_string_value(json_object_get(known, "name"));
    int64_t uses = 0;
    for (int64_t k = 0; k < width; k++) uses += learnt_entry(learnt, targets[k]) == known;
    json_t *entry = name ? json_copy(known) : json_object();
    if (!name || uses > 1) {
      oar_json_put(&entry, "name", json_sprintf("%s_%" PRId64, name ? name : output->name, i));
    }
    if (json_array_append_new(*columns, entry) != 0) return oar_out_of_memory();
  }
  return NULL;
}

// Leaves `columns` NULL unless the output's columns have different targets in a table.
static oar_error *find_mixed_columns(const oar_value *output, const oar_training *training,
                                     const json_t *learnt, const oar_value *whole,
                                     json_t **columns) {
  int64_t width = output->type.rank == 2 ? oar_value_size(output, 1) : 0;
  if (width < 2 || width > MOST_MIXED_COLUMNS || !oar_is_floating(output->type.dtype)) return NULL;
  oar_column_target targets[MOST_MIXED_COLUMNS] = {{0}};
  OAR_TRY(oar_find_column_targets(output, training, targets));
  bool is_mixed = false, is_in_a_table = false;
  for (int64_t i = 0; i < width; i++) {
    is_mixed |= targets[i].input != whole;
    is_in_a_table |= learnt_entry(learnt, targets[i]) != NULL;
  }
  return is_mixed && is_in_a_table ? join_columns(output, targets, learnt, columns) : NULL;
}

oar_error *oar_decoder_create(const oar_value *output, const oar_training *training,
                              const json_t *learnt, oar_decoder *decoder) {
  const oar_value *target;
  *decoder = (oar_decoder){.kind = OAR_PREDICTION_NUMBERS, .name = output->name};
  OAR_TRY(find_target(output, training, learnt, &target));
  OAR_TRY(find_mixed_columns(output, training, learnt, target, &decoder->columns));
  if (decoder->columns) return NULL;
  *decoder = (oar_decoder){
      .is_probability = is_made_by(output, "softmax") || is_made_by(output, "sigmoid"),
      .target = target ? target->name : NULL,
      .name = oar_value_name(target ? target : output),
      .columns = target ? oar_preprocessing_columns(learnt, target->name) : NULL,
  };
  decoder->kind = meaning_of(decoder, output, target);
  if (decoder->kind != OAR_PREDICTION_MULTICLASS &&
      !lines_up(output, (int64_t)json_array_size(decoder->columns))) {
    decoder->columns = NULL;
  }
  json_incref(decoder->columns);
  return NULL;
}

void oar_decoder_free(oar_decoder *decoder) { json_decref(decoder->columns); }

static void softmax(double *values, int64_t count) {
  double greatest = -INFINITY, sum = 0;
  for (int64_t i = 0; i < count; i++) greatest = fmax(greatest, values[i]);
  for (int64_t i = 0; i < count; i++) sum += values[i] = exp(values[i] - greatest);
  for (int64_t i = 0; i < count; i++) values[i] /= sum;
}

void oar_decode(const oar_decoder *decoder, double *values, int64_t count, int64_t last) {
  if (decoder->kind == OAR_PREDICTION_NUMBERS) {
    for (int64_t i = 0; i < count; i++) {
      json_t *std = learnt_of(decoder, i, "std"), *mean = learnt_of(decoder, i, "mean");
      if (std) values[i] = values[i] * json_number_value(std) + json_number_value(mean);
    }
  } else if (!decoder->is_probability && decoder->kind == OAR_PREDICTION_MULTICLASS) {
    for (int64_t i = 0; i < count; i += last) softmax(values + i, last);
  } else if (!decoder->is_probability && decoder->kind == OAR_PREDICTION_BINARY) {
    for (int64_t i = 0; i < count; i++) values[i] = 1 / (1 + exp(-values[i]));
  }
}

const char *oar_decoder_column_name(const oar_decoder *decoder, int64_t column) {
  return json_string_value(learnt_of(decoder, column, "name"));
}

const char *oar_decoder_class_name(const oar_decoder *decoder, int64_t column, int64_t index) {
  return json_string_value(json_array_get(class_names(decoder, column), (size_t)index));
}
