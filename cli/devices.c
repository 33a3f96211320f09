// oarlock devices
#include <sched.h>

#include "cli/flags.h"

int cli_devices(cli_context *context) {
  CLI_CHECK(cli_parse(context, &(cli_syntax){0}));

  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return cli_fail("cannot count the CPUs");
  printf("cpu  %d thread%s\n", CPU_COUNT(&allowed), CPU_COUNT(&allowed) == 1 ? "" : "s");
  return CLI_SUCCESS;
}
