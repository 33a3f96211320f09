#include "trainer/dataset.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <zlib.h>

#include "base/suggest.h"
#include "trainer/array.h"
#include "trainer/gather.h"

const oar_column *oar_dataset_find(const oar_dataset *dataset, const char *input) {
  OAR_EACH (column, dataset->columns) {
    if (strcmp(column->input, input) == 0) return column;
  }
  return NULL;
}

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
  return oar_errorf(OAR_ERROR_DATA, "the %s data is for \"%s\", which is not an input%s",
                    dataset->split, name, oar_suggestion_phrase(&suggestion).text);
}

static oar_error *add_column(oar_dataset *dataset, const oar_program *program, oar_column column) {
  OAR_TRY(check_is_input(dataset, program, column.input));
  if (oar_dataset_find(dataset, column.input)) {
    return oar_errorf(OAR_ERROR_DATA, "the %s data for \"%s\" is given twice", dataset->split,
                      column.input);
  }
  bool added = column.label && OAR_PUSH(&dataset->arena, dataset->columns, column);
  return added ? NULL : oar_out_of_memory();
}

static oar_error *add_tensor(oar_dataset *dataset, const oar_program *program,
                             const oar_feed *tensor) {
  if (!tensor->name) return oar_errorf(OAR_ERROR_ARGUMENT, "%s data has no name", dataset->split);
  oar_column column = {.input = tensor->name};
  column.label = oar_arena_printf(&dataset->arena, "%s data \"%s\"", dataset->split, tensor->name);
  if (!column.label) return oar_out_of_memory();
  OAR_TRY(oar_error_within(oar_tensor_of_feed(tensor, &column.all), "%s", column.label));
  return add_column(dataset, program, column);
}

