// Help and usage errors, and the commands run, decompose, inspect, ops, devices and bench.
#include <jansson.h>
#include <string.h>

#include "tests/cli/command.h"

TEST(help_and_version_go_to_standard_output) {
  assert_string_equal(command_succeeds("--version"), "oarlock " OAR_VERSION "\n");
  static const char *const commands[] = {"train", "run", "inspect", "bench", "ops", "devices"};
  for (size_t i = 0; i < OAR_COUNT(commands); i++) {
    assert_contains(command_succeeds("--help"), oar_phrasef("\n  %s ", commands[i]).text);
    assert_contains(command_succeeds(oar_phrasef("%s --help", commands[i]).text),
                    oar_phrasef("Usage: oarlock %s", commands[i]).text);
  }
  assert_contains(command_succeeds("help train"), "Usage: oarlock train ");
  testing_outcome outcome = testing_finish(command_start("", NULL));
  assert_int_equal(outcome.status, 2);
  assert_contains(outcome.err, "Usage: ");
}

TEST(wrong_usage_exits_with_2_and_says_what_was_meant) {
  command_fails("trian", 2, "unknown command \"trian\"; did you mean train?");
  command_fails("fly", 2, "unknown command \"fly\" (see");
  command_fails("train", 2, "MODEL is missing");
  command_fails("train model.pbtxt other", 2, "unexpected argument \"other\"");
  command_fails("train model.pbtxt --epoch 1", 2, "did you mean --epochs?");
  command_fails("train model.pbtxt --batch_size=1", 2, "did you mean --batch-size?");
  command_fails("train model.pbtxt --batch 1", 2, "did you mean --batch-size?");
  command_fails("train model.pbtxt --out", 2, "--out needs a value");
  command_fails("train model.pbtxt --out --overwrite", 2, "--out needs a value");
  command_fails("train model.pbtxt --overwrite=no", 2, "--overwrite takes no value");
  command_fails("train model.pbtxt --train x.npy", 2, "--train takes INPUT=FILE");
  static const char *const values[] = {"--epochs 0",          "--epochs -1",
                                       "--steps 1.5",         "--threads=",
                                       "--seed -1",           "--data-dir=",
                                       "--learning-rate -1",  "--learning-rate 0,1",
                                       "--learning-rate nan", "--seed 18446744073709551616"};
  for (size_t i = 0; i < OAR_COUNT(values); i++) {
    command_fails(oar_phrasef("train model.pbtxt %s", values[i]).text, 2, " takes ");
  }
}

// Writes a model with loss = sum(a * b), which does not depend on the parameter "unused".
static void write_multiply_model(void) {
  testing_write_text("multiply.pbtxt",
                     "input { name: 'a' shape: [-1, 1] } input { name: 'b' shape: [1, 3] }\n"
                     "parameter { name: 'unused' shape: 2 }\n"
                     "op { type: 'multiply' input: ['a', 'b'] output: '../up%' }\n"
                     "op { type: 'sum' input: '../up%' output: 'loss' }\n");
  fixture_save(FEED("a.npy", OAR_FLOAT64, ((double[]){1, 2}), 2, 1));
  fixture_save(FEED("b.npy", OAR_UINT8, ((uint8_t[]){10, 20, 30}), 1, 3));
}

#define RUN_MULTIPLY "run multiply.pbtxt --feed a=a.npy b=b.npy "

TEST(run_prints_values_and_gradients) {
  write_multiply_model();
  static const char expected[] =
      "loss: float32 []\n180\n"
      "a@grad: float32 [2, 1]\n[[60],\n [60]]\n"
      "b@grad: float32 [1, 3]\n[[3, 3, 3]]\n"
      "unused@grad: float32 [2]\n[0, 0]\n";
  assert_string_equal(
      command_succeeds(RUN_MULTIPLY "--loss loss --fetch loss a@grad b@grad unused@grad"),
      expected);
  assert_string_equal(command_succeeds(RUN_MULTIPLY "--no-optimize --fetch loss --fetch a@grad "
                                                    "--fetch b@grad unused@grad --loss loss"),
                      expected);
}

