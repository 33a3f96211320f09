// Saving and loading checkpoints: the layout of the file, damaged files, and replicas.
#include <jansson.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>

#include "tests/trainer/fixtures.h"

static const char two_parameters[] =
    "parameter { name: 'b' dtype: UINT8 shape: 3 }\n"
    "parameter { name: 'w\\\"\xc3\xa9' shape: [2, 1] }\n"
    "op { type: 'relu' input: 'w\\\"\xc3\xa9' output: 'y' }\n";

static void take_steps(oar_executor *executor, int count) {
  fixture_data data = fixture_make_data();
  const oar_feed feeds[] = {FEED("x", OAR_FLOAT32, data.x, FIXTURE_ROWS, FIXTURE_FEATURES),
                            FEED("label", OAR_INT64, data.label, FIXTURE_ROWS)};
  for (int i = 0; i < count; i++) assert_ok(oar_executor_step(executor, feeds, 2, NULL, 0));
}

static testing_path checkpoint_of(const char *model) {
  testing_path path = testing_scratch("saved");
  oar_executor *executor = fixture_executor(model, 1);
  assert_ok(oar_executor_save(executor, path.text));
  oar_executor_free(executor);
  return path;
}

static void assert_refused(const char *model, testing_path path, const char *message) {
  oar_executor *executor = fixture_executor(model, 2);
  oar_text before = fixture_state(executor);
  assert_fails(oar_executor_load(executor, path.text), message);
  assert_true(fixture_state_is(executor, &before));
  oar_text_free(&before);
  oar_executor_free(executor);
}

static json_t *header_of(const oar_text *file, uint64_t *length) {
  memcpy(length, file->data, sizeof *length);
  json_t *header = json_loadb(file->data + sizeof *length, *length, 0, NULL);
  assert_non_null(header);
  return header;
}

// Replaces one entry of the header, or removes it if `value` is NULL. Like another writer, it
// leaves the header unpadded.
static testing_path edited(testing_path path, const char *section, const char *key, json_t *value) {
  oar_text file = testing_read(path.text), result = {0};
  uint64_t length;
  json_t *header = header_of(&file, &length);
  json_t *object = section ? json_object_get(header, section) : header;
  assert_int_equal(value ? json_object_set_new(object, key, value) : json_object_del(object, key),
                   0);
  char text[2048];
  uint64_t new_length = json_dumpb(header, text, sizeof text, JSON_SORT_KEYS | JSON_ENSURE_ASCII);
  assert_in_range(new_length, 1, sizeof text);
  oar_text_append(&result, &new_length, sizeof new_length);
  oar_text_append(&result, text, new_length);
  oar_text_append(&result, file.data + sizeof length + length, file.size - sizeof length - length);
  path = testing_write("edited", result.data, result.size);
  json_decref(header);
  oar_text_free(&file);
  oar_text_free(&result);
  return path;
}

TEST(loaded_state_continues_as_the_uninterrupted_run) {
  testing_path path = testing_scratch("halfway");
  oar_executor *unbroken = fixture_executor(fixture_classifier, 1);
  take_steps(unbroken, 3);
  assert_ok(oar_executor_save(unbroken, path.text));
  take_steps(unbroken, 5);
  oar_text expected = fixture_state(unbroken);

  oar_executor *resumed = fixture_executor(fixture_classifier, 2);
  assert_ok(oar_executor_load(resumed, path.text));
  take_steps(resumed, 5);
  assert_true(fixture_state_is(resumed, &expected));
  oar_text_free(&expected);
  oar_executor_free(unbroken);
  oar_executor_free(resumed);
}

