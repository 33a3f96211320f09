// Builds the small classifier and its data, and reads back the files of its runs.
#include "tests/trainer/fixtures.h"

#include <jansson.h>
#include <string.h>

#include "framework/ir/tensor.h"

const char fixture_classifier[] =
    "input { name: 'x' shape: [-1, 4] }\n"
    "input { name: 'label' dtype: INT64 shape: [-1] }\n"
    "op { type: 'linear' name: 'fc' input: 'x' output: 'h' attr { name: 'units' i: 8 } }\n"
    "op { type: 'dropout' input: 'h' output: 'd' attr { name: 'p' f: 0.25 } }\n"
    "op { type: 'linear' name: 'head' input: 'd' output: 'logits' attr { name: 'units' i: 3 } }\n"
    "op { type: 'cross_entropy' input: ['logits', 'label'] output: 'loss' }\n"
    "op { type: 'accuracy' input: ['logits', 'label'] output: 'accuracy' }\n"
    "output: 'logits'\n"
    "training {\n"
    "  loss: 'loss' metric: 'accuracy' batch_size: 16 epochs: 2\n"
    "  optimizer { type: ADAM learning_rate: 0.05 }\n"
    "  train_data [{ input: 'x' file: 'x.npy' }, { input: 'label' file: 'label.npy' }]\n"
    "  eval_data [{ input: 'x' file: 'eval_x.npy' }, { input: 'label' file: 'eval_label.npy' }]\n"
    "}\n";

fixture_data fixture_make_data(void) {
  fixture_data data;
  uint64_t state = 1;
  for (int row = 0; row < FIXTURE_ROWS; row++) {
    data.label[row] = testing_below(&state, FIXTURE_CLASSES);
    for (int i = 0; i < FIXTURE_FEATURES; i++) {
      data.x[row][i] = (float)(testing_between(&state, -0.5, 0.5) + (i == data.label[row] ? 2 : 0));
    }
  }
  return data;
}

testing_path fixture_save(oar_feed tensor) {
  testing_path path = testing_scratch(tensor.name);
  assert_ok(oar_array_save(&tensor, path.text));
  return path;
}

testing_path fixture_write_project(const fixture_data *data) {
  fixture_save(FEED("x.npy", OAR_FLOAT32, data->x, FIXTURE_ROWS, FIXTURE_FEATURES));
  fixture_save(FEED("label.npy", OAR_INT64, data->label, FIXTURE_ROWS));
  fixture_save(FEED("eval_x.npy", OAR_FLOAT32, data->x, FIXTURE_EVAL_ROWS, FIXTURE_FEATURES));
  fixture_save(FEED("eval_label.npy", OAR_INT64, data->label, FIXTURE_EVAL_ROWS));
  return testing_write_text("model.pbtxt", fixture_classifier);
}

oar_executor *fixture_executor(const char *model, uint64_t seed) {
  oar_program *program;
  assert_ok(oar_program_parse(model, strlen(model), OAR_FORMAT_TEXT, "model.pbtxt", &program));
  oar_executor_options options = OAR_EXECUTOR_OPTIONS_INIT;
  options.seed = seed;
  options.threads = 1;
  oar_executor *executor;
  assert_ok(oar_executor_create(program, &options, &executor));
  oar_program_free(program);
  return executor;
}

oar_text fixture_state(oar_executor *executor) {
  oar_text bytes = {0};
  oar_text_append(&bytes, "", 0);
  oar_feed item;
  for (size_t i = 0; oar_executor_state_at(executor, i, &item); i++) {
    oar_fetch fetch = {.name = item.name};
    assert_ok(oar_executor_read_state(executor, &fetch));
    size_t count = (size_t)oar_product(item.shape, item.rank);
    oar_text_append(&bytes, fetch.result, count * oar_dtype_size(item.dtype));
  }
  assert_true(bytes.size > 0);
  return bytes;
}

// Compares two texts, and frees `first`.
static bool is_equal(oar_text first, const oar_text *second) {
  bool equal = first.size == second->size && memcmp(first.data, second->data, first.size) == 0;
  oar_text_free(&first);
  return equal;
}

bool fixture_state_is(oar_executor *executor, const oar_text *state) {
  return is_equal(fixture_state(executor), state);
}

bool fixture_files_are_equal(const char *first, const char *second) {
  oar_text contents = testing_read(testing_scratch(second).text);
  bool equal = is_equal(testing_read(testing_scratch(first).text), &contents);
  oar_text_free(&contents);
  return equal;
}

static oar_text tensors_of(const char *folder) {
  oar_text file =
      testing_read(testing_scratch(oar_phrasef("%s/checkpoint.safetensors", folder).text).text);
  uint64_t length;
  memcpy(&length, file.data, sizeof length);
  file.size -= sizeof length + length;
  memmove(file.data, file.data + sizeof length + length, file.size);
  return file;
}

bool fixture_checkpoints_agree(const char *first, const char *second) {
  oar_text tensors = tensors_of(second);
  bool equal = is_equal(tensors_of(first), &tensors);
  oar_text_free(&tensors);
  return equal;
}

static json_t *read_metrics(const char *folder) {
  oar_text text = testing_read(testing_scratch(oar_phrasef("%s/metrics.jsonl", folder).text).text);
  json_t *lines = json_array();
  for (const char *line = text.data, *end; *line; line = end + 1) {
    end = strchr(line, '\n');
    assert_non_null(end);
    assert_int_equal(json_array_append_new(lines, json_loadb(line, end - line, 0, NULL)), 0);
  }
  oar_text_free(&text);
  return lines;
}

oar_phrase fixture_schedule(const char *folder) {
  json_t *lines = read_metrics(folder);
  oar_phrase schedule = {""};
  for (size_t i = 0; i < json_array_size(lines); i++) {
    const char *split;
    int epoch, step, samples;
    assert_int_equal(json_unpack(json_array_get(lines, i), "{ss si si si}", "split", &split,
                                 "epoch", &epoch, "step", &step, "samples", &samples),
                     0);
    schedule =
        oar_phrasef("%s%s%s %d %d %d", schedule.text, i ? ", " : "", split, epoch, step, samples);
  }
  json_decref(lines);
  return schedule;
}

double fixture_metric(const char *folder, size_t line, const char *name) {
  json_t *lines = read_metrics(folder);
  double value;
  assert_int_equal(json_unpack(json_array_get(lines, line), "{sf}", name, &value), 0);
  json_decref(lines);
  return value;
}
