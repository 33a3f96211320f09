// Implements oar_executor_describe_prediction(). It describes as JSON how a table's columns are
// encoded for the model and how its output is decoded, so that another program, such as the ONNX
// exporter, can build the same steps. docs/data.md specifies the JSON.
#include "base/json.h"
#include "data/table/cell.h"
#include "data/table/decoder.h"
#include "data/table/preprocessing.h"
#include "data/table/target_input.h"
#include "executor/executor.h"
#include "framework/ir/op_def.h"

// The values of "meaning" in the JSON.
static const char *const prediction_kind_names[] = {
    [OAR_PREDICTION_NUMBERS] = "numbers",
    [OAR_PREDICTION_MULTICLASS] = "class",
    [OAR_PREDICTION_BINARY] = "flags",
    [OAR_PREDICTION_CLASS_INDEX] = "index",
};

typedef struct {
  oar_arena arena;
  oar_training training;
  oar_value *output;
  oar_decoder decoder;
  json_t *preprocessing;  // A private copy, whose entries are completed in place.
  json_t *result;
} description;

// Gives a categorical column's entry its category names in the folded form by which cells are
// matched, so that a reader need not fold them itself.
static oar_error *add_folded_names(oar_arena *arena, json_t *entry) {
  const json_t *names = oar_preprocessing_category_names(entry);
  if (!names) return NULL;
  json_t *list = json_array();
  OAR_TRY(oar_preprocessing_set(entry, "folded", list));
  for (size_t i = 0; i < json_array_size(names); i++) {
    const char *name = json_string_value(json_array_get(names, i));
    const char *folded = oar_cell_folded(arena, name ? name : "");
    if (json_array_append_new(list, json_string(folded)) != 0) return oar_out_of_memory();
  }
  return NULL;
}

// Adds an input to `inputs`, if it is read from a table.
static oar_error *describe_input(description *d, const char *name, json_t *inputs) {
  json_t *columns = oar_preprocessing_columns(d->preprocessing, name);
  const oar_data_file *training_file = oar_training_file(&d->training, name);
  OAR_TRY(oar_preprocessing_require(columns, training_file));
  if (!columns) return NULL;
  OAR_TRY(oar_preprocessing_upgrade(columns, training_file));
  for (size_t i = 0; i < json_array_size(columns); i++) {
    json_t *entry = json_array_get(columns, i);
    if (training_file) OAR_TRY(oar_preprocessing_set_missing_policy(entry, training_file->missing));
    OAR_TRY(add_folded_names(&d->arena, entry));
  }
  json_t *input = json_object();
  oar_json_put(&input, "columns", json_incref(columns));
  oar_json_put(&input, "window", json_integer(training_file ? training_file->window : 0));
  return oar_preprocessing_set(inputs, name, input);
}

static oar_error *describe_inputs(description *d) {
  const bool *needed = oar_find_dependencies(&d->arena, d->output);
  if (!needed) return oar_out_of_memory();
  json_t *inputs = json_object();
  OAR_TRY(oar_preprocessing_set(d->result, "inputs", inputs));
  OAR_EACH (op, d->output->graph->ops) {
    if ((*op)->def->kind != OAR_KIND_INPUT || !needed[(*op)->outputs[0]->id]) continue;
    OAR_TRY(describe_input(d, (*op)->outputs[0]->name, inputs));
  }
  return NULL;
}

static oar_error *describe_output(description *d) {
  const oar_decoder *decoder = &d->decoder;
  OAR_TRY(oar_decoder_create(d->output, &d->training, d->preprocessing, &d->decoder));
  OAR_TRY(oar_preprocessing_upgrade(decoder->columns, NULL));
  json_t *vocabulary = json_object_get(d->preprocessing, "vocabulary");
  if (vocabulary) oar_json_put(&d->result, "vocabulary", json_incref(vocabulary));
  oar_json_put(&d->result, "meaning", json_string(prediction_kind_names[decoder->kind]));
  oar_json_put(&d->result, "is_probability", json_boolean(decoder->is_probability));
  oar_json_put(&d->result, "name", json_string(decoder->name));
  oar_json_put(&d->result, "columns",
               decoder->columns ? json_incref(decoder->columns) : json_null());
  return NULL;
}

oar_error *oar_executor_describe_prediction(oar_executor *executor, const char *output,
                                            char **json) {
  *json = NULL;
  const oar_program *program = oar_executor_program(executor);
  description d = {.training = OAR_TRAINING_INIT, .result = json_object()};
  oar_program_get_training(program, &d.training);
  oar_error *error = oar_find_output(program, output, &d.output);
  if (!error)
    error = oar_preprocessing_parse(oar_executor_preprocessing(executor), &d.preprocessing);
  if (!error) error = describe_inputs(&d);
  if (!error) error = describe_output(&d);
  if (!error) {
    oar_text text = {0};
    oar_json_write(d.result, 0, &text);
    error = oar_text_finish(&text, json);
  }
  oar_decoder_free(&d.decoder);
  json_decref(d.result);
  json_decref(d.preprocessing);
  oar_arena_free(&d.arena);
  return error;
}
