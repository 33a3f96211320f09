// Everything that comes before a run's first step.
#include <limits.h>
#include <math.h>
#include <string.h>
#include <zlib.h>

#include "base/options.h"
#include "base/suggest.h"
#include "framework/ir/program.h"
#include "trainer/fit/dry_run.h"
#include "trainer/fit/loop.h"
#include "trainer/input/datasets.h"
#include "trainer/input/split_record.h"

static oar_error *check_options(const oar_fit *fit) {
  const oar_fit_options *options = &fit->options;
  if (oar_executor_takes_local_rows(fit->executor)) {
    return oar_errorf(OAR_ERROR_ARGUMENT,
                      "fit shuffles the whole data set, so every rank needs all of it: make the "
                      "executor without local_rows, or take the steps yourself");
  }
  if (options->resume && options->overwrite) {
    return oar_errorf(OAR_ERROR_ARGUMENT, "a run can be resumed or overwritten, but not both");
  }
  if (options->resume && !options->out_dir && oar_executor_rank(fit->executor) == 0) {
    return oar_errorf(OAR_ERROR_ARGUMENT, "to resume a run, name its folder");
  }
  return NULL;
}

static oar_error *settle_training(oar_fit *fit, const oar_program *program) {
  oar_training *training = &fit->training;
  *training = (oar_training)OAR_TRAINING_INIT;
  oar_program_get_training(program, training);
  if (fit->options.training) {
    const oar_training own = *training;
    *training = (oar_training)OAR_TRAINING_INIT;
    OAR_TRY(oar_read_options(training, fit->options.training, "oar_training"));
    if (!training->loss) training->loss = own.loss;
    if (training->precision &&
        training->precision != (own.precision ? own.precision : OAR_FLOAT32)) {
      return oar_errorf(OAR_ERROR_ARGUMENT,
                        "set the program's precision before making the executor");
    }
    training->precision = own.precision;
  }
  if (!training->loss) {
    return oar_errorf(OAR_ERROR_PROGRAM,
                      "there is nothing to train: the model's training section names no loss");
  }
  if ((training->batch_size | training->epochs | training->steps | training->eval_every |
       training->checkpoint_every | training->patience) < 0) {
    return oar_errorf(OAR_ERROR_ARGUMENT,
                      "batch_size, epochs, steps, eval_every, checkpoint_every and patience cannot "
                      "be negative");
  }
  if (!training->batch_size) training->batch_size = OAR_DEFAULT_BATCH_SIZE;
  if (!training->epochs && !training->steps) training->epochs = 1;
  training->seed = oar_executor_seed(fit->executor);
  return NULL;
}

static oar_error *check_learns(oar_fit *fit, const oar_program *program) {
  if (oar_program_list(program, OAR_LIST_OPTIMIZERS, NULL, 0)) return NULL;
  size_t count = oar_program_list(program, OAR_LIST_OP_TYPES, NULL, 0);
  const char **types = OAR_NEW(&fit->arena, const char *, count);
  if (!types) return oar_out_of_memory();
  oar_program_list(program, OAR_LIST_OP_TYPES, types, count);
  for (size_t i = 0; i < count; i++) {
    if (strcmp(types[i], "update") == 0) return NULL;
  }
  return oar_errorf(OAR_ERROR_PROGRAM, "there is nothing to train: the model has no optimizer");
}

// Whether more of a metric is better is never guessed from its name.
static oar_error *choose_watched(oar_fit *fit) {
  const char *choice = fit->training.best_by ? fit->training.best_by : "loss";
  bool is_max = strncmp(choice, "max:", strlen("max:")) == 0;
  bool has_direction = is_max || strncmp(choice, "min:", strlen("min:")) == 0;
  fit->sign = is_max ? -1 : 1;
  const oar_meter *meter = &fit->train.meter;
  oar_suggestion wanted = {has_direction ? choice + strlen("max:") : choice};
  for (size_t i = 0; i < meter->count; i++) {
    oar_suggestion_consider(&wanted, meter->names[i]);
    if (strcmp(meter->names[i], wanted.name) != 0) continue;
    fit->watched = i;
    if (has_direction || i == 0) return NULL;
    return oar_errorf(OAR_ERROR_ARGUMENT, "best_by: say which is best: \"max:%s\" or \"min:%s\"",
                      choice, choice);
  }
  return oar_errorf(OAR_ERROR_ARGUMENT, "best_by: \"%s\" is neither \"loss\" nor a metric%s",
                    wanted.name, oar_suggestion_phrase(&wanted).text);
}

static void plan_steps(oar_fit *fit) {
  const oar_training *training = &fit->training;
  fit->epoch_steps = oar_dataset_batch_count(&fit->train.data);
  fit->line_steps = training->eval_every ? training->eval_every : fit->epoch_steps;
  if (!training->epochs ||
      __builtin_mul_overflow(training->epochs, fit->epoch_steps, &fit->steps)) {
    fit->steps = INT64_MAX;
  }
  if (training->steps) fit->steps = oar_min(fit->steps, training->steps);
}

// What the host gave the executor, or an earlier run left in it, is in no model file.
static oar_error *list_pretrained(oar_fit *fit) {
  if (fit->resumed.run) {
    fit->pretrained = json_incref(json_object_get(fit->resumed.run, "pretrained"));
    return NULL;
  }
  fit->pretrained = json_array();
  OAR_EACH (op, oar_executor_program(fit->executor)->graph->ops) {
    const oar_state *state = (*op)->state;
    if (!state ||
        !(fit->course.earlier_steps || oar_executor_state_was_written(fit->executor, state->name)))
      continue;
    if (json_array_append_new(fit->pretrained, json_string(state->name)) != 0)
      return oar_out_of_memory();
  }
  return NULL;
}

