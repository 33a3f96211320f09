#define OAR_DEFINES_ERRORS
#include "base/error.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

struct oar_error {
  oar_error_code code;
  char *message;
};

static oar_error out_of_memory = {OAR_ERROR_MEMORY, "out of memory"};

oar_error *oar_out_of_memory(void) { return &out_of_memory; }

// Takes `text`. Names from the user may hold control characters; a message stays one plain line.
static oar_error *error_from(oar_error_code code, oar_text *text) {
  oar_error *error = text->failed ? NULL : malloc(sizeof *error);
  if (!error) {
    oar_text_free(text);
    return &out_of_memory;
  }
  oar_make_printable(text->data);
  *error = (oar_error){code, text->data};
  return error;
}

oar_error *oar_verrorf(oar_error_code code, const char *format, va_list arguments) {
  oar_text text = {0};
  oar_text_vprintf(&text, format, arguments);
  return error_from(code, &text);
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

oar_error *oar_error_within(oar_error *error, const char *format, ...) {
  if (!error || error == &out_of_memory) return error;
  oar_text text = {0};
  va_list arguments;
  va_start(arguments, format);
  oar_text_vprintf(&text, format, arguments);
  va_end(arguments);
  oar_text_printf(&text, ": %s", error->message);
  oar_error *wider = error_from(error->code, &text);
  oar_error_free(error);
  return wider;
}

oar_error *oar_check_struct_size(const void *given, size_t size, const char *type_name) {
  size_t given_size = *(const size_t *)given;
  if (given_size == size) return NULL;
  return oar_errorf(OAR_ERROR_ARGUMENT,
                    "%s gives its size as %zu, but Oarlock %s has %zu: start it from its _INIT "
                    "macro, and recompile against this library's oarlock.h",
                    type_name, given_size, OAR_VERSION, size);
}

oar_error *oar_read_options(void *defaults, const void *given, const char *type_name) {
  if (!given) return NULL;
  size_t size = *(const size_t *)defaults;
  OAR_TRY(oar_check_struct_size(given, size, type_name));
  memcpy(defaults, given, size);
  return NULL;
}

oar_error_code oar_error_get_code(const oar_error *error) { return error->code; }

const char *oar_error_message(const oar_error *error) { return error->message; }

void oar_error_free(oar_error *error) {
  if (!error || error == &out_of_memory) return;
  free(error->message);
  free(error);
}
