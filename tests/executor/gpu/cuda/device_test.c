// The device on two simulated GPUs: choosing one, what it asks of the driver, its cache, and how it
// fails. The simulator fails the whole test if anything leaks.
#include <glob.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "tests/base/process.h"
#include "tests/executor/gpu/cuda/counted_calls.h"
#include "tests/sketch/trial.h"

// ---- Choosing -----------------------------------------------------------------------------------

static const setup second_gpu = {"cuda:1", true};

static sketch *regression(void) {
  sketch *s = sketch_of("");
  SKETCH_SIZE(s, 'b') = 80;
  sketch_add(s, "x = <b, 4>; loss = mean(exp(linear(dropout(x), units=2))); sgd(loss)");
  return s;
}

static oar_error *create(const sketch *s, const char *devices, oar_executor **executor) {
  oar_executor_options options = OAR_EXECUTOR_OPTIONS_INIT;
  options.devices = devices;
  return oar_executor_create(s->program, &options, executor);
}

TEST(each_gpu_is_listed) {
  char *text;
  assert_ok(oar_devices_describe(&text));
  assert_contains(text, "\ncuda:0   Simulated GPU, sm_90, 4096 MiB\ncuda:1   Simulated GPU");
  oar_free(text);
}

TEST(a_missing_or_misspelt_device_is_an_error) {
  sketch *s = regression();
  oar_executor *executor;
  assert_fails(create(s, "cuda:2", &executor), "cuda:2: there is no such GPU: the last is cuda:1");
  assert_fails(create(s, "cuda:0,cuda:2", &executor), "cuda:2: there is no such GPU");
  const char *misspelt[] = {"cuda:", "cuda:-1",         "cuda:+1", "cuda:1x",
                            "cuda0", "cuda:4294967296", "gpu"};
  for (size_t i = 0; i < OAR_COUNT(misspelt); i++) {
    assert_fails(create(s, misspelt[i], &executor), "unknown device");
  }
  sketch_free(s);
}

TEST(with_no_gpu_the_command_says_why_and_does_not_use_the_cpu) {
  static const char why[] = "the NVIDIA driver cannot start: ";
  testing_outcome listing =
      testing_run(ARGUMENTS("env", "OARLOCK_SIM_DEVICES=0", "cli/oarlock", "devices"));
  assert_int_equal(listing.status, 0);
  assert_contains(listing.out, oar_phrasef("\ncuda     unavailable: %s", why).text);
  testing_outcome run =
      testing_run(ARGUMENTS("env", "OARLOCK_SIM_DEVICES=0", "cli/oarlock", "bench",
                            "bench/models/mlp-tiny.pbtxt", "--devices", "cuda:0"));
  assert_int_equal(run.status, 1);
  assert_contains(run.err, oar_phrasef("cuda:0: %s", why).text);
}

TEST(a_gpu_that_is_newer_than_nvrtc_runs_ptx) {
  testing_outcome run =
      testing_run(ARGUMENTS("env", "OARLOCK_SIM_ARCH=150", "cli/oarlock", "bench",
                            "bench/models/mlp-tiny.pbtxt", "--devices", "cuda:0", "--steps", "20"));
  assert_string_equal(run.err, "");
  assert_int_equal(run.status, 0);
}

static void *step_elsewhere(void *t) { return trial_try(*(trial *)t, "loss"); }

TEST(any_thread_may_step_and_keeps_its_own_context) {
  CUcontext own, current;
  trial t = trial_start(regression(), second_gpu);
  assert_int_equal(driver.cuDevicePrimaryCtxRetain(&own, 0), 0);
  assert_int_equal(driver.cuCtxSetCurrent(own), 0);
  assert_ok(trial_try(t, "loss"));
  pthread_t thread;
  void *error;
  assert_int_equal(pthread_create(&thread, NULL, step_elsewhere, &t), 0);
  pthread_join(thread, &error);
  assert_ok(error);
  trial_end(t);
  assert_int_equal(driver.cuCtxGetCurrent(&current), 0);
  assert_ptr_equal(current, own);
  driver.cuCtxSetCurrent(NULL);
  driver.cuDevicePrimaryCtxRelease(0);
}

