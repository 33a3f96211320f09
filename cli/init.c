// `oarlock init` generates a model file for a table.
#include <string.h>

#include "cli/commands.h"
#include "cli/flags.h"
#include "cli/output.h"

// `name` is NULL if --task was not given.
static int parse_task(const cli_context *context, const char *name, oar_draft_options *options) {
  if (!name) return CLI_SUCCESS;
  if (strcmp(name, "classify") == 0) {
    options->task = OAR_TASK_CLASSIFY;
  } else if (strcmp(name, "regress") == 0) {
    options->task = OAR_TASK_REGRESS;
  } else {
    return cli_usage_error(context, "--task takes classify or regress, not \"%s\"", name);
  }
  return CLI_SUCCESS;
}

int cli_init(cli_context *context) {
  oar_draft_options options = OAR_DRAFT_OPTIONS_INIT;
  cli_list targets = {0}, ignored = {0}, categorical = {0}, missing = {0};
  const char *task = NULL;
  const cli_flag flags[] = {
      {"--target", "COLUMN", "What to predict: one column of classes, or one or more of numbers",
       .list = &targets},
      {"--out", "MODEL", "The model file to write", .text = &options.out_file},
      {"--overwrite", NULL, "Replace the model file if it exists", .on = &options.overwrite},
      {"--task", "TASK", "classify or regress (default: chosen from the target's values)",
       .text = &task},
      {"--ignore", "COLUMN", "A column to leave out of the features", .list = &ignored},
      {"--categorical", "COLUMN", "A column to treat as categories, even if it holds numbers",
       .list = &categorical},
      {"--missing", "WORD", "A word such as NA that marks a missing target, and is not a class",
       .list = &missing},
      {"--decimal-mark", "MARK", "A point or a comma, for ambiguous numbers such as 1,234",
       .text = &options.decimal_mark},
  };
  const cli_syntax syntax = {
      .operand_name = "TABLE",
      .operand = &options.table,
      .flags = flags,
      .flag_count = CLI_COUNT(flags),
  };
  CLI_CHECK(cli_parse(context, &syntax));
  if (!targets.count) return cli_usage_error(context, "--target is missing");
  if (!options.out_file) return cli_usage_error(context, "--out is missing");
  CLI_CHECK(parse_task(context, task, &options));

  options.targets = targets.items;
  options.target_count = targets.count;
  options.ignored = ignored.items;
  options.ignored_count = ignored.count;
  options.categorical = categorical.items;
  options.categorical_count = categorical.count;
  options.missing_words = missing.items;
  options.missing_word_count = missing.count;
  char *notes;
  CLI_TRY(oar_draft_model(&options, &notes));
  cli_put_result(notes, stderr);
  cli_note("wrote %s, for `oarlock train`", options.out_file);
  return CLI_SUCCESS;
}
