// Infers what kind of prediction an output is, from the op that makes it, the loss that reads it,
// and its target's entries in the preprocessing state.
#include "data/table/decoder.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/hash_table.h"
#include "base/json.h"
#include "data/table/preprocessing.h"
#include "data/table/target_input.h"
#include "framework/ir/op_def.h"

enum { MAX_MIXED_COLUMNS = 1024 };  // The widest output whose columns may have different targets.

static json_t *entry_of(const oar_decoder *decoder, int64_t column) {
  size_t count = json_array_size(decoder->columns);
  return count ? json_array_get(decoder->columns, (size_t)column % count) : NULL;
}

static json_t *class_names(const oar_decoder *decoder, int64_t column) {
  return oar_preprocessing_category_names(entry_of(decoder, column));
}

const char *oar_decoder_column_name(const oar_decoder *decoder, int64_t column) {
  return json_string_value(json_object_get(entry_of(decoder, column), "name"));
}

const char *oar_decoder_class_name(const oar_decoder *decoder, int64_t column, int64_t index) {
  return json_string_value(json_array_get(class_names(decoder, column), (size_t)index));
}

// ---- The kind of prediction ---------------------------------------------------------------------

static bool is_made_by(const oar_value *value, const char *type) {
  return strcmp(value->op->def->type, type) == 0;
}

static bool is_scored_by(const oar_value *value, const char *loss_type) {
  OAR_EACH (op, value->graph->ops) {
    if (strcmp((*op)->def->type, loss_type) == 0 && (*op)->inputs[0] == value) return true;
  }
  return false;
}

static oar_prediction_kind infer_kind(const oar_decoder *decoder, const oar_value *output,
                                      const oar_value *target) {
  size_t classes = json_array_size(class_names(decoder, 0));
  if (!oar_is_floating(output->type.dtype)) {
    bool is_class = classes && is_made_by(output, "argmax");
    return is_class ? OAR_PREDICTION_CLASS_INDEX : OAR_PREDICTION_NUMBERS;
  }
  if (is_scored_by(output, "binary_cross_entropy_with_logits")) return OAR_PREDICTION_BINARY;
  if (is_scored_by(output, "cross_entropy") || is_made_by(output, "softmax")) {
    return OAR_PREDICTION_MULTICLASS;
  }
  // The loss is not a standard one, so the shapes and the target's classes must tell.
  if (output->type.rank < 2 || oar_value_size(output, -1) == 1) {
    return classes == 2 ? OAR_PREDICTION_BINARY : OAR_PREDICTION_NUMBERS;
  }
  bool target_is_index =
      target && !oar_is_floating(target->type.dtype) && target->type.rank < output->type.rank;
  return classes || target_is_index ? OAR_PREDICTION_MULTICLASS : OAR_PREDICTION_NUMBERS;
}

// ---- Outputs whose columns have different targets -----------------------------------------------

static json_t *entry_of_target(const json_t *preprocessing, oar_column_target target) {
  if (!target.input) return NULL;
  json_t *entries = oar_preprocessing_columns(preprocessing, target.input->name);
  return json_array_get(entries, (size_t)target.column);
}

// Makes a list with a copy of each column's entry. A column that has no named target is named after
// the output. Its index is appended then, and also if several columns share a target.
static oar_error *copy_entries(const oar_value *output, const oar_column_target *targets,
                               const json_t *preprocessing, json_t **columns) {
  int64_t width = oar_value_size(output, 1);
  *columns = json_array();
  for (int64_t i = 0; i < width; i++) {
    json_t *original = entry_of_target(preprocessing, targets[i]);
    const char *name = json_string_value(json_object_get(original, "name"));
    int64_t uses = 0;
    for (int64_t k = 0; k < width; k++) {
      if (entry_of_target(preprocessing, targets[k]) == original) uses++;
    }
    json_t *entry = name ? json_copy(original) : json_object();
    if (!name || uses > 1) {
      oar_json_put(&entry, "name", json_sprintf("%s_%" PRId64, name ? name : output->name, i));
    }
    if (json_array_append_new(*columns, entry) != 0) return oar_out_of_memory();
  }
  return NULL;
}

