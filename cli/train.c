// oarlock train
#include <inttypes.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "cli/data_flags.h"
#include "cli/progress_display.h"
#include "cli/saved_run.h"

typedef struct {
  const char *model, *precision, *out, *data_dir, *init_from, *best_by;
  bool overwrite, resume, partial;
  cli_files train, eval;
  cli_placement placement;
  int64_t epochs, steps, batch_size, eval_every, checkpoint_every, patience;
  double learning_rate, eval_fraction;  // Negative if not given.
} settings;

static int parse(const cli_context *context, settings *s) {
  const cli_flag flags[] = {
      {"--out", "DIR", "The run's folder (default: runs/ and the model's file name)",
       .text = &s->out},
      {"--resume", NULL, "Go on with the run in that folder, if there is one", .on = &s->resume},
      {"--overwrite", NULL, "Replace a run that is in that folder", .on = &s->overwrite},
      {"--data-dir", "DIR", "Where the model's data files are (default: its folder)",
       .text = &s->data_dir},
      {"--train", "INPUT=FILE", "An input's training data: an array, or TABLE:COLUMNS",
       .files = &s->train},
      {"--eval", "INPUT=FILE", "An input's evaluation data", .files = &s->eval},
      {"--eval-fraction", "X", "Evaluate on this share of the training data instead",
       .number = &s->eval_fraction},
      CLI_PLACEMENT_FLAGS(s->placement),
      CLI_PRECISION_FLAG(&s->precision),
      {"--epochs", "N", "Passes over the data", .count = &s->epochs},
      {"--steps", "N", "Batches to train on; with --epochs, whichever ends first",
       .count = &s->steps},
      {"--batch-size", "N", "Samples in a batch", .count = &s->batch_size},
      {"--learning-rate", "X", "The rate of every optimizer", .number = &s->learning_rate},
      {"--eval-every", "STEPS", "Report and evaluate this often (default: each epoch)",
       .count = &s->eval_every},
      {"--checkpoint-every", "STEPS", "Save this often (default: about every 10 seconds)",
       .count = &s->checkpoint_every},
      {"--best-by", "METRIC",
       "What makes a checkpoint best: loss (the default), max:NAME or min:NAME",
       .text = &s->best_by},
      {"--patience", "N", "Stop after this many evaluations in a row that are no better",
       .count = &s->patience},
      {"--init-from", "FILE", "Start from the weights of a safetensors file or a run's folder",
       .text = &s->init_from},
      {"--partial", NULL, "Take only those of its weights that fit the model", .on = &s->partial},
  };
  CLI_CHECK(cli_parse(context, &(cli_syntax){"MODEL", &s->model, flags, CLI_COUNT(flags)}));
  if (s->eval.count && s->eval_fraction >= 0) {
    return cli_misuse(context, "give --eval or --eval-fraction, not both");
  }
  if (s->partial && !s->init_from) return cli_misuse(context, "--partial needs --init-from");
  return CLI_SUCCESS;
}

// ---- The flags over the model file --------------------------------------------------------------

static const char *default_out(const char *model) {
  const char *name = basename(model);
  const char *dot = strrchr(name, '.');
  bool has_stem = dot && dot > name + strspn(name, ".");
  return cli_format("runs/%.*s", has_stem ? (int)(dot - name) : (int)strlen(name), name);
}

// Empty, or ending in a slash.
static const char *data_prefix(const settings *s) {
  if (!s->data_dir) return cli_format("%.*s", (int)(basename(s->model) - s->model), s->model);
  return cli_format("%s%s", s->data_dir, s->data_dir[strlen(s->data_dir) - 1] == '/' ? "" : "/");
}

static oar_training override_training(oar_training training, const settings *s) {
  if (s->epochs || s->steps) {  // The model's other limit must not cut short what was asked for.
    training.epochs = s->epochs;
    training.steps = s->steps;
  }
  if (s->batch_size) training.batch_size = s->batch_size;
  if (s->eval_every) training.eval_every = s->eval_every;
  if (s->checkpoint_every) training.checkpoint_every = s->checkpoint_every;
  if (s->best_by) training.best_by = s->best_by;
  if (s->patience) training.patience = s->patience;
  if (s->eval_fraction >= 0) {
    training.eval_fraction = s->eval_fraction;
    training.eval_file_count = 0;
  }
  cli_override_files(&training.train_files, &training.train_file_count, &s->train, data_prefix(s));
  cli_override_files(&training.eval_files, &training.eval_file_count, &s->eval, data_prefix(s));
  return training;
}

static int set_learning_rates(const cli_context *context, double rate) {
  cli_list optimizers = cli_names(context->program, OAR_LIST_OPTIMIZERS);
  for (size_t i = 0; i < optimizers.count; i++) {
    const char *name = cli_format("%s.learning_rate", optimizers.items[i]);
    oar_feed state = {name, OAR_FLOAT64, .data = &rate};
    CLI_TRY(oar_executor_write_state(context->executor, &state));
  }
  return CLI_SUCCESS;
}

