#include "cli/cli.h"

#include <stdalign.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

// ---- Memory -------------------------------------------------------------------------------------

typedef struct block {
  struct block *next;
  alignas(64) char bytes[];
} block;

static block *blocks;

static _Noreturn void out_of_memory(void) {
  fputs("out of memory\n", stderr);
  exit(CLI_FAILURE);
}

void *cli_allocate(size_t count, size_t size) {
  size_t bytes;
  void *memory;
  if (__builtin_mul_overflow(count, size, &bytes) || bytes > PTRDIFF_MAX ||
      posix_memalign(&memory, alignof(block), sizeof(block) + bytes) != 0) {
    fprintf(stderr, "out of memory: cannot allocate %.3g GiB\n",
            (double)count * (double)size / 0x1p30);
    exit(CLI_FAILURE);
  }
  block *fresh = memory;
  fresh->next = blocks;
  blocks = fresh;
  return memset(fresh->bytes, 0, bytes);
}

void cli_free_all(void) {
  while (blocks) {
    block *next = blocks->next;
    free(blocks);
    blocks = next;
  }
}

static char *format_list(const char *format, va_list arguments) {
  char *text;
  int length = vasprintf(&text, format, arguments);
  if (length < 0) out_of_memory();
  char *kept = memcpy(cli_allocate((size_t)length + 1, 1), text, (size_t)length + 1);
  free(text);
  return kept;
}

char *cli_format(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  char *text = format_list(format, arguments);
  va_end(arguments);
  return text;
}

// ---- Output -------------------------------------------------------------------------------------

void cli_put_text(const char *text, FILE *stream) {
  char *copy = strdup(text);
  if (!copy) out_of_memory();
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
  cli_put_text(format_list(format, arguments), stderr);
  va_end(arguments);
  fputc('\n', stderr);
}

void cli_on_note(const char *note, void *unused) {
  (void)unused;
  cli_note("%s", note);
}

int cli_misuse(const cli_context *context, const char *format, ...) {
  const char *name = context->command ? cli_format("oarlock %s", context->command) : "oarlock";
  va_list arguments;
  va_start(arguments, format);
  cli_note("%s: %s (see %s --help)", name, format_list(format, arguments), name);
  va_end(arguments);
  return CLI_USAGE;
}

int cli_report(oar_error *error) {
  if (!error) return CLI_SUCCESS;
  cli_note("%s", oar_error_message(error));
  int status = oar_error_get_code(error) == OAR_ERROR_ARGUMENT ? CLI_USAGE : CLI_FAILURE;
  oar_error_free(error);
  return status;
}

// ---- Models -------------------------------------------------------------------------------------

int cli_load(cli_context *context, const char *path) {
  if (cli_report(oar_program_load(path, &context->program))) return CLI_FAILURE;
  const char *warning;
  for (size_t i = 0; (warning = oar_program_warning(context->program, i)); i++) {
    cli_note("warning: %s", warning);
  }
  context->training = (oar_training)OAR_TRAINING_INIT;
  oar_program_get_training(context->program, &context->training);
  return CLI_SUCCESS;
}

cli_list cli_names(const oar_program *program, oar_listing listing) {
  cli_list names = {.count = oar_program_list(program, listing, NULL, 0)};
  names.items = cli_allocate(names.count, sizeof *names.items);
  oar_program_list(program, listing, names.items, names.count);
  return names;
}
