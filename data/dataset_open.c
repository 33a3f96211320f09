// Opens a data set in three stages. Each file or tensor is matched with an input of the program.
// dataset_rows.c then reads the rows. Last, the batch buffers are made, with checks that every
// batch will fit its input, so that bad data is refused before the first step.
#include <inttypes.h>
#include <string.h>

#include "base/suggest.h"
#include "data/array.h"
#include "data/dataset.h"
#include "data/dataset_rows.h"
#include "data/table/preprocessing.h"
#include "framework/ir/data_file.h"
#include "framework/ir/program.h"

// ---- Matching data with inputs ------------------------------------------------------------------

static oar_error *check_is_input(oar_dataset *dataset, const oar_program *program,
                                 const char *name) {
  size_t count = oar_program_list(program, OAR_LIST_INPUTS, NULL, 0);
  const char **names = OAR_NEW(&dataset->arena, const char *, count);
  if (!names) return oar_out_of_memory();
  oar_program_list(program, OAR_LIST_INPUTS, names, count);
  oar_suggestion suggestion = {.name = name};
  for (size_t i = 0; i < count; i++) {
    if (strcmp(names[i], name) == 0) return NULL;
    oar_suggestion_consider(&suggestion, names[i]);
  }
  OAR_TRY(oar_check_name_not_logged(program->graph, name));
  return oar_errorf(OAR_ERROR_DATA, "the %s data is for \"%s\", which is not an input%s",
                    dataset->split, name, oar_suggestion_phrase(&suggestion).text);
}

static oar_error *add_input(oar_dataset *dataset, const oar_program *program,
                            oar_dataset_input input) {
  OAR_TRY(check_is_input(dataset, program, input.name));
  if (oar_dataset_find(dataset, input.name)) {
    return oar_errorf(OAR_ERROR_DATA, "the %s data for \"%s\" is given twice", dataset->split,
                      input.name);
  }
  OAR_TRY(oar_program_find(program, input.name, &input.value));
  return OAR_PUSH(&dataset->arena, dataset->inputs, input) ? NULL : oar_out_of_memory();
}

static oar_error *add_tensor(oar_dataset *dataset, const oar_program *program,
                             const oar_feed *feed) {
  if (!feed->name) return oar_errorf(OAR_ERROR_ARGUMENT, "%s data has no name", dataset->split);
  const char *label =
      oar_arena_printf(&dataset->arena, "%s data \"%s\"", dataset->split, feed->name);
  if (!label) return oar_out_of_memory();
  oar_tensor tensor;
  OAR_TRY(oar_error_prefix(oar_tensor_of_feed(feed, &tensor), "%s", label));
  oar_dataset_input input = {
      .name = feed->name,
      .label = label,
      .data = oar_raw_array_of_tensor(&tensor),
  };
  return add_input(dataset, program, input);
}

// A file takes the window, classes and missing-value policy of its input's training file, unless it
// has its own. The other settings reach it through the preprocessing state.
static void inherit_settings(oar_data_file *settings, const oar_training *training) {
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
  if (settings->missing == OAR_MISSING_ERROR) settings->missing = trained->missing;
}

// Returns NULL if memory ran out.
static const char *join_path(oar_arena *arena, const char *directory, const char *file) {
  if (!directory || !*directory || *file == '/') return file;
  const char *slash = directory[strlen(directory) - 1] == '/' ? "" : "/";
  return oar_arena_printf(arena, "%s%s%s", directory, slash, file);
}

static oar_error *add_file(oar_dataset *dataset, const oar_program *program,
                           const oar_dataset_options *options, const oar_data_file *file) {
  if (!file->input || !file->file) {
    return oar_errorf(OAR_ERROR_DATA, "%s data needs both an input and a file", dataset->split);
  }
  const oar_dataset_input *earlier = oar_dataset_find(dataset, file->input);
  bool is_replaced_by_tensor = earlier && !earlier->path;
  if (is_replaced_by_tensor) return NULL;
  OAR_TRY(oar_error_prefix(oar_check_data_file(file), "%s data", dataset->split));
  oar_dataset_input input = {
      .name = file->input,
      .label = join_path(&dataset->arena, options->directory, file->file),
      .settings = *file,
  };
  if (!input.label) return oar_out_of_memory();
  inherit_settings(&input.settings, options->training);
  OAR_TRY(oar_parse_data_path(&dataset->arena, input.label, &input.path, &input.part));
  return add_input(dataset, program, input);
}

// ---- The batch buffers --------------------------------------------------------------------------

static oar_phrase declared_shape_phrase(const oar_value *value) {
  oar_phrase sizes = {""};
  for (int axis = 0; axis < oar_value_rank(value); axis++) {
    const char *name = oar_value_size_name(value, axis);
    oar_phrase size = oar_phrasef("%" PRId64, oar_value_size(value, axis));
    sizes = oar_phrasef("%s%s%s", sizes.text, axis ? ", " : "", name ? name : size.text);
  }
  return oar_phrasef("[%s]", sizes.text);
}

// These two set the sizes of `batch` after the first, and return whether rows of `data` fit
// `value`. The first matches axis with axis. The second may also drop and insert axes of size 1.
static bool match_axes(const oar_type *data, const oar_value *value, oar_type *batch) {
  if (data->rank != batch->rank) return false;
  for (int axis = 1; axis < batch->rank; axis++) {
    int64_t wanted = oar_value_size(value, axis);
    if (wanted >= 0 && wanted != data->shape[axis]) return false;
    batch->shape[axis] = data->shape[axis];
  }
  return true;
}