static oar_error *add_file(oar_dataset *dataset, const oar_program *program, const char *directory,
                           const oar_data_file *file) {
  if (!file->input || !file->file) {
    return oar_errorf(OAR_ERROR_DATA, "%s data needs both an input and a file", dataset->split);
  }
  const oar_column *earlier = oar_dataset_find(dataset, file->input);
  if (earlier && !earlier->path) return NULL;
  const char *path = file->file;
  if (directory && *directory && *path != '/') {
    const char *slash = directory[strlen(directory) - 1] == '/' ? "" : "/";
    path = oar_arena_printf(&dataset->arena, "%s%s%s", directory, slash, path);
  }
  return add_column(dataset, program, (oar_column){file->input, path, path});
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

static oar_error *check_rows(const oar_dataset *dataset, const oar_column *column,
                             const oar_value *input) {
  int64_t rows = column->all.type.shape[0];
  const oar_column *first = dataset->columns.items;
  if (rows != first->all.type.shape[0]) {
    return oar_errorf(OAR_ERROR_DATA, "has %" PRId64 " rows for \"%s\", but %s has %" PRId64, rows,
                      column->input, first->label, first->all.type.shape[0]);
  }
  int64_t fixed = oar_value_size(input, 0);
  if (fixed < 0 || (oar_smaller(dataset->batch_size, rows) == fixed && rows % fixed == 0)) {
    return NULL;
  }
  return oar_errorf(OAR_ERROR_DATA,
                    "has %" PRId64 " rows in batches of %" PRId64
                    ", but input \"%s\" takes exactly %" PRId64 "; make its first size -1",
                    rows, dataset->batch_size, column->input, fixed);
}

static oar_error *fit_column(oar_dataset *dataset, oar_column *column, const oar_value *input) {
  const oar_type *type = &column->all.type;
  oar_phrase shape = oar_shape_phrase(type->shape, type->rank);
  if (!type->rank || !type->shape[0]) {
    return oar_errorf(OAR_ERROR_DATA, "shape %s has no rows", shape.text);
  }
  if (!fit_row_shape(type, input, &column->batch.type)) {
    return oar_errorf(OAR_ERROR_DATA, "shape %s does not fit input \"%s\", which is %s", shape.text,
                      column->input, input_shape_phrase(input).text);
  }
  OAR_TRY(check_rows(dataset, column, input));
  OAR_TRY(oar_error_within(oar_check_convertible(&column->all, oar_value_dtype(input)),
                           "for input \"%s\"", column->input));
  column->batch.type.shape[0] = oar_smaller(dataset->batch_size, type->shape[0]);
  column->batch.data = oar_arena_allocate(&dataset->arena, oar_byte_count(&column->batch.type), 1);
  return column->batch.data ? NULL : oar_out_of_memory();
}

static oar_error *open_column(oar_dataset *dataset, const oar_program *program,
                              oar_column *column) {
  if (column->path) {
    OAR_TRY(oar_array_load(column->path, OAR_ANY_DTYPE, &column->array));
    oar_feed view;
    oar_array_view(column->array, column->input, &view);
    OAR_TRY(oar_tensor_of_feed(&view, &column->all));
  }
  oar_value *input;
  OAR_TRY(oar_program_find(program, column->input, &input));
  return oar_error_within(fit_column(dataset, column, input), "%s", column->label);
}

oar_error *oar_dataset_open(const oar_program *program, const oar_data_sources *sources,
                            int64_t batch_size, oar_dataset *dataset) {
  *dataset = (oar_dataset){.split = sources->split, .batch_size = batch_size};
  for (size_t i = 0; i < sources->tensor_count; i++) {
    OAR_TRY(add_tensor(dataset, program, &sources->tensors[i]));
  }
  for (size_t i = 0; i < sources->file_count; i++) {
    OAR_TRY(add_file(dataset, program, sources->directory, &sources->files[i]));
  }
  dataset->feeds = OAR_NEW(&dataset->arena, oar_feed, dataset->columns.count);
  if (!dataset->feeds) return oar_out_of_memory();
  for (size_t i = 0; i < dataset->columns.count; i++) {
    oar_column *column = &dataset->columns.items[i];
    OAR_TRY(open_column(dataset, program, column));
    const oar_type *type = &column->batch.type;
    dataset->feeds[i] =
        (oar_feed){column->input, type->dtype, type->rank, type->shape, column->batch.data};
    dataset->rows = column->all.type.shape[0];
  }
  dataset->batch_size = oar_smaller(batch_size, oar_larger(dataset->rows, 1));
  dataset->batch_rows = OAR_NEW(&dataset->arena, int64_t, (size_t)dataset->batch_size);
  return dataset->batch_rows ? NULL : oar_out_of_memory();
}

void oar_dataset_free(oar_dataset *dataset) {
  OAR_EACH (column, dataset->columns) oar_array_free(column->array);
  oar_arena_free(&dataset->arena);
}

// ---- Batches ------------------------------------------------------------------------------------

uint32_t oar_dataset_digest(const oar_dataset *dataset) {
  uLong sum = 0;  // Which the columns' order does not change.
  OAR_EACH (column, dataset->columns) {
    uLong name = crc32_z(0, (const Bytef *)column->input, strlen(column->input));
    sum += crc32_z(name, column->all.data, oar_byte_count(&column->all.type));
  }
  return (uint32_t)sum;
}

int64_t oar_dataset_batch_count(const oar_dataset *dataset) {
  return oar_divide_up(dataset->rows, dataset->batch_size);
}

void oar_dataset_fill(oar_dataset *dataset, const oar_order *order, int64_t index) {
  int64_t start = index * dataset->batch_size;
  int64_t count = oar_smaller(dataset->batch_size, dataset->rows - start);
  dataset->batch_row_count = count;
  for (int64_t i = 0; i < count; i++) {
    dataset->batch_rows[i] = order ? oar_order_row(order, start + i) : start + i;
  }
  OAR_EACH (column, dataset->columns) {
    column->batch.type.shape[0] = count;
    oar_gather_rows(&column->all, dataset->batch_rows, count, column->batch.type.dtype,
                    column->batch.data);
  }
}

// An index that is out of range comes from an integer input. With one such, its file is known.
static const char *blame_index(oar_dataset *dataset, int64_t failed_row) {
  const char *label = NULL;
  int count = 0;
  OAR_EACH (column, dataset->columns) {
    if (oar_is_floating(column->batch.type.dtype)) continue;
    label = column->label;
    count++;
  }
  return oar_arena_printf(&dataset->arena,
                          "; row %" PRId64 " of its batch is row %" PRId64 " of %s", failed_row,
                          dataset->batch_rows[failed_row],
                          count == 1 ? label : oar_phrasef("the %s data", dataset->split).text);
}

static const char *blame_non_finite(oar_dataset *dataset) {
  OAR_EACH (column, dataset->columns) {
    int64_t count = oar_element_count(&column->batch.type);
    for (int64_t i = 0; i < count; i++) {
      double value = oar_load_float(column->batch.type.dtype, column->batch.data, i);
      if (isfinite(value)) continue;
      int64_t width = count / dataset->batch_row_count, row = dataset->batch_rows[i / width];
      value = oar_load_float(column->all.type.dtype, column->all.data, row * width + i % width);
      oar_phrase what = oar_phrasef("%s", isnan(value) ? "a NaN" : "an infinity");
      if (isfinite(value)) {
        what = oar_phrasef("%s, which %s cannot hold", oar_number(value).text,
                           oar_dtype_name(column->batch.type.dtype));
      }
      return oar_arena_printf(&dataset->arena, "; row %" PRId64 " of %s has %s", row, column->label,
                              what.text);
    }
  }
  return NULL;
}

const char *oar_dataset_blame(oar_dataset *dataset, int64_t failed_row) {
  bool has_row = failed_row >= 0 && failed_row < dataset->batch_row_count;
  const char *blame = has_row ? blame_index(dataset, failed_row) : blame_non_finite(dataset);
  return blame ? blame : "";
}
