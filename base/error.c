// Creates, prefixes and frees errors. Each error is on the heap, except the one for a lack of
// memory, which is a static object so that reporting it cannot fail.
#define OAR_DEFINES_ERRORS
#include "base/error.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/printable.h"

struct oar_error {
  oar_error_code code;
  char *message;
};

static oar_error out_of_memory = {.code = OAR_ERROR_MEMORY, .message = "out of memory"};

oar_error *oar_out_of_memory(void) { return &out_of_memory; }

oar_error *oar_verrorf(oar_error_code code, const char *format, va_list arguments) {
  char *message = oar_vasprintf(format, arguments);
  oar_error *error = message ? malloc(sizeof *error) : NULL;
  if (!error) {
    free(message);
    return &out_of_memory;
  }
  // A name from the user may hold control characters, but a message must stay one plain line.
  oar_make_printable(message);
  *error = (oar_error){.code = code, .message = message};
  return error;
}

oar_error *oar_errorf(oar_error_code code, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  oar_error *error = oar_verrorf(code, format, arguments);
  va_end(arguments);
  return error;
}

oar_error *oar_system_error(const char *path, const char *action) {
  if (errno == ENOMEM) return &out_of_memory;
  char buffer[128];
  return oar_errorf(OAR_ERROR_IO, "%s: cannot %s: %s", path, action,
                    strerror_r(errno, buffer, sizeof buffer));
}

oar_error *oar_error_prefix(oar_error *error, const char *format, ...) {
  if (!error || error == &out_of_memory) return error;
  va_list arguments;
  va_start(arguments, format);
  char *context = oar_vasprintf(format, arguments);
  va_end(arguments);
  oar_error *prefixed =
      context ? oar_errorf(error->code, "%s: %s", context, error->message) : &out_of_memory;
  free(context);
  oar_error_free(error);
  return prefixed;
}

oar_error_code oar_error_get_code(const oar_error *error) { return error->code; }

const char *oar_error_message(const oar_error *error) { return error->message; }

void oar_error_free(oar_error *error) {
  if (!error || error == &out_of_memory) return;
  free(error->message);
  free(error);
}