static bool match_squeezed_axes(const oar_type *data, const oar_value *value, oar_type *batch) {
  int64_t squeezed[OAR_MAX_RANK];
  int count = 0;
  for (int axis = 1; axis < data->rank; axis++) {
    if (data->shape[axis] != 1) squeezed[count++] = data->shape[axis];
  }
  int used = 0;
  for (int axis = 1; axis < batch->rank; axis++) {
    int64_t wanted = oar_value_size(value, axis);
    bool is_inserted = wanted == 1 || used == count;
    batch->shape[axis] = is_inserted ? 1 : squeezed[used++];
    if (wanted >= 0 && wanted != batch->shape[axis]) return false;
  }
  return used == count;
}

static oar_error *set_batch_type(const oar_dataset *dataset, oar_dataset_input *input) {
  const oar_type *data = &input->data.type;
  const oar_value *value = input->value;
  oar_type *batch = &input->batch.type;
  *batch = (oar_type){.dtype = oar_value_dtype(value), .rank = oar_value_rank(value)};
  batch->shape[0] = dataset->batch_size;
  if (batch->rank && (match_axes(data, value, batch) || match_squeezed_axes(data, value, batch))) {
    return NULL;
  }
  return oar_errorf(OAR_ERROR_DATA, "shape %s does not fit input \"%s\", which is %s",
                    oar_shape_phrase(data->shape, data->rank).text, input->name,
                    declared_shape_phrase(value).text);
}

// An input with a fixed first size needs every batch, including the last, to have that size.
static oar_error *check_batch_size(const oar_dataset *dataset, const oar_dataset_input *input) {
  int64_t fixed = oar_value_size(input->value, 0);
  if (fixed < 0) return NULL;
  if (fixed > 0 && dataset->batch_size == fixed && dataset->rows % fixed == 0) return NULL;
  return oar_errorf(OAR_ERROR_DATA,
                    "has %" PRId64 " rows in batches of %" PRId64
                    ", but input \"%s\" takes exactly %" PRId64 "; make its first size -1",
                    dataset->rows, dataset->batch_size, input->name, fixed);
}

static oar_error *allocate_batch(oar_dataset *dataset, oar_dataset_input *input) {
  OAR_TRY(set_batch_type(dataset, input));
  OAR_TRY(check_batch_size(dataset, input));
  input->batch.data = oar_arena_allocate(&dataset->arena, oar_byte_count(&input->batch.type), 1);
  return input->batch.data ? NULL : oar_out_of_memory();
}

static oar_error *allocate_batches(oar_dataset *dataset, int64_t batch_size) {
  dataset->rows = dataset->subset.count;
  dataset->batch_size = oar_min(batch_size, oar_max(dataset->rows, 1));
  dataset->feeds = OAR_NEW(&dataset->arena, oar_feed, dataset->inputs.count);
  dataset->batch_rows = OAR_NEW(&dataset->arena, int64_t, (size_t)dataset->batch_size);
  if (dataset->arena.failed) return oar_out_of_memory();
  for (size_t i = 0; i < dataset->inputs.count; i++) {
    oar_dataset_input *input = &dataset->inputs.items[i];
    OAR_TRY(oar_error_prefix(allocate_batch(dataset, input), "%s", input->label));
    // The feed points at the batch's shape, so it follows when a short batch is loaded.
    dataset->feeds[i] = (oar_feed){
        .name = input->name,
        .dtype = input->batch.type.dtype,
        .rank = input->batch.type.rank,
        .shape = input->batch.type.shape,
        .data = input->batch.data,
    };
  }
  return NULL;
}

// ---- Opening and freeing ------------------------------------------------------------------------

static oar_error *check_convertible(const oar_dataset_input *input) {
  oar_error *error = oar_raw_array_check_convertible(&input->data, oar_value_dtype(input->value));
  return oar_error_prefix(error, "%s: for input \"%s\"", input->label, input->name);
}

// A table's text takes several times the memory of its encoding, and no batch needs it.
static void free_table_texts(oar_dataset *dataset, bool keeps_cells) {
  OAR_EACH (reader, dataset->readers) {
    if (!(*reader)->is_table) continue;
    oar_file_buffer_free(&(*reader)->file);
    if (!keeps_cells) oar_table_free_cells(&(*reader)->table);
  }
}

oar_error *oar_dataset_open(const oar_program *program, const oar_dataset_options *options,
                            int64_t batch_size, oar_dataset *dataset) {
  *dataset = (oar_dataset){
      .split = options->split,
      .preprocessing = json_incref(options->preprocessing),
  };
  for (size_t i = 0; i < options->tensor_count; i++) {
    OAR_TRY(add_tensor(dataset, program, &options->tensors[i]));
  }
  for (size_t i = 0; i < options->file_count; i++) {
    OAR_TRY(add_file(dataset, program, options, &options->files[i]));
  }
  if (dataset->inputs.count) OAR_TRY(oar_dataset_read_rows(dataset, program, options));
  free_table_texts(dataset, options->keeps_cells);
  OAR_TRY(allocate_batches(dataset, batch_size));
  OAR_EACH (input, dataset->inputs) OAR_TRY(check_convertible(input));
  return NULL;
}

oar_error *oar_dataset_open_held_out(const oar_dataset *whole, int64_t batch_size,
                                     oar_dataset *dataset) {
  *dataset = (oar_dataset){.split = "evaluation", .subset = whole->held_out, .is_held_out = true};
  OAR_EACH (input, whole->inputs) {
    if (!OAR_PUSH(&dataset->arena, dataset->inputs, *input)) return oar_out_of_memory();
  }
  return allocate_batches(dataset, batch_size);
}

void oar_dataset_free(oar_dataset *dataset) {
  OAR_EACH (reader, dataset->readers) oar_data_reader_free(*reader);
  json_decref(dataset->preprocessing);
  oar_text_free(&dataset->notes);
  oar_arena_free(&dataset->arena);
}
