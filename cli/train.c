// `oarlock train` lays its flags over the model's training section, and calls oar_executor_fit().
// It also shows the run's progress, and turns a signal into a request to stop and save.
#include <inttypes.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "cli/commands.h"
#include "cli/data_flags.h"
#include "cli/output.h"
#include "cli/progress_display.h"
#include "cli/saved_run.h"

typedef struct {
  const char *model, *precision, *out, *data_dir, *init_from, *best_by;
  bool overwrite, resume, partial;
  cli_files train, eval;
  cli_executor_flags executor_flags;
  int64_t epochs, steps, batch_size, eval_every, checkpoint_every, patience;
  double learning_rate, eval_fraction;  // Each is negative if its flag was not given.
} train_flags;

static int parse(const cli_context *context, train_flags *given) {
  const cli_flag flags[] = {
      {"--out", "DIR", "The run's folder (default: runs/ and the model's file name)",
       .text = &given->out},
      {"--resume", NULL, "Continue the run in the --out folder, if there is one",
       .on = &given->resume},
      {"--overwrite", NULL, "Replace the run in the --out folder, if there is one",
       .on = &given->overwrite},
      {"--data-dir", "DIR", "Where the model's data files are (default: the model's folder)",
       .text = &given->data_dir},
      {"--train", "INPUT=FILE", "An input's training data: an array, or TABLE:COLUMNS",
       .files = &given->train},
      {"--eval", "INPUT=FILE", "An input's evaluation data", .files = &given->eval},
      {"--eval-fraction", "X", "Hold out this fraction of the training data to evaluate on",
       .number = &given->eval_fraction},
      CLI_EXECUTOR_FLAGS(given->executor_flags),
      CLI_PRECISION_FLAG(&given->precision),
      {"--epochs", "N", "Passes over the data", .count = &given->epochs},
      {"--steps", "N", "Batches to train on; with --epochs, whichever ends first",
       .count = &given->steps},
      {"--batch-size", "N", "Samples in a batch", .count = &given->batch_size},
      {"--learning-rate", "X", "The learning rate of every optimizer",
       .number = &given->learning_rate},
      {"--eval-every", "STEPS", "Report and evaluate this often (default: each epoch)",
       .count = &given->eval_every},
      {"--checkpoint-every", "STEPS", "Save this often (default: about every 10 seconds)",
       .count = &given->checkpoint_every},
      {"--best-by", "METRIC",
       "What picks the best checkpoint: loss (the default), max:NAME or min:NAME",
       .text = &given->best_by},
      {"--patience", "N", "Stop after this many evaluations in a row without improvement",
       .count = &given->patience},
      {"--init-from", "FILE", "Start from the weights of a safetensors file or a run's folder",
       .text = &given->init_from},
      {"--partial", NULL, "With --init-from, load only the weights that fit the model",
       .on = &given->partial},
  };
  const cli_syntax syntax = {
      .operand_name = "MODEL",
      .operand = &given->model,
      .flags = flags,
      .flag_count = CLI_COUNT(flags),
  };
  CLI_CHECK(cli_parse(context, &syntax));
  if (given->eval.count && given->eval_fraction >= 0) {
    return cli_usage_error(context, "give --eval or --eval-fraction, not both");
  }
  if (given->partial && !given->init_from) {
    return cli_usage_error(context, "--partial needs --init-from");
  }
  return CLI_SUCCESS;
}

// ---- Applying the flags -------------------------------------------------------------------------

// Returns "runs/mlp" for "models/mlp.pbtxt". Leading dots do not start an extension.
static const char *default_out(const char *model) {
  const char *name = basename(model);
  const char *dot = strrchr(name, '.');
  bool has_stem = dot && dot > name + strspn(name, ".");
  return cli_format("runs/%.*s", has_stem ? (int)(dot - name) : (int)strlen(name), name);
}

// Returns the folder that the model's data paths are relative to. It is empty or ends in a slash.
static const char *data_prefix(const train_flags *given) {
  if (!given->data_dir) {
    int folder_length = (int)(basename(given->model) - given->model);
    return cli_format("%.*s", folder_length, given->model);
  }
  bool ends_in_slash = given->data_dir[strlen(given->data_dir) - 1] == '/';
  return ends_in_slash ? given->data_dir : cli_format("%s/", given->data_dir);
}

static oar_training override_training(oar_training training, const train_flags *given) {
  // Either flag replaces both limits, so that the model's other limit cannot cut the run short.
  if (given->epochs || given->steps) {
    training.epochs = given->epochs;
    training.steps = given->steps;
  }
  if (given->batch_size) training.batch_size = given->batch_size;
  if (given->eval_every) training.eval_every = given->eval_every;
  if (given->checkpoint_every) training.checkpoint_every = given->checkpoint_every;
  if (given->best_by) training.best_by = given->best_by;
  if (given->patience) training.patience = given->patience;
  if (given->eval_fraction >= 0) {
    training.eval_fraction = given->eval_fraction;
    training.eval_file_count = 0;
  }
  cli_override_files(&training.train_files, &training.train_file_count, &given->train,
                     data_prefix(given));
  cli_override_files(&training.eval_files, &training.eval_file_count, &given->eval,
                     data_prefix(given));
  return training;
}

