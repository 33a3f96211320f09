// Two ranks train, each with its own thread, executor and simulated GPU, and one of them is lost.
// Whenever that happens, the other must stop in time, and the state that each keeps must be
// correct.
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <unistd.h>

#include "executor/gpu/cuda/libraries.h"
#include "tests/base/process.h"
#include "tests/executor/sharding.h"

enum { RANKS = 2, BATCH = 6, EPOCH_STEPS = 2, MAX_STEPS = 100 };
enum { TIMEOUT = 2 };  // In seconds, for the tests that run into the deadline.

#define CHECKPOINT "run/checkpoint.safetensors"

typedef struct rank rank;
typedef oar_error *training_loop(rank *self);

struct rank {
  trial t;
  oar_executor_options options;
  training_loop *train;
  const char *folder;  // The folder that the rank's run writes to.
  double losses[MAX_STEPS];
  int loss_count;
  oar_error *error;
};

// Whether the model has a branch, for which the host must wait in the middle of each step.
static bool has_branch;

// A step reads what it adds to `visits`, so it writes that state early, and must undo it on
// failure.
static sketch *classifier(void) {
  sketch *s = batch_sketch(OAR_FLOAT64, (int64_t)BATCH * EPOCH_STEPS);
  sketch_add(
      s,
      "visits = buffer T<2, 4> 0; more = scatter_add(visits, arange(start=1), buffer T<1, 4> 0.5);"
      "update(visits, more); x = add(dropout(T<b, 4>), sum(more, axis=0));"
      "label = int64<b>~0:3; y = linear(%s, units=3);"
      "loss = cross_entropy(y, label); adam(loss, learning_rate=0.01)",
      has_branch ? "if(greater(sum(x), 0), then_branch={-> sin(x)}, else_branch={-> x})" : "x");
  return s;
}

// ---- Ways to train, which assert nothing, since they run on other threads -----------------------

static oar_error *fit_steps(trial t, int64_t steps, const char *folder) {
  oar_training training = OAR_TRAINING_INIT;
  training.batch_size = BATCH;
  training.steps = steps;
  oar_fit_options options = OAR_FIT_OPTIONS_INIT;
  options.training = &training;
  options.train_data = t.s->feeds.items;
  options.train_data_count = t.s->feeds.count;
  options.out_dir = folder;
  options.overwrite = true;
  return oar_executor_fit(t.executor, &options);
}

static oar_error *fit(rank *self) { return fit_steps(self->t, MAX_STEPS, self->folder); }

static oar_error *take_steps(rank *self) {
  while (self->loss_count < MAX_STEPS) {
    oar_fetch loss = {"loss", .data = &self->losses[self->loss_count], .capacity = sizeof(double)};
    const sketch *s = self->t.s;
    OAR_TRY(oar_executor_step(self->t.executor, s->feeds.items, s->feeds.count, &loss, 1));
    self->loss_count++;
  }
  return NULL;
}

static void *join(void *argument) {
  rank *self = argument;
  self->error = oar_executor_create(self->t.s->program, &self->options, &self->t.executor);
  return NULL;
}

static void *train(void *argument) {
  rank *self = argument;
  self->error = self->train(self);
  return NULL;
}

static void on_each(rank *ranks, void *(*work)(void *)) {
  pthread_t threads[RANKS];
  for (int i = 0; i < RANKS; i++) {
    assert_int_equal(pthread_create(&threads[i], NULL, work, &ranks[i]), 0);
  }
  for (int i = 0; i < RANKS; i++) pthread_join(threads[i], NULL);
}

static void start(rank *ranks, training_loop *loop, double timeout) {
  static char id[OAR_NCCL_ID_BYTES];
  static testing_path folder;
  folder = testing_scratch("run");
  unlink(testing_scratch(CHECKPOINT).text);
  assert_ok(oar_nccl_id_create(id));
  for (int i = 0; i < RANKS; i++) {
    ranks[i] = (rank){.t = {classifier()},
                      .options = OAR_EXECUTOR_OPTIONS_INIT,
                      .train = loop,
                      .folder = folder.text};
    ranks[i].options.devices = i ? "cuda:1" : "cuda:0";
    ranks[i].options.rank = i;
    ranks[i].options.world_size = RANKS;
    ranks[i].options.nccl_id = id;
    ranks[i].options.timeout = timeout;
  }
  on_each(ranks, join);
  for (int i = 0; i < RANKS; i++) assert_ok(ranks[i].error);
}

// ---- What a rank keeps --------------------------------------------------------------------------

static int64_t steps_taken(trial t) {
  oar_generator generator;
  assert_ok(oar_executor_get_generator(t.executor, 0, NULL, &generator));
  return (int64_t)generator.offset;
}

