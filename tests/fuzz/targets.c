// The fuzz targets. Each takes its input as far through the library as it can: a model through to a
// plan, a table through to predictions, and a checkpoint through to a resumed run.
#include "tests/fuzz/targets.h"

#include <glob.h>
#include <string.h>
#include <zlib.h>

#include "trainer/input/datasets.h"

#define BYTES(literal) literal, sizeof(literal) - 1

// Returns whether a call succeeded. An error must have a message, and is freed.
static bool succeeds(oar_error *error) {
  assert_true(!error || *oar_error_message(error));
  oar_error_free(error);
  return !error;
}

static void emit_file(const char *path, fuzz_seed_callback *emit, void *user) {
  oar_text contents = testing_read(path);
  emit(contents.data, contents.size, user);
  oar_text_free(&contents);
}

// ---- Programs, through to a plan ----------------------------------------------------------------

// Checks that a program which could be written can be read again.
static void check_reads_back(const oar_program *program, oar_format format) {
  char *bytes;
  size_t size;
  if (!succeeds(oar_program_serialize(program, format, &bytes, &size))) return;
  oar_program *copy = NULL;
  oar_error *error = oar_program_parse(bytes, size, format, "copy", &copy);
  if (error && oar_error_get_code(error) != OAR_ERROR_MEMORY) assert_ok(error);
  oar_error_free(error);
  oar_program_free(copy);
  oar_free(bytes);
}

static bool run_program(const void *bytes, size_t size, oar_format format) {
  oar_program *program;
  if (!succeeds(oar_program_parse(bytes, size, format, "model", &program))) return false;
  check_reads_back(program, format == OAR_FORMAT_TEXT ? OAR_FORMAT_BINARY : OAR_FORMAT_TEXT);
  oar_inspect_options options = OAR_INSPECT_OPTIONS_INIT;
  options.stage = "plan";
  options.batch_size = 3;
  char *plan = NULL;
  bool planned = succeeds(oar_program_inspect(program, &options, &plan));
  oar_free(plan);
  oar_program_free(program);
  return planned;
}

static bool run_text_program(const void *bytes, size_t size) {
  return run_program(bytes, size, OAR_FORMAT_TEXT);
}

static bool run_binary_program(const void *bytes, size_t size) {
  return run_program(bytes, size, OAR_FORMAT_BINARY);
}

static void emit_models(oar_format format, fuzz_seed_callback *emit, void *user) {
  glob_t models;
  assert_int_equal(glob("tests/fuzz/models/*.pbtxt", 0, NULL, &models), 0);
  for (size_t i = 0; i < models.gl_pathc; i++) {
    testing_path binary = testing_scratch("seed.pb");
    oar_program *program;
    assert_ok(oar_program_load(models.gl_pathv[i], &program));
    assert_ok(oar_program_save(program, binary.text));
    oar_program_free(program);
    emit_file(format == OAR_FORMAT_TEXT ? models.gl_pathv[i] : binary.text, emit, user);
  }
  globfree(&models);
}

static void prepare_text_program(fuzz_seed_callback *emit, void *user) {
  emit_models(OAR_FORMAT_TEXT, emit, user);
}

static void prepare_binary_program(fuzz_seed_callback *emit, void *user) {
  emit_models(OAR_FORMAT_BINARY, emit, user);
}

// ---- Arrays -------------------------------------------------------------------------------------

static bool loads_as(const char *path, oar_dtype dtype) {
  oar_array *array;
  bool loaded = succeeds(oar_array_load(path, dtype, &array));
  oar_array_free(array);
  return loaded;
}

static bool run_array(const void *bytes, size_t size) {
  testing_path path = testing_write("array", bytes, size);
  if (!loads_as(path.text, OAR_ANY_DTYPE)) return false;
  // A conversion may refuse the elements of a valid array, so it only has to be safe.
  loads_as(path.text, OAR_FLOAT32);
  loads_as(path.text, OAR_INT32);
  return true;
}

static const char small_npy[] =
    "\x93NUMPY\1\0\x39\0{'descr': '>i2', 'fortran_order': True, 'shape': (2, "
    "2)}\n\0\1\0\2\0\3\xff\4";