static int set_learning_rates(const cli_context *context, double rate) {
  cli_list optimizers = cli_names(context->program, OAR_LIST_OPTIMIZERS);
  for (size_t i = 0; i < optimizers.count; i++) {
    const char *name = cli_format("%s.learning_rate", optimizers.items[i]);
    oar_feed state = {.name = name, .dtype = OAR_FLOAT64, .data = &rate};
    CLI_TRY(oar_executor_write_state(context->executor, &state));
  }
  return CLI_SUCCESS;
}

// Applies --init-from, and prints the report of what was loaded.
static int load_initial_weights(const cli_context *context, const train_flags *given) {
  // A resumed run has weights of its own, and the file that it started from may be gone.
  const char *checkpoint = cli_format("%s/checkpoint.safetensors", given->out);
  if (given->resume && access(checkpoint, F_OK) == 0) return CLI_SUCCESS;
  const char *source;
  CLI_CHECK(cli_find_checkpoint(given->init_from, /*last=*/true, &source));
  char *report;
  CLI_TRY(oar_executor_load_weights(context->executor, source, given->partial, &report));
  if (oar_executor_rank(context->executor) == 0) {
    for (char *rest = report; strchr(rest, '\n');) cli_note("%s", strsep(&rest, "\n"));
  }
  oar_free(report);
  return CLI_SUCCESS;
}

// ---- Running, until the end or a signal ---------------------------------------------------------

// These are atomic because any thread may run the signal handler.
static _Atomic int caught_signal;
static _Atomic bool has_work_to_save;

// Before the first step, a signal ends the process at once. After it, the next callback stops the
// run, which then saves.
static void on_signal(int number) {
  if (!has_work_to_save) _exit(CLI_SIGNALLED + number);
  caught_signal = number;
}

static void catch_signals(void) {
  struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART};
  sigaction(SIGINT, &action, NULL);
  sigaction(SIGTERM, &action, NULL);
  // Under nohup, SIGHUP is already ignored, and must stay so.
  struct sigaction hang_up;
  sigaction(SIGHUP, NULL, &hang_up);
  if (hang_up.sa_handler != SIG_IGN) sigaction(SIGHUP, &action, NULL);
  signal(SIGPIPE, SIG_IGN);  // A reader that goes away must not cost the run its checkpoint.
  signal(SIGXFSZ, SIG_IGN);  // A limit on the size of files is then reported like a full disk.
}

typedef struct {
  cli_display display;
  bool is_shown;  // Only rank 0 shows the run.
} callback_state;

static bool on_progress(const oar_report *report, void *user) {
  callback_state *state = user;
  has_work_to_save = true;  // The first call comes after the first step.
  if (state->is_shown) cli_display_progress(&state->display, report);
  return !caught_signal;
}

static bool on_metrics(const oar_report *report, void *user) {
  callback_state *state = user;
  if (state->is_shown) cli_display_metrics(&state->display, report);
  return !caught_signal;
}

static void print_outcome(const oar_fit_result *result, const oar_fit_options *fit) {
  const char *best_by = fit->training->best_by ? fit->training->best_by : "loss";
  const char *metric = strchr(best_by, ':') ? strchr(best_by, ':') + 1 : best_by;
  if (result->ran_out_of_patience) {
    cli_note("%s has not improved in %" PRId64 " evaluations", metric, fit->training->patience);
  }
  bool is_cut_short = result->step < result->steps && !result->ran_out_of_patience;
  bool was_stopped = is_cut_short || caught_signal;
  const char *detail = "";
  if (was_stopped) {
    detail = "; use --resume to continue it";
  } else if (result->best_step && result->best_step != result->step) {
    detail = cli_format("; the best %s was %#.4g, after step %" PRId64, metric, result->best_value,
                        result->best_step);
  }
  cli_note("%s after step %" PRId64 " and saved the run in %s%s",
           was_stopped ? "stopped" : "finished", result->step, fit->out_dir, detail);
}

static int create_executor(cli_context *context, const train_flags *given) {
  CLI_CHECK(cli_load(context, given->model));
  CLI_CHECK(cli_set_precision(context, given->precision));
  oar_executor_options options = cli_executor_options(context, &given->executor_flags);
  CLI_TRY(oar_executor_create(context->program, &options, &context->executor));
  if (given->learning_rate >= 0) CLI_CHECK(set_learning_rates(context, given->learning_rate));
  return given->init_from ? load_initial_weights(context, given) : CLI_SUCCESS;
}

int cli_train(cli_context *context) {
  train_flags given = {.learning_rate = -1, .eval_fraction = -1};
  CLI_CHECK(parse(context, &given));
  if (!given.out) given.out = default_out(given.model);
  catch_signals();
  CLI_CHECK(create_executor(context, &given));

  oar_training training = override_training(context->training, &given);
  callback_state state = {
      .display = cli_display_create(),
      .is_shown = oar_executor_rank(context->executor) == 0,
  };
  oar_fit_result result = OAR_FIT_RESULT_INIT;
  oar_fit_options fit = OAR_FIT_OPTIONS_INIT;
  fit.training = &training;
  fit.out_dir = given.out;
  fit.resume = given.resume;
  fit.overwrite = given.overwrite;
  fit.on_progress = on_progress;
  fit.on_metrics = on_metrics;
  fit.on_note = state.is_shown ? cli_on_note : NULL;
  fit.user = &state;
  fit.result = &result;
  oar_error *error = oar_executor_fit(context->executor, &fit);
  cli_display_clear(&state.display);
  CLI_TRY(error);

  int signal_number = caught_signal;
  if (state.is_shown) print_outcome(&result, &fit);
  return signal_number ? CLI_SIGNALLED + signal_number : CLI_SUCCESS;
}
