// Tests with a host program that starts and ends MPI itself. Every rank runs every test.
#include <mpi.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "tests/executor/sharding.h"
#include "tests/trainer/fixtures.h"

static int rank, size, last;
static MPI_Comm world;

static oar_executor_options options_for(const MPI_Comm *communicator) {
  oar_executor_options options = OAR_EXECUTOR_OPTIONS_INIT;
  options.mpi_communicator = communicator;
  options.threads = 1;
  options.timeout = 60;
  return options;
}

static trial start(sketch *s, oar_executor_options options) {
  trial t = {s};
  assert_ok(oar_executor_create(s->program, &options, &t.executor));
  return t;
}

static sketch *classifier(oar_dtype dtype, int units, const char *optimizer) {
  sketch *s = batch_sketch(dtype, 13);
  sketch_add(s,
             "x = T<b, 9>; label = int64<b>~0:5; fc = linear(x, units=%d);"
             "h = dropout(relu(fc), p=0.25);"
             "loss = cross_entropy(linear(h, units=5), label, ignore_index=4); %s",
             units, optimizer);
  return s;
}

static trial start_classifier(void) {
  return start(classifier(OAR_FLOAT32, 11, "adam(loss)"), options_for(&world));
}

static void take_steps(trial t, int count) {
  for (int step = 0; step < count; step++) assert_ok(trial_try(t, "loss"));
}

// The start of a message about the last rank.
static oar_phrase about_last(const char *what) { return oar_phrasef("rank %d%s", last, what); }

// ---- Results ------------------------------------------------------------------------------------

static void assert_trains_alike(oar_dtype dtype, const char *optimizer, double tolerance) {
  sketch *s = classifier(dtype, 11, optimizer);
  const char *names[] = {"loss", "h", "fc.weight@grad"};
  for (int micro_batches = 1; micro_batches <= 2; micro_batches++) {
    setup how = replicated_setup(size, micro_batches);
    assert_true(sharded_run_agrees(s, &(fetch_list){names, 3}, how, 20, tolerance));
  }
  sketch_free(s);
}

TEST(twenty_steps_agree_with_one_devices) {
  assert_trains_alike(OAR_FLOAT64, "adam(loss, learning_rate=0.01)", 1e-9);
  assert_trains_alike(OAR_FLOAT32, "sgd(loss, learning_rate=0.1, momentum=0.9)", 1e-5);
}

TEST(sharded_dropout_masks_equal_one_devices) {
  sketch *s = batch_sketch(OAR_FLOAT32, 8193);
  sketch_add(s, "y = dropout(<b>1)");
  const char *name = "y";
  assert_true(sharded_run_agrees(s, &(fetch_list){&name, 1}, replicated_setup(size, 1), 1, 0));
  sketch_free(s);
}

TEST(a_mean_is_over_the_global_batch) {
  sketch *s = batch_sketch(OAR_FLOAT32, 5);
  sketch_add(s, "x = <b>[1, 2, 3, 4, 10]; w = parameter 1; gradients(mean(multiply(w, x)), w)");
  trial t = start(s, options_for(&world));
  assert_int_equal(oar_executor_rank(t.executor), rank);
  assert_int_equal(oar_executor_world_size(t.executor), size);
  assert_step(t, "w@grad = 4");
  sketch_feed(s, "x", "[6]");
  assert_step(t, "w@grad = 6");
  trial_end(t);
}

TEST(ranks_agree_although_they_evict_different_plans) {
  sketch *s = batch_sketch(OAR_FLOAT32, 7);
  sketch_add(s, "x = <b>1; w = parameter 1; gradients(sum(multiply(w, x)), w)");
  if (rank == last) setenv("OARLOCK_PLAN_CACHE_MIB", "0", true);
  trial t = start(s, options_for(&world));
  unsetenv("OARLOCK_PLAN_CACHE_MIB");
  for (int step = 0; step < 21; step++) {
    int rows = 1 + step % 7;
    sketch_feed(s, "x", oar_phrasef("<%d>1", rows).text);
    assert_step(t, oar_phrasef("w@grad = %d", rows).text);
  }
  trial_end(t);
}

// This model's gradients are too large for one round of messages.
TEST(every_rank_has_the_bits_that_threads_give) {
  trial ranks = start(classifier(OAR_FLOAT32, 30001, "adam(loss)"), options_for(&world));
  oar_executor_options options = options_for(NULL);
  options.world_size = 1;
  options.devices = size == 2 ? "cpu,cpu" : "cpu,cpu,cpu,cpu";  // BUILD starts 2 or 4 ranks.
  trial threads = start(ranks.s, options);
  take_steps(ranks, 3);
  take_steps(threads, 3);
  assert_true(same_snapshot(trial_snapshot(ranks), trial_snapshot(threads)));
  oar_executor_free(threads.executor);
  trial_end(ranks);
}

