// Loads a command's program, and reports wrong usage of the command.
#include "cli/context.h"

#include <stdarg.h>

#include "cli/output.h"

int cli_usage_error(const cli_context *context, const char *format, ...) {
  const char *name = context->command ? cli_format("oarlock %s", context->command) : "oarlock";
  va_list arguments;
  va_start(arguments, format);
  cli_note("%s: %s (see %s --help)", name, cli_vformat(format, arguments), name);
  va_end(arguments);
  return CLI_USAGE;
}

static void read_training_section(cli_context *context) {
  context->training = (oar_training)OAR_TRAINING_INIT;
  oar_program_get_training(context->program, &context->training);
}

int cli_load(cli_context *context, const char *path) {
  // A bad model file is a failure, and never wrong usage, whatever its error's code.
  if (cli_handle_error(oar_program_load(path, &context->program))) return CLI_FAILURE;
  for (size_t i = 0; oar_program_warning(context->program, i); i++) {
    cli_note("warning: %s", oar_program_warning(context->program, i));
  }
  read_training_section(context);
  return CLI_SUCCESS;
}

int cli_load_from_checkpoint(cli_context *context, const char *path) {
  CLI_TRY(oar_program_load_checkpoint(path, &context->program));
  read_training_section(context);
  return CLI_SUCCESS;
}

cli_list cli_names(const oar_program *program, oar_listing listing) {
  cli_list names = {.count = oar_program_list(program, listing, NULL, 0)};
  names.items = cli_allocate(names.count, sizeof *names.items);
  oar_program_list(program, listing, names.items, names.count);
  return names;
}