// Compares a rank's state, and the losses that it fetched, with those of as many steps on one CPU.
static void assert_follows_cpu(const rank *self) {
  trial cpu = trial_start(classifier(), oracle);
  int64_t steps = steps_taken(self->t);
  if (self->train == fit && steps) assert_ok(fit_steps(cpu, steps, NULL));
  if (self->train == take_steps) assert_int_equal(steps, self->loss_count);
  for (int step = 0; step < self->loss_count; step++) {
    assert_near(self->losses[step], *(double *)trial_fetch(cpu, TRAINING, "loss").data, 1e-12);
  }
  oar_feed state;
  for (size_t i = 0; oar_executor_state_at(cpu.executor, i, &state); i++) {
    const char *name = state.name;
    assert_true(tensors_agree(name, trial_state(self->t, name), trial_state(cpu, name), 0, 1e-12));
  }
  trial_end(cpu);
}

static void assert_checkpoint_follows_cpu(void) {
  testing_path path = testing_scratch(CHECKPOINT);
  if (!testing_exists(path.text)) return;
  rank saved = {.t = trial_start(classifier(), (setup){.devices = "cpu,cpu"}), .train = fit};
  assert_ok(oar_executor_load(saved.t.executor, path.text));
  oar_generator second;
  assert_ok(oar_executor_get_generator(saved.t.executor, 1, NULL, &second));
  assert_int_equal(second.offset, steps_taken(saved.t));
  assert_follows_cpu(&saved);
  trial_end(saved.t);
}

// ---- A rank that is sent garbage ----------------------------------------------------------------

static void train_with_fault(rank *ranks, const char *variable, int gpu, int nth) {
  setenv(variable, oar_phrasef("%d@%d", nth, gpu).text, true);
  on_each(ranks, train);
  unsetenv(variable);
}

// Trains while one rank is held at its nth all-reduce until the other has aborted.
static void delay(training_loop *loop, const char *variable, int delayed, int nth) {
  rank ranks[RANKS];
  start(ranks, loop, 60);
  train_with_fault(ranks, variable, delayed, nth);
  for (rank *each = ranks; each < ranks + RANKS; each++) {
    assert_follows_cpu(each);
    // Garbage must not pass for a fault of the model's, or for a disagreement.
    assert_non_null(each->error);
    assert_int_equal(oar_error_get_code(each->error), OAR_ERROR_DEVICE);
    oar_error_free(each->error);
    trial_end(each->t);
  }
  assert_checkpoint_follows_cpu();
}

// Tries a delay at each all-reduce of three steps, and of a run until after its first checkpoint.
// Builds with sanitizers are slow, so they set a stride and try only some.
static void delay_at_every_all_reduce(const char *variable) {
  int stride = (int)env_int_or("OARLOCK_TEST_STRIDE", 1);
  for (int nth = 1; nth <= 15; nth += stride) {
    for (int delayed = 0; delayed < RANKS; delayed++) delay(take_steps, variable, delayed, nth);
  }
  for (int nth = 1; nth <= 50; nth += stride) delay(fit, variable, 0, nth);
  assert_true(testing_exists(testing_scratch(CHECKPOINT).text));
}

TEST(a_rank_that_arrives_after_an_abort_keeps_only_correct_steps) {
  delay_at_every_all_reduce("OARLOCK_SIM_LATE_RANK");
}

TEST(a_rank_that_reads_its_sums_after_an_abort_keeps_only_correct_steps) {
  delay_at_every_all_reduce("OARLOCK_SIM_SLOW_RANK");
}

TEST(a_step_that_an_error_cuts_short_undoes_its_early_writes) {
  has_branch = true;
  for (int nth = 5; nth <= 12; nth++) delay(take_steps, "OARLOCK_SIM_LATE_RANK", 0, nth);
  has_branch = false;
}

// Losing a replica in the vote's last round can leave one of an executor's replicas a step ahead.
TEST(a_checkpoint_of_two_gpus_in_one_process_is_of_one_step) {
  testing_path folder = testing_scratch("run");
  for (int nth = 13; nth <= 20; nth++) {
    rank both = {.t = {classifier()}, .options = OAR_EXECUTOR_OPTIONS_INIT, .folder = folder.text};
    both.options.devices = "cuda:0,cuda:1";
    both.options.timeout = TIMEOUT;  // Only this ends a delay in a queue's last all-reduce.
    assert_ok(oar_executor_create(both.t.s->program, &both.options, &both.t.executor));
    setenv("OARLOCK_SIM_SLOW_RANK", oar_phrasef("%d@1", nth).text, true);
    both.error = fit(&both);
    assert_non_null(both.error);
    unsetenv("OARLOCK_SIM_SLOW_RANK");
    assert_true(testing_exists(testing_scratch(CHECKPOINT).text));
    assert_checkpoint_follows_cpu();
    oar_error_free(both.error);
    trial_end(both.t);
  }
}

