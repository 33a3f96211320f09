// Makes each allocation of training, resuming, inspecting and predicting fail, one at a time,
// including those of the C library and Jansson. The caller must get an error, nothing may leak, and
// the run must still resume.
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "executor/executor.h"
#include "tests/trainer/fixtures.h"

// ---- The process's allocator --------------------------------------------------------------------

#ifdef __SANITIZE_ADDRESS__
#define REAL(name) __asm__("__interceptor_" #name)
#else
#define REAL(name) __asm__("__libc_" #name)
#endif
// The allocator is called before the sanitizers have started.
#define EARLY __attribute__((no_sanitize("address", "undefined")))

void *real_calloc(size_t count, size_t size) REAL(calloc);
void *real_malloc(size_t size) REAL(malloc);
void *real_memalign(size_t alignment, size_t size) REAL(memalign);
void *real_realloc(void *old, size_t size) REAL(realloc);
void real_free(void *block) REAL(free);

static volatile long requests;         // Allocations requested so far.
static volatile long failing_request;  // The number of the request that is to fail, or 0.
static volatile long live_blocks;

EARLY static bool should_succeed(bool is_new) {
  if (++requests != failing_request) {
    if (is_new) live_blocks++;
    return true;
  }
  errno = ENOMEM;
  return false;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
EARLY void *malloc(size_t size) { return should_succeed(true) ? real_malloc(size) : NULL; }
EARLY void *calloc(size_t count, size_t size) {
  return should_succeed(true) ? real_calloc(count, size) : NULL;
}
EARLY void *realloc(void *old, size_t size) {
  return should_succeed(!old) ? real_realloc(old, size) : NULL;
}
EARLY void *aligned_alloc(size_t alignment, size_t size) {
  return should_succeed(true) ? real_memalign(alignment, size) : NULL;
}
EARLY int posix_memalign(void **block, size_t alignment, size_t size) {
  *block = aligned_alloc(alignment, size);
  return *block ? 0 : ENOMEM;
}
EARLY void free(void *block) {
  if (block) live_blocks--;
  real_free(block);
}

// Waiting for the disk would take most of the time.
int fsync(int file) { return file < 0; }
int fdatasync(int file) { return file < 0; }
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

// ---- The stages to test -------------------------------------------------------------------------

static oar_error *fit(const char *weights, int64_t steps, bool resume) {
  oar_program *program = NULL;
  oar_executor *executor = NULL;
  oar_executor_options executor_options = OAR_EXECUTOR_OPTIONS_INIT;
  executor_options.threads = 1;
  oar_training training = OAR_TRAINING_INIT;
  oar_fit_options options = OAR_FIT_OPTIONS_INIT;
  options.training = &training;
  options.out_dir = "run";
  options.resume = resume;
  options.overwrite = !resume;
  oar_error *error = oar_program_load(resume ? "renamed.pbtxt" : "small.pbtxt", &program);
  if (!error) oar_program_get_training(program, &training);
  training.steps = steps;
  if (!error) error = oar_executor_create(program, &executor_options, &executor);
  if (!error && weights) error = oar_executor_load_weights(executor, weights, false, NULL);
  if (!error) error = oar_executor_fit(executor, &options);
  oar_executor_free(executor);
  oar_program_free(program);
  return error;
}

static oar_error *start(void) { return fit("weights", 1, false); }

static oar_error *resume(void) { return fit(NULL, 2, true); }

static oar_error *inspect(void) {
  oar_program *program = NULL;
  oar_inspect_options options = OAR_INSPECT_OPTIONS_INIT;
  char *summary = NULL, *picture = NULL;
  oar_error *error = oar_program_load_checkpoint("weights", &program);
  if (!error) error = oar_program_inspect(program, &options, &summary);
  options.dot = true;
  if (!error) error = oar_program_inspect(program, &options, &picture);
  oar_free(summary);
  oar_free(picture);
  oar_program_free(program);
  return error;
}

static oar_executor *table_model, *text_model;

// An evaluation on held-out rows fits its preprocessing on the other rows, as training would.
static oar_error *use_data(void) {
  oar_draft_options init = {
      .size = sizeof init,
      .table = "t.csv",
      .targets = (const char *[]){"Kind"},
      .target_count = 1,
      .out_file = "t.pbtxt",
      .overwrite = true,
  };
  oar_predict_options predict = {
      .size = sizeof predict,
      .table = "new.csv",
      .out_file = "p.csv",
      .probabilities = true,
      .keep = (const char *[]){"colour"},
      .keep_count = 1,
  };
  oar_error *error = oar_draft_model(&init, NULL);
  if (!error) error = oar_executor_evaluate(text_model, NULL);
  if (!error) error = oar_executor_evaluate(table_model, NULL);
  if (!error) error = oar_executor_predict(table_model, &predict, NULL);
  failing_request = 0;
  assert_ok(oar_executor_set_preprocessing(table_model, NULL));
  assert_ok(oar_executor_set_preprocessing(text_model, NULL));
  if (!error && testing_exists("first.csv"))
    assert_true(fixture_files_are_equal("p.csv", "first.csv"));
  return error;
}

static const char *const files[] = {"run/checkpoint.safetensors", "run/best.safetensors",
                                    "run/metrics.jsonl", "run/curves.svg", "run/program.pbtxt"};

typedef struct {
  oar_text contents[OAR_COUNT(files)];
} folder;

static folder read_folder(void) {
  folder f;
  for (size_t i = 0; i < OAR_COUNT(files); i++) f.contents[i] = testing_read(files[i]);
  return f;
}

static void free_folder(folder *f) {
  for (size_t i = 0; i < OAR_COUNT(files); i++) oar_text_free(&f->contents[i]);
}

static void write_folder(const folder *f) {
  for (size_t i = 0; i < OAR_COUNT(files); i++) {
    testing_write(files[i], f->contents[i].data, f->contents[i].size);
  }
}

static void assert_folder_is(const folder *expected, long allocation) {
  folder actual = read_folder();
  for (size_t i = 0; i < OAR_COUNT(files); i++) {
    const oar_text *a = &actual.contents[i], *b = &expected->contents[i];
    if (a->size == b->size && memcmp(a->data, b->data, a->size) == 0) continue;
    testing_write("expected", b->data, b->size);
    fail_msg("allocation %ld made %s differ from the file `expected`", allocation, files[i]);
  }
  free_folder(&actual);
}

static void fail_each_allocation(oar_error *(*stage)(void)) {
  assert_ok(start());
  folder before = read_folder();
  long requests_before = requests;
  assert_ok(stage());
  long total = requests - requests_before;
  long failures = 0, stride = 1;
  folder after = read_folder();
#ifdef __SANITIZE_ADDRESS__
  // Under ASan, arenas make a separate allocation for each object. Failing all of those would take
  // too long for every run.
  if (!getenv("OARLOCK_TEST_EVERY_ALLOCATION")) stride = total / 60;
#endif
  for (long allocation = 1; allocation <= total; allocation += stride) {
    if (stage == resume) write_folder(&before);
    long live_before = live_blocks;
    failing_request = requests + allocation;
    oar_error *error = stage();
    failing_request = 0;
    bool failed = error;
    if (failed && !strstr(oar_error_message(error), "memory")) assert_ok(error);
    oar_error_free(error);
#ifndef __SANITIZE_ADDRESS__  // ASan makes allocations of its own, and finds leaks itself.
    if (live_blocks != live_before) fail_msg("allocation %ld leaks", allocation);
#endif
    (void)live_before;
    if (failed) failures++;
    if (failed && stage == resume) assert_ok(resume());
    if (!failed || stage == resume) assert_folder_is(&after, allocation);
  }
  print_message("%ld allocations, %ld errors\n", total, failures);
  assert_true(failures > total / stride / 2);
  free_folder(&before);
  free_folder(&after);
}

TEST(loading_planning_training_and_saving) { fail_each_allocation(start); }

TEST(resuming) { fail_each_allocation(resume); }

TEST(inspecting) { fail_each_allocation(inspect); }

TEST(reading_tables_and_text) {
  testing_write_text("t.csv",
                     "kind,size,colour\ncat,1.234,red\ndog,,Red\ncat,3,blue\n,4,red\ndog,5,red\n");
  testing_write_text("new.csv", "Colour;Size\nBLUE;1,5\ngreen;\n");
  testing_write_text("t.txt", "Row, row, row your boat,\ngently down the stream\n");
  table_model = fixture_executor(
      "input { name: 'x' shape: [-1, 3] } input { name: 'y' dtype: INT64 shape: -1 } output: 'h'"
      "op { type: 'linear' input: 'x' output: 'h' attr { name: 'units' i: 2 } }"
      "op { type: 'cross_entropy' input: ['h', 'y'] output: 'loss' }"
      "training { loss: 'loss' eval_fraction: 0.2"
      "  train_data { input: 'y' file: 't.csv:kind' missing: DROP_ROW }"
      "  train_data { input: 'x' file: 't.csv:size' categorical: 'colour' missing: FILL_MEAN } }",
      0);
  text_model = fixture_executor(
      "input { name: 'x' shape: [-1, 2] } op { type: 'mean' input: 'x' output: 'loss' }"
      "training { loss: 'loss' eval_fraction: 0.2 train_data { input: 'x' file: 't.txt' window: 2 "
      "} }",
      0);
  assert_ok(use_data());
  assert_int_equal(rename("p.csv", "first.csv"), 0);
  fail_each_allocation(use_data);
  oar_executor_free(table_model);
  oar_executor_free(text_model);
}

static int set_up(void **unused) {
  static const char model[] =
      "input { name: 'x' shape: [-1, 4] } input { name: 'label' dtype: INT64 shape: -1 }"
      "op { type: 'linear' name: 'f.fc' input: 'x' output: 'h' attr { name: 'units' i: 3 } }"
      "op { type: 'cross_entropy' name: 'f.loss' input: ['h', 'label'] output: 'loss' }"
      "training { loss: 'loss' optimizer { type: SGD } batch_size: 50"
      "  eval_fraction: 0.25 train_data { input: 'label' file: 'label.npy' }"
      "  train_data { input: 'x' file: 'x.csv:a,b' categorical: 'c' standardize: true } }";
  (void)unused;
  fixture_save(FEED("label.npy", OAR_INT64, ((int64_t[]){0, 1, 2, 1, 0}), 5));
  testing_write_text("x.csv", "a,b,c\n1,2,u\n3,5,v\n4,1,u\n2,2,v\n0,7,u\n");
  testing_write_text("small.pbtxt", model);
  // The renamed model's text differs, so resuming must parse and compare both models.
  oar_text renamed = {0};
  oar_text_printf(&renamed, "name: 'renamed' %s", model);
  testing_write_text("renamed.pbtxt", renamed.data);
  oar_text_free(&renamed);
  oar_executor *executor = fixture_executor(model, 1);
  assert_ok(oar_executor_save(executor, testing_scratch("weights").text));
  oar_executor_free(executor);
  return chdir(testing_scratch("").text);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(loading_planning_training_and_saving),
      cmocka_unit_test(resuming),
      cmocka_unit_test(inspecting),
      cmocka_unit_test(reading_tables_and_text),
  };
  return cmocka_run_group_tests(tests, set_up, NULL);
}
