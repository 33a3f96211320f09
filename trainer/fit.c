// The training loop: epochs of shuffled batches, with evaluation, lines of metrics and a
// checkpoint. Several processes all run it in step, and the first alone has a folder.
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <zlib.h>

#include "executor/executor.h"
#include "trainer/fit_data.h"
#include "trainer/meter.h"
#include "trainer/run_folder.h"

enum { DEFAULT_BATCH_SIZE = 32 };
static const double progress_interval = 0.1;  // Seconds.

typedef struct {
  const char *name;
  oar_dataset data;
  const oar_order *order;  // NULL for the data's own.
  oar_meter meter;
} split;

typedef struct {
  oar_arena arena;
  oar_executor *executor;
  oar_fit_options options;
  oar_training training;
  split train, eval;
  oar_run_folder folder;
  oar_order order;  // Of this epoch.
  int64_t epoch_steps;
  uint64_t earlier_steps;  // What the executor took before this run.
  int64_t step, steps;     // Queued, and planned.
  double start_time, progress_time;
  int64_t batches_since_progress, batches_between_progress;
  bool saves, has_claimed;  // Whether the first process has a folder, and has written to it.
  bool stopped;
} run;

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

// ---- Setting up ---------------------------------------------------------------------------------

static oar_error *settle_training(run *r, const oar_program *program) {
  oar_training *training = &r->training;
  *training = (oar_training)OAR_TRAINING_INIT;
  oar_program_get_training(program, training);
  if (r->options.training) {
    const char *own_loss = training->loss;
    *training = (oar_training)OAR_TRAINING_INIT;
    OAR_TRY(oar_read_options(training, r->options.training, "oar_training"));
    if (!training->loss) training->loss = own_loss;
  }
  if (!training->loss) {
    return oar_errorf(OAR_ERROR_PROGRAM,
                      "there is nothing to train: the model's training section names no loss");
  }
  if (training->batch_size < 0 || training->epochs < 0 || training->steps < 0 ||
      training->eval_every < 0) {
    return oar_errorf(OAR_ERROR_ARGUMENT,
                      "batch_size, epochs, steps and eval_every cannot be negative");
  }
  if (!training->batch_size) training->batch_size = DEFAULT_BATCH_SIZE;
  if (!training->epochs && !training->steps) training->epochs = 1;
  training->seed = oar_executor_seed(r->executor);
  return NULL;
}

static oar_error *check_learns(run *r, const oar_program *program) {
  if (oar_program_list(program, OAR_LIST_OPTIMIZERS, NULL, 0)) return NULL;
  size_t count = oar_program_list(program, OAR_LIST_OP_TYPES, NULL, 0);
  const char **types = OAR_NEW(&r->arena, const char *, count);
  if (!types) return oar_out_of_memory();
  oar_program_list(program, OAR_LIST_OP_TYPES, types, count);
  for (size_t i = 0; i < count; i++) {
    if (strcmp(types[i], "update") == 0) return NULL;
  }
  return oar_errorf(OAR_ERROR_PROGRAM, "there is nothing to train: the model has no optimizer");
}

static oar_error *prepare_folder(run *r) {
  oar_training record = r->training;
  OAR_TRY(oar_fit_record_data(&r->arena, &r->train.data, &r->eval.data, &record));
  return oar_run_folder_prepare(&r->folder, r->executor, &record);
}

static oar_error *plan_steps(run *r) {
  r->epoch_steps = oar_dataset_batch_count(&r->train.data);
  if (!r->training.epochs ||
      __builtin_mul_overflow(r->training.epochs, r->epoch_steps, &r->steps)) {
    r->steps = INT64_MAX;
  }
  if (r->training.steps) r->steps = oar_smaller(r->steps, r->training.steps);
  oar_generator generator;
  OAR_TRY(oar_executor_get_generator(r->executor, 0, NULL, &generator));
  r->earlier_steps = generator.offset;
  return NULL;
}

