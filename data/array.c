// Implements oar_array_load() and oar_array_save(), the counterparts of numpy.load() and
// numpy.save(). Loading takes any data file, and copies the whole array into memory.
#include "data/array.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/arena.h"
#include "base/file.h"
#include "base/used_files.h"
#include "data/formats/npy.h"
#include "data/formats/raw_array.h"
#include "data/reader.h"
#include "data/table/columns.h"
#include "data/table/numbers.h"

struct oar_array {
  oar_tensor tensor;  // The array owns the tensor's data.
};

oar_error *oar_tensor_of_feed(const oar_feed *feed, oar_tensor *tensor) {
  OAR_TRY(oar_type_of_feed(feed, &tensor->type));
  tensor->data = (void *)feed->data;
  if (feed->data || !oar_element_count(&tensor->type)) return NULL;
  return oar_errorf(OAR_ERROR_DATA, "the data is NULL");
}

// ---- Loading ------------------------------------------------------------------------------------

// Parses a column into `numbers`, and also into `integers` unless that is NULL.
static oar_error *read_column(oar_table *table, size_t column, double *numbers, int64_t *integers) {
  OAR_TRY(oar_table_numbers(table, column, NULL, numbers));
  for (int64_t row = 0; row < table->rows; row++) {
    if (isnan(numbers[row]))
      return oar_table_cell_error(table, row, column, "its number is missing");
    if (integers) OAR_TRY(oar_table_integer(table, row, column, numbers[row], &integers[row]));
  }
  return NULL;
}

// Reads columns of a table as a column-major array. There is no preprocessing state here, so they
// must be plain numbers. They are read as float64, or as int64 if that is wanted, to keep every
// digit.
static oar_error *read_table(oar_data_reader *reader, const char *selector, oar_dtype dtype,
                             oar_raw_array *array) {
  oar_table *table;
  OAR_TRY(oar_data_reader_table(reader, &table));
  oar_column_list columns = {0};
  OAR_TRY(selector ? oar_table_select(table, selector, &columns)
                   : oar_table_select_remaining(table, &columns));

  size_t rows = (size_t)table->rows;
  bool is_int64 = dtype == OAR_INT64;
  double *numbers = OAR_NEW(&table->arena, double, columns.count *rows);
  int64_t *integers = is_int64 ? OAR_NEW(&table->arena, int64_t, columns.count * rows) : NULL;
  if (table->arena.failed) return oar_out_of_memory();
  for (size_t i = 0; i < columns.count; i++) {
    int64_t *column_integers = is_int64 ? integers + i * rows : NULL;
    OAR_TRY(read_column(table, columns.items[i], numbers + i * rows, column_integers));
  }

  oar_type type = {
      .dtype = is_int64 ? OAR_INT64 : OAR_FLOAT64,
      .rank = columns.count == 1 ? 1 : 2,
      .shape = {table->rows, (int64_t)columns.count},
  };
  oar_tensor tensor = {.type = type, .data = is_int64 ? (void *)integers : (void *)numbers};
  oar_raw_array elements = oar_raw_array_of_tensor(&tensor);
  *array = oar_raw_array_column_major(&elements);
  return NULL;
}

// Copies `array` into a new tensor. OAR_ANY_DTYPE keeps the array's own dtype.
static oar_error *convert(const oar_raw_array *array, oar_dtype dtype, oar_tensor *tensor) {
  if (dtype == OAR_ANY_DTYPE) dtype = array->type.dtype;
  OAR_TRY(oar_raw_array_check_convertible(array, dtype));
  tensor->type = array->type;
  tensor->type.dtype = dtype;
  tensor->data = malloc(oar_byte_count(&tensor->type) + 1);  // malloc(0) may return NULL.
  if (!tensor->data) return oar_out_of_memory();
  oar_raw_array_gather(array, NULL, oar_raw_array_rows(array), dtype, tensor->data);
  return NULL;
}

// The caller frees `arena`, `reader` and the tensor's data even if this fails.
static oar_error *read_file(const char *name, oar_dtype dtype, oar_arena *arena,
                            oar_data_reader *reader, oar_tensor *tensor) {
  const char *path, *part;
  OAR_TRY(oar_parse_data_path(arena, name, &path, &part));
  OAR_TRY(oar_data_reader_open(path, reader));
  oar_raw_array array;
  OAR_TRY(reader->format == OAR_DATA_TEXT ? read_table(reader, part, dtype, &array)
                                          : oar_data_reader_array(reader, part, NULL, &array));
  OAR_TRY(oar_error_prefix(convert(&array, dtype, tensor), "%s", name));
  return oar_raw_array_check_unchanged(&array);
}

oar_error *oar_array_load(const char *path, oar_dtype dtype, oar_array **array) {
  *array = NULL;
  if (dtype != OAR_ANY_DTYPE && !oar_dtype_size(dtype)) {
    return oar_errorf(OAR_ERROR_ARGUMENT, "%d is not an element type", dtype);
  }
  oar_array *loaded = calloc(1, sizeof *loaded);
  if (!loaded) return oar_out_of_memory();
  oar_arena arena = {0};
  oar_data_reader reader = {0};
  oar_error *error = read_file(path, dtype, &arena, &reader, &loaded->tensor);
  oar_data_reader_free(&reader);
  oar_arena_free(&arena);
  if (error) {
    oar_array_free(loaded);
    return error;
  }
  *array = loaded;
  return NULL;
}

void oar_array_view(const oar_array *array, const char *name, oar_feed *view) {
  const oar_type *type = &array->tensor.type;
  *view = (oar_feed){
      .name = name,
      .dtype = type->dtype,
      .rank = type->rank,
      .shape = type->shape,
      .data = array->tensor.data,
  };
}

void oar_array_free(oar_array *array) {
  if (array) free(array->tensor.data);
  free(array);
}

// ---- Saving -------------------------------------------------------------------------------------

static oar_error *write_npy(FILE *stream, void *context) {
  const oar_tensor *tensor = context;
  oar_write_npy_header(stream, &tensor->type);
  oar_write_npy_elements(stream, tensor);
  return NULL;
}

oar_error *oar_array_save(const oar_feed *tensor, const char *path) {
  oar_tensor checked;
  OAR_TRY(oar_error_prefix(oar_tensor_of_feed(tensor, &checked), "%s", path));
  OAR_TRY(oar_check_output(&(oar_used_files){0}, path, 0));
  return oar_file_replace(path, write_npy, &checked);
}
