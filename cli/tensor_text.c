// Prints a tensor as nested lists, one recursive call for each axis.
#include "cli/tensor_text.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "cli/output.h"

size_t cli_element_count(const oar_feed *tensor) {
  size_t count = 1;
  for (int axis = 0; axis < tensor->rank; axis++) count *= (size_t)tensor->shape[axis];
  return count;
}

// Adds digits until the text reads back as the same double, or as the same float.
static void print_number(double number, bool is_double) {
  if (isnan(number)) {
    fputs("nan", stdout);
    return;
  }
  char text[32];
  for (int digits = is_double ? DBL_DIG : FLT_DIG;; digits++) {
    snprintf(text, sizeof text, "%.*g", digits, number);
    double read_back = is_double ? strtod(text, NULL) : strtof(text, NULL);
    if (read_back == number) break;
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
    bool needs_double = dtype == OAR_FLOAT64 || dtype == OAR_INT32;  // A float holds all the rest.
    print_number(number, needs_double);
  }
}

// Prints the part of the tensor from `axis` on that starts at `element`, and returns the element
// that follows that part.
static const char *print_axis(const oar_feed *tensor, int axis, const char *element) {
  if (axis == tensor->rank) {
    print_element(tensor->dtype, element);
    return element + oar_dtype_size(tensor->dtype);
  }
  putchar('[');
  for (int64_t i = 0; i < tensor->shape[axis]; i++) {
    bool is_last_axis = axis + 1 == tensor->rank;
    if (i > 0 && is_last_axis) fputs(", ", stdout);
    if (i > 0 && !is_last_axis) printf(",\n%*s", axis + 1, "");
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