static oar_error *set_up(run *r, const oar_fit_options *options) {
  const oar_program *program = oar_executor_program(r->executor);
  OAR_TRY(oar_read_options(&r->options, options, "oar_fit_options"));
  if (oar_executor_takes_local_rows(r->executor)) {
    return oar_errorf(OAR_ERROR_ARGUMENT,
                      "fit shuffles the whole data set, so every rank needs all of it: make the "
                      "executor without local_rows, or take the steps yourself");
  }
  OAR_TRY(settle_training(r, program));
  OAR_TRY(check_learns(r, program));
  OAR_TRY(oar_meter_create(&r->arena, program, &r->training, &r->train.meter));
  OAR_TRY(oar_meter_create(&r->arena, program, &r->training, &r->eval.meter));
  if (r->options.out_dir && oar_executor_rank(r->executor) == 0) {
    OAR_TRY(oar_run_folder_choose(&r->arena, r->options.out_dir, r->options.overwrite, &r->folder));
  }
  OAR_TRY(oar_fit_open_data(r->executor, &r->options, &r->training, &r->train.data, &r->eval.data));
  OAR_TRY(plan_steps(r));
  return prepare_folder(r);
}

// Takes the error of this process's set-up.
static oar_error *agree_on_run(run *r, oar_error *own) {
  oar_executor *executor = r->executor;
  r->saves = r->folder.path;
  if (!oar_executor_spans_processes(executor)) return own;
  uint64_t data = own ? 0 : oar_dataset_digest(&r->train.data);
  OAR_TRY(oar_executor_agree(executor, own, data, "set of training data"));
  OAR_TRY(oar_executor_agree(executor, NULL, oar_dataset_digest(&r->eval.data),
                             "set of evaluation data"));
  const int64_t course[] = {r->steps, r->training.batch_size, r->training.eval_every,
                            r->options.shuffle};
  OAR_TRY(oar_executor_agree(executor, NULL, crc32_z(0, (const Bytef *)course, sizeof course),
                             "choice of epochs, steps, batch_size, eval_every or shuffle"));
  uint64_t firsts[] = {r->saves, oar_executor_rank(executor) == 0 ? r->earlier_steps : 0};
  OAR_TRY(oar_executor_sum(executor, firsts, sizeof firsts));
  r->saves = firsts[0];
  r->earlier_steps = firsts[1];
  return NULL;
}

// ---- Steps, which a GPU may take long after they are queued -------------------------------------

// Takes the error of a failed step, and adds when it came and which sample caused it.
static oar_error *explain(run *r, split *s, oar_error *error) {
  oar_error_code code = oar_error_get_code(error);
  if (code == OAR_ERROR_ARGUMENT) return oar_error_within(error, "the %s data", s->data.split);
  if (code != OAR_ERROR_STEP) return error;
  bool is_training = s == &r->train;
  oar_dataset_fill(&s->data, s->order, s->meter.tally.steps % oar_dataset_batch_count(&s->data));
  oar_error *fuller =
      oar_errorf(OAR_ERROR_STEP, "%s (%s step %" PRId64 "%s)", oar_error_message(error),
                 is_training ? "at" : "evaluating after", r->train.meter.tally.steps + is_training,
                 oar_dataset_blame(&s->data, oar_executor_failed_row(r->executor)));
  oar_error_free(error);
  return fuller;
}

static oar_error *queue_batch(run *r, split *s, int64_t index) {
  oar_dataset_fill(&s->data, s->order, index);
  oar_meter_expect(&s->meter, s->data.batch_row_count);
  oar_error *error =
      oar_executor_queue(r->executor, s == &r->train, s->data.feeds, s->data.columns.count,
                         s->meter.fetches, s->meter.count, &s->meter.tally);
  return error ? explain(r, s, error) : NULL;
}

// Waits for the split's steps. It comes before any report, and before the split or its order
// changes.
static oar_error *catch_up(run *r, split *s) {
  oar_error *error = oar_executor_drain(r->executor);
  return error ? explain(r, s, error) : NULL;
}

// ---- Reporting ----------------------------------------------------------------------------------

static oar_report report_of(const run *r, split *s) {
  return (oar_report){
      .split = s->name,
      .step = r->step,
      .steps = r->steps,
      .epoch = (r->step - 1) / r->epoch_steps + 1,
      .epochs = (r->steps - 1) / r->epoch_steps + 1,
      .samples = s->meter.samples,
      .seconds = now() - r->start_time,
      .count = s->meter.count,
      .names = s->meter.names,
      .values = oar_meter_means(&s->meter),
  };
}

// If the callback of any process asks to stop, all do.
static oar_error *call_back(run *r, oar_report_callback *callback, const oar_report *report) {
  int64_t goes_on = !callback || callback(report, r->options.user);
  OAR_TRY(oar_executor_least(r->executor, &goes_on));
  r->stopped |= !goes_on;
  return NULL;
}

