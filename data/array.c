#include "data/array.h"

#include <math.h>
#include <stdlib.h>

#include "data/reader.h"

struct oar_array {
  oar_tensor tensor;
};

oar_error *oar_tensor_of_feed(const oar_feed *feed, oar_tensor *tensor) {
  OAR_TRY(oar_type_of_feed(feed, &tensor->type));
  tensor->data = (void *)feed->data;
  if (feed->data || !oar_element_count(&tensor->type)) return NULL;
  return oar_errorf(OAR_ERROR_DATA, "the data is NULL");
}

static oar_error *convert(const oar_raw_array *stored, oar_dtype dtype, oar_tensor *tensor) {
  OAR_TRY(oar_raw_array_check_convertible(stored, dtype));
  tensor->type = stored->type;
  tensor->type.dtype = dtype;
  tensor->data = malloc(oar_byte_count(&tensor->type) + 1);
  if (!tensor->data) return oar_out_of_memory();
  oar_raw_array_gather(stored, NULL, oar_raw_array_rows(stored), dtype, tensor->data);
  return NULL;
}

// With nothing learnt from training rows, a table can only give its numbers.
static oar_error *read_table(oar_data_reader *source, const char *part, oar_dtype dtype,
                             oar_raw_array *stored) {
  oar_table *table;
  OAR_TRY(oar_data_reader_table(source, &table));
  oar_column_list columns = {0};
  OAR_TRY(part ? oar_table_select(table, part, &columns)
               : oar_table_select_remaining(table, &columns));
  size_t count = columns.count * (size_t)table->rows;
  double *numbers = OAR_NEW(&source->arena, double, count);
  int64_t *integers = dtype == OAR_INT64 ? OAR_NEW(&source->arena, int64_t, count) : NULL;
  if (source->arena.failed) return oar_out_of_memory();
  oar_tensor tensor = {{OAR_FLOAT64, 2, {table->rows, (int64_t)columns.count}}, numbers};
  if (integers) {
    tensor.type.dtype = OAR_INT64;
    tensor.data = integers;
  }
  if (columns.count == 1) tensor.type.rank = 1;
  *stored = oar_raw_array_of_tensor(&tensor);
  *stored = oar_raw_array_column_major(stored);
  OAR_EACH (column, columns) {
    OAR_TRY(oar_table_numbers(table, *column, NULL, numbers));
    for (int64_t row = 0; row < table->rows; row++, numbers++) {
      if (isnan(*numbers))
        return oar_table_cell_error(table, row, *column, "its number is missing");
      if (integers) OAR_TRY(oar_table_integer(table, row, *column, *numbers, integers++));
    }
  }
  return NULL;
}

static oar_error *read_file(oar_data_reader *source, const char *name, oar_dtype dtype,
                            oar_tensor *tensor) {
  const char *path, *part;
  OAR_TRY(oar_parse_data_path(&source->arena, name, &path, &part));
  OAR_TRY(oar_data_reader_open(path, source));
  oar_raw_array stored;
  OAR_TRY(source->kind == OAR_SOURCE_TEXT ? read_table(source, part, dtype, &stored)
                                          : oar_data_reader_array(source, part, NULL, &stored));
  OAR_TRY(
      oar_error_prefix(convert(&stored, dtype ? dtype : stored.type.dtype, tensor), "%s", name));
  return oar_raw_array_check_unchanged(&stored);
}

oar_error *oar_array_load(const char *path, oar_dtype dtype, oar_array **array) {
  *array = NULL;
  if (dtype != OAR_ANY_DTYPE && !oar_dtype_size(dtype)) {
    return oar_errorf(OAR_ERROR_ARGUMENT, "%d is not an element type", dtype);
  }
  oar_array *loaded = calloc(1, sizeof *loaded);
  if (!loaded) return oar_out_of_memory();
  oar_data_reader source = {0};
  oar_error *error = read_file(&source, path, dtype, &loaded->tensor);
  oar_data_reader_free(&source);
  if (error) {
    oar_array_free(loaded);
    return error;
  }
  *array = loaded;
  return NULL;
}

void oar_array_view(const oar_array *array, const char *name, oar_feed *view) {
  const oar_type *type = &array->tensor.type;
  *view = (oar_feed){name, type->dtype, type->rank, type->shape, array->tensor.data};
}

void oar_array_free(oar_array *array) {
  if (array) free(array->tensor.data);
  free(array);
}
