// Chooses a saved run's checkpoint, and loads its model and state.
#include "cli/saved_run.h"

#include <string.h>
#include <unistd.h>

#include "cli/output.h"

int cli_find_checkpoint(const char *path, bool last, const char **file) {
  char *found;
  CLI_TRY(oar_find_checkpoint(path, last, &found));
  *file = cli_format("%s", found);
  oar_free(found);
  return CLI_SUCCESS;
}

static int choose_checkpoint(const cli_context *context, const cli_saved_run *run,
                             const char **checkpoint) {
  if (run->best && run->last) return cli_usage_error(context, "give --best or --last, not both");
  CLI_CHECK(cli_find_checkpoint(run->path, run->last, checkpoint));
  bool path_is_a_file = strcmp(*checkpoint, run->path) == 0;
  if (path_is_a_file && (run->best || run->last)) {
    return cli_usage_error(context, "%s needs a run's folder", run->best ? "--best" : "--last");
  }
  if (!run->best || strcmp(basename(*checkpoint), "best.safetensors") == 0) return CLI_SUCCESS;
  return cli_fail("%s holds no best checkpoint, which a run keeps if it has evaluation data",
                  run->path);
}

int cli_open_run(cli_context *context, const cli_saved_run *run, const cli_executor_flags *flags) {
  const char *checkpoint = NULL;
  CLI_CHECK(choose_checkpoint(context, run, &checkpoint));
  // The run's model file is preferred, because it names the data that the run really read.
  const char *model = cli_format("%s/program.pbtxt", run->path);
  bool has_model_file = access(model, F_OK) == 0;
  CLI_CHECK(has_model_file ? cli_load(context, model)
                           : cli_load_from_checkpoint(context, checkpoint));
  oar_executor_options options = cli_executor_options(context, flags);
  CLI_TRY(oar_executor_create(context->program, &options, &context->executor));
  return cli_handle_error(oar_executor_load(context->executor, checkpoint));
}
