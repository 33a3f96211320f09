// The training loop: epochs of shuffled batches, with evaluation, lines of metrics and checkpoints.
#include "trainer/fit/loop.h"

#include <inttypes.h>
#include <math.h>

#include "framework/ir/generator.h"
#include "trainer/batch_errors.h"

static const double progress_interval = 0.1;  // Seconds.

// ---- Steps, which a GPU may take long after they are queued -------------------------------------

// Takes the error of a failed step, and adds when it came and which sample caused it.
static oar_error *explain(oar_fit *fit, oar_split *split, oar_error *error) {
  oar_dataset *data = &split->data;
  oar_error_code code = oar_error_get_code(error);
  bool is_training = split == &fit->train;
  // A bad index is the data's fault. Anything else may be that of the weights.
  fit->is_suspect =
      is_training && code == OAR_ERROR_STEP && oar_executor_failed_row(fit->executor) < 0;
  int64_t batch = split->meter.tally.steps % oar_dataset_batch_count(data);
  oar_error_free(oar_dataset_load_batch(data, split->order, batch));
  oar_phrase when = oar_phrasef("%s step %" PRId64, is_training ? "at" : "evaluating after",
                                fit->train.meter.tally.steps + is_training);
  return oar_dataset_explain(data, fit->executor, error, when.text);
}

// Waits for the split's steps. It comes before any report or save, and before the split or its
// order changes.
static oar_error *catch_up(oar_fit *fit, oar_split *split) {
  oar_error *error = oar_executor_drain(fit->executor);
  return error ? explain(fit, split, error) : NULL;
}

static oar_error *queue_batch(oar_fit *fit, oar_split *split, int64_t index) {
  oar_dataset *data = &split->data;
  oar_error *unread =
      oar_dataset_agree(data, fit->executor, oar_dataset_load_batch(data, split->order, index));
  if (unread) {
    oar_error *earlier = catch_up(fit, split);
    fit->data_has_changed = !earlier;
    if (earlier) oar_error_free(unread);
    return earlier ? earlier : unread;
  }
  oar_error *error = oar_meter_queue(&split->meter, fit->executor, split == &fit->train,
                                     data->feeds, data->inputs.count, data->batch_row_count);
  return error ? explain(fit, split, error) : NULL;
}

// ---- Progress -----------------------------------------------------------------------------------

static oar_report report_of(const oar_fit *fit, oar_split *split) {
  oar_report report = {
      .split = split->name,
      .step = fit->step,
      .steps = fit->steps,
      .epoch = (fit->step - 1) / fit->epoch_steps + 1,
      .epochs = (fit->steps - 1) / fit->epoch_steps + 1,
      .samples = split->meter.samples,
      .seconds = oar_seconds() - fit->start_time,
      .count = split->meter.count,
      .names = split->meter.names,
      .values = oar_meter_values(&split->meter),
      .first_step = fit->first_step,
      .seconds_left = NAN,
      .samples_per_second = NAN,
  };
  // The pace leaves out the first step, which also compiles the model.
  int64_t from = fit->first_step + 1;
  if (fit->step <= from) return report;
  double time = oar_seconds(), seconds = time - fit->first_step_time;
  double paused = fit->eval_seconds + (fit->eval_time ? time - fit->eval_time : 0);
  report.seconds_left = seconds * (double)(fit->steps - fit->step) / (double)(fit->step - from);
  report.samples_per_second =
      (double)(oar_fit_samples(fit, fit->step) - oar_fit_samples(fit, from)) / (seconds - paused);
  return report;
}

// If the callback of any process asks to stop, all do.
static oar_error *call_back(oar_fit *fit, oar_report_callback *callback, const oar_report *report) {
  int64_t goes_on = !callback || callback(report, fit->options.user);
  OAR_TRY(oar_executor_all_reduce_min(fit->executor, &goes_on));
  fit->stopped |= !goes_on;
  return NULL;
}

// Processes must report after the same batch, so they count batches where one reads the clock.
static bool progress_is_due(oar_fit *fit) {
  fit->batches_since_progress++;
  if (oar_executor_spans_processes(fit->executor)) {
    return fit->batches_since_progress >= fit->batches_between_progress;
  }
  return (fit->options.on_progress || fit->saves || !fit->first_step_time) &&
         oar_seconds() >= fit->progress_time + progress_interval;
}

