#include "cli/saved_run.h"

#include <sys/stat.h>
#include <unistd.h>

static bool is_folder(const char *path) {
  struct stat status;
  return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

const char *cli_checkpoint_path(const char *path, bool best) {
  if (!is_folder(path)) return path;
  return cli_format("%s/%s.safetensors", path, best ? "best" : "checkpoint");
}

int cli_open_run(cli_context *context, const char *path, bool best,
                 const cli_placement *placement) {
  const char *checkpoint = cli_checkpoint_path(path, best);
  if (best && !is_folder(path)) return cli_misuse(context, "--best needs a run's folder");
  if (is_folder(path) && access(checkpoint, F_OK) != 0) {
    return cli_fail(
        "%s holds no %s", path,
        best ? "best checkpoint, which a run keeps if it has evaluation data" : "run's checkpoint");
  }
  const char *model = cli_format("%s/program.pbtxt", path);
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
