// Making and ending an executor.
#include <stdlib.h>

#include "base/options.h"
#include "executor/internal.h"

static oar_error *read_options(oar_executor *executor, const oar_executor_options *given) {
  oar_executor_options *options = &executor->options;
  OAR_TRY(oar_read_options(options, given, "oar_executor_options"));
  if (options->threads < 0) {
    return oar_errorf(OAR_ERROR_ARGUMENT, "the number of threads, %d, is negative",
                      options->threads);
  }
  OAR_TRY(oar_check_micro_batches(options->micro_batches));
  if (!(options->timeout > 0)) {
    return oar_errorf(OAR_ERROR_ARGUMENT, "the timeout, %s, is not a positive number of seconds",
                      oar_number(options->timeout).text);
  }
  options->devices = oar_arena_string(&executor->persistent, options->devices);
  const char *debug = getenv("OARLOCK_DEBUG");
  executor->debugging = debug && strcmp(debug, "1") == 0;
  return executor->persistent.failed ? oar_out_of_memory() : NULL;
}

static oar_error *take_program(oar_executor *executor, const oar_program *program) {
  OAR_TRY(oar_program_snapshot(program, &executor->program));
  executor->program->graph->name_log_position = program->name_log_tail;
  OAR_TRY(oar_complete_graph(executor->program, &executor->persistent, &executor->complete));
  const char *loss = executor->program->training.loss;
  if (loss) OAR_TRY(oar_executor_check_loss(executor, loss));
  return oar_states_create(executor);
}

oar_error *oar_executor_create(const oar_program *program, const oar_executor_options *options,
                               oar_executor **result) {
  oar_executor *executor = malloc(sizeof *executor);
  if (!executor) return oar_out_of_memory();
  *executor = (oar_executor){.options = OAR_EXECUTOR_OPTIONS_INIT, .failed_row = -1};
  oar_error *error = read_options(executor, options);
  if (!error) error = oar_replicas_open(executor);
  if (!error) error = oar_agree_on_set_up(executor, take_program(executor, program));
  if (error) oar_executor_free(executor);
  *result = error ? NULL : executor;
  return error;
}

void oar_executor_free(oar_executor *executor) {
  if (!executor) return;
  oar_plans_free(executor);
  oar_known_metrics_free(executor);
  oar_states_free(executor);
  oar_replicas_close(executor);
  oar_graph_free(executor->complete);
  oar_arena_free(&executor->persistent);
  oar_program_free(executor->program);
  free(executor->learnt);
  free(executor);
}

const oar_program *oar_executor_program(const oar_executor *executor) { return executor->program; }

uint64_t oar_executor_seed(const oar_executor *executor) { return executor->options.seed; }

const char *oar_executor_preprocessing(const oar_executor *executor) { return executor->learnt; }

oar_error *oar_executor_set_preprocessing(oar_executor *executor, const char *text) {
  char *copy = text ? strdup(text) : NULL;
  if (text && !copy) return oar_out_of_memory();
  free(executor->learnt);
  executor->learnt = copy;
  return NULL;
}

int64_t oar_executor_failed_row(const oar_executor *executor) { return executor->failed_row; }

bool oar_executor_spans_processes(const oar_executor *executor) { return executor->processes; }

bool oar_executor_takes_local_rows(const oar_executor *executor) {
  return executor->processes && executor->options.local_rows;
}
