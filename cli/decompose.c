// `oarlock decompose` writes a model with its composite ops replaced by simpler ones.
#include <string.h>

#include "cli/commands.h"
#include "cli/flags.h"
#include "cli/output.h"

// Adds the loss's gradient with respect to every trainable parameter.
static int append_backward(oar_program *program, const char *loss_name) {
  oar_value *loss;
  CLI_TRY(oar_program_find(program, loss_name, &loss));
  cli_list names = cli_names(program, OAR_LIST_TRAINABLE_PARAMETERS);
  oar_value **parameters = cli_allocate(names.count, sizeof(oar_value *));
  oar_value **gradients = cli_allocate(names.count, sizeof(oar_value *));
  for (size_t i = 0; i < names.count; i++) {
    CLI_TRY(oar_program_find(program, names.items[i], &parameters[i]));
  }
  oar_builder *builder = oar_program_builder(program);
  oar_gradients(builder, loss, NULL, parameters, names.count, NULL, 0, gradients);
  return cli_handle_error(oar_builder_take_error(builder));
}

int cli_decompose(cli_context *context) {
  const char *model = NULL, *out = NULL, *loss = NULL;
  cli_list types = {0};
  const cli_flag flags[] = {
      {"--out", "MODEL", "The model file to write; - is standard output", .text = &out},
      {"--type", "TYPE", "A composite op type to replace (default: all)", .list = &types},
      {"--loss", "NAME", "First add the gradients of this value, named PARAMETER@grad",
       .text = &loss},
  };
  const cli_syntax syntax = {
      .operand_name = "MODEL",
      .operand = &model,
      .flags = flags,
      .flag_count = CLI_COUNT(flags),
  };
  CLI_CHECK(cli_parse(context, &syntax));
  if (!out) return cli_usage_error(context, "--out is missing");

  CLI_CHECK(cli_load(context, model));
  if (loss) CLI_CHECK(append_backward(context->program, loss));
  oar_program *decomposed;
  CLI_TRY(oar_program_decompose(context->program, types.count ? types.items : NULL, types.count,
                                &decomposed));
  if (strcmp(out, "-") == 0) out = "/dev/stdout";
  int status = cli_handle_error(oar_program_save(decomposed, out));
  oar_program_free(decomposed);
  return status;
}