TEST(each_communicator_is_a_run_of_its_own) {
  MPI_Comm part;
  MPI_Comm_split(world, rank == last, rank, &part);
  sketch *s = batch_sketch(OAR_FLOAT32, 3);
  sketch_add(s, "y = sum(<b>%d)", rank == last ? 1 : 2);
  trial t = start(s, options_for(&part));
  MPI_Comm_free(&part);
  assert_int_equal(oar_executor_world_size(t.executor), rank == last ? 1 : size - 1);
  assert_step(t, rank == last ? "y = 3" : "y = 6");
  trial_end(t);
}

// ---- Local rows ---------------------------------------------------------------------------------

// Rank r has the rows from starts[r] up to the next rank's, and the last has the rest of 13.
static oar_error *step_on_rows(trial t, const int64_t *starts, oar_fetch *fetch) {
  int64_t first = starts[rank], count = (rank == last ? 13 : starts[rank + 1]) - first;
  const double *x = sketch_feed_of(t.s, "x")->data;
  const int64_t *label = sketch_feed_of(t.s, "label")->data;
  const oar_feed feeds[] = {FEED("x", OAR_FLOAT64, count ? x + 9 * first : NULL, count, 9),
                            FEED("label", OAR_INT64, count ? label + first : NULL, count)};
  return oar_executor_step(t.executor, feeds, 2, fetch, 1);
}

TEST(local_rows_are_the_batch_in_order_of_rank_however_uneven) {
  static const int64_t starts[][4] = {{0, 3, 6, 9},  {0, 0, 0, 0}, {0, 13, 13, 13},
                                      {0, 1, 1, 12}, {0, 3, 4, 9}, {0, 3, 6, 9}};
  for (int micro_batches = 1; micro_batches <= 2; micro_batches++) {
    oar_executor_options options = options_for(&world);
    options.local_rows = true;
    options.micro_batches = micro_batches;
    trial t = start(classifier(OAR_FLOAT64, 11, "adam(loss, learning_rate=0.01)"), options);
    trial one = trial_start(t.s, oracle);
    for (size_t i = 0; i < OAR_COUNT(starts); i++) {
      oar_fetch h = {"h"};
      assert_ok(step_on_rows(t, starts[i], &h));
      oar_tensor actual = {{h.dtype, 2, {h.shape[0], h.shape[1]}}, (void *)h.result};
      assert_true(tensors_agree("h", actual, trial_fetch(one, TRAINING, "h"), 0, 1e-9));
    }
    const char *name = "fc.weight";
    assert_true(tensors_agree(name, trial_state(t, name), trial_state(one, name), 0, 1e-9));

    ((int64_t *)sketch_feed_of(t.s, "label")->data)[12] = 7;
    assert_fails(step_on_rows(t, starts[0], &(oar_fetch){"h"}), "label 7 in row 12 is outside");
    assert_fails(oar_executor_fit(t.executor, NULL), "without local_rows");
    oar_executor_free(one.executor);
    trial_end(t);
  }
}

// ---- Disagreements, after which a run can go on -------------------------------------------------

static void assert_refused(sketch *s, oar_executor_options options, const char *message) {
  oar_executor *executor;
  assert_fails(oar_executor_create(s->program, &options, &executor), about_last(message).text);
  sketch_free(s);
}

TEST(ranks_that_differ_are_refused_at_the_start) {
  bool differs = rank == last;
  oar_executor_options options = options_for(&world);
  assert_refused(classifier(OAR_FLOAT32, differs ? 12 : 11, ""), options,
                 " has a different program");
  assert_refused(classifier(OAR_FLOAT32, 11, differs ? "sgd(loss, learning_rate=2)" : "sgd(loss)"),
                 options, " has a different program");
  options.seed = differs;
  assert_refused(classifier(OAR_FLOAT32, 11, ""), options, " has a different seed");
  options.seed = 0;
  options.local_rows = differs;
  assert_refused(classifier(OAR_FLOAT32, 11, ""), options, " has a different choice of");
}