// Processes must report after the same batch, so they count batches where one reads the clock.
static bool progress_is_due(run *r) {
  r->batches_since_progress++;
  if (oar_executor_spans_processes(r->executor)) {
    return r->batches_since_progress >= r->batches_between_progress;
  }
  return r->options.on_progress && now() >= r->progress_time + progress_interval;
}

static oar_error *show_progress(run *r, split *s) {
  if (!progress_is_due(r)) return NULL;
  OAR_TRY(catch_up(r, s));
  double stretch = fmin(2, progress_interval / (now() - r->progress_time));
  r->batches_between_progress = (int64_t)(stretch * (double)r->batches_since_progress);
  r->batches_since_progress = 0;
  OAR_TRY(oar_executor_least(r->executor, &r->batches_between_progress));
  oar_report report = report_of(r, s);
  OAR_TRY(call_back(r, r->options.on_progress, &report));
  r->progress_time = now();
  return NULL;
}

static oar_error *claim_folder(run *r) {
  if (r->has_claimed) return NULL;
  OAR_TRY(oar_executor_agree(r->executor, oar_run_folder_claim(&r->folder), 0, "folder"));
  r->has_claimed = true;
  return NULL;
}

static oar_error *write_line(run *r, split *s) {
  oar_report report = report_of(r, s);
  OAR_TRY(claim_folder(r));
  OAR_TRY(oar_executor_agree(r->executor, oar_run_folder_log(&r->folder, &report), 0, "line"));
  OAR_TRY(call_back(r, r->options.on_metrics, &report));
  oar_meter_reset(&s->meter);
  return NULL;
}

// ---- Running ------------------------------------------------------------------------------------

// Evaluation comes before either line, so that bad data in it still leaves the folder untouched.
static oar_error *evaluate_and_report(run *r) {
  split *eval = &r->eval;
  OAR_TRY(catch_up(r, &r->train));
  for (int64_t i = 0; i < oar_dataset_batch_count(&eval->data) && !r->stopped; i++) {
    OAR_TRY(queue_batch(r, eval, i));
    OAR_TRY(show_progress(r, eval));
  }
  OAR_TRY(catch_up(r, eval));
  OAR_TRY(write_line(r, &r->train));
  bool is_whole = eval->data.rows && eval->meter.samples == eval->data.rows;
  return is_whole ? write_line(r, eval) : NULL;
}

// A second run on one executor goes on with the epochs that would have followed the first's. If
// that stopped within an epoch, how far it got selects other orders, so that none is replayed.
static oar_order epoch_order(const run *r) {
  uint64_t steps = r->earlier_steps + (uint64_t)r->step;
  return oar_order_create(r->train.data.rows, r->training.seed, steps / (uint64_t)r->epoch_steps,
                          steps % (uint64_t)r->epoch_steps);
}

static oar_error *train(run *r) {
  int64_t line_steps = r->training.eval_every ? r->training.eval_every : r->epoch_steps;
  r->train.order = r->options.shuffle ? &r->order : NULL;
  r->start_time = now();
  while (r->step < r->steps && !r->stopped) {
    int64_t index = r->step % r->epoch_steps;
    if (index == 0) {
      OAR_TRY(catch_up(r, &r->train));
      r->order = epoch_order(r);
    }
    OAR_TRY(queue_batch(r, &r->train, index));
    r->step++;
    OAR_TRY(show_progress(r, &r->train));
    if (r->step % line_steps == 0 || r->step == r->steps) OAR_TRY(evaluate_and_report(r));
  }
  return NULL;
}

static oar_error *save(run *r) {
  if (!r->saves) return NULL;
  OAR_TRY(claim_folder(r));
  return oar_executor_save(r->executor, r->folder.checkpoint_path);
}

oar_error *oar_executor_fit(oar_executor *executor, const oar_fit_options *options) {
  run r = {
      .executor = executor,
      .options = OAR_FIT_OPTIONS_INIT,
      .train.name = "train",
      .eval.name = "eval",
  };
  oar_error *error = agree_on_run(&r, set_up(&r, options));
  if (!error) error = train(&r);
  if (!error) {
    error = save(&r);
  } else if (r.has_claimed) {
    // A failed step has changed nothing, so the work up to it can be kept.
    oar_error_free(save(&r));
  }
  oar_run_folder_close(&r.folder);
  oar_dataset_free(&r.train.data);
  oar_dataset_free(&r.eval.data);
  oar_arena_free(&r.arena);
  return error;
}
