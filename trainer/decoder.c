#include "trainer/decoder.h"

#include <math.h>

#include "framework/op_def.h"

static json_t *learnt_of(const oar_decoder *decoder, int64_t column, const char *key) {
  return json_object_get(json_array_get(decoder->columns, (size_t)column), key);
}

static json_t *class_names(const oar_decoder *decoder, int64_t column) {
  json_t *names = learnt_of(decoder, column, "classes");
  return names ? names : learnt_of(decoder, column, "categories");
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
  if (!oar_is_floating(output->type.dtype)) return OAR_MEANS_NUMBERS;
  if (is_scored_by(output, "binary_cross_entropy_with_logits")) return OAR_MEANS_FLAGS;
  if (is_scored_by(output, "cross_entropy") || is_made_by(output, "softmax")) {
    return OAR_MEANS_CLASS;
  }
  size_t classes = json_array_size(class_names(decoder, 0));
  if (output->type.rank < 2 || oar_value_size(output, -1) == 1) {
    return classes == 2 ? OAR_MEANS_FLAGS : OAR_MEANS_NUMBERS;
  }
  bool is_index =
      target && !oar_is_floating(target->type.dtype) && target->type.rank < output->type.rank;
  return classes || is_index ? OAR_MEANS_CLASS : OAR_MEANS_NUMBERS;
}

oar_decoder oar_decoder_create(const oar_value *output, const oar_value *target, json_t *learnt) {
  oar_decoder decoder = {
      .is_probability = is_made_by(output, "softmax") || is_made_by(output, "sigmoid"),
      .name = oar_value_name(target ? target : output),
      .columns = target ? json_object_get(json_object_get(learnt, "tables"), target->name) : NULL,
  };
  decoder.meaning = meaning_of(&decoder, output, target);
  // Numbers of another count than the target's are something else, such as an embedding.
  int64_t width = output->type.rank < 2 ? 1 : oar_value_size(output, -1);
  if (decoder.meaning != OAR_MEANS_CLASS && width != (int64_t)json_array_size(decoder.columns)) {
    decoder.columns = NULL;
  }
  return decoder;
}

static void softmax(double *values, int64_t count) {
  double greatest = -INFINITY, sum = 0;
  for (int64_t i = 0; i < count; i++) greatest = fmax(greatest, values[i]);
  for (int64_t i = 0; i < count; i++) sum += values[i] = exp(values[i] - greatest);
  for (int64_t i = 0; i < count; i++) values[i] /= sum;
}

void oar_decode(const oar_decoder *decoder, double *values, int64_t count) {
  if (decoder->meaning == OAR_MEANS_NUMBERS) {
    for (int64_t i = 0; i < count; i++) {
      json_t *std = learnt_of(decoder, i, "std"), *mean = learnt_of(decoder, i, "mean");
      if (std) values[i] = values[i] * json_number_value(std) + json_number_value(mean);
    }
  } else if (!decoder->is_probability && decoder->meaning == OAR_MEANS_CLASS) {
    softmax(values, count);
  } else if (!decoder->is_probability) {
    for (int64_t i = 0; i < count; i++) values[i] = 1 / (1 + exp(-values[i]));
  }
}

const char *oar_decoder_column_name(const oar_decoder *decoder, int64_t column) {
  return json_string_value(learnt_of(decoder, column, "name"));
}

const char *oar_decoder_class_name(const oar_decoder *decoder, int64_t column, int64_t index) {
  return json_string_value(json_array_get(class_names(decoder, column), (size_t)index));
}
