// `oarlock ops` lists the op types, or describes one of them.
#include "cli/commands.h"
#include "cli/flags.h"
#include "cli/output.h"

int cli_ops(cli_context *context) {
  const char *type = NULL;
  bool markdown = false;
  const cli_flag flags[] = {
      {"--markdown", NULL, "Print the reference page, as Markdown", .on = &markdown}};
  const cli_syntax syntax = {
      .operand_name = "[TYPE]",
      .operand = &type,
      .flags = flags,
      .flag_count = CLI_COUNT(flags),
  };
  CLI_CHECK(cli_parse(context, &syntax));

  char *text;
  CLI_TRY(oar_ops_describe(type, markdown ? OAR_OPS_MARKDOWN : OAR_OPS_TEXT, &text));
  cli_put_result(text, stdout);
  return CLI_SUCCESS;
}