// ---- Running ------------------------------------------------------------------------------------

TEST(a_step_is_one_graph_launch_and_one_wait) {
  trial t = trial_start(regression(), second_gpu);
  assert_ok(trial_try(t, "loss"));
  calls.graph_launches = calls.kernel_launches = calls.waits = 0;
  for (int step = 0; step < 3; step++) assert_ok(trial_try(t, "loss"));
  assert_int_equal(calls.graph_launches, 3);
  assert_int_equal(calls.waits, 3);
  assert_int_equal(calls.kernel_launches, 0);
  trial_end(t);
}

static oar_error *fit_epoch(trial t) {
  oar_training training = OAR_TRAINING_INIT;
  training.batch_size = 4;
  oar_fit_options options = OAR_FIT_OPTIONS_INIT;
  options.training = &training;
  options.train_data = t.s->feeds.items;
  options.train_data_count = 1;
  return oar_executor_fit(t.executor, &options);
}

// The model has only matmuls, so its many plans need no compiling.
TEST(plans_share_one_arena_that_seldom_moves_as_sizes_rise) {
  sketch *s = sketch_of("");
  SKETCH_SIZE(s, 'b') = 1;
  sketch_add(s, "x = <b, 2>; y = matmul(matmul(x, parameter <2, 64>1), parameter <64, 2>1)");
  trial t = trial_start(s, second_gpu);
  int allocations = 0, frees = 0;
  for (int rows = 100; rows <= 150; rows++) {
    sketch_feed(s, "x", oar_phrasef("<%d, 2>1", rows).text);
    assert_infer(t, oar_phrasef("y = <%d, 2>128", rows).text);
    if (rows > 100) continue;
    allocations = calls.allocations;
    frees = calls.frees;
  }
  assert_int_equal(calls.allocations - allocations, calls.frees - frees);
  assert_in_range(calls.allocations - allocations, 1, 8);
  trial_end(t);
}

TEST(the_trainer_does_not_wait_at_each_step) {
  trial t = trial_start(regression(), second_gpu);
  assert_ok(fit_epoch(t));
  calls.graph_launches = calls.waits = 0;
  assert_ok(fit_epoch(t));
  assert_int_equal(calls.graph_launches, 20);
  // Two waits read the generator, four check that the weight and the bias are finite, and one
  // drains the queue.
  assert_in_range(calls.waits, 1, 2 + 4 + 1);
  trial_end(t);
}

TEST(a_profile_times_each_wave) {
  oar_executor_options options = OAR_EXECUTOR_OPTIONS_INIT;
  options.devices = second_gpu.devices;
  options.profile = true;
  trial t = {regression()};
  char *table;
  assert_ok(oar_executor_create(t.s->program, &options, &t.executor));
  assert_ok(fit_epoch(t));
  assert_ok(oar_executor_profile(t.executor, &table));
  assert_true(strtod(memrchr(table, '\n', strlen(table) - 1), NULL) > 0);
  oar_free(table);
  trial_end(t);
}

static testing_path only_entry(const char *folder) {
  glob_t found;
  testing_path entry;
  assert_int_equal(glob(oar_phrasef("%s/*", folder).text, 0, NULL, &found), 0);
  assert_int_equal(found.gl_pathc, 1);
  snprintf(entry.text, sizeof entry.text, "%s", found.gl_pathv[0]);
  globfree(&found);
  return entry;
}

// A shuffle orders memory on the simulator but not on a GPU, so only the source can show this.
TEST(a_barrier_comes_between_a_rows_loads_of_state_and_its_store) {
  trial t = trial_start(sketch_of("b = buffer <3> 1; update(b, add(b, sum(<3, 8> 1, axis=1)))"),
                        second_gpu);
  setenv("OARLOCK_SIM_DUMP", testing_scratch("dump").text, true);
  assert_ok(trial_try(t, NULL));
  unsetenv("OARLOCK_SIM_DUMP");
  oar_text source = testing_read(only_entry(testing_scratch("dump").text).text);
  const char *kernel = strstr(source.data, "row_mapping<I, V, 3, 8, 2>");
  assert_non_null(kernel);
  const char *barrier = strstr(kernel, "__syncthreads();"),
             *store = strstr(kernel, "if (mapping.is_leader)");
  assert_true(barrier && barrier < store);
  assert_state(t, "b = [9, 9, 9]");
  oar_text_free(&source);
  trial_end(t);
}

