// Implements oar_executor_evaluate(): one pass over the evaluation data, outside any training run.
#include "base/options.h"
#include "executor/executor.h"
#include "trainer/input/batch_errors.h"
#include "trainer/input/datasets.h"
#include "trainer/metrics/meter.h"

typedef struct {
  oar_arena arena;
  oar_executor *executor;
  oar_fit_options options;
  oar_training training;
  oar_dataset train;  // The training data, opened only if `eval` consists of its held-out rows.
  oar_dataset eval;
  oar_meter meter;
} evaluation;

static oar_error *set_up(evaluation *e, const oar_fit_options *options) {
  OAR_TRY(oar_read_options(&e->options, options, "oar_fit_options"));
  OAR_TRY(oar_resolve_data_settings(e->executor, e->options.training, &e->training));
  if (!e->training.loss) {
    return oar_errorf(OAR_ERROR_PROGRAM,
                      "there is nothing to evaluate: the model's training section names no loss");
  }
  OAR_TRY(oar_meter_create(&e->arena, e->executor, &e->training, &e->meter));
  return oar_open_eval_data(e->executor, &e->options, &e->training, &e->train, &e->eval);
}

// Consumes the error of a failed step, and returns it with the sample that caused it.
static oar_error *explain_failed_step(evaluation *e, oar_error *error) {
  // Read the failed batch again, since later ones may have been queued behind it.
  int64_t failed_batch = e->meter.totals.steps % oar_dataset_batch_count(&e->eval);
  oar_error_free(oar_dataset_load_batch(&e->eval, NULL, failed_batch));
  return oar_explain_batch_error(&e->eval, e->executor, error, "evaluating");
}

static oar_error *run_batches(evaluation *e) {
  oar_dataset *dataset = &e->eval;
  oar_error *read_error = NULL;
  oar_error *step_error = NULL;
  for (int64_t i = 0; i < oar_dataset_batch_count(dataset) && !step_error; i++) {
    read_error = oar_agree_on_batch(dataset, e->executor, oar_dataset_load_batch(dataset, NULL, i));
    if (read_error) break;
    step_error = oar_meter_queue(&e->meter, e->executor, /*training=*/false, dataset);
  }
  if (!step_error) step_error = oar_executor_drain(e->executor);
  if (!step_error) return read_error;
  // The failed step came before the batch that could not be read, so its error is the one to give.
  oar_error_free(read_error);
  return explain_failed_step(e, step_error);
}

static oar_error *evaluate(evaluation *e, const oar_fit_options *options) {
  OAR_TRY(oar_agree_on_data(e->executor, set_up(e, options), &e->eval));
  oar_report_data_notes(&e->options, &e->train);
  oar_report_data_notes(&e->options, &e->eval);
  OAR_TRY(run_batches(e));
  if (!e->options.on_metrics) return NULL;
  oar_report report = {
      .split = "eval",
      .samples = e->meter.samples,
      .count = e->meter.count,
      .names = e->meter.names,
      .values = oar_meter_values(&e->meter),
  };
  e->options.on_metrics(&report, e->options.user);
  return NULL;
}

oar_error *oar_executor_evaluate(oar_executor *executor, const oar_fit_options *options) {
  evaluation e = {.executor = executor, .options = OAR_FIT_OPTIONS_INIT};
  oar_error *error = evaluate(&e, options);
  oar_dataset_free(&e.eval);
  oar_dataset_free(&e.train);
  oar_arena_free(&e.arena);
  return error;
}
