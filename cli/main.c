// The `oarlock` command: finds the subcommand that the first argument names, and runs it.
//
// The command line uses the library only through oarlock.h, so it also links against liboarlock.so.
// The misspelling matcher in base/spelling.h is a separate target, which both link.
#include <stdio.h>
#include <string.h>

#include "base/spelling.h"
#include "cli/commands.h"
#include "cli/flags.h"
#include "cli/output.h"

static const struct {
  const char *name, *summary;
  int (*run)(cli_context *context);
} commands[] = {
    {.name = "init", .summary = "Write a model file for a table", .run = cli_init},
    {.name = "train",
     .summary = "Train a model on its data, and write metrics and a checkpoint",
     .run = cli_train},
    {.name = "eval", .summary = "Measure a trained run on evaluation data", .run = cli_eval},
    {.name = "predict",
     .summary = "Write a trained run's predictions as a table or an array",
     .run = cli_predict},
    {.name = "run",
     .summary = "Run one step on arrays, and print or save values and gradients",
     .run = cli_run},
    {.name = "inspect",
     .summary = "Describe a model at a stage of its compilation",
     .run = cli_inspect},
    {.name = "decompose",
     .summary = "Write a model with its composite ops replaced by simpler ones",
     .run = cli_decompose},
    {.name = "bench",
     .summary = "Time a model's training step on synthetic data",
     .run = cli_bench},
    {.name = "ops", .summary = "Describe the op types", .run = cli_ops},
    {.name = "devices",
     .summary = "List the devices that this machine can run a model on",
     .run = cli_devices},
};

static void print_usage(FILE *stream) {
  fputs("Usage: oarlock COMMAND [ARGUMENTS]\n\nCommands:\n", stream);
  for (size_t i = 0; i < CLI_COUNT(commands); i++) {
    fprintf(stream, "  %-11s%s\n", commands[i].name, commands[i].summary);
  }
  fputs("\n`oarlock COMMAND --help` lists its flags, and `oarlock --version` gives the version.\n",
        stream);
}

static int dispatch(cli_context *context, const char *word) {
  // `oarlock help COMMAND` means `oarlock COMMAND --help`.
  static char *only_help[] = {"--help", NULL};
  if (strcmp(word, "help") == 0 && *context->arguments) {
    word = *context->arguments;
    context->arguments = only_help;
  }
  if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0 || strcmp(word, "help") == 0) {
    print_usage(stdout);
    return CLI_SUCCESS;
  }
  if (strcmp(word, "--version") == 0) {
    printf("oarlock %s\n", oar_version());
    return CLI_SUCCESS;
  }
  oar_suggestion suggestion = {.name = word, .may_be_abbreviated = true};
  oar_suggestion_consider(&suggestion, "--version");
  for (size_t i = 0; i < CLI_COUNT(commands); i++) {
    if (strcmp(commands[i].name, word) == 0) {
      context->command = commands[i].name;
      context->summary = commands[i].summary;
      return commands[i].run(context);
    }
    oar_suggestion_consider(&suggestion, commands[i].name);
  }
  return cli_usage_error(context, "unknown command \"%s\"%s", word,
                         cli_suggestion_hint(&suggestion));
}

int main(int argc, char **argv) {
  if (argc < 2) {
    print_usage(stderr);
    return CLI_USAGE;
  }
  // Writing whole lines keeps the messages of several processes from mixing.
  setvbuf(stderr, NULL, _IOLBF, BUFSIZ);
  cli_context context = {.arguments = argv + 2};
  int status = dispatch(&context, argv[1]);
  bool output_failed = fflush(stdout) != 0 || ferror(stdout);
  if (output_failed && status == CLI_SUCCESS) {
    status = cli_fail("cannot write to standard output");
  }
  oar_executor_free(context.executor);
  oar_program_free(context.program);
  cli_free_all();
  return status;
}
