// oarlock ops
#include "cli/flags.h"

int cli_ops(cli_context *context) {
  const char *type = NULL;
  bool markdown = false;
  const cli_flag flags[] = {{"--markdown", NULL, "Write the reference page", .on = &markdown}};
  CLI_CHECK(cli_parse(context, &(cli_syntax){"[TYPE]", &type, flags, CLI_COUNT(flags)}));

  char *text;
  CLI_TRY(oar_ops_describe(type, markdown ? OAR_OPS_MARKDOWN : OAR_OPS_TEXT, &text));
  cli_put_result(text, stdout);
  return CLI_SUCCESS;
}