// ---- Failing ------------------------------------------------------------------------------------

TEST(out_of_memory_gives_both_figures_and_leaves_the_executor_usable) {
  trial t = trial_start(sketch_of("x = 1; y = exp(x); z = exp(broadcast_to(x, shape=2147483648))"),
                        second_gpu);
  assert_step(t, "y = 2.7182818");
  oar_error *error = trial_try(t, "z");
  assert_int_equal(oar_error_get_code(error), OAR_ERROR_MEMORY);
  assert_fails(error, "a step needs 8.00 GiB of memory, but cuda:1 has 4.00 GiB");
  assert_step(t, "y = 2.7182818");
  trial_end(t);
}

TEST(a_kernel_that_is_too_large_is_refused_with_the_limit) {
  sketch *s = sketch_of("x = 1; y = max(exp(broadcast_to(x, shape=2199023255552)))");
  trial t = trial_start(s, second_gpu);
  assert_fails(trial_try(t, "y"), "has too many elements for a GPU; the limit is 1099511627776");
  trial_end(t);
}

TEST(state_that_cannot_fit_is_refused_with_both_figures) {
  oar_program *program;
  assert_ok(oar_program_create(NULL, &program));
  for (int i = 0; i < 3; i++) {
    const oar_phrase name = oar_phrasef("w%d", i);
    const oar_feed tensor = {name.text, OAR_FLOAT32, 1, (int64_t[]){1 << 29}};
    oar_parameter(oar_program_builder(program), &tensor, NULL, true);
  }
  oar_executor_options options = OAR_EXECUTOR_OPTIONS_INIT;
  options.devices = "cuda:1";
  oar_executor *executor;
  assert_fails(oar_executor_create(program, &options, &executor),
               "state needs 6.00 GiB of memory, but cuda:1 has 4.00 GiB");
  oar_program_free(program);
}

// Makes an executor and trains, while the simulator fails the nth call of some kind.
static oar_error *train_with_fault(const char *variable, int nth) {
  trial t = {regression()};
  setenv(variable, oar_phrasef("%d", nth).text, true);
  oar_error *error = create(t.s, second_gpu.devices, &t.executor);
  if (!error) error = trial_try(t, "loss");
  if (!error) error = fit_epoch(t);
  unsetenv(variable);
  if (error && t.executor && oar_error_get_code(error) == OAR_ERROR_MEMORY) assert_ok(fit_epoch(t));
  trial_end(t);
  return error;
}

TEST(any_allocation_may_fail) {
  int nth = 1;
  for (;; nth++) {
    oar_error *error = train_with_fault("OARLOCK_SIM_FAIL_ALLOCATION", nth);
    if (!error) break;
    assert_int_equal(oar_error_get_code(error), OAR_ERROR_MEMORY);
    assert_fails(error, "cuda:1: ");
  }
  assert_true(nth > 10);
}

TEST(a_kernel_that_crashes_is_an_error_in_synchronous_and_queued_steps) {
  for (int nth = 1; nth < 50; nth += 24) {
    oar_error *error = train_with_fault("OARLOCK_SIM_FAIL_LAUNCH", nth);
    assert_non_null(error);
    assert_int_equal(oar_error_get_code(error), OAR_ERROR_DEVICE);
    assert_fails(error, "CUDA_ERROR_LAUNCH_FAILED");
  }
}

TEST(the_context_outlives_executors_unless_it_is_broken) {
  for (int i = 0; i < 3; i++) {
    trial_end(trial_start(regression(), second_gpu));
    assert_int_equal(calls.references, 1);
  }
  assert_fails(train_with_fault("OARLOCK_SIM_FAIL_LAUNCH", 2), "CUDA_ERROR_LAUNCH_FAILED");
  assert_int_equal(calls.references, 0);
  assert_ok(train_with_fault("OARLOCK_SIM_FAIL_LAUNCH", 0));
}

