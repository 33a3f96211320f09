// Prints the command's notes and errors.
#include "cli/output.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

void cli_put_text(const char *text, FILE *stream) {
  // A long run prints many lines, so this copy is freed at once and not by cli_free_all().
  char *copy = strdup(text);
  if (!copy) cli_out_of_memory();
  oar_make_printable(copy);
  fputs(copy, stream);
  free(copy);
}

void cli_put_result(char *text, FILE *stream) {
  fputs(text, stream);
  oar_free(text);
}

void cli_note(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  cli_put_text(cli_vformat(format, arguments), stderr);
  va_end(arguments);
  fputc('\n', stderr);
}

void cli_on_note(const char *note, void *unused) {
  (void)unused;
  cli_note("%s", note);
}

int cli_handle_error(oar_error *error) {
  if (!error) return CLI_SUCCESS;
  cli_note("%s", oar_error_message(error));
  int status = oar_error_get_code(error) == OAR_ERROR_ARGUMENT ? CLI_USAGE : CLI_FAILURE;
  oar_error_free(error);
  return status;
}