TEST(file_holds_aligned_tensors_by_name_and_the_program) {
  oar_text file = testing_read(checkpoint_of(two_parameters).text);
  uint64_t length;
  json_t *header = header_of(&file, &length);
  assert_int_equal(length % 8, 0);
  const char *dtype, *version, *program;
  int rows, columns, start, end;
  assert_int_equal(
      json_unpack(header, "{s{ss s[ii!] s[ii!]} s{ss ss}}", "w\"\xc3\xa9", "dtype", &dtype, "shape",
                  &rows, &columns, "data_offsets", &start, &end, "__metadata__",
                  "oarlock_format_version", &version, "oarlock_program", &program),
      0);
  assert_string_equal(oar_phrasef("%s %d %d %d", dtype, rows, columns, end - start).text,
                      "F32 2 1 8");
  assert_int_equal(start % 4, 0);
  assert_string_equal(version, "1");
  oar_executor *executor = fixture_executor(program, 2);
  assert_ok(oar_executor_load(executor, testing_scratch("saved").text));
  oar_executor_free(executor);
  json_decref(header);
  oar_text_free(&file);
}

TEST(truncated_or_corrupted_file_is_refused_and_changes_nothing) {
  oar_text file = testing_read(checkpoint_of(two_parameters).text);
  for (size_t i = 0; i < file.size; i++) {
    assert_refused(two_parameters, testing_write("cut", file.data, i), "cut: cut short");
    for (int bit = 0; bit < 8; bit += 7) {
      ((uint8_t *)file.data)[i] ^= 1 << bit;
      assert_refused(two_parameters, testing_write("flipped", file.data, file.size), "flipped: ");
      ((uint8_t *)file.data)[i] ^= 1 << bit;
    }
  }
  assert_refused(two_parameters, testing_write("long", file.data, file.size + 1),
                 "follow its last tensor");
  oar_text_free(&file);
}

TEST(another_models_checkpoint_is_refused_with_the_difference) {
  testing_path path = checkpoint_of(
      "parameter [{ name: 'a' shape: 1 }, { name: 'b' shape: 3 }]"
      "op { type: 'relu' input: 'a' output: 'y' }");
  static const char *const cases[][2] = {
      {"parameter { name: 'b' shape: 4 }",
       "saved: \"b\" is float32 [3], but the model's is float32 [4]"},
      {"parameter { name: 'b' dtype: INT32 shape: 3 }", "but the model's is int32 [3]"},
      {"parameter [{ name: 'b' shape: 3 }, { name: 'c' }]", "saved: lacks the model's \"c\""},
      {"", "saved: holds \"b\", which the model lacks"},
  };
  for (size_t i = 0; i < OAR_COUNT(cases); i++) {
    oar_phrase model = oar_phrasef(
        "parameter { name: 'a' shape: 1 } op { type: 'relu' input: 'a' output: 'y' } %s",
        cases[i][0]);
    assert_refused(model.text, path, cases[i][1]);
  }
}

TEST(file_that_another_program_rewrote_still_loads) {
  testing_path path = checkpoint_of(two_parameters);
  oar_executor *executor = fixture_executor(two_parameters, 1);
  oar_text expected = fixture_state(executor);
  oar_executor_free(executor);
  for (int drops_metadata = 0; drops_metadata < 2; drops_metadata++) {
    testing_path other = drops_metadata ? edited(path, NULL, "__metadata__", NULL)
                                        : edited(path, "__metadata__", "format", json_string("pt"));
    executor = fixture_executor(two_parameters, 2);
    assert_ok(oar_executor_load(executor, other.text));
    assert_true(fixture_state_is(executor, &expected));
    oar_executor_free(executor);
  }
  oar_text_free(&expected);
}

TEST(newer_inconsistent_or_foreign_files_are_refused_with_the_reason) {
  testing_path path = checkpoint_of(two_parameters);
  assert_refused(two_parameters,
                 edited(path, "__metadata__", "oarlock_format_version", json_string("2")),
                 "its format version is 2");
  assert_refused(two_parameters, edited(path, "__metadata__", "oarlock_checksum", NULL),
                 "checksum");
  assert_refused(two_parameters, edited(path, "__metadata__", "oarlock_x", json_integer(1)),
                 "of strings");
  assert_refused(two_parameters, edited(path, "b", "shape", json_pack("[I]", 1LL << 45)),
                 "do not fit");
  assert_refused(two_parameters, edited(path, "b", "dtype", json_string("I8")),
                 "I8 is not supported");
  assert_refused(two_parameters, edited(path, "b", "data_offsets", json_pack("[ii]", 1, 4)),
                 "not start");
  assert_refused(two_parameters, testing_write_text("model", two_parameters),
                 "not a safetensors file: it is text");
  assert_refused(two_parameters, testing_scratch(""), "is a folder that holds no checkpoint");
  assert_refused(two_parameters, testing_scratch("absent"), "absent: cannot open");
}