TEST(decompose_writes_a_model_before_or_after_backward_and_inspect_reports_each_pass) {
  testing_write_text("mean.pbtxt",
                     "parameter { name: 'w' value { shape: 2 floats: [3, -5] } }\n"
                     "op { type: 'relu' input: 'w' output: 'h' }\n"
                     "op { type: 'dropout' input: 'h' output: 'd' attr { name: 'p' f: 0 } }\n"
                     "op { type: 'mean' input: 'd' output: 'loss' }\n");
  static const char expected[] = "loss: float32 []\n1.5\nw@grad: float32 [2]\n[0.5, 0]\n";
  command_succeeds("decompose mean.pbtxt --type mean dropout --out before.pbtxt");
  assert_string_equal(command_succeeds("run before.pbtxt --loss loss --fetch loss w@grad"),
                      expected);
  const char *listing = command_succeeds("inspect before.pbtxt --stage forward");
  assert_true(strstr(listing, "relu(") && !strstr(listing, "mean(") &&
              !strstr(listing, "dropout("));
  command_succeeds("decompose mean.pbtxt --loss loss --out after.pb");
  assert_string_equal(command_succeeds("run after.pb --fetch loss w@grad"), expected);
  assert_null(strstr(command_succeeds("inspect after.pb --stage forward"), "relu("));
  command_fails("decompose mean.pbtxt", 2, "--out is missing");
  command_fails("decompose mean.pbtxt --type rellu --out x.pb", 2, "did you mean \"relu\"?");

  assert_contains(command_succeeds("inspect mean.pbtxt --stage passes"), "-1 relu");
  assert_contains(command_succeeds("inspect mean.pbtxt --stage passes --infer"),
                  "\ndelete_dropout: ");
}

TEST(model_may_follow_a_list_of_files) {
  write_multiply_model();
  assert_string_equal(command_succeeds("run --feed a=a.npy b=b.npy multiply.pbtxt --fetch loss"),
                      "loss: float32 []\n180\n");
}

TEST(run_prints_every_type_exactly) {
  testing_write_text(
      "types.pbtxt",
      "parameter { name: 'f' value { shape: 4 floats: [0.1, 16777215, -inf, nan] } }\n"
      "parameter { name: 'd' value { dtype: FLOAT64 floats: 0.30000000000000004 } }\n"
      "parameter { name: 'i' value { dtype: INT64 ints: 9007199254740993 } }\n"
      "parameter { name: 'b' value { dtype: BOOL shape: 2 ints: [1, 0] } }\n"
      "parameter { name: 'e' shape: [2, 0] }\n"
      "output: ['f', 'd', 'i', 'b', 'e']\n");
  assert_string_equal(command_succeeds("run types.pbtxt"),
                      "f: float32 [4]\n[0.1, 16777215, -inf, nan]\n"
                      "d: float64 []\n0.30000000000000004\n"
                      "i: int64 []\n9007199254740993\n"
                      "b: bool [2]\n[true, false]\n"
                      "e: float32 [2, 0]\n[]\n");
}

TEST(run_writes_arrays_inside_its_folder) {
  write_multiply_model();
  assert_string_equal(command_succeeds(RUN_MULTIPLY "--fetch ../up% --out new/values/"), "");
  fixture_save(FEED("expected.npy", OAR_FLOAT32, ((float[]){10, 20, 30, 20, 40, 60}), 2, 3));
  assert_true(fixture_files_are_equal("new/values/..%2Fup%25.npy", "expected.npy"));
}

TEST(run_drops_out_unless_it_infers_and_needs_no_label) {
  command_succeeds("run model.pbtxt --feed x=x.npy --fetch h d --out training");
  command_succeeds("run model.pbtxt --feed x=x.npy --fetch h d --out inference --infer");
  command_succeeds("run model.pbtxt --feed x=x.npy --fetch h --out reseeded --seed 1");
  assert_false(fixture_files_are_equal("training/h.npy", "training/d.npy"));
  assert_true(fixture_files_are_equal("inference/h.npy", "inference/d.npy"));
  assert_false(fixture_files_are_equal("training/h.npy", "reseeded/h.npy"));
}

TEST(run_names_what_is_missing_or_wrong) {
  write_multiply_model();
  command_fails(RUN_MULTIPLY, 2, "use --fetch");
  command_fails(RUN_MULTIPLY "--fetch a@grad", 2, "needs --loss");
  command_fails(RUN_MULTIPLY "--fetch los", 2, "did you mean \"loss\"?");
  command_fails("run multiply.pbtxt --feed a=a.npy --fetch loss", 2, "\"b\" must be fed");
  command_fails("run multiply.pbtxt --feed a=b.npy b=b.npy --fetch loss", 1, "\"a\"");
  command_fails("run model.pbtxt --feed label=x.npy", 1, "x.npy: row 0 has ");
}