TEST(a_call_that_fails_on_one_fails_on_all_and_changes_none) {
  trial t = start_classifier(), clean = start(t.s, options_for(&world));
  bool differs = rank == last;
  int64_t *labels = (int64_t *)sketch_feed_of(t.s, "label")->data;
  labels[12] = 5;
  assert_fails(trial_try(t, NULL), "\"loss\": label 5 in row 12 is outside [0, 5)");
  labels[12] = 0;
  assert_fails(trial_try(t, differs ? "lost" : "loss"), about_last(": ").text);
  assert_fails(trial_try(t, differs ? "h" : "loss"),
               about_last(" has a different kind of step").text);
  assert_fails(differs ? oar_executor_save(t.executor, "unwritten") : trial_try(t, NULL),
               about_last(" is in a different call").text);
  if (differs) trial_set_state(t, "optimizer.learning_rate", "float64 0.5");
  assert_fails(trial_try(t, NULL), about_last(" was given different state").text);
  trial_set_state(t, "optimizer.learning_rate", "float64 0.001");

  take_steps(t, 2);
  take_steps(clean, 2);
  assert_true(same_snapshot(trial_snapshot(t), trial_snapshot(clean)));
  oar_executor_free(clean.executor);
  trial_end(t);
}

// ---- Files and training -------------------------------------------------------------------------

TEST(a_checkpoint_keeps_every_ranks_generator) {
  testing_path path = testing_scratch("saved");
  trial t = start_classifier(), resumed = start(t.s, options_for(&world));
  assert_ok(oar_executor_set_generator(t.executor, 0, NULL, &(oar_generator){100 + rank}));
  take_steps(t, 3);
  assert_ok(oar_executor_save(t.executor, rank == 0 ? path.text : "/absent/unused"));
  snapshot before = trial_snapshot(resumed);
  assert_fails(oar_executor_load(resumed.executor, rank == last ? "absent" : path.text),
               about_last(": absent: cannot open").text);
  assert_true(same_snapshot(trial_snapshot(resumed), before));
  assert_fails(oar_executor_save(t.executor, "/absent/file"), "rank 0: /absent/file");

  assert_ok(oar_executor_load(resumed.executor, path.text));
  take_steps(t, 5);
  take_steps(resumed, 5);
  assert_true(same_snapshot(trial_snapshot(t), trial_snapshot(resumed)));
  oar_executor_free(resumed.executor);
  trial_end(t);
}

static bool until_step_30(const oar_report *report, void *last_step) {
  *(int64_t *)last_step = report->step;
  return report->step < 30;
}

TEST(a_callback_on_one_rank_stops_all_at_the_same_step) {
  for (int is_progress = 0; is_progress < 2; is_progress++) {
    trial t = start_classifier();
    oar_training training = OAR_TRAINING_INIT;
    training.steps = INT64_MAX;
    training.eval_every = is_progress ? INT64_MAX : 10;
    int64_t stop = 0;
    oar_fit_options fit = OAR_FIT_OPTIONS_INIT;
    fit.training = &training;
    fit.train_data = t.s->feeds.items;
    fit.train_data_count = t.s->feeds.count;
    fit.user = &stop;
    if (rank == last && is_progress) fit.on_progress = until_step_30;
    if (rank == last && !is_progress) fit.on_metrics = until_step_30;
    assert_ok(oar_executor_fit(t.executor, &fit));

    MPI_Bcast(&stop, 1, MPI_INT64_T, last, world);
    oar_generator generator;
    assert_ok(oar_executor_get_generator(t.executor, 0, NULL, &generator));
    assert_true(stop >= 30);
    assert_int_equal(generator.offset, stop);
    trial_end(t);
  }
}

// ---- Ranks that are lost ------------------------------------------------------------------------

TEST(a_rank_that_leaves_is_noticed_at_once_and_the_weights_can_be_saved) {
  trial t = start_classifier(), loaded = trial_start(t.s, oracle);
  take_steps(t, 2);
  if (rank != last) {
    assert_fails(trial_try(t, NULL), " has stopped");
    testing_path path = testing_scratch("rescued");
    assert_fails(oar_executor_save(t.executor, path.text), "has left the run");
    if (rank == 0) assert_ok(oar_executor_load(loaded.executor, path.text));
    if (rank == 0) assert_true(same_snapshot(trial_snapshot(loaded), trial_snapshot(t)));
  }
  oar_executor_free(loaded.executor);
  trial_end(t);
}

static int stalling_rank;

static const char *copy_after_a_barrier(const oar_op *op, const oar_feed *inputs,
                                        const oar_fetch *outputs, void *user) {
  (void)op, (void)user;
  // The other ranks reach this barrier only after they have timed out.
  if (rank == stalling_rank) MPI_Barrier(world);
  memcpy(outputs[0].data, inputs[0].data, sizeof(float) * (size_t)inputs[0].shape[0]);
  return NULL;
}

static int register_stall(void **unused) {
  (void)unused;
  oar_op_def *def = oar_op_def_create("stall", "A test.", NULL);
  oar_op_def_add_input(def, "x", false);
  oar_op_def_add_output(def, "y");
  oar_op_def_set_kernel(def, copy_after_a_barrier, NULL);
  assert_ok(oar_op_def_register(def));
  return 0;
}