static void prepare_npy(fuzz_seed_callback *emit, void *user) {
  emit(BYTES(small_npy), user);
  for (oar_dtype dtype = OAR_FLOAT32; dtype <= OAR_BOOL; dtype++) {
    emit_file(fixture_save(FEED("seed", dtype, ((int64_t[6]){1}), 3, 1, 2)).text, emit, user);
  }
}

static void prepare_idx(fuzz_seed_callback *emit, void *user) {
  emit(BYTES("\0\0\x08\2\0\0\0\1\0\0\0\2\xff\7"), user);
  emit(BYTES("\0\0\x0d\1\0\0\0\1\x3f\xc0\0\0"), user);
  testing_path path = testing_scratch("seed");
  gzFile file = gzopen(path.text, "wb");
  gzwrite(file, BYTES("\0\0\x0b\1\0\0\0\2\x80\0\1\2"));
  gzclose(file);
  emit_file(path.text, emit, user);
}

static void prepare_npz(fuzz_seed_callback *emit, void *user) {
  emit_file("tests/data/formats/files/stored.npz", emit, user);
  emit_file("tests/data/formats/files/deflated_zip64.npz", emit, user);
}

// ---- Tables and text ----------------------------------------------------------------------------

static const char small_table[] =
    "kind,size,colour,mass\ncat,1.5,red,4\ndog,NA,blue,30\ncat,2,,5.5\ndog,7,red,\"1,200.5\"\n";

// Opens the training and evaluation data as training would, and loads the last batch of each.
static bool opens_its_data(oar_executor *executor) {
  oar_training training;
  assert_ok(oar_resolve_data_settings(executor, NULL, &training));
  testing_path folder = testing_scratch("");
  oar_fit_options options = OAR_FIT_OPTIONS_INIT;
  options.data_dir = folder.text;
  oar_dataset splits[2] = {0};
  bool opened = succeeds(oar_open_fit_data(executor, &options, &training, splits, splits + 1));
  for (oar_dataset *data = splits; data < splits + 2; data++) {
    if (opened) oar_dataset_load_batch(data, NULL, oar_dataset_batch_count(data) - 1);
  }
  oar_dataset_free(splits + 1);
  oar_dataset_free(splits);
  return opened;
}

// Generates a model that predicts the table's first column, and returns an executor for it. Returns
// NULL if the table is refused.
static oar_executor *generate_model(const char *table) {
  testing_path model = testing_scratch("model.pbtxt");
  oar_draft_options options = {.size = sizeof options,
                               .table = table,
                               .targets = (const char *[]){"1"},
                               .target_count = 1,
                               .out_file = model.text,
                               .overwrite = true};
  if (!succeeds(oar_draft_model(&options, NULL))) return NULL;
  oar_text text = testing_read(model.text);
  oar_executor *executor = fixture_executor(text.data, 0);
  oar_text_free(&text);
  return executor;
}

static bool predicts(oar_executor *executor, const char *table) {
  oar_predict_options options = {.size = sizeof options,
                                 .table = table,
                                 .out_file = "/dev/null",
                                 .keep = (const char *[]){".."},
                                 .keep_count = 1};
  return succeeds(oar_executor_predict(executor, &options, NULL));
}

static bool run_table(const void *bytes, size_t size) {
  testing_path path = testing_write("table", bytes, size);
  oar_executor *executor = generate_model(path.text);
  bool worked = executor && opens_its_data(executor) && predicts(executor, path.text);
  oar_executor_free(executor);
  return worked;
}

static void prepare_table(fuzz_seed_callback *emit, void *user) {
  emit(BYTES(small_table), user);
  emit(BYTES("\xef\xbb\xbfTitle;;\r\n\r\nY;A;\"B\r\n\"\"\"\r\n1,5;1.234;=x\r\n-2e3;7,25;=x\r\n;;"),
       user);
  emit(BYTES("sep=|\n# note\n1|2|3\n0|5|6\n1|\u22128|1 000\n0|9|?\n"), user);
}

