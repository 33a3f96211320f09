// From the names of files to a data set whose every batch will fit the program's inputs.
#include <inttypes.h>
#include <string.h>

#include "base/suggest.h"
#include "data/array.h"
#include "data/dataset_rows.h"
#include "data/table/preprocessing.h"
#include "framework/ir/data_file.h"
#include "framework/ir/program.h"

// ---- Naming the columns -------------------------------------------------------------------------

static oar_error *check_is_input(oar_dataset *dataset, const oar_program *program,
                                 const char *name) {
  size_t count = oar_program_list(program, OAR_LIST_INPUTS, NULL, 0);
  const char **inputs = OAR_NEW(&dataset->arena, const char *, count);
  if (!inputs) return oar_out_of_memory();
  oar_program_list(program, OAR_LIST_INPUTS, inputs, count);
  oar_suggestion suggestion = {.name = name};
  for (size_t i = 0; i < count; i++) {
    if (strcmp(inputs[i], name) == 0) return NULL;
    oar_suggestion_consider(&suggestion, inputs[i]);
  }
  OAR_TRY(oar_check_name_not_logged(program->graph, name));
  return oar_errorf(OAR_ERROR_DATA, "the %s data is for \"%s\", which is not an input%s",
                    dataset->split, name, oar_suggestion_phrase(&suggestion).text);
}

static oar_error *add_column(oar_dataset *dataset, const oar_program *program,
                             oar_dataset_input column) {
  OAR_TRY(check_is_input(dataset, program, column.name));
  if (oar_dataset_find(dataset, column.name)) {
    return oar_errorf(OAR_ERROR_DATA, "the %s data for \"%s\" is given twice", dataset->split,
                      column.name);
  }
  OAR_TRY(oar_program_find(program, column.name, &column.value));
  return OAR_PUSH(&dataset->arena, dataset->inputs, column) ? NULL : oar_out_of_memory();
}

// An input is made from any file as it was from its training file.
static void inherit(oar_data_file *settings, const oar_training *training) {
  const oar_data_file *trained = oar_training_file(training, settings->input);
  if (!trained) return;
  if (!settings->window) {
    settings->window = trained->window;
    settings->shift = trained->shift;
  }
  if (!settings->class_count) {
    settings->classes = trained->classes;
    settings->class_count = trained->class_count;
  }
  if (!settings->missing) settings->missing = trained->missing;
}

static oar_error *add_tensor(oar_dataset *dataset, const oar_program *program,
                             const oar_feed *feed) {
  if (!feed->name) return oar_errorf(OAR_ERROR_ARGUMENT, "%s data has no name", dataset->split);
  oar_dataset_input column = {.name = feed->name};
  column.label = oar_arena_printf(&dataset->arena, "%s data \"%s\"", dataset->split, feed->name);
  if (!column.label) return oar_out_of_memory();
  oar_tensor tensor;
  OAR_TRY(oar_error_prefix(oar_tensor_of_feed(feed, &tensor), "%s", column.label));
  column.data = oar_raw_array_of_tensor(&tensor);
  return add_column(dataset, program, column);
}

static oar_error *add_file(oar_dataset *dataset, const oar_program *program,
                           const oar_dataset_options *sources, const oar_data_file *file) {
  if (!file->input || !file->file) {
    return oar_errorf(OAR_ERROR_DATA, "%s data needs both an input and a file", dataset->split);
  }
  const oar_dataset_input *earlier = oar_dataset_find(dataset, file->input);
  if (earlier && !earlier->path) return NULL;
  OAR_TRY(oar_error_prefix(oar_check_data_file(file), "%s data", dataset->split));
  oar_dataset_input column = {file->input, file->file, .settings = *file};
  inherit(&column.settings, sources->training);
  const char *directory = sources->directory;
  if (directory && *directory && *file->file != '/') {
    const char *slash = directory[strlen(directory) - 1] == '/' ? "" : "/";
    column.label = oar_arena_printf(&dataset->arena, "%s%s%s", directory, slash, file->file);
    if (!column.label) return oar_out_of_memory();
  }
  OAR_TRY(oar_parse_data_path(&dataset->arena, column.label, &column.path, &column.part));
  return add_column(dataset, program, column);
}

// ---- Fitting them to the inputs -----------------------------------------------------------------

static oar_phrase input_shape_phrase(const oar_value *input) {
  oar_phrase sizes = {""};
  for (int axis = 0; axis < oar_value_rank(input); axis++) {
    const char *name = oar_value_size_name(input, axis);
    oar_phrase size = oar_phrasef("%" PRId64, oar_value_size(input, axis));
    sizes = oar_phrasef("%s%s%s", sizes.text, axis ? ", " : "", name ? name : size.text);
  }
  return oar_phrasef("[%s]", sizes.text);
}