static oar_error *prepare_folder(oar_fit *fit) {
  OAR_TRY(list_pretrained(fit));
  oar_training record = fit->training;
  OAR_TRY(oar_record_data_files(&fit->arena, &fit->train.data, &fit->eval.data, &record));
  fit->folder.history.count = fit->train.meter.count;
  fit->folder.history.names = fit->train.meter.names;
  return oar_run_folder_prepare(&fit->folder, fit->executor, &fit->options, &record,
                                fit->pretrained);
}

static oar_error *take_options(oar_fit *fit, const oar_fit_options *options) {
  const oar_program *program = oar_executor_program(fit->executor);
  OAR_TRY(oar_read_options(&fit->options, options, "oar_fit_options"));
  const oar_fit_result *result = fit->options.result;
  if (result) OAR_TRY(oar_check_struct_size(result, sizeof *result, "oar_fit_result"));
  OAR_TRY(check_options(fit));
  OAR_TRY(settle_training(fit, program));
  OAR_TRY(check_learns(fit, program));
  OAR_TRY(oar_meter_create(&fit->arena, fit->executor, &fit->training, &fit->train.meter));
  OAR_TRY(oar_meter_create(&fit->arena, fit->executor, &fit->training, &fit->eval.meter));
  OAR_TRY(oar_executor_check_loss(fit->executor, fit->training.loss));
  OAR_TRY(choose_watched(fit));
  if (fit->options.out_dir && oar_executor_rank(fit->executor) == 0) {
    OAR_TRY(oar_run_folder_open(&fit->arena, &fit->options, &fit->folder));
  }
  oar_generator generator;
  OAR_TRY(oar_executor_get_generator(fit->executor, 0, NULL, &generator));
  fit->course = (oar_fit_progress){
      .earlier_steps = generator.offset, .least_score = INFINITY, .best_score = INFINITY};
  return NULL;
}

// Only the first process knows of the folder, and of any checkpoint in it.
static oar_error *hear_from_the_first(oar_fit *fit) {
  struct {
    uint64_t saves, earlier_steps;
    char resumed[PATH_MAX];
  } first = {0};
  if (oar_executor_rank(fit->executor) == 0) {
    first.saves = fit->folder.path != NULL;
    first.earlier_steps = fit->course.earlier_steps;
  }
  if (fit->folder.continues) {
    snprintf(first.resumed, sizeof first.resumed, "%s", fit->folder.paths[OAR_CHECKPOINT_FILE]);
  }
  OAR_TRY(oar_executor_all_reduce_sum(fit->executor, &first, sizeof first));
  fit->saves = first.saves;
  fit->course.earlier_steps = first.earlier_steps;
  if (*first.resumed) fit->resumed.path = oar_arena_string(&fit->arena, first.resumed);
  return NULL;
}

static oar_error *open_data(oar_fit *fit) {
  if (fit->arena.failed) return oar_out_of_memory();
  if (fit->resumed.path) OAR_TRY(oar_fit_read_checkpoint(fit));
  OAR_TRY(oar_open_fit_data(fit->executor, &fit->options, &fit->training, &fit->train.data,
                            &fit->eval.data));
  plan_steps(fit);
  OAR_TRY(prepare_folder(fit));
  return fit->saves ? oar_fit_identify(fit) : NULL;
}

// Takes the error of this process's set-up.
static oar_error *agree_on_run(oar_fit *fit, oar_error *own) {
  oar_executor *executor = fit->executor;
  if (!oar_executor_spans_processes(executor)) return own;
  uint64_t data = own ? 0 : oar_dataset_digest(&fit->train.data);
  OAR_TRY(oar_executor_agree(executor, own, data, "set of training data"));
  OAR_TRY(oar_executor_agree(executor, NULL, oar_dataset_digest(&fit->eval.data),
                             "set of evaluation data"));
  const oar_training *training = &fit->training;
  const int64_t choices[] = {
      fit->steps,          training->batch_size,  training->eval_every, training->checkpoint_every,
      training->patience,  (int64_t)fit->watched, fit->sign > 0,        !training->best_by,
      fit->options.shuffle};
  return oar_executor_agree(executor, NULL, crc32_z(0, (const Bytef *)choices, sizeof choices),
                            "choice of epochs, steps, batch_size, eval_every, checkpoint_every, "
                            "best_by, patience or shuffle");
}

static oar_error *set_up(oar_fit *fit, const oar_fit_options *options) {
  OAR_TRY(oar_executor_agree(fit->executor, take_options(fit, options), 0, "options"));
  OAR_TRY(hear_from_the_first(fit));
  OAR_TRY(agree_on_run(fit, open_data(fit)));
  OAR_TRY(fit->resumed.path ? oar_fit_resume(fit)
                            : oar_dry_run(fit->executor, &fit->eval.data, &fit->eval.meter));
  oar_error *error = oar_fit_survey_state(fit);
  if (!error) {
    error = oar_split_record_store(fit->executor, &fit->training, &fit->train.data,
                                   json_object_get(fit->identity, "train"));
  }
  return oar_executor_agree(fit->executor, error, 0, "state");
}

oar_error *oar_fit_set_up(oar_fit *fit, const oar_fit_options *options) {
  oar_error *error = set_up(fit, options);
  json_decref(fit->resumed.run);
  oar_safetensors_free(&fit->resumed.file);
  if (!error) oar_emit_data_notes(&fit->options, &fit->train.data);
  if (!error) oar_emit_data_notes(&fit->options, &fit->eval.data);
  return error;
}
