// Creates and frees an executor, and answers simple questions about one.
#include "executor/executor.h"

#include <stdlib.h>
#include <string.h>

#include "base/options.h"
#include "executor/parts.h"
#include "passes/program/complete_graph.h"
#include "passes/program/loss_check.h"
#include "passes/program/rewrite_program.h"

// ---- Creating and freeing -----------------------------------------------------------------------

static bool is_debugging(void) {
  const char *value = getenv("OARLOCK_DEBUG");
  return value && strcmp(value, "1") == 0;
}

static oar_error *read_options(oar_executor *executor, const oar_executor_options *given) {
  oar_executor_options *options = &executor->options;
  OAR_TRY(oar_read_options(options, given, "oar_executor_options"));
  if (options->threads < 0) {
    return oar_errorf(OAR_ERROR_ARGUMENT, "the number of threads, %d, is negative",
                      options->threads);
  }
  OAR_TRY(oar_check_micro_batches(options->micro_batches));
  if (!(options->timeout > 0)) {  // This form also refuses NaN.
    return oar_errorf(OAR_ERROR_ARGUMENT, "the timeout, %s, is not a positive number of seconds",
                      oar_number(options->timeout).text);
  }
  options->devices = oar_arena_string(&executor->persistent, options->devices);
  return executor->persistent.failed ? oar_out_of_memory() : NULL;
}

// Copies the program, and adds its backward graph and optimizers.
static oar_error *copy_program(oar_executor *executor, const oar_program *program) {
  OAR_TRY(oar_program_snapshot(program, &executor->program));
  executor->program->graph->name_log_position = program->name_log_tail;
  OAR_TRY(oar_complete_graph(executor->program, executor->options.optimize, &executor->persistent,
                             &executor->complete));
  const char *loss = executor->program->training.loss;
  return loss ? oar_executor_check_loss(executor, loss) : NULL;
}

// The part of the set-up that involves no other process.
static oar_error *set_up_locally(oar_executor *executor, const oar_program *program, bool verify) {
  oar_arena *arena = &executor->persistent;
  OAR_TRY(copy_program(executor, program));
  OAR_TRY(oar_state_store_create(&executor->store, arena, &executor->replicas, executor->program,
                                 executor->complete, executor->options.seed));
  executor->plans = (oar_plan_cache){.complete = executor->complete,
                                     .options = &executor->options,
                                     .replicas = &executor->replicas,
                                     .store = &executor->store,
                                     .verify = verify};
  OAR_TRY(oar_plan_cache_read_bound(&executor->plans.max_bytes));
  if (oar_executor_takes_local_rows(executor)) {
    size_t input_count = oar_program_list(executor->program, OAR_LIST_INPUTS, NULL, 0);
    oar_global_feeds_create(&executor->global_feeds, arena, input_count);
  }
  return arena->failed ? oar_out_of_memory() : NULL;
}

static oar_error *set_up(oar_executor *executor, const oar_program *program,
                         const oar_executor_options *options) {
  bool debugging = is_debugging();
  OAR_TRY(read_options(executor, options));
  OAR_TRY(oar_replicas_open(&executor->replicas, &executor->options, debugging));
  oar_error *own = set_up_locally(executor, program, debugging);
  return oar_agree_on_set_up(executor, own);
}

oar_error *oar_executor_create(const oar_program *program, const oar_executor_options *options,
                               oar_executor **result) {
  oar_executor *executor = malloc(sizeof *executor);
  if (!executor) return oar_out_of_memory();
  *executor = (oar_executor){.options = OAR_EXECUTOR_OPTIONS_INIT, .failed_row = -1};
  oar_error *error = set_up(executor, program, options);
  if (error) oar_executor_free(executor);
  *result = error ? NULL : executor;
  return error;
}

void oar_executor_free(oar_executor *executor) {
  if (!executor) return;
  // Executables and state live on the devices, so they go before the replicas do.
  oar_plan_cache_free(&executor->plans);
  oar_state_store_free(&executor->store);
  oar_replicas_close(&executor->replicas);
  oar_metrics_cache_free(&executor->metrics);
  oar_graph_free(executor->complete);
  oar_arena_free(&executor->persistent);
  oar_program_free(executor->program);
  free(executor->state_copy);
  free(executor->preprocessing);
  free(executor);
}

// ---- The program --------------------------------------------------------------------------------

const oar_program *oar_executor_program(const oar_executor *executor) { return executor->program; }

uint64_t oar_executor_seed(const oar_executor *executor) { return executor->options.seed; }

oar_error *oar_executor_metrics(oar_executor *executor, const char *const *names, size_t count,
                                const oar_metrics **metrics) {
  return oar_metrics_cache_get(&executor->metrics, executor->complete, names, count, metrics);
}

oar_error *oar_executor_check_loss(oar_executor *executor, const char *loss) {
  return oar_add_loss_check(executor->complete, loss);
}

// ---- Records that travel in checkpoints ---------------------------------------------------------

const char *oar_executor_preprocessing(const oar_executor *executor) {
  return executor->preprocessing;
}

oar_error *oar_executor_set_preprocessing(oar_executor *executor, const char *text) {
  char *copy = text ? strdup(text) : NULL;
  if (text && !copy) return oar_out_of_memory();
  free(executor->preprocessing);
  executor->preprocessing = copy;
  return NULL;
}

const char *oar_executor_split_record(const oar_executor *executor) {
  return executor->split_record;
}

oar_error *oar_executor_set_split_record(oar_executor *executor, const char *text) {
  // The arena never frees a copy, so an unchanged record is not copied again.
  if (text && executor->split_record && strcmp(text, executor->split_record) == 0) return NULL;
  executor->split_record = oar_arena_string(&executor->persistent, text);
  return text && !executor->split_record ? oar_out_of_memory() : NULL;
}

// ---- Replicas -----------------------------------------------------------------------------------

int oar_executor_replica_count(const oar_executor *executor) { return executor->replicas.count; }

int oar_executor_rank(const oar_executor *executor) {
  return oar_replicas_rank(&executor->replicas);
}

int oar_executor_world_size(const oar_executor *executor) {
  return oar_replicas_world_size(&executor->replicas);
}

bool oar_executor_has_lost_a_replica(const oar_executor *executor) {
  return oar_replicas_lost_one(&executor->replicas);
}

bool oar_executor_spans_processes(const oar_executor *executor) {
  return executor->replicas.processes != NULL;
}

bool oar_executor_takes_local_rows(const oar_executor *executor) {
  return oar_executor_spans_processes(executor) && executor->options.local_rows;
}