// ---- The cache ----------------------------------------------------------------------------------

// Stores the first step's loss in the float at `loss`. It has the signature of a thread's function.
static void *first_loss(void *loss) {
  trial t = {regression()};
  assert_ok(create(t.s, second_gpu.devices, &t.executor));
  *(float *)loss = *(float *)trial_fetch(t, TRAINING, "loss").data;
  trial_end(t);
  return NULL;
}

static int compilations_to_get(float expected) {
  float loss;
  calls.compilations = 0;
  first_loss(&loss);
  assert_near(loss, expected, 0);
  return calls.compilations;
}

TEST(the_cache_serves_concurrent_runs_and_replaces_damaged_entries) {
  float losses[4];
  pthread_t threads[OAR_COUNT(losses)];
  testing_path folder = testing_scratch("new/cache");
  setenv("OARLOCK_CACHE_DIR", folder.text, true);
  for (size_t i = 0; i < OAR_COUNT(threads); i++)
    pthread_create(&threads[i], NULL, first_loss, &losses[i]);
  for (size_t i = 0; i < OAR_COUNT(threads); i++) pthread_join(threads[i], NULL);
  for (size_t i = 0; i < OAR_COUNT(threads); i++)
    assert_int_equal(compilations_to_get(losses[i]), 0);

  testing_path entry = only_entry(folder.text);
  oar_text whole = testing_read(entry.text);
  const size_t places[] = {0, 100, whole.size - 100, whole.size - 1};
  for (size_t i = 0; i < OAR_COUNT(places); i++) {
    assert_ok(oar_file_write(entry.text, whole.data, places[i]));
    assert_int_equal(compilations_to_get(losses[0]), 1);
    whole.data[places[i]] ^= 1;
    assert_ok(oar_file_write(entry.text, whole.data, whole.size));
    whole.data[places[i]] ^= 1;
    assert_int_equal(compilations_to_get(losses[0]), 1);
    assert_int_equal(compilations_to_get(losses[0]), 0);
  }
  oar_text_free(&whole);

  setenv("OARLOCK_CACHE_DIR", entry.text, true);  // No folder can be made there.
  assert_int_equal(compilations_to_get(losses[0]), 1);
  setenv("OARLOCK_CACHE_DIR", "", true);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(each_gpu_is_listed),
      cmocka_unit_test(a_missing_or_misspelt_device_is_an_error),
      cmocka_unit_test(with_no_gpu_the_command_says_why_and_does_not_use_the_cpu),
      cmocka_unit_test(a_gpu_that_is_newer_than_nvrtc_runs_ptx),
      cmocka_unit_test(any_thread_may_step_and_keeps_its_own_context),
      cmocka_unit_test(a_step_is_one_graph_launch_and_one_wait),
      cmocka_unit_test(plans_share_one_arena_that_seldom_moves_as_sizes_rise),
      cmocka_unit_test(the_trainer_does_not_wait_at_each_step),
      cmocka_unit_test(a_profile_times_each_wave),
      cmocka_unit_test(a_barrier_comes_between_a_rows_loads_of_state_and_its_store),
      cmocka_unit_test(a_kernel_that_is_too_large_is_refused_with_the_limit),
      cmocka_unit_test(state_that_cannot_fit_is_refused_with_both_figures),
      cmocka_unit_test(out_of_memory_gives_both_figures_and_leaves_the_executor_usable),
      cmocka_unit_test(any_allocation_may_fail),
      cmocka_unit_test(a_kernel_that_crashes_is_an_error_in_synchronous_and_queued_steps),
      cmocka_unit_test(the_context_outlives_executors_unless_it_is_broken),
      cmocka_unit_test(the_cache_serves_concurrent_runs_and_replaces_damaged_entries),
  };
  return cmocka_run_group_tests(tests, start_counting, NULL);
}
