#include "trainer/array.h"

#include <inttypes.h>
#include <stdlib.h>

#include "trainer/array_file.h"

struct oar_array {
  oar_tensor tensor;
};

oar_error *oar_tensor_of_feed(const oar_feed *feed, oar_tensor *tensor) {
  OAR_TRY(oar_type_of_feed(feed, &tensor->type));
  tensor->data = (void *)feed->data;
  if (feed->data || !oar_element_count(&tensor->type)) return NULL;
  return oar_errorf(OAR_ERROR_DATA, "the data is NULL");
}

oar_error *oar_check_convertible(const oar_tensor *tensor, oar_dtype dtype) {
  const oar_type *type = &tensor->type;
  bool is_wider = dtype == OAR_INT64 && !oar_is_floating(type->dtype);
  if (dtype == type->dtype || oar_is_floating(dtype) || is_wider) return NULL;
  for (int64_t i = 0, count = oar_element_count(type); i < count; i++) {
    double value = oar_load_float(type->dtype, tensor->data, i);
    if (oar_dtype_holds(dtype, value)) continue;
    int64_t row = type->rank ? i / (count / type->shape[0]) : 0;
    return oar_errorf(OAR_ERROR_DATA, "row %" PRId64 " has %s, which %s cannot hold", row,
                      oar_number(value).text, oar_dtype_name(dtype));
  }
  return NULL;
}

static oar_error *convert(oar_tensor *tensor, oar_dtype dtype) {
  OAR_TRY(oar_check_convertible(tensor, dtype));
  int64_t count = oar_element_count(&tensor->type);
  void *converted = malloc((size_t)count * oar_dtype_size(dtype) + 1);
  if (!converted) return oar_out_of_memory();
  oar_cast_elements(tensor->type.dtype, tensor->data, dtype, converted, count);
  free(tensor->data);
  tensor->type.dtype = dtype;
  tensor->data = converted;
  return NULL;
}

static oar_error *read_file(const char *path, oar_dtype dtype, oar_tensor *tensor) {
  gzFile file = gzopen(path, "rbe");  // It reads plain files too.
  if (!file) return oar_system_error(path, "open");
  gzbuffer(file, 128 * 1024);
  oar_error *error = oar_read_array(file, tensor);
  gzclose_r(file);
  if (!error && dtype && dtype != tensor->type.dtype) error = convert(tensor, dtype);
  return oar_error_within(error, "%s", path);
}

oar_error *oar_array_load(const char *path, oar_dtype dtype, oar_array **array) {
  *array = NULL;
  if (dtype != OAR_ANY_DTYPE && !oar_dtype_size(dtype)) {
    return oar_errorf(OAR_ERROR_ARGUMENT, "%d is not an element type", dtype);
  }
  oar_array *loaded = calloc(1, sizeof *loaded);
  if (!loaded) return oar_out_of_memory();
  oar_error *error = read_file(path, dtype, &loaded->tensor);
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