TEST(inspect_shows_each_stage) {
  assert_contains(command_succeeds("inspect model.pbtxt"), "fc.weight");
  assert_null(strstr(command_succeeds("inspect model.pbtxt --stage forward"), "@grad"));
  assert_contains(command_succeeds("inspect model.pbtxt --stage backward"), "fc.weight@grad");
  assert_contains(command_succeeds("inspect model.pbtxt --stage optimized --batch-size 77"), "77");
  assert_contains(command_succeeds("inspect model.pbtxt --stage plan"), "matmul");
  command_fails("inspect model.pbtxt --stage optimised", 2, "optimized");
}

// Runs a command that prints JSON, and parses that. The caller releases the result.
static json_t *json_output(const char *line) {
  json_t *json = json_loads(command_succeeds(line), 0, NULL);
  assert_non_null(json);
  return json;
}

static size_t count_kernels(const json_t *plan, const char *kind) {
  size_t count = 0;
  const json_t *waves = json_object_get(plan, "waves");
  for (size_t i = 0; i < json_array_size(waves); i++) {
    const json_t *wave = json_array_get(waves, i);
    for (size_t k = 0; k < json_array_size(wave); k++) {
      const char *actual = json_string_value(json_object_get(json_array_get(wave, k), "kind"));
      if (!kind || strcmp(actual, kind) == 0) count++;
    }
  }
  return count;
}

TEST(inspect_gives_the_plan_as_json) {
  json_t *plan = json_output("inspect model.pbtxt --stage plan --json --devices cpu");
  json_int_t kernels, arena_bytes, bytes_moved, state_bytes, flops;
  assert_int_equal(
      json_unpack(plan, "{sI sI sI sI sI}", "kernels", &kernels, "arena_bytes", &arena_bytes,
                  "bytes_moved", &bytes_moved, "state_bytes", &state_bytes, "flops", &flops),
      0);
  assert_int_equal(kernels, count_kernels(plan, NULL));
  assert_true(arena_bytes > 0 && bytes_moved > 0);
  // 67 float32 weights with two moments each, Adam's rate and step, and a generator's three words.
  assert_int_equal(state_bytes, 67 * 4 * 3 + 2 * 8 + 3 * 8);
  // Both layers have a matmul and a weight gradient, and the second also has an input gradient.
  assert_int_equal(count_kernels(plan, "matmul"), 5);
  assert_int_equal(flops, 2 * (2 * 16 * 4 * 8) + 3 * (2 * 16 * 8 * 3));
  json_decref(plan);

  plan = json_output("inspect model.pbtxt --stage plan --json --infer");
  assert_int_equal(count_kernels(plan, "matmul"), 2);
  json_decref(plan);
  command_fails("inspect model.pbtxt --stage forward --json", 2, "JSON");
}

TEST(inspect_counts_flops_and_memory_and_draws) {
  // 16 x 4 x 8 and 16 x 8 x 3 multiply-adds. Backward has two of each, but none for the input.
  const char *summary = command_succeeds("inspect model.pbtxt");
  assert_contains(summary,
                  "\nfc             linear         float32[batch, 8]              1.02 k\n");
  assert_contains(summary, "\ninference        1.79 k  ");
  assert_contains(summary, "\ntraining step    4.35 k  ");
  assert_contains(summary, " 268 B       552 B ");
  assert_contains(command_succeeds("inspect model.pbtxt --batch-size 100000000000000"),
                  "\nno plan for a batch of 100000000000000: ");

  const char *picture = command_succeeds("inspect model.pbtxt --dot");
  assert_contains(picture, "[label=\"fc\\nlinear → h [batch, 8]\\nweight [8, 4]\\nbias [8]\"");
  assert_contains(picture, "n0 -> n4\n");
  command_fails("inspect model.pbtxt --dot --stage plan", 2, "stages can be drawn");
}

TEST(ops_describes_all_types_or_one) {
  assert_contains(command_succeeds("ops"), "cross_entropy");
  assert_contains(command_succeeds("ops dropout"), "upscale_in_train");
  assert_contains(command_succeeds("ops --markdown"), "\n## ");
  command_fails("ops dropuot", 2, "did you mean \"dropout\"?");
}

