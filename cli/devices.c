// `oarlock devices` lists the devices that this machine can run a model on.
#include "cli/commands.h"
#include "cli/flags.h"
#include "cli/output.h"

int cli_devices(cli_context *context) {
  CLI_CHECK(cli_parse(context, &(cli_syntax){0}));

  char *text;
  CLI_TRY(oar_devices_describe(&text));
  cli_put_result(text, stdout);
  return CLI_SUCCESS;
}
