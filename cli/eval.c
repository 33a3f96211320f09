// oarlock eval
#include <inttypes.h>
#include <math.h>

#include "cli/data_flags.h"
#include "cli/saved_run.h"

static void print_json_string(const char *text) {
  putchar('"');
  for (const unsigned char *byte = (const unsigned char *)text; *byte; byte++) {
    bool is_c1 = byte[0] == 0xc2 && byte[1] < 0xa0;  // Its second byte is its code point.
    byte += is_c1;
    bool is_control = is_c1 || *byte < ' ' || *byte == 0x7f;
    printf(is_control || *byte == '"' || *byte == '\\' ? "\\u%04x" : "%c", *byte);
  }
  putchar('"');
}

// As a line of metrics.jsonl.
static bool print_line(const oar_report *report, void *unused) {
  (void)unused;
  printf("{\"split\": \"eval\", \"samples\": %" PRId64, report->samples);
  for (size_t i = 0; i < report->count; i++) {
    fputs(", ", stdout);
    print_json_string(report->names[i]);
    printf(isfinite(report->values[i]) ? ": %.17g" : ": null", report->values[i]);
  }
  puts("}");
  return true;
}

// Every input that was trained from a file takes the table.
static cli_files with_table(const oar_training *training, const char *table) {
  cli_files files = {cli_allocate(training->train_file_count, sizeof *files.items)};
  for (; table && files.count < training->train_file_count; files.count++) {
    files.items[files.count] = (oar_data_file){training->train_files[files.count].input, table};
  }
  return files;
}

int cli_eval(cli_context *context) {
  cli_saved_run run = {0};
  const char *table = NULL;
  cli_files files = {0};
  int64_t batch_size = 0;
  cli_placement placement = {0};
  const cli_flag flags[] = {
      {"--eval", "INPUT=FILE", "An input's data (default: what the run evaluated on)",
       .files = &files},
      CLI_SAVED_RUN_FLAGS(run),
      {"--batch-size", "N", "Samples in a batch (default: the run's)", .count = &batch_size},
      CLI_PLACEMENT_FLAGS(placement),
  };
  CLI_CHECK(cli_parse(context,
                      &(cli_syntax){"DIR", &run.path, flags, CLI_COUNT(flags), "[TABLE]", &table}));
  CLI_CHECK(cli_open_run(context, &run, &placement));

  oar_training training = context->training;
  if (batch_size) training.batch_size = batch_size;
  cli_files all = with_table(&training, table);
  if (table && !all.count) return cli_misuse(context, "the run names no files, so use --eval");
  cli_override_files(&training.eval_files, &training.eval_file_count, &all, "");
  cli_override_files(&training.eval_files, &training.eval_file_count, &files, "");
  oar_fit_options options = OAR_FIT_OPTIONS_INIT;
  options.training = &training;
  if (oar_executor_rank(context->executor) == 0) {
    options.on_metrics = print_line;
    options.on_note = cli_on_note;
  }
  return cli_report(oar_executor_evaluate(context->executor, &options));
}
