#include "cli/saved_run.h"

#include <string.h>
#include <unistd.h>

int cli_find_checkpoint(const char *path, bool last, const char **file) {
  char *found;
  CLI_TRY(oar_find_checkpoint(path, last, &found));
  *file = cli_format("%s", found);
  oar_free(found);
  return CLI_SUCCESS;
}

static int choose_checkpoint(const cli_context *context, const cli_saved_run *run,
                             const char **checkpoint) {
  if (run->best && run->last) return cli_misuse(context, "give --best or --last, not both");
  CLI_CHECK(cli_find_checkpoint(run->path, run->last, checkpoint));
  if ((run->best || run->last) && strcmp(*checkpoint, run->path) == 0) {
    return cli_misuse(context, "%s needs a run's folder", run->best ? "--best" : "--last");
  }
  if (!run->best || strcmp(basename(*checkpoint), "best.safetensors") == 0) return CLI_SUCCESS;
  return cli_fail("%s holds no best checkpoint, which a run keeps if it has evaluation data",
                  run->path);
}

int cli_open_run(cli_context *context, const cli_saved_run *run, const cli_placement *placement) {
  const char *checkpoint = NULL;
  CLI_CHECK(choose_checkpoint(context, run, &checkpoint));
  const char *model = cli_format("%s/program.pbtxt", run->path);
  if (access(model, F_OK) == 0) {
    CLI_CHECK(cli_load(context, model));
  } else {
    CLI_TRY(oar_program_load_checkpoint(checkpoint, &context->program));
    context->training = (oar_training)OAR_TRAINING_INIT;
    oar_program_get_training(context->program, &context->training);
  }
  oar_executor_options options = cli_executor_options(context, placement);
  CLI_TRY(oar_executor_create(context->program, &options, &context->executor));
  return cli_report(oar_executor_load(context->executor, checkpoint));
}
