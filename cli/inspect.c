// `oarlock inspect` describes a model at one stage of its compilation.
#include "cli/commands.h"
#include "cli/common_flags.h"
#include "cli/output.h"

int cli_inspect(cli_context *context) {
  const char *model = NULL;
  oar_inspect_options options = OAR_INSPECT_OPTIONS_INIT;
  cli_sizes sizes = {0};
  const cli_flag flags[] = {
      {"--stage", "STAGE", "summary (the default), forward, backward, passes, optimized or plan",
       .text = &options.stage},
      {"--infer", NULL, "Compile an inference step, not a training step", .on = &options.inference},
      {"--dot", NULL, "Print the graph for Graphviz to draw: | dot -Tsvg > model.svg",
       .on = &options.dot},
      {"--json", NULL, "Print the plan stage as one line of JSON", .on = &options.json},
      CLI_DEVICES_FLAG(&options.devices),
      {"--batch-size", "N", "Samples in a step (default: the model's, or 1)",
       .count = &options.batch_size},
      CLI_SIZE_FLAG(&sizes),
      {"--micro-batches", "N", "Plan the step with this many micro-batches (default: 1)",
       .count = &options.micro_batches},
  };
  const cli_syntax syntax = {
      .operand_name = "MODEL",
      .operand = &model,
      .flags = flags,
      .flag_count = CLI_COUNT(flags),
  };
  CLI_CHECK(cli_parse(context, &syntax));
  options.sizes = sizes.items;
  options.size_count = sizes.count;

  CLI_CHECK(cli_load(context, model));
  char *text;
  CLI_TRY(oar_program_inspect(context->program, &options, &text));
  cli_put_result(text, stdout);
  return CLI_SUCCESS;
}