// ---- Calls that block ---------------------------------------------------------------------------

// The number of the all-reduce that sums the second step's gradients.
enum { SECOND_STEPS_GRADIENTS = 11 };

static oar_cuda_driver *driver, real_driver;
static oar_nccl *nccl, real_nccl;
static sem_t abort_may_start;

// Launches a graph and then blocks, as the real driver does when its queue is full.
static CUresult launch_and_block(CUgraphExec graph, CUstream stream) {
  CUresult result = real_driver.cuGraphLaunch(graph, stream);
  while (real_driver.cuStreamQuery(stream) == CUDA_ERROR_NOT_READY) usleep(100);
  return result;
}

static int block_and_abort(oar_nccl_comm comm) {
  sem_wait(&abort_may_start);
  return real_nccl.ncclCommAbort(comm);
}

TEST(a_launch_that_blocks_ends_at_the_deadline) {
  rank ranks[RANKS];
  start(ranks, take_steps, TIMEOUT);
  driver->cuGraphLaunch = launch_and_block;
  train_with_fault(ranks, "OARLOCK_SIM_STALL_RANK", 0, SECOND_STEPS_GRADIENTS);
  *driver = real_driver;
  assert_true(ranks[0].error && ranks[1].error);
  oar_phrase both =
      oar_phrasef("%s; %s", oar_error_message(ranks[0].error), oar_error_message(ranks[1].error));
  assert_contains(both.text, "a replica has not answered within 2 s");
  for (rank *each = ranks; each < ranks + RANKS; each++) {
    assert_int_equal(each->loss_count, 1);
    assert_follows_cpu(each);
    oar_error_free(each->error);
    trial_end(each->t);
  }
}

static void get_stuck(rank *ranks) {
  start(ranks, take_steps, TIMEOUT);
  nccl->ncclCommAbort = block_and_abort;
  train_with_fault(ranks, "OARLOCK_SIM_KILL_RANK", 1, SECOND_STEPS_GRADIENTS);
  for (rank *each = ranks; each < ranks + RANKS; each++) {
    assert_fails(each->error, "a replica has failed or died");
    assert_fails(trial_try(each->t, "loss"), "NCCL's abort has not ended");
  }
}

TEST(an_abort_that_blocks_is_not_waited_for_and_may_end_later) {
  rank ranks[RANKS];
  get_stuck(ranks);
  for (int i = 0; i < RANKS; i++) sem_post(&abort_may_start);
  for (rank *each = ranks; each < ranks + RANKS; each++) {
    oar_error *error;
    while ((error = oar_executor_get_generator(each->t.executor, 0, NULL, &(oar_generator){0}))) {
      assert_fails(error, "NCCL's abort has not ended");
      usleep(1000);
    }
    assert_follows_cpu(each);
    trial_end(each->t);
  }
  *nccl = real_nccl;
}

// What the GPUs hold is then never freed, so this takes a process of its own.
TEST(an_executor_can_be_freed_while_its_abort_blocks) {
  assert_int_equal(testing_run(ARGUMENTS("/proc/self/exe", "free-while-stuck")).status, 0);
}

int main(int count, char **words) {
  (void)words;
  assert_ok(oar_cuda_load_driver((const oar_cuda_driver **)&driver));
  assert_ok(oar_cuda_load_nccl((const oar_nccl **)&nccl));
  real_driver = *driver;
  real_nccl = *nccl;
  sem_init(&abort_may_start, false, 0);
  if (count > 1) {
    rank ranks[RANKS];
    get_stuck(ranks);
    for (int i = 0; i < RANKS; i++) trial_end(ranks[i].t);
    _exit(0);
  }
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_rank_that_arrives_after_an_abort_keeps_only_correct_steps),
      cmocka_unit_test(a_rank_that_reads_its_sums_after_an_abort_keeps_only_correct_steps),
      cmocka_unit_test(a_step_that_an_error_cuts_short_undoes_its_early_writes),
      cmocka_unit_test(a_checkpoint_of_two_gpus_in_one_process_is_of_one_step),
      cmocka_unit_test(a_launch_that_blocks_ends_at_the_deadline),
      cmocka_unit_test(an_abort_that_blocks_is_not_waited_for_and_may_end_later),
      cmocka_unit_test(an_executor_can_be_freed_while_its_abort_blocks),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