static oar_error *show_progress(oar_fit *fit, oar_split *split) {
  if (!progress_is_due(fit)) return NULL;
  OAR_TRY(catch_up(fit, split));
  double time = oar_seconds(), stretch = fmin(2, progress_interval / (time - fit->progress_time));
  if (!fit->first_step_time && split == &fit->train) fit->first_step_time = time;
  fit->batches_between_progress = (int64_t)(stretch * (double)fit->batches_since_progress);
  fit->batches_since_progress = 0;
  OAR_TRY(oar_executor_all_reduce_min(fit->executor, &fit->batches_between_progress));
  int64_t can_wait = !fit->folder.path || time < fit->next_save_time;
  if (fit->saves) OAR_TRY(oar_executor_all_reduce_min(fit->executor, &can_wait));
  fit->save_is_due |= !can_wait;
  oar_report report = report_of(fit, split);
  OAR_TRY(call_back(fit, fit->options.on_progress, &report));
  fit->progress_time = oar_seconds();
  return NULL;
}

// ---- Evaluation ---------------------------------------------------------------------------------

// Reads, or puts back, the generators of all replicas.
static oar_error *copy_generators(oar_fit *fit, bool back) {
  size_t count = 0;
  oar_feed state;
  for (size_t i = 0; oar_executor_state_at(fit->executor, i, &state); i++) {
    const char *name = oar_generator_name(state.name);
    for (int r = 0; name && r < oar_executor_replica_count(fit->executor); r++, count++) {
      if (count == fit->generators.count &&
          !OAR_PUSH(&fit->arena, fit->generators, (oar_generator){0})) {
        return oar_out_of_memory();
      }
      oar_generator *copy = &fit->generators.items[count];
      OAR_TRY(back ? oar_executor_set_generator(fit->executor, r, name, copy)
                   : oar_executor_get_generator(fit->executor, r, name, copy));
    }
  }
  return NULL;
}

static bool is_evaluated(const oar_fit *fit) {
  return fit->eval.meter.samples == fit->eval.data.rows;
}

static oar_error *take_eval_batches(oar_fit *fit) {
  oar_split *eval = &fit->eval;
  for (int64_t i = 0; i < oar_dataset_batch_count(&eval->data) && !fit->stopped; i++) {
    OAR_TRY(queue_batch(fit, eval, i));
    OAR_TRY(show_progress(fit, eval));
  }
  return catch_up(fit, eval);
}

// Inference may draw random numbers. An evaluation that a resumed run will repeat or leave out
// gives them back.
static oar_error *evaluate(oar_fit *fit, bool is_regular) {
  oar_meter_reset(&fit->eval.meter);
  if (!fit->eval.data.rows) return NULL;
  OAR_TRY(oar_executor_agree(fit->executor, copy_generators(fit, false), 0, "evaluation"));
  fit->eval_time = oar_seconds();
  oar_error *error = take_eval_batches(fit);
  if (fit->first_step_time) fit->eval_seconds += oar_seconds() - fit->eval_time;
  fit->eval_time = 0;
  if (!error && is_regular && is_evaluated(fit)) return NULL;
  oar_error *failure = copy_generators(fit, true);
  if (error) oar_error_free(failure);
  return error ? error : failure;
}

// ---- Lines of metrics ---------------------------------------------------------------------------

static oar_error *judge(oar_fit *fit, const oar_report *report, bool is_regular) {
  oar_fit_progress *course = &fit->course;
  double score = fit->sign * report->values[fit->watched];
  if (is_regular) {
    course->line_step = fit->step;
    course->stale_lines = score < course->least_score ? 0 : course->stale_lines + 1;
    course->least_score = fmin(course->least_score, score);
    oar_meter_reset(&fit->train.meter);
  }
  bool keeps_best = fit->eval.data.rows || fit->training.best_by || fit->training.patience;
  // A closing `train` line has fewer samples than the others, and cannot be compared with them.
  bool is_comparable = is_regular || fit->eval.data.rows || !course->best_step;
  if (!keeps_best || !is_comparable || !(score < course->best_score)) return NULL;
  course->best_step = fit->step;
  course->best_score = score;
  oar_error *error = oar_fit_save_best(fit);
  fit->is_suspect = error != NULL;
  return error;
}

// Evaluation comes before either line, so that bad data in it still leaves the folder untouched,
// and so that a run that is stopped has written both or neither.
static oar_error *write_lines(oar_fit *fit) {
  bool is_regular = fit->step % fit->line_steps == 0;
  OAR_TRY(catch_up(fit, &fit->train));
  OAR_TRY(evaluate(fit, is_regular));
  if (!is_evaluated(fit)) return NULL;
  const oar_report reports[] = {report_of(fit, &fit->train), report_of(fit, &fit->eval)};
  size_t count = fit->eval.data.rows ? 2 : 1;
  for (size_t i = 0; i < count; i++) OAR_TRY(oar_fit_log(fit, &reports[i]));
  OAR_TRY(judge(fit, &reports[count - 1], is_regular));
  for (size_t i = 0; i < count; i++) OAR_TRY(call_back(fit, fit->options.on_metrics, &reports[i]));
  fit->save_is_due |= fit->saved_step < 0;
  return NULL;
}