// Finds the shape that rows of `data` take as `input`. Axes of size 1 may come and go.
static bool fit_row_shape(const oar_type *data, const oar_value *input, oar_type *batch) {
  *batch = (oar_type){oar_value_dtype(input), oar_value_rank(input)};
  if (!batch->rank) return false;
  bool same = data->rank == batch->rank;
  for (int axis = 1; same && axis < batch->rank; axis++) {
    batch->shape[axis] = data->shape[axis];
    same = oar_value_size(input, axis) < 0 || oar_value_size(input, axis) == data->shape[axis];
  }
  if (same) return true;

  int64_t sizes[OAR_MAX_RANK];
  int count = 0, used = 0;
  for (int axis = 1; axis < data->rank; axis++) {
    if (data->shape[axis] != 1) sizes[count++] = data->shape[axis];
  }
  for (int axis = 1; axis < batch->rank; axis++) {
    int64_t wanted = oar_value_size(input, axis);
    batch->shape[axis] = wanted == 1 || used == count ? 1 : sizes[used++];
    if (wanted >= 0 && wanted != batch->shape[axis]) return false;
  }
  return used == count;
}

static oar_error *check_batches(const oar_dataset *dataset, const oar_dataset_input *column) {
  int64_t fixed = oar_value_size(column->value, 0);
  if (fixed < 0 || (dataset->batch_size == fixed && dataset->rows % fixed == 0)) return NULL;
  return oar_errorf(OAR_ERROR_DATA,
                    "has %" PRId64 " rows in batches of %" PRId64
                    ", but input \"%s\" takes exactly %" PRId64 "; make its first size -1",
                    dataset->rows, dataset->batch_size, column->name, fixed);
}

static oar_error *fit_column(oar_dataset *dataset, oar_dataset_input *column) {
  const oar_type *type = &column->data.type;
  if (!fit_row_shape(type, column->value, &column->batch.type)) {
    return oar_errorf(OAR_ERROR_DATA, "shape %s does not fit input \"%s\", which is %s",
                      oar_shape_phrase(type->shape, type->rank).text, column->name,
                      input_shape_phrase(column->value).text);
  }
  OAR_TRY(check_batches(dataset, column));
  column->batch.type.shape[0] = dataset->batch_size;
  column->batch.data = oar_arena_allocate(&dataset->arena, oar_byte_count(&column->batch.type), 1);
  return column->batch.data ? NULL : oar_out_of_memory();
}

static oar_error *make_batch(oar_dataset *dataset, int64_t batch_size) {
  dataset->rows = dataset->subset.count;
  dataset->batch_size = oar_min(batch_size, oar_max(dataset->rows, 1));
  dataset->feeds = OAR_NEW(&dataset->arena, oar_feed, dataset->inputs.count);
  dataset->batch_rows = OAR_NEW(&dataset->arena, int64_t, (size_t)dataset->batch_size);
  if (dataset->arena.failed) return oar_out_of_memory();
  for (size_t i = 0; i < dataset->inputs.count; i++) {
    oar_dataset_input *column = &dataset->inputs.items[i];
    OAR_TRY(oar_error_prefix(fit_column(dataset, column), "%s", column->label));
    const oar_type *type = &column->batch.type;
    dataset->feeds[i] =
        (oar_feed){column->name, type->dtype, type->rank, type->shape, column->batch.data};
  }
  return NULL;
}

static oar_error *check_convertible(const oar_dataset_input *column) {
  oar_error *error = oar_raw_array_check_convertible(&column->data, oar_value_dtype(column->value));
  return oar_error_prefix(error, "%s: for input \"%s\"", column->label, column->name);
}

oar_error *oar_dataset_open(const oar_program *program, const oar_dataset_options *sources,
                            int64_t batch_size, oar_dataset *dataset) {
  *dataset =
      (oar_dataset){.split = sources->split, .preprocessing = json_incref(sources->preprocessing)};
  for (size_t i = 0; i < sources->tensor_count; i++) {
    OAR_TRY(add_tensor(dataset, program, &sources->tensors[i]));
  }
  for (size_t i = 0; i < sources->file_count; i++) {
    OAR_TRY(add_file(dataset, program, sources, &sources->files[i]));
  }
  if (dataset->inputs.count) OAR_TRY(oar_dataset_read_rows(dataset, program, sources));
  OAR_TRY(make_batch(dataset, batch_size));
  OAR_EACH (column, dataset->inputs) OAR_TRY(check_convertible(column));
  return NULL;
}

oar_error *oar_dataset_open_held_out(const oar_dataset *whole, int64_t batch_size,
                                     oar_dataset *dataset) {
  *dataset = (oar_dataset){.split = "evaluation", .subset = whole->held_out, .is_held_out = true};
  OAR_EACH (column, whole->inputs) {
    if (!OAR_PUSH(&dataset->arena, dataset->inputs, *column)) return oar_out_of_memory();
  }
  return make_batch(dataset, batch_size);
}

void oar_dataset_free(oar_dataset *dataset) {
  OAR_EACH (source, dataset->readers) oar_data_reader_free(*source);
  json_decref(dataset->preprocessing);
  oar_text_free(&dataset->notes);
  oar_arena_free(&dataset->arena);
}