// Sets `*columns` only if some column's target is not `whole_target`, and some target is in a
// table.
static oar_error *find_mixed_columns(const oar_value *output, const oar_training *training,
                                     const json_t *preprocessing, const oar_value *whole_target,
                                     json_t **columns) {
  int64_t width = output->type.rank == 2 ? oar_value_size(output, 1) : 0;
  if (width < 2 || width > MAX_MIXED_COLUMNS || !oar_is_floating(output->type.dtype)) return NULL;
  oar_column_target targets[MAX_MIXED_COLUMNS] = {{0}};
  OAR_TRY(oar_find_column_targets(output, training, targets));
  bool is_mixed = false, is_in_a_table = false;
  for (int64_t i = 0; i < width; i++) {
    if (targets[i].input != whole_target) is_mixed = true;
    if (entry_of_target(preprocessing, targets[i])) is_in_a_table = true;
  }
  if (!is_mixed || !is_in_a_table) return NULL;
  return copy_entries(output, targets, preprocessing, columns);
}

// ---- Creating a decoder -------------------------------------------------------------------------

oar_error *oar_find_output(const oar_program *program, const char *name, oar_value **output) {
  if (!name && !oar_program_list(program, OAR_LIST_OUTPUTS, &name, 1)) {
    return oar_errorf(OAR_ERROR_ARGUMENT, "the model lists no output, so name one (--fetch)");
  }
  return oar_program_find(program, name, output);
}

// Training recorded the target of each listed output. For any other value, the graph is analysed.
static oar_error *find_target(const oar_value *output, const oar_training *training,
                              const json_t *preprocessing, const oar_value **target) {
  const json_t *recorded = json_object_get(json_object_get(preprocessing, "targets"), output->name);
  const char *name = json_string_value(recorded);
  *target = name ? oar_hash_table_get(&output->graph->values_by_name, name) : NULL;
  return *target ? NULL : oar_find_target_input(output, training, target);
}

// Returns whether the output's last axes together have `count` elements, or have a dynamic size. A
// sample then cycles through that many columns.
static bool cycles_through_columns(const oar_value *output, int64_t count) {
  int64_t width = 1;
  for (int axis = output->type.rank - 1; axis > 0 && width > 0 && width < count; axis--) {
    width *= oar_value_size(output, axis);
  }
  return width == count || width < 0;
}

oar_error *oar_decoder_create(const oar_value *output, const oar_training *training,
                              const json_t *preprocessing, oar_decoder *decoder) {
  *decoder = (oar_decoder){.kind = OAR_PREDICTION_NUMBERS, .name = output->name};
  const oar_value *target;
  OAR_TRY(find_target(output, training, preprocessing, &target));
  OAR_TRY(find_mixed_columns(output, training, preprocessing, target, &decoder->columns));
  if (decoder->columns) return NULL;

  *decoder = (oar_decoder){
      .is_probability = is_made_by(output, "softmax") || is_made_by(output, "sigmoid"),
      .target = target ? target->name : NULL,
      .name = oar_value_name(target ? target : output),
      .columns = target ? oar_preprocessing_columns(preprocessing, target->name) : NULL,
  };
  decoder->kind = infer_kind(decoder, output, target);
  // Entries that do not line up with the output's elements would scale and name the wrong ones.
  int64_t entry_count = (int64_t)json_array_size(decoder->columns);
  if (decoder->kind != OAR_PREDICTION_MULTICLASS && !cycles_through_columns(output, entry_count)) {
    decoder->columns = NULL;
  }
  json_incref(decoder->columns);
  return NULL;
}

void oar_decoder_free(oar_decoder *decoder) { json_decref(decoder->columns); }

// ---- Decoding -----------------------------------------------------------------------------------

static void softmax(double *values, int64_t count) {
  double greatest = -INFINITY;
  for (int64_t i = 0; i < count; i++) greatest = fmax(greatest, values[i]);
  double sum = 0;
  for (int64_t i = 0; i < count; i++) {
    values[i] = exp(values[i] - greatest);
    sum += values[i];
  }
  for (int64_t i = 0; i < count; i++) values[i] /= sum;
}

static double unstandardize(const json_t *entry, double value) {
  const json_t *std = json_object_get(entry, "std");
  if (!std) return value;
  return value * json_number_value(std) + json_number_value(json_object_get(entry, "mean"));
}

void oar_decode(const oar_decoder *decoder, double *values, int64_t count, int64_t last_size) {
  switch (decoder->kind) {
    case OAR_PREDICTION_NUMBERS:
      for (int64_t i = 0; i < count; i++)
        values[i] = unstandardize(entry_of(decoder, i), values[i]);
      break;
    case OAR_PREDICTION_MULTICLASS:
      if (decoder->is_probability) break;
      for (int64_t i = 0; i < count; i += last_size) softmax(values + i, last_size);
      break;
    case OAR_PREDICTION_BINARY:
      if (decoder->is_probability) break;
      for (int64_t i = 0; i < count; i++) values[i] = 1 / (1 + exp(-values[i]));
      break;
    case OAR_PREDICTION_CLASS_INDEX: break;
  }
}
