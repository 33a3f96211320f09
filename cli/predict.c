// `oarlock predict` writes a trained run's predictions as a table or an array.
#include "cli/commands.h"
#include "cli/output.h"
#include "cli/saved_run.h"

int cli_predict(cli_context *context) {
  oar_predict_options options = OAR_PREDICT_OPTIONS_INIT;
  cli_saved_run run = {0};
  cli_files files = {0};
  cli_list keep = {0};
  cli_executor_flags executor_flags = {0};
  const cli_flag flags[] = {
      {"--out", "FILE", "Where to write: .npy, .tsv, or else CSV; - is standard output",
       .text = &options.out_file},
      {"--feed", "INPUT=FILE", "An input's data, in place of the table", .files = &files},
      CLI_SAVED_RUN_FLAGS(run),
      {"--probabilities", NULL, "Also write each class's probability",
       .on = &options.probabilities},
      {"--keep", "COLUMN", "Copy a column of the table to the output", .list = &keep},
      {"--fetch", "NAME", "The value to write (default: the model's first output)",
       .text = &options.output},
      CLI_EXECUTOR_FLAGS(executor_flags),
  };
  const cli_syntax syntax = {
      .operand_name = "DIR",
      .operand = &run.path,
      .flags = flags,
      .flag_count = CLI_COUNT(flags),
      .second_operand_name = "[TABLE]",
      .second_operand = &options.table,
  };
  CLI_CHECK(cli_parse(context, &syntax));
  if (!options.table && !files.count) return cli_usage_error(context, "give a TABLE, or --feed");
  if (!options.out_file) return cli_usage_error(context, "--out is missing");
  CLI_CHECK(cli_open_run(context, &run, &executor_flags));
  options.files = files.items;
  options.file_count = files.count;
  options.keep = keep.items;
  options.keep_count = keep.count;
  char *notes;
  CLI_TRY(oar_executor_predict(context->executor, &options, &notes));
  cli_put_result(notes, stderr);
  return CLI_SUCCESS;
}
