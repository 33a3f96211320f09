// Implements oar_executor_fit(): sets up the parts of a training run, hands them to the loop, and
// frees them. Each part has its own header, and only this file owns them all.
//
// With several processes, all make the same calls, but only rank 0 has a folder. Each stage of the
// set-up ends in oar_executor_agree(), so that an error in one process stops all of them before any
// waits for another.
#include <limits.h>
#include <math.h>
#include <stdio.h>

#include "executor/executor.h"
#include "framework/ir/program.h"
#include "trainer/fit/config.h"
#include "trainer/fit/dry_run.h"
#include "trainer/fit/identity.h"
#include "trainer/fit/loop.h"
#include "trainer/fit/progress.h"
#include "trainer/fit/resume.h"
#include "trainer/fit/run_folder.h"
#include "trainer/fit/run_record.h"
#include "trainer/fit/saver.h"
#include "trainer/fit/splits.h"
#include "trainer/input/datasets.h"
#include "trainer/input/split_record.h"

typedef struct {
  oar_arena arena;
  oar_executor *executor;
  oar_fit_config config;
  oar_fit_splits splits;
  oar_fit_progress progress;
  oar_run_record record;
  oar_run_folder folder;
  oar_saver saver;
} training_run;

// ---- Before the data is read --------------------------------------------------------------------

static oar_error *configure(training_run *run, const oar_fit_options *options) {
  oar_executor *executor = run->executor;
  oar_fit_config *config = &run->config;
  OAR_TRY(oar_fit_config_read(config, &run->arena, executor, options));
  OAR_TRY(oar_fit_splits_create(&run->splits, &run->arena, executor, config));
  OAR_TRY(oar_executor_check_loss(executor, config->training.loss));
  OAR_TRY(oar_fit_config_choose_metric(config, &run->splits.train.meter));
  if (config->options.out_dir && oar_executor_rank(executor) == 0) {
    OAR_TRY(oar_run_folder_open(&run->arena, &config->options, &run->folder));
  }
  // The default generator's offset is the number of training steps that the executor has taken.
  oar_generator generator;
  OAR_TRY(oar_executor_get_generator(executor, 0, NULL, &generator));
  run->progress = oar_fit_progress_start(generator.offset);
  return NULL;
}

// Tells every process whether rank 0 has a folder, and which checkpoint the run resumes from. The
// other ranks contribute zeros to a sum, which makes the sum a broadcast.
static oar_error *broadcast_from_rank_zero(training_run *run, oar_resume_point *resume) {
  struct {
    uint64_t has_folder;
    uint64_t earlier_steps;
    char checkpoint[PATH_MAX];
  } message = {0};
  if (oar_executor_rank(run->executor) == 0) {
    message.has_folder = run->folder.path != NULL;
    message.earlier_steps = run->progress.earlier_steps;
  }
  if (run->folder.resumes) {
    const char *path = run->folder.paths[OAR_CHECKPOINT_FILE];
    snprintf(message.checkpoint, sizeof message.checkpoint, "%s", path);
  }
  OAR_TRY(oar_executor_all_reduce_sum(run->executor, &message, sizeof message));
  run->saver.is_enabled = message.has_folder;
  run->progress.earlier_steps = message.earlier_steps;
  // open_data() checks the arena, so that all processes learn of a failure here.
  if (*message.checkpoint) resume->path = oar_arena_string(&run->arena, message.checkpoint);
  return NULL;
}

// ---- The data and the folder --------------------------------------------------------------------

// Lists the parameters that the host has written or an earlier run has trained. No model file holds
// their values, so the run's own model file marks them as `pretrained`.
static oar_error *list_pretrained(training_run *run, const oar_resume_point *resume) {
  if (resume->run_record) {
    run->record.pretrained = json_incref(json_object_get(resume->run_record, "pretrained"));
    return NULL;
  }
  json_t *names = json_array();
  run->record.pretrained = names;
  bool was_trained = run->progress.earlier_steps > 0;
  OAR_EACH (op, oar_executor_program(run->executor)->graph->ops) {
    const oar_state *parameter = (*op)->state;
    if (!parameter) continue;
    if (!was_trained && !oar_executor_state_was_written(run->executor, parameter->name)) continue;
    if (json_array_append_new(names, json_string(parameter->name)) != 0) return oar_out_of_memory();
  }
  return NULL;
}

static oar_error *prepare_folder(training_run *run) {
  const oar_fit_splits *splits = &run->splits;
  oar_training training = run->config.training;
  OAR_TRY(
      oar_record_data_files(&run->arena, &splits->train.dataset, &splits->eval.dataset, &training));
  run->folder.history.count = splits->train.meter.count;
  run->folder.history.names = splits->train.meter.names;
  return oar_run_folder_prepare(&run->folder, run->executor, &run->config.options, &training,
                                run->record.pretrained);
}

