// oarlock decompose
#include <string.h>

#include "cli/flags.h"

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
  return cli_report(oar_builder_take_error(builder));
}

int cli_decompose(cli_context *context) {
  const char *model = NULL, *out = NULL, *loss = NULL;
  cli_list types = {0};
  const cli_flag flags[] = {
      {"--out", "MODEL", "The model file to write; - is standard output", .text = &out},
      {"--type", "TYPE", "A composite op type to replace (default: all)", .list = &types},
      {"--loss", "NAME", "First append this value's gradients, as PARAMETER@grad", .text = &loss},
  };
  CLI_CHECK(cli_parse(context, &(cli_syntax){"MODEL", &model, flags, CLI_COUNT(flags)}));
  if (!out) return cli_misuse(context, "--out is missing");

  CLI_CHECK(cli_load(context, model));
  if (loss) CLI_CHECK(append_backward(context->program, loss));
  oar_program *decomposed;
  CLI_TRY(oar_program_decompose(context->program, types.count ? types.items : NULL, types.count,
                                &decomposed));
  int status =
      cli_report(oar_program_save(decomposed, strcmp(out, "-") == 0 ? "/dev/stdout" : out));
  oar_program_free(decomposed);
  return status;
}
