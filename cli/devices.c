// oarlock devices
#include "cli/flags.h"

int cli_devices(cli_context *context) {
  CLI_CHECK(cli_parse(context, &(cli_syntax){0}));

  char *text;
  CLI_TRY(oar_devices_describe(&text));
  cli_put_result(text, stdout);
  return CLI_SUCCESS;
}
