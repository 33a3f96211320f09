// The training loop: epochs of shuffled batches, with evaluation, lines of metrics and checkpoints.
//
// Steps are queued, and a GPU may run them much later. The loop waits for them (drains the
// executor) only when it needs their results: before a report or a save, and before it changes the
// split or the order of the rows. An error may therefore belong to an earlier batch than the one
// that was just queued.
#include "trainer/fit/loop.h"

#include <inttypes.h>

#include "executor/executor.h"
#include "trainer/fit/generator_snapshot.h"
#include "trainer/fit/reporter.h"
#include "trainer/input/batch_errors.h"

typedef struct {
  oar_executor *executor;
  const oar_fit_config *config;
  oar_fit_splits *splits;
  oar_fit_progress *progress;
  oar_saver *saver;
  oar_reporter reporter;
  oar_fit_failure failure;
  oar_generator_snapshot before_evaluation;
  oar_arena arena;  // Holds the snapshot.
} training_loop;

// ---- Batches ------------------------------------------------------------------------------------

// Consumes the error of a failed step, and returns it with the step's number and the sample that
// caused it.
static oar_error *explain_failed_step(training_loop *loop, oar_fit_split *split, oar_error *error) {
  // An error that names a row, such as an index out of range, is the data's fault. Any other failed
  // training step may be the fault of the weights.
  loop->failure.state_is_suspect = split->is_training &&
                                   oar_error_get_code(error) == OAR_ERROR_STEP &&
                                   oar_executor_failed_row(loop->executor) < 0;
  // Read the failed batch again, since later ones may have been queued behind it.
  int64_t failed_batch = split->meter.totals.steps % oar_dataset_batch_count(&split->dataset);
  oar_error_free(oar_fit_split_load_batch(split, failed_batch));
  int64_t steps_done = loop->splits->train.meter.totals.steps;
  oar_phrase when = split->is_training ? oar_phrasef("at step %" PRId64, steps_done + 1)
                                       : oar_phrasef("evaluating after step %" PRId64, steps_done);
  return oar_explain_batch_error(&split->dataset, loop->executor, error, when.text);
}

// Waits for the queued steps, all of which are on batches of `split`.
static oar_error *drain(training_loop *loop, oar_fit_split *split) {
  oar_error *error = oar_executor_drain(loop->executor);
  return error ? explain_failed_step(loop, split, error) : NULL;
}

// Consumes the error of reading a batch. If a step that was queued earlier has failed too, that
// step's error is returned in its place.
static oar_error *handle_read_error(training_loop *loop, oar_fit_split *split,
                                    oar_error *read_error) {
  oar_error *step_error = drain(loop, split);
  if (step_error) {
    oar_error_free(read_error);
    return step_error;
  }
  loop->failure.data_has_changed = true;
  return read_error;
}

static oar_error *queue_batch(training_loop *loop, oar_fit_split *split, int64_t index) {
  oar_error *error = oar_fit_split_load_batch(split, index);
  error = oar_agree_on_batch(&split->dataset, loop->executor, error);
  if (error) return handle_read_error(loop, split, error);
  error = oar_meter_queue(&split->meter, loop->executor, split->is_training, &split->dataset);
  return error ? explain_failed_step(loop, split, error) : NULL;
}

// Follows each batch. About ten times a second, it reports progress and looks whether it is time to
// save.
static oar_error *tick_if_due(training_loop *loop, oar_fit_split *split) {
  if (!oar_reporter_count_batch(&loop->reporter)) return NULL;
  OAR_TRY(drain(loop, split));
  OAR_TRY(oar_saver_poll_clock(loop->saver));
  return oar_reporter_tick(&loop->reporter, split);
}

// ---- Evaluation ---------------------------------------------------------------------------------

static bool has_eval_data(const training_loop *loop) { return loop->splits->eval.dataset.rows > 0; }

// Returns false if a request to stop cut the latest evaluation short.
static bool evaluation_is_complete(const training_loop *loop) {
  const oar_fit_split *eval = &loop->splits->eval;
  return eval->meter.samples == eval->dataset.rows;
}

static oar_error *run_eval_batches(training_loop *loop) {
  oar_fit_split *eval = &loop->splits->eval;
  int64_t batch_count = oar_dataset_batch_count(&eval->dataset);
  for (int64_t i = 0; i < batch_count && !loop->reporter.stop_requested; i++) {
    OAR_TRY(queue_batch(loop, eval, i));
    OAR_TRY(tick_if_due(loop, eval));
  }
  return drain(loop, eval);
}

// Inference may draw random numbers. Only a regular evaluation that completes keeps its draws: a
// resumed run repeats one that was cut short, and leaves out a closing one, so those put the
// generators back.
static oar_error *evaluate(training_loop *loop, bool is_regular) {
  oar_meter_reset(&loop->splits->eval.meter);
  if (!has_eval_data(loop)) return NULL;
  oar_error *error =
      oar_generator_snapshot_take(&loop->before_evaluation, &loop->arena, loop->executor);
  OAR_TRY(oar_executor_agree(loop->executor, error, 0, "evaluation"));

  oar_reporter_begin_evaluation(&loop->reporter);
  error = run_eval_batches(loop);
  oar_reporter_end_evaluation(&loop->reporter);
  if (!error && is_regular && evaluation_is_complete(loop)) return NULL;

  oar_error *restore_error =
      oar_generator_snapshot_restore(&loop->before_evaluation, loop->executor);
  if (!error) return restore_error;
  oar_error_free(restore_error);
  return error;
}

// ---- Lines of metrics ---------------------------------------------------------------------------

