// Turns the flags that several commands share into settings of the library.
#include "cli/common_flags.h"

#include <limits.h>
#include <strings.h>

#include "cli/output.h"

static int clamp_to_int(int64_t count) { return count < INT_MAX ? (int)count : INT_MAX; }

oar_executor_options cli_executor_options(const cli_context *context,
                                          const cli_executor_flags *flags) {
  oar_executor_options options = OAR_EXECUTOR_OPTIONS_INIT;
  options.devices = flags->devices;
  options.threads = clamp_to_int(flags->threads);
  if (flags->micro_batches) options.micro_batches = clamp_to_int(flags->micro_batches);
  if (flags->timeout > 0) options.timeout = flags->timeout;
  if (flags->alone) options.world_size = 1;
  options.debug_nans = flags->debug_nans;
  options.tf32 = flags->tf32;
  options.seed = flags->seed.is_set ? flags->seed.value : context->training.seed;
  return options;
}

int cli_set_precision(cli_context *context, const char *name) {
  static const oar_dtype choices[] = {OAR_FLOAT32, OAR_BFLOAT16, OAR_FLOAT16};
  if (!name) return CLI_SUCCESS;
  for (size_t i = 0; i < CLI_COUNT(choices); i++) {
    if (strcasecmp(name, oar_dtype_name(choices[i])) != 0) continue;
    context->training.precision = choices[i];
    return cli_handle_error(oar_program_set_training(context->program, &context->training));
  }
  return cli_usage_error(context, "--precision takes float32, bfloat16 or float16, not \"%s\"",
                         name);
}
