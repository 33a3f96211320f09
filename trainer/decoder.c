#include "trainer/decoder.h"

#include <math.h>

#include "framework/op_def.h"
#include "trainer/learnt.h"
#include "trainer/target.h"

static json_t *entry_of(const oar_decoder *decoder, int64_t column) {
  size_t count = json_array_size(decoder->columns);
  return count ? json_array_get(decoder->columns, (size_t)column % count) : NULL;
}

static json_t *learnt_of(const oar_decoder *decoder, int64_t column, const char *key) {
  return json_object_get(entry_of(decoder, column), key);
}

static json_t *class_names(const oar_decoder *decoder, int64_t column) {
  return oar_learnt_names(entry_of(decoder, column));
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

static oar_meaning meaning_of(const oar_decoder *decoder, const oar_value *output,
                              const oar_value *target) {
  size_t classes = json_array_size(class_names(decoder, 0));
  if (!oar_is_floating(output->type.dtype)) {
    return classes && is_made_by(output, "argmax") ? OAR_MEANS_INDEX : OAR_MEANS_NUMBERS;
  }
  if (is_scored_by(output, "binary_cross_entropy_with_logits")) return OAR_MEANS_FLAGS;
  if (is_scored_by(output, "cross_entropy") || is_made_by(output, "softmax")) {
    return OAR_MEANS_CLASS;
  }
  if (output->type.rank < 2 || oar_value_size(output, -1) == 1) {
    return classes == 2 ? OAR_MEANS_FLAGS : OAR_MEANS_NUMBERS;
  }
  bool is_index =
      target && !oar_is_floating(target->type.dtype) && target->type.rank < output->type.rank;
  return classes || is_index ? OAR_MEANS_CLASS : OAR_MEANS_NUMBERS;
}

oar_error *oar_find_output(const oar_program *program, const char *name, oar_value **output) {
  if (!name && !oar_program_list(program, OAR_LIST_OUTPUTS, &name, 1)) {
    return oar_errorf(OAR_ERROR_ARGUMENT, "the model lists no output, so name one (--fetch)");
  }
  return oar_program_find(program, name, output);
}

// The record has the target of each output that the program listed when it was trained.
static oar_error *find_target(const oar_value *output, const json_t *learnt,
                              const oar_value **target) {
  const json_t *recorded = json_object_get(json_object_get(learnt, "targets"), output->name);
  const char *name = json_string_value(recorded);
  *target = name ? oar_table_get(&output->graph->values_by_name, name) : NULL;
  return *target ? NULL : oar_find_target(output, target);
}

// Whether the elements of a sample go through so many columns in turn.
static bool lines_up(const oar_value *output, int64_t columns) {
  int64_t width = 1;
  for (int axis = output->type.rank - 1; axis > 0 && width > 0 && width < columns; axis--) {
    width *= oar_value_size(output, axis);
  }
  return width == columns || width < 0;
}

oar_error *oar_decoder_create(const oar_value *output, const json_t *learnt, oar_decoder *decoder) {
  const oar_value *target;
  OAR_TRY(find_target(output, learnt, &target));
  *decoder = (oar_decoder){
      .is_probability = is_made_by(output, "softmax") || is_made_by(output, "sigmoid"),
      .target = target ? target->name : NULL,
      .name = oar_value_name(target ? target : output),
      .columns = target ? oar_learnt_columns(learnt, target->name) : NULL,
  };
  decoder->meaning = meaning_of(decoder, output, target);
  if (decoder->meaning != OAR_MEANS_CLASS &&
      !lines_up(output, (int64_t)json_array_size(decoder->columns))) {
    decoder->columns = NULL;
  }
  return NULL;
}

static void softmax(double *values, int64_t count) {
  double greatest = -INFINITY, sum = 0;
  for (int64_t i = 0; i < count; i++) greatest = fmax(greatest, values[i]);
  for (int64_t i = 0; i < count; i++) sum += values[i] = exp(values[i] - greatest);
  for (int64_t i = 0; i < count; i++) values[i] /= sum;
}

void oar_decode(const oar_decoder *decoder, double *values, int64_t count, int64_t last) {
  if (decoder->meaning == OAR_MEANS_NUMBERS) {
    for (int64_t i = 0; i < count; i++) {
      json_t *std = learnt_of(decoder, i, "std"), *mean = learnt_of(decoder, i, "mean");
      if (std) values[i] = values[i] * json_number_value(std) + json_number_value(mean);
    }
  } else if (!decoder->is_probability && decoder->meaning == OAR_MEANS_CLASS) {
    for (int64_t i = 0; i < count; i += last) softmax(values + i, last);
  } else if (!decoder->is_probability && decoder->meaning == OAR_MEANS_FLAGS) {
    for (int64_t i = 0; i < count; i++) values[i] = 1 / (1 + exp(-values[i]));
  }
}

const char *oar_decoder_column_name(const oar_decoder *decoder, int64_t column) {
  return json_string_value(learnt_of(decoder, column, "name"));
}

const char *oar_decoder_class_name(const oar_decoder *decoder, int64_t column, int64_t index) {
  return json_string_value(json_array_get(class_names(decoder, column), (size_t)index));
}