static bool run_text(const void *bytes, size_t size) {
  testing_write("text", bytes, size);
  oar_executor *executor = fixture_executor(
      "input { name: 'x' dtype: INT64 shape: [-1, -1] }"
      "training { train_data { input: 'x' file: 'text' window: 3 shift: 1 } eval_fraction: 0.4 }",
      0);
  bool opened = opens_its_data(executor);
  oar_executor_free(executor);
  return opened;
}

static void prepare_text(fuzz_seed_callback *emit, void *user) {
  emit(BYTES("\xef\xbb\xbfRow, r\u00f6w\r\nyour \U0001F6A3\r"), user);
}

// ---- Checkpoints: loading, predicting and resuming ----------------------------------------------

static bool stop_at_once(const oar_report *report, void *user) {
  (void)report;
  (void)user;
  return false;
}

static oar_error *train(oar_executor *executor, bool resume) {
  testing_path data = testing_scratch(""), run = testing_scratch("run");
  oar_fit_options options = OAR_FIT_OPTIONS_INIT;
  options.data_dir = data.text;
  options.out_dir = run.text;
  options.resume = resume;
  options.overwrite = !resume;
  options.on_progress = stop_at_once;
  return oar_executor_fit(executor, &options);
}

static oar_executor *tiny_executor(void) {
  return fixture_executor(
      "input { name: 'x' shape: [-1, 4] } input { name: 'y' dtype: INT64 shape: [-1] }"
      "op { type: 'linear' input: 'x' output: 's' attr { name: 'units' i: 2 } } output: 's'"
      "op { type: 'cross_entropy' input: ['s', 'y'] output: 'loss' }"
      "training { loss: 'loss' optimizer { type: SGD } batch_size: 2 epochs: 2"
      "  train_data { input: 'y' file: 'small.csv:kind' }"
      "  train_data { input: 'x' file: 'small.csv:size,mass' categorical: 'colour'"
      "               standardize: true missing: FILL_MEAN } }",
      0);
}

static bool run_checkpoint(const void *bytes, size_t size) {
  testing_path path = testing_write("run/checkpoint.safetensors", bytes, size);
  oar_program *program = NULL;
  succeeds(oar_program_load_checkpoint(path.text, &program));
  oar_program_free(program);
  oar_executor *executor = tiny_executor();
  bool worked = succeeds(oar_executor_load(executor, path.text));
  if (worked) {
    worked = predicts(executor, testing_scratch("small.csv").text);
    if (!succeeds(train(executor, true))) worked = false;
  }
  oar_executor_free(executor);
  return worked;
}

static void prepare_checkpoint(fuzz_seed_callback *emit, void *user) {
  testing_write_text("small.csv", small_table);
  oar_executor *executor = tiny_executor();
  assert_ok(train(executor, false));
  oar_executor_free(executor);
  oar_text file = testing_read(testing_scratch("run/checkpoint.safetensors").text);
  emit(file.data, file.size, user);
  // The second seed has these two keys spoilt. A file without them loads unchecked, so a mutation
  // of this seed gets past the checksum.
  *(char *)memmem(file.data, file.size, BYTES("oarlock_checksum")) = 'x';
  *(char *)memmem(file.data, file.size, BYTES("oarlock_format_version")) = 'x';
  emit(file.data, file.size, user);
  oar_text_free(&file);
}

const fuzz_target fuzz_targets[] = {
    {.name = "text_program", .run = run_text_program, .prepare = prepare_text_program},
    {.name = "binary_program", .run = run_binary_program, .prepare = prepare_binary_program},
    {.name = "checkpoint", .run = run_checkpoint, .prepare = prepare_checkpoint},
    {.name = "npy", .run = run_array, .prepare = prepare_npy},
    {.name = "npz", .run = run_array, .prepare = prepare_npz},
    {.name = "idx", .run = run_array, .prepare = prepare_idx},
    {.name = "table", .run = run_table, .prepare = prepare_table},
    {.name = "text", .run = run_text, .prepare = prepare_text},
    {.name = NULL},
};
