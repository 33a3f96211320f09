// One pass over evaluation data, outside any training run.
#include "base/options.h"
#include "executor/executor.h"
#include "trainer/batch_errors.h"
#include "trainer/input/datasets.h"
#include "trainer/metrics/meter.h"

typedef struct {
  oar_arena arena;
  oar_executor *executor;
  oar_fit_options options;
  oar_training training;
  oar_dataset train, data;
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
  return oar_open_eval_data(e->executor, &e->options, &e->training, &e->train, &e->data);
}

static oar_error *measure(evaluation *e) {
  oar_dataset *data = &e->data;
  oar_meter *meter = &e->meter;
  oar_emit_data_notes(&e->options, &e->train);
  oar_emit_data_notes(&e->options, data);
  oar_error *error = NULL, *unread = NULL;
  for (int64_t i = 0; i < oar_dataset_batch_count(data) && !error; i++) {
    unread = oar_dataset_agree(data, e->executor, oar_dataset_load_batch(data, NULL, i));
    if (unread) break;
    error = oar_meter_queue(meter, e->executor, false, data->feeds, data->inputs.count,
                            data->batch_row_count);
  }
  if (!error) error = oar_executor_drain(e->executor);
  if (!error) return unread;
  oar_error_free(unread);
  oar_error_free(
      oar_dataset_load_batch(data, NULL, meter->tally.steps % oar_dataset_batch_count(data)));
  return oar_dataset_explain(data, e->executor, error, "evaluating");
}

oar_error *oar_executor_evaluate(oar_executor *executor, const oar_fit_options *options) {
  evaluation e = {.executor = executor, .options = OAR_FIT_OPTIONS_INIT};
  oar_error *error = oar_agree_on_data(executor, set_up(&e, options), &e.data);
  if (!error) error = measure(&e);
  if (!error && e.options.on_metrics) {
    oar_report report = {.split = "eval",
                         .samples = e.meter.samples,
                         .count = e.meter.count,
                         .names = e.meter.names,
                         .values = oar_meter_values(&e.meter)};
    e.options.on_metrics(&report, e.options.user);
  }
  oar_dataset_free(&e.data);
  oar_dataset_free(&e.train);
  oar_arena_free(&e.arena);
  return error;
}
