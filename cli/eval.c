// `oarlock eval` measures a trained run on evaluation data, and prints one line of JSON.
#include <inttypes.h>
#include <math.h>

#include "cli/commands.h"
#include "cli/data_flags.h"
#include "cli/output.h"
#include "cli/saved_run.h"

// Prints UTF-8 text as a JSON string. It also escapes DEL and the C1 controls, which JSON allows
// but a terminal may act on.
static void print_json_string(const char *text) {
  putchar('"');
  for (const unsigned char *byte = (const unsigned char *)text; *byte; byte++) {
    // A C1 control is the byte 0xc2 followed by its code point.
    bool is_c1 = byte[0] == 0xc2 && byte[1] < 0xa0;
    if (is_c1) byte++;
    bool is_control = is_c1 || *byte < ' ' || *byte == 0x7f;
    if (is_control || *byte == '"' || *byte == '\\') {
      printf("\\u%04x", *byte);
    } else {
      putchar(*byte);
    }
  }
  putchar('"');
}

// Prints a report in the form of a line of metrics.jsonl, without the step and the epoch.
static bool print_line(const oar_report *report, void *unused) {
  (void)unused;
  printf("{\"split\": \"eval\", \"samples\": %" PRId64, report->samples);
  for (size_t i = 0; i < report->count; i++) {
    fputs(", ", stdout);
    print_json_string(report->names[i]);
    if (isfinite(report->values[i])) {
      printf(": %.17g", report->values[i]);
    } else {
      fputs(": null", stdout);
    }
  }
  puts("}");
  return true;
}

// Makes `table` the evaluation data of every input that was trained from a file.
static int evaluate_on_table(const cli_context *context, const char *table,
                             oar_training *training) {
  cli_files files = {.count = training->train_file_count};
  if (!files.count)
    return cli_usage_error(context,
                           "the run was not trained from files, so name each input with --eval");
  files.items = cli_allocate(files.count, sizeof *files.items);
  for (size_t i = 0; i < files.count; i++) {
    files.items[i] = (oar_data_file){.input = training->train_files[i].input, .file = table};
  }
  cli_override_files(&training->eval_files, &training->eval_file_count, &files, "");
  return CLI_SUCCESS;
}

int cli_eval(cli_context *context) {
  cli_saved_run run = {0};
  const char *table = NULL;
  cli_files files = {0};
  int64_t batch_size = 0;
  cli_executor_flags executor_flags = {0};
  const cli_flag flags[] = {
      {"--eval", "INPUT=FILE", "An input's data (default: what the run evaluated on)",
       .files = &files},
      CLI_SAVED_RUN_FLAGS(run),
      {"--batch-size", "N", "Samples in a batch (default: the run's)", .count = &batch_size},
      CLI_EXECUTOR_FLAGS(executor_flags),
  };
  const cli_syntax syntax = {
      .operand_name = "DIR",
      .operand = &run.path,
      .flags = flags,
      .flag_count = CLI_COUNT(flags),
      .second_operand_name = "[TABLE]",
      .second_operand = &table,
  };
  CLI_CHECK(cli_parse(context, &syntax));
  CLI_CHECK(cli_open_run(context, &run, &executor_flags));

  oar_training training = context->training;
  if (batch_size) training.batch_size = batch_size;
  if (table) CLI_CHECK(evaluate_on_table(context, table, &training));
  cli_override_files(&training.eval_files, &training.eval_file_count, &files, "");
  oar_fit_options options = OAR_FIT_OPTIONS_INIT;
  options.training = &training;
  if (oar_executor_rank(context->executor) == 0) {
    options.on_metrics = print_line;
    options.on_note = cli_on_note;
  }
  return cli_handle_error(oar_executor_evaluate(context->executor, &options));
}