static oar_error *write_lines_if_due(oar_fit *fit) {
  bool is_due = fit->step % fit->line_steps == 0 || fit->step == fit->steps;
  return is_due && fit->step > fit->course.line_step ? write_lines(fit) : NULL;
}

// ---- Running ------------------------------------------------------------------------------------

static bool has_run_out_of_patience(const oar_fit *fit) {
  return fit->training.patience && fit->course.stale_lines >= fit->training.patience;
}

static bool goes_on(const oar_fit *fit) {
  return fit->step < fit->steps && !fit->stopped && !has_run_out_of_patience(fit);
}

static oar_error *save_if_due(oar_fit *fit) {
  int64_t every = fit->training.checkpoint_every;
  bool is_due = every ? fit->step % every == 0 : fit->save_is_due;
  if (!fit->saves || !is_due || !goes_on(fit)) return NULL;
  fit->save_is_due = false;
  OAR_TRY(catch_up(fit, &fit->train));
  return oar_fit_save(fit);
}

// A second run on one executor goes on with the epochs that would have followed the first's. If
// that stopped within an epoch, how far it got selects other orders, so that none is replayed.
static oar_shuffle epoch_order(const oar_fit *fit) {
  uint64_t earlier = fit->course.earlier_steps, epoch_steps = (uint64_t)fit->epoch_steps;
  return oar_shuffle_create(fit->train.data.rows, fit->training.seed,
                            earlier / epoch_steps + (uint64_t)fit->step / epoch_steps,
                            earlier % epoch_steps);
}

static oar_error *train(oar_fit *fit) {
  fit->train.order = fit->options.shuffle ? &fit->order : NULL;
  fit->start_time = oar_seconds();
  OAR_TRY(write_lines_if_due(fit));
  fit->progress_time = 0;  // The first step always shows progress.
  fit->batches_between_progress = 0;
  while (goes_on(fit)) {
    int64_t index = fit->step % fit->epoch_steps;
    if (index == 0 || fit->step == fit->first_step) {
      OAR_TRY(catch_up(fit, &fit->train));
      fit->order = epoch_order(fit);
    }
    OAR_TRY(queue_batch(fit, &fit->train, index));
    fit->step++;
    OAR_TRY(show_progress(fit, &fit->train));
    OAR_TRY(write_lines_if_due(fit));
    OAR_TRY(save_if_due(fit));
  }
  return NULL;
}

// After a device or a process is lost, the state may be ahead of the steps that were counted.
static bool state_is_counted(oar_fit *fit) {
  oar_generator generator;
  oar_error *error = oar_executor_get_generator(fit->executor, 0, NULL, &generator);
  uint64_t steps = fit->course.earlier_steps + (uint64_t)fit->train.meter.tally.steps;
  bool is_counted = !error && generator.offset == steps;
  oar_error_free(error);
  return is_counted;
}

static void tell_result(const oar_fit *fit, oar_fit_result *result) {
  *result = (oar_fit_result){
      .size = sizeof *result,
      .first_step = fit->first_step,
      .step = fit->step,
      .steps = fit->steps,
      .best_step = fit->course.best_step,
      .best_value = fit->course.best_step ? fit->sign * fit->course.best_score : NAN,
      .ran_out_of_patience = fit->step < fit->steps && has_run_out_of_patience(fit),
  };
}

oar_error *oar_executor_fit(oar_executor *executor, const oar_fit_options *options) {
  oar_fit fit = {
      .executor = executor,
      .options = OAR_FIT_OPTIONS_INIT,
      .train.name = "train",
      .eval.name = "eval",
      .saved_step = -1,
  };
  oar_error *error = oar_fit_set_up(&fit, options);
  if (!error) {
    error = train(&fit);
    bool is_lost = error && oar_error_get_code(error) == OAR_ERROR_DEVICE;
    fit.is_suspect |= is_lost && !state_is_counted(&fit);
    error = oar_fit_finish(&fit, error);
  }
  if (!error && fit.options.result) tell_result(&fit, fit.options.result);
  oar_run_folder_close(&fit.folder);
  oar_text_free(&fit.unwritten_best);
  json_decref(fit.identity);
  json_decref(fit.pretrained);
  oar_dataset_free(&fit.train.data);
  oar_dataset_free(&fit.eval.data);
  oar_arena_free(&fit.arena);
  return error;
}