static trial start_stalling(int stalling) {
  stalling_rank = stalling;
  sketch *s = batch_sketch(OAR_FLOAT32, 8);
  sketch_add(s, "x = <b>1; w = parameter 1; sgd(mean(multiply(w, add(x, stall(x)))))");
  oar_executor_options options = options_for(&world);
  options.timeout = 3;
  MPI_Barrier(world);
  return start(s, options);
}

TEST(a_rank_that_stalls_within_a_step_ends_it_on_the_others) {
  trial t = start_stalling(last);
  time_t begun = time(NULL);
  oar_error *error = trial_try(t, NULL);
  if (rank != last) MPI_Barrier(world);
  assert_true(time(NULL) - begun < 30);
  assert_fails(error,
               rank == last ? " has stopped" : about_last(" has not answered within 3 s").text);
  assert_state(t, "w = 1");
  trial_end(t);
}

static bool leave_notice_is_slow;

// Intercepts MPI's own function, to delay a leave notice. That is the plug-in's only message whose
// type is not MPI_BYTE.
int MPI_Isend(const void *data, int count, MPI_Datatype type, int to, int tag, MPI_Comm comm,
              MPI_Request *request) {
  if (leave_notice_is_slow && type != MPI_BYTE) {
    leave_notice_is_slow = false;
    MPI_Barrier(world);
    sleep(1);
  }
  return PMPI_Isend(data, count, type, to, tag, comm, request);
}

// Rank 0 wakes when the others have timed out, and finds their terms but no leave notice yet. Only
// the commit barrier keeps it from applying the step.
TEST(a_rank_that_answers_just_as_the_others_give_up_does_not_finish_alone) {
  trial t = start_stalling(0), loaded = trial_start(t.s, oracle);
  leave_notice_is_slow = rank != 0;
  assert_fails(trial_try(t, NULL), rank ? "rank 0 has not answered within 3 s" : " has stopped");
  assert_false(leave_notice_is_slow);
  assert_state(t, "w = 1");
  testing_path path = testing_scratch("last whole step");
  assert_fails(oar_executor_save(t.executor, path.text), "has left the run");
  if (rank == 0) assert_ok(oar_executor_load(loaded.executor, path.text));
  assert_true(same_snapshot(trial_snapshot(loaded), trial_snapshot(t)));
  oar_executor_free(loaded.executor);
  trial_end(t);
}

int main(void) {
  oar_program *program;
  oar_executor *executor;
  world = MPI_COMM_WORLD;
  oar_executor_options options = options_for(&world);
  assert_ok(oar_program_create(NULL, &program));
  assert_fails(oar_executor_create(program, &options, &executor), "MPI_Init has not been called");

  MPI_Init(NULL, NULL);
  MPI_Comm_rank(world, &rank);
  MPI_Comm_size(world, &size);
  last = size - 1;
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(twenty_steps_agree_with_one_devices),
      cmocka_unit_test(sharded_dropout_masks_equal_one_devices),
      cmocka_unit_test(a_mean_is_over_the_global_batch),
      cmocka_unit_test(ranks_agree_although_they_evict_different_plans),
      cmocka_unit_test(every_rank_has_the_bits_that_threads_give),
      cmocka_unit_test(each_communicator_is_a_run_of_its_own),
      cmocka_unit_test(local_rows_are_the_batch_in_order_of_rank_however_uneven),
      cmocka_unit_test(ranks_that_differ_are_refused_at_the_start),
      cmocka_unit_test(a_call_that_fails_on_one_fails_on_all_and_changes_none),
      cmocka_unit_test(a_checkpoint_keeps_every_ranks_generator),
      cmocka_unit_test(a_callback_on_one_rank_stops_all_at_the_same_step),
      cmocka_unit_test(a_rank_that_leaves_is_noticed_at_once_and_the_weights_can_be_saved),
      cmocka_unit_test(a_rank_that_stalls_within_a_step_ends_it_on_the_others),
      cmocka_unit_test(a_rank_that_answers_just_as_the_others_give_up_does_not_finish_alone),
  };
  int failures = cmocka_run_group_tests(tests, register_stall, NULL);

  // An executor may outlive MPI, as happens when a garbage collector frees it late.
  assert_ok(oar_executor_create(program, &options, &executor));
  MPI_Finalize();
  assert_fails(oar_executor_step(executor, NULL, 0, NULL, 0), "it has been finalized");
  oar_executor_free(executor);
  oar_program_free(program);
  return failures;
}