// A resumed run has weights of its own, and the file may be gone by then.
static int load_first_weights(const cli_context *context, const settings *s) {
  const char *own = cli_format("%s/checkpoint.safetensors", s->out), *source;
  if (s->resume && access(own, F_OK) == 0) return CLI_SUCCESS;
  CLI_CHECK(cli_find_checkpoint(s->init_from, true, &source));
  char *report;
  CLI_TRY(oar_executor_load_weights(context->executor, source, s->partial, &report));
  for (char *rest = report, *line; (line = strsep(&rest, "\n")) && rest;) {
    if (oar_executor_rank(context->executor) == 0) cli_note("%s", line);
  }
  oar_free(report);
  return CLI_SUCCESS;
}

// ---- Running, until the end or a signal ---------------------------------------------------------

static _Atomic int caught_signal;  // Any thread may run the handler.
static _Atomic bool has_work_to_save;

static void on_signal(int number) {
  if (!has_work_to_save) _exit(CLI_SIGNALLED + number);
  caught_signal = number;
}

static void catch_signals(void) {
  struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART};
  sigaction(SIGINT, &action, NULL);
  sigaction(SIGTERM, &action, NULL);
  struct sigaction hang_up;  // Under nohup it is ignored, and the run goes on.
  sigaction(SIGHUP, NULL, &hang_up);
  if (hang_up.sa_handler != SIG_IGN) sigaction(SIGHUP, &action, NULL);
  signal(SIGPIPE, SIG_IGN);  // A reader that goes away must not cost the run its checkpoint.
  signal(SIGXFSZ, SIG_IGN);  // A limit on the size of files is then reported like a full disk.
}

typedef struct {
  cli_progress progress;
  bool is_shown;  // Of several processes, only the first's is.
} watcher;

static bool on_progress(const oar_report *report, void *user) {
  watcher *w = user;
  has_work_to_save = true;  // The first call comes after the first step.
  if (w->is_shown) cli_progress_update(&w->progress, report);
  return !caught_signal;
}

static bool on_metrics(const oar_report *report, void *user) {
  watcher *w = user;
  if (w->is_shown) cli_progress_metrics(&w->progress, report);
  return !caught_signal;
}

static void tell_outcome(const oar_fit_result *result, const oar_fit_options *fit) {
  const char *best_by = fit->training->best_by ? fit->training->best_by : "loss";
  const char *metric = strchr(best_by, ':') ? strchr(best_by, ':') + 1 : best_by;
  if (result->ran_out_of_patience) {
    cli_note("%s has not improved in %" PRId64 " evaluations", metric, fit->training->patience);
  }
  bool is_cut_short = result->step < result->steps && !result->ran_out_of_patience;
  const char *rest = "";
  if (is_cut_short || caught_signal) {
    rest = "; --resume goes on with it";
  } else if (result->best_step && result->best_step != result->step) {
    rest = cli_format("; the best %s was %#.4g, after step %" PRId64, metric, result->best_value,
                      result->best_step);
  }
  cli_note("%s after step %" PRId64 " and saved the run in %s%s",
           is_cut_short || caught_signal ? "stopped" : "finished", result->step, fit->out_dir,
           rest);
}

int cli_train(cli_context *context) {
  settings s = {.learning_rate = -1, .eval_fraction = -1};
  CLI_CHECK(parse(context, &s));
  catch_signals();
  CLI_CHECK(cli_load(context, s.model));
  CLI_CHECK(cli_set_precision(context, s.precision));
  oar_executor_options options = cli_executor_options(context, &s.placement);
  CLI_TRY(oar_executor_create(context->program, &options, &context->executor));
  if (s.learning_rate >= 0) CLI_CHECK(set_learning_rates(context, s.learning_rate));
  if (!s.out) s.out = default_out(s.model);
  if (s.init_from) CLI_CHECK(load_first_weights(context, &s));

  oar_training training = override_training(context->training, &s);
  watcher w = {cli_progress_start(), oar_executor_rank(context->executor) == 0};
  oar_fit_result result = OAR_FIT_RESULT_INIT;
  oar_fit_options fit = OAR_FIT_OPTIONS_INIT;
  fit.training = &training;
  fit.out_dir = s.out;
  fit.resume = s.resume;
  fit.overwrite = s.overwrite;
  fit.on_progress = on_progress;
  fit.on_metrics = on_metrics;
  fit.on_note = w.is_shown ? cli_on_note : NULL;
  fit.user = &w;
  fit.result = &result;
  oar_error *error = oar_executor_fit(context->executor, &fit);
  cli_progress_clear(&w.progress);
  CLI_TRY(error);

  int number = caught_signal;
  if (w.is_shown) tell_outcome(&result, &fit);
  return number ? CLI_SIGNALLED + number : CLI_SUCCESS;
}