TEST(write_that_fails_halfway_leaves_the_earlier_checkpoint) {
  testing_path path = checkpoint_of(fixture_classifier);
  oar_text earlier = testing_read(path.text);
  testing_write("earlier", earlier.data, earlier.size);
  oar_executor *executor = fixture_executor(fixture_classifier, 2);

  struct rlimit limit;
  assert_int_equal(getrlimit(RLIMIT_FSIZE, &limit), 0);
  signal(SIGXFSZ, SIG_IGN);
  assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){earlier.size / 2, limit.rlim_max}), 0);
  oar_error *error = oar_executor_save(executor, path.text);
  assert_int_equal(setrlimit(RLIMIT_FSIZE, &limit), 0);

  assert_fails(error, "saved: cannot write: File too large");
  assert_true(fixture_files_are_equal("saved", "earlier"));
  oar_text_free(&earlier);
  oar_executor_free(executor);
}

static oar_executor *replicas_on(const char *devices) {
  oar_program *program;
  assert_ok(oar_program_parse(fixture_classifier, strlen(fixture_classifier), OAR_FORMAT_TEXT,
                              "model.pbtxt", &program));
  oar_executor_options options = OAR_EXECUTOR_OPTIONS_INIT;
  options.devices = devices;
  oar_executor *executor;
  assert_ok(oar_executor_create(program, &options, &executor));
  oar_program_free(program);
  return executor;
}

TEST(replicas_resume_with_their_own_generators) {
  testing_path path = testing_scratch("saved");
  for (uint64_t seed = 0; seed < 2; seed++) {
    oar_executor *unbroken = replicas_on("cpu,cpu"), *resumed = replicas_on("cpu,cpu");
    oar_generator generator;
    assert_ok(oar_executor_get_generator(unbroken, 1, NULL, &generator));
    generator.seed = seed;
    assert_ok(oar_executor_set_generator(unbroken, 1, NULL, &generator));
    take_steps(unbroken, 3);
    assert_ok(oar_executor_save(unbroken, path.text));
    assert_ok(oar_executor_load(resumed, path.text));
    take_steps(unbroken, 5);
    take_steps(resumed, 5);
    oar_text state = fixture_state(unbroken);
    assert_true(fixture_state_is(resumed, &state));
    oar_text_free(&state);
    oar_executor_free(unbroken);
    oar_executor_free(resumed);
  }

  const char *other_counts[] = {"cpu", "cpu,cpu,cpu"};
  for (size_t i = 0; i < OAR_COUNT(other_counts); i++) {
    oar_executor *executor = replicas_on(other_counts[i]);
    assert_ok(oar_executor_load(executor, path.text));
    for (int replica = 0; replica < oar_executor_replica_count(executor); replica++) {
      oar_generator generator;
      assert_ok(oar_executor_get_generator(executor, replica, NULL, &generator));
      assert_int_equal(generator.seed, replica % 2);
      assert_int_equal(generator.offset, 3);
    }
    oar_executor_free(executor);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(loaded_state_continues_as_the_uninterrupted_run),
      cmocka_unit_test(replicas_resume_with_their_own_generators),
      cmocka_unit_test(file_holds_aligned_tensors_by_name_and_the_program),
      cmocka_unit_test(truncated_or_corrupted_file_is_refused_and_changes_nothing),
      cmocka_unit_test(another_models_checkpoint_is_refused_with_the_difference),
      cmocka_unit_test(file_that_another_program_rewrote_still_loads),
      cmocka_unit_test(newer_inconsistent_or_foreign_files_are_refused_with_the_reason),
      cmocka_unit_test(write_that_fails_halfway_leaves_the_earlier_checkpoint),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
