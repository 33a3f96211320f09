// oarlock init
#include <string.h>

#include "cli/flags.h"

int cli_init(cli_context *context) {
  oar_draft_options options = OAR_DRAFT_OPTIONS_INIT;
  cli_list targets = {0}, ignored = {0}, categorical = {0}, missing = {0};
  const char *task = NULL;
  const cli_flag flags[] = {
      {"--target", "COLUMN", "What to predict: classes, or one or more numbers", .list = &targets},
      {"--out", "MODEL", "The model file to write", .text = &options.out_file},
      {"--overwrite", NULL, "Replace that file", .on = &options.overwrite},
      {"--task", "TASK", "classify or regress (default: as the target suggests)", .text = &task},
      {"--ignore", "COLUMN", "A column not to learn from", .list = &ignored},
      {"--categorical", "COLUMN", "A column of categories, even if they are numbers",
       .list = &categorical},
      {"--missing", "WORD", "A word such as NA that marks a gap in the target, and is no class",
       .list = &missing},
      {"--decimal-mark", "MARK", "A point or a comma, for numbers that nothing else settles",
       .text = &options.decimal_mark},
  };
  CLI_CHECK(cli_parse(context, &(cli_syntax){"TABLE", &options.table, flags, CLI_COUNT(flags)}));
  if (!targets.count) return cli_misuse(context, "--target is missing");
  if (!options.out_file) return cli_misuse(context, "--out is missing");
  if (task && strcmp(task, "classify") == 0) options.task = OAR_TASK_CLASSIFY;
  if (task && strcmp(task, "regress") == 0) options.task = OAR_TASK_REGRESS;
  if (task && !options.task) {
    return cli_misuse(context, "--task takes classify or regress, not \"%s\"", task);
  }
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