// Returns whether a line may become the best checkpoint.
static bool competes_for_best(const training_loop *loop, bool is_regular) {
  if (has_eval_data(loop)) return true;
  const oar_training *training = &loop->config->training;
  if (!training->best_by && !training->patience) return false;
  // A closing `train` line has fewer samples than the others, and cannot be compared with them.
  return is_regular || !loop->progress->best_step;
}

// Updates early stopping and the best checkpoint with a line's score.
static oar_error *score_line(training_loop *loop, const oar_report *line, bool is_regular) {
  double score = oar_fit_score(loop->config, line->values[loop->config->watched_metric]);
  if (is_regular) {
    oar_fit_progress_add_line(loop->progress, score);
    oar_meter_reset(&loop->splits->train.meter);
  }
  if (!competes_for_best(loop, is_regular)) return NULL;
  if (!oar_fit_progress_update_best(loop->progress, score)) return NULL;
  oar_error *error = oar_saver_save_best(loop->saver);
  // After an error the progress names a best checkpoint that does not exist, so it must not be
  // saved.
  loop->failure.state_is_suspect = error != NULL;
  return error;
}

// Writes a `train` line and, if there is evaluation data, an `eval` line. Evaluation comes before
// either line, so that bad evaluation data leaves the folder untouched, and so that a run that is
// stopped has written both lines or neither.
static oar_error *write_lines(training_loop *loop, bool is_regular) {
  OAR_TRY(drain(loop, &loop->splits->train));
  OAR_TRY(evaluate(loop, is_regular));
  if (!evaluation_is_complete(loop)) return NULL;
  const oar_report lines[] = {
      oar_reporter_make_report(&loop->reporter, &loop->splits->train),
      oar_reporter_make_report(&loop->reporter, &loop->splits->eval),
  };
  size_t count = has_eval_data(loop) ? 2 : 1;
  for (size_t i = 0; i < count; i++) OAR_TRY(oar_saver_log(loop->saver, &lines[i]));
  OAR_TRY(score_line(loop, &lines[count - 1], is_regular));
  for (size_t i = 0; i < count; i++) OAR_TRY(oar_reporter_send_metrics(&loop->reporter, &lines[i]));
  return NULL;
}

static oar_error *write_lines_if_due(training_loop *loop) {
  const oar_fit_progress *progress = loop->progress;
  if (progress->step <= progress->line_step) return NULL;
  int64_t eval_every = loop->config->training.eval_every;
  int64_t steps_per_line = eval_every ? eval_every : loop->splits->steps_per_epoch;
  bool is_regular = progress->step % steps_per_line == 0;
  bool is_last_step = progress->step == progress->total_steps;
  return is_regular || is_last_step ? write_lines(loop, is_regular) : NULL;
}

// ---- The loop -----------------------------------------------------------------------------------

static bool should_continue(const training_loop *loop) {
  const oar_fit_progress *progress = loop->progress;
  if (progress->step >= progress->total_steps || loop->reporter.stop_requested) return false;
  return !oar_fit_progress_is_out_of_patience(progress, loop->config->training.patience);
}

static oar_error *save_if_due(training_loop *loop) {
  if (!oar_saver_is_due(loop->saver, loop->config->training.checkpoint_every)) return NULL;
  if (!should_continue(loop)) return NULL;  // The end of the run saves anyway.
  OAR_TRY(drain(loop, &loop->splits->train));
  return oar_saver_save(loop->saver);
}

static oar_error *train(training_loop *loop) {
  oar_fit_splits *splits = loop->splits;
  oar_fit_progress *progress = loop->progress;
  oar_reporter_start(&loop->reporter);
  // A resumed run may have been stopped during an evaluation, and then starts with that.
  OAR_TRY(write_lines_if_due(loop));
  oar_reporter_tick_soon(&loop->reporter);
  while (should_continue(loop)) {
    int64_t batch = progress->step % splits->steps_per_epoch;
    if (batch == 0 || progress->step == progress->first_step) {
      OAR_TRY(drain(loop, &splits->train));
      oar_fit_splits_shuffle(splits, loop->config->training.seed, progress->earlier_steps,
                             progress->step);
    }
    OAR_TRY(queue_batch(loop, &splits->train, batch));
    progress->step++;
    OAR_TRY(tick_if_due(loop, &splits->train));
    OAR_TRY(write_lines_if_due(loop));
    OAR_TRY(save_if_due(loop));
  }
  return NULL;
}

// After a device or a process is lost, the state may be ahead of the steps that were counted. The
// default generator's offset tells, because it advances by one with each training step.
static bool state_matches_step_count(const training_loop *loop) {
  oar_generator generator;
  oar_error *error = oar_executor_get_generator(loop->executor, 0, NULL, &generator);
  if (error) {
    oar_error_free(error);
    return false;
  }
  uint64_t steps_done = (uint64_t)loop->splits->train.meter.totals.steps;
  return generator.offset == loop->progress->earlier_steps + steps_done;
}

oar_error *oar_fit_loop(oar_executor *executor, const oar_fit_config *config,
                        oar_fit_splits *splits, oar_fit_progress *progress, oar_saver *saver) {
  oar_reporter reporter = {
      .executor = executor,
      .options = &config->options,
      .splits = splits,
      .progress = progress,
      .always_ticks = saver->is_enabled,
  };
  training_loop loop = {
      .executor = executor,
      .config = config,
      .splits = splits,
      .progress = progress,
      .saver = saver,
      .reporter = reporter,
  };
  oar_error *error = train(&loop);
  oar_arena_free(&loop.arena);
  if (!error) return oar_saver_finish(saver);
  bool has_lost_a_device = oar_error_get_code(error) == OAR_ERROR_DEVICE;
  if (has_lost_a_device && !state_matches_step_count(&loop)) loop.failure.state_is_suspect = true;
  return oar_saver_abort(saver, error, loop.failure);
}