static oar_error *open_data(training_run *run, oar_resume_point *resume) {
  if (run->arena.failed) return oar_out_of_memory();
  if (resume->path) OAR_TRY(oar_resume_point_read(resume, run->executor));
  OAR_TRY(oar_fit_splits_open(&run->splits, run->executor, &run->config));
  run->progress.total_steps = oar_fit_config_total_steps(&run->config, run->splits.steps_per_epoch);
  OAR_TRY(list_pretrained(run, resume));
  OAR_TRY(prepare_folder(run));
  if (!run->saver.is_enabled) return NULL;
  return oar_run_identity_create(&run->arena, run->executor, &run->config, &run->splits,
                                 &run->record.identity);
}

// Checks that all processes have the same data and settings. It consumes `local_error`, which is
// this process's error so far.
static oar_error *agree_on_run(training_run *run, oar_error *local_error) {
  oar_executor *executor = run->executor;
  if (!oar_executor_spans_processes(executor)) return local_error;
  uint64_t digest = local_error ? 0 : oar_dataset_digest(&run->splits.train.dataset);
  OAR_TRY(oar_executor_agree(executor, local_error, digest, "set of training data"));
  digest = oar_dataset_digest(&run->splits.eval.dataset);
  OAR_TRY(oar_executor_agree(executor, NULL, digest, "set of evaluation data"));
  digest = oar_fit_config_digest(&run->config, run->progress.total_steps);
  return oar_executor_agree(executor, NULL, digest,
                            "choice of epochs, steps, batch_size, eval_every, checkpoint_every, "
                            "best_by, patience or shuffle");
}

// ---- The run ------------------------------------------------------------------------------------

static oar_error *start_records(training_run *run, bool is_resumed) {
  OAR_TRY(oar_saver_start(&run->saver, &run->arena, is_resumed));
  json_t *fingerprint = json_object_get(run->record.identity, "train");
  return oar_split_record_store(run->executor, &run->config.training, &run->splits.train.dataset,
                                fingerprint);
}

static oar_error *set_up(training_run *run, const oar_fit_options *options,
                         oar_resume_point *resume) {
  oar_executor *executor = run->executor;
  OAR_TRY(oar_executor_agree(executor, configure(run, options), 0, "options"));
  OAR_TRY(broadcast_from_rank_zero(run, resume));
  OAR_TRY(agree_on_run(run, open_data(run, resume)));
  bool is_resumed = resume->path != NULL;
  if (is_resumed) {
    OAR_TRY(oar_resume_point_restore(resume, executor, run->record.identity, &run->splits,
                                     &run->progress, &run->folder));
  } else {
    OAR_TRY(oar_dry_run(executor, &run->splits.eval.dataset, &run->splits.eval.meter));
  }
  return oar_executor_agree(executor, start_records(run, is_resumed), 0, "state");
}

static oar_fit_result make_result(const oar_fit_config *config, const oar_fit_progress *progress) {
  bool ended_early = progress->step < progress->total_steps;
  return (oar_fit_result){
      .size = sizeof(oar_fit_result),
      .first_step = progress->first_step,
      .step = progress->step,
      .steps = progress->total_steps,
      .best_step = progress->best_step,
      .best_value = progress->best_step ? oar_fit_score(config, progress->best_score) : NAN,
      .ran_out_of_patience =
          ended_early && oar_fit_progress_is_out_of_patience(progress, config->training.patience),
  };
}

static oar_error *set_up_and_train(training_run *run, const oar_fit_options *given_options) {
  oar_resume_point resume = {0};
  oar_error *error = set_up(run, given_options, &resume);
  oar_resume_point_free(&resume);  // The resume point holds a copy of all the state.
  OAR_TRY(error);
  const oar_fit_options *options = &run->config.options;
  oar_report_data_notes(options, &run->splits.train.dataset);
  oar_report_data_notes(options, &run->splits.eval.dataset);
  OAR_TRY(oar_fit_loop(run->executor, &run->config, &run->splits, &run->progress, &run->saver));
  if (options->result) *options->result = make_result(&run->config, &run->progress);
  return NULL;
}

oar_error *oar_executor_fit(oar_executor *executor, const oar_fit_options *options) {
  training_run run = {.executor = executor};
  run.record = (oar_run_record){.progress = &run.progress, .train_meter = &run.splits.train.meter};
  run.saver = (oar_saver){.executor = executor, .folder = &run.folder, .record = &run.record};
  oar_error *error = set_up_and_train(&run, options);
  oar_saver_free(&run.saver);
  oar_run_folder_close(&run.folder);
  json_decref(run.record.identity);
  json_decref(run.record.pretrained);
  oar_fit_splits_free(&run.splits);
  oar_arena_free(&run.arena);
  return error;
}
