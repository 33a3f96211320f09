#include "cli/tensor_text.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

size_t cli_element_count(const oar_feed *tensor) {
  size_t count = 1;
  for (int axis = 0; axis < tensor->rank; axis++) count *= (size_t)tensor->shape[axis];
  return count;
}

static void print_number(double number, bool is_double) {
  char text[32] = "nan";
  for (int digits = is_double ? DBL_DIG : FLT_DIG; !isnan(number); digits++) {
    snprintf(text, sizeof text, "%.*g", digits, number);
    if ((is_double ? strtod(text, NULL) : strtof(text, NULL)) == number) break;
  }
  fputs(text, stdout);
}

static void print_element(oar_dtype dtype, const void *element) {
  if (dtype == OAR_BOOL) {
    fputs(*(const uint8_t *)element ? "true" : "false", stdout);
  } else if (dtype == OAR_INT64) {
    printf("%" PRId64, *(const int64_t *)element);
  } else {
    double number = 0;
    oar_error_free(oar_convert(dtype, element, OAR_FLOAT64, &number, 1));
    print_number(number, dtype == OAR_FLOAT64 || dtype == OAR_INT32);
  }
}

// Gives the element after those that it has printed.
static const char *print_axis(const oar_feed *tensor, int axis, const char *element) {
  if (axis == tensor->rank) {
    print_element(tensor->dtype, element);
    return element + oar_dtype_size(tensor->dtype);
  }
  putchar('[');
  for (int64_t i = 0; i < tensor->shape[axis]; i++) {
    if (i && axis + 1 == tensor->rank) fputs(", ", stdout);
    if (i && axis + 1 < tensor->rank) printf(",\n%*s", axis + 1, "");
    element = print_axis(tensor, axis + 1, element);
  }
  putchar(']');
  return element;
}

void cli_print_tensor(const oar_feed *tensor) {
  cli_put_text(tensor->name, stdout);
  printf(": %s [", oar_dtype_name(tensor->dtype));
  for (int axis = 0; axis < tensor->rank; axis++) {
    printf("%s%" PRId64, axis ? ", " : "", tensor->shape[axis]);
  }
  fputs("]\n", stdout);
  if (cli_element_count(tensor)) {
    print_axis(tensor, 0, tensor->data);
  } else {
    fputs("[]", stdout);
  }
  putchar('\n');
}