TEST(devices_begin_with_the_cpu) {
  assert_memory_equal(command_succeeds("devices"), "cpu ", strlen("cpu "));
  command_fails("devices cpu", 2, "unexpected argument \"cpu\"");
}

TEST(bench_reports_one_line_of_json) {
  json_t *results = json_output("bench model.pbtxt --seconds 0 --classes 3 --json --profile");
  double median, low, high, first_step, memory;
  int steps;
  assert_int_equal(
      json_unpack(results, "{sf sf sf si sf sf !}", "median_us", &median, "p10_us", &low, "p90_us",
                  &high, "steps", &steps, "first_step_ms", &first_step, "peak_rss_mib", &memory),
      0);
  json_decref(results);
  assert_int_equal(steps, 20);
  assert_true(0 < low && low <= median && median <= high && first_step > 0 && memory > 0);
}

TEST(bench_feeds_what_its_flags_say) {
  write_multiply_model();
  assert_contains(command_succeeds("bench model.pbtxt --seconds 0 --profile"), "matmul");
  command_fails("bench model.pbtxt --seconds 0 --classes 4", 1, "label 3");
  command_fails("bench multiply.pbtxt --seconds 0", 2, "use --fetch");
  assert_contains(command_succeeds("bench multiply.pbtxt --seconds 0 --fetch loss"), "median_us ");
}

TEST(dynamic_sizes_come_from_a_flag_or_a_window_or_the_batch) {
  testing_write_text(
      "dynamic.pbtxt",
      "input { name: 'x' shape: [-1, -1, -1] dim_name: ['', 'time', ''] }\n"
      "parameter { name: 'w' shape: [5, 3] }\n"
      "op { type: 'matmul' input: ['x', 'w'] output: 'y' }\n"
      "op { type: 'sum' input: 'y' output: 'loss' }\n"
      "training { loss: 'loss' batch_size: 5 train_data { input: 'x' file: 'f' window: 7 } }\n");
  const char *summary = command_succeeds("inspect dynamic.pbtxt");
  assert_contains(summary, "\ntime is taken to be 7\nx.shape[2] is taken to be 5\nbatch of 5 ");
  assert_contains(summary, "\ninference        1.05 k  ");  // 2 x 5 x 7 x 5 x 3.
  assert_contains(
      command_succeeds("inspect --size time=10 x.shape[2]=5 dynamic.pbtxt --batch-size 2"),
      "\ninference           600  ");

  assert_contains(command_succeeds("bench dynamic.pbtxt --seconds 0 --profile"), "[35, 3]");
  assert_contains(command_succeeds("bench dynamic.pbtxt --seconds 0 --profile --size time=9"),
                  "[45, 3]");

  command_fails("inspect dynamic.pbtxt --size tim=3", 2, "\"tim\"; did you mean \"time\"?");
  command_fails("inspect dynamic.pbtxt --size time=0", 2, "--size takes NAME=N");
  command_fails("bench model.pbtxt --size time=3", 2, "no input has a dynamic size named \"time\"");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(help_and_version_go_to_standard_output),
      cmocka_unit_test(wrong_usage_exits_with_2_and_says_what_was_meant),
      cmocka_unit_test(run_prints_values_and_gradients),
      cmocka_unit_test(
          decompose_writes_a_model_before_or_after_backward_and_inspect_reports_each_pass),
      cmocka_unit_test(model_may_follow_a_list_of_files),
      cmocka_unit_test(run_prints_every_type_exactly),
      cmocka_unit_test(run_writes_arrays_inside_its_folder),
      cmocka_unit_test(run_drops_out_unless_it_infers_and_needs_no_label),
      cmocka_unit_test(run_names_what_is_missing_or_wrong),
      cmocka_unit_test(inspect_shows_each_stage),
      cmocka_unit_test(inspect_gives_the_plan_as_json),
      cmocka_unit_test(inspect_counts_flops_and_memory_and_draws),
      cmocka_unit_test(ops_describes_all_types_or_one),
      cmocka_unit_test(devices_begin_with_the_cpu),
      cmocka_unit_test(bench_reports_one_line_of_json),
      cmocka_unit_test(bench_feeds_what_its_flags_say),
      cmocka_unit_test(dynamic_sizes_come_from_a_flag_or_a_window_or_the_batch),
  };
  return cmocka_run_group_tests(tests, command_set_up, NULL);
}
