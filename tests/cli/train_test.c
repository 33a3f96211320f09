// `oarlock train`: its flags, its errors, signals, and what it shows on a terminal.
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/cli/command.h"

static bool runs_are_equal(const char *first, const char *second) {
  return fixture_files_are_equal(oar_phrasef("%s/metrics.jsonl", first).text,
                                 oar_phrasef("%s/metrics.jsonl", second).text);
}

TEST(model_trains_into_its_default_folder_which_is_then_kept) {
  testing_outcome outcome = testing_finish(command_start("train model.pbtxt", NULL));
  assert_int_equal(outcome.status, 0);
  assert_contains(outcome.out, "epoch 2  step 8  eval   loss ");
  assert_string_equal(outcome.err, "finished after step 8 and saved the run in runs/model\n");
  assert_string_equal(fixture_schedule("runs/model").text,
                      "train 1 4 50, eval 1 4 21, train 2 8 50, eval 2 8 21");
  assert_true(testing_exists("runs/model/checkpoint.safetensors"));
  command_fails("train model.pbtxt", 1, "runs/model holds another run");
  command_succeeds("train model.pbtxt --overwrite --steps 1");
  assert_string_equal(fixture_schedule("runs/model").text, "train 1 1 16, eval 1 1 21");
}

TEST(flags_override_the_model_and_the_saved_program_repeats_the_run) {
  command_succeeds(
      "train model.pbtxt --out flags --steps 5 --batch-size=25 --eval-every 3 --seed 7 "
      "--learning-rate 0.3");
  assert_string_equal(fixture_schedule("flags").text,
                      "train 2 3 75, eval 2 3 21, train 3 5 50, eval 3 5 21");
  command_succeeds("train flags/program.pbtxt --out again");
  assert_true(runs_are_equal("flags", "again"));
  command_succeeds("train flags/program.pbtxt --out reseeded --seed 0");
  assert_false(runs_are_equal("flags", "reseeded"));
}

TEST(a_run_in_float16_is_saved_as_one_and_resumes_with_its_loss_scale) {
  command_succeeds("train model.pbtxt --out plain");
  command_succeeds("train model.pbtxt --out mixed --precision float16");
  assert_false(runs_are_equal("plain", "mixed"));
  command_succeeds("train mixed/program.pbtxt --out halted --epochs 1");
  command_succeeds("train mixed/program.pbtxt --out halted --resume");
  assert_true(runs_are_equal("mixed", "halted"));
  command_fails("train model.pbtxt --precision half", 2, "takes float32, bfloat16 or float16");
}

TEST(learning_rate_of_zero_learns_nothing) {
  command_succeeds("train model.pbtxt --out frozen --learning-rate 0");
  assert_near(fixture_metric("frozen", 3, "loss"), fixture_metric("frozen", 1, "loss"), 0);
}

TEST(model_files_are_in_the_data_folder_and_flag_files_where_the_shell_is) {
  assert_int_equal(mkdir("elsewhere", 0777), 0);
  testing_write_text("elsewhere/m.pbtxt", fixture_classifier);
  command_fails("train elsewhere/m.pbtxt", 1, "elsewhere/x.npy: cannot open: No such file");
  command_succeeds("train elsewhere/m.pbtxt --data-dir . --out by_folder");
  command_succeeds(
      "train elsewhere/m.pbtxt --out by_flags --train x=x.npy --train label=label.npy "
      "--eval x=eval_x.npy label=eval_label.npy");
  assert_true(runs_are_equal("by_folder", "by_flags"));
}

TEST(binary_model_trains_like_its_text) {
  oar_program *program;
  assert_ok(oar_program_load("model.pbtxt", &program));
  assert_ok(oar_program_save(program, "model.pb"));
  oar_program_free(program);
  command_succeeds("train model.pbtxt --out text");
  command_succeeds("train model.pb --out binary");
  assert_true(runs_are_equal("text", "binary"));

  oar_text bytes = testing_read("model.pb");
  testing_write("cut.pb", bytes.data, bytes.size - 1);
  oar_text_free(&bytes);
  command_fails("train cut.pb", 1, "the file is cut short");
  command_fails("train text/checkpoint.safetensors", 1, "it is a safetensors checkpoint");
}

TEST(bad_model_gets_one_error_that_says_where) {
  static const char *const cases[][3] = {
      {"op { tpye: 'relu' }", "bad.pbtxt:15:6: ", "did you mean \"type\"?"},
      {"op { type: 'relu'", "bad.pbtxt:15:", "is not closed"},
      {"op { type: 'rleu' input: 'x' output: 'y' }", "bad.pbtxt:15: ", "did you mean \"relu\"?"},
      {"op { type: 'linear' input: 'x' output: 'y' attr { name: 'unit' i: 2 } }",
       "bad.pbtxt:15: ", "did you mean \"units\"?"},
      {"op { type: 'matmul' input: ['x', 'fc.weight'] output: 'y' }",
       "bad.pbtxt:15: matmul \"y\": ", "[batch, 4] x [8, 4]"},
      {"op [{ type: 'relu' input: 'a' output: 'b' }, { type: 'relu' input: 'b' output: 'a' }]",
       "bad.pbtxt:15: ", "cycle"},
      {"function { name: 'f' input: 'a' output: 'b' op { type: 'f' input: 'a' output: 'b' } } "
       "op { type: 'f' input: 'x' output: 'y' }",
       "bad.pbtxt:15: ", "itself"},
  };
  for (size_t i = 0; i < OAR_COUNT(cases); i++) {
    oar_text model = {0};
    oar_text_printf(&model, "%s%s", fixture_classifier, cases[i][0]);
    testing_write_text("bad.pbtxt", model.data);
    oar_text_free(&model);
    command_fails("train bad.pbtxt", 1, cases[i][1]);
    command_fails("train bad.pbtxt", 1, cases[i][2]);
  }
  command_fails("train absent.pbtxt", 1, "absent.pbtxt: cannot open");
  assert_false(testing_exists("runs/bad"));
}

TEST(bad_data_gets_one_error_and_does_not_block_the_next_try) {
  oar_text whole = testing_read("x.npy");
  testing_write("short.npy", whole.data, whole.size - 1);
  oar_text_free(&whole);
  fixture_data data = fixture_make_data();
  data.label[42] = 12;
  fixture_save(FEED("bad_label.npy", OAR_INT64, data.label, FIXTURE_ROWS));

  command_fails("train model.pbtxt --out retry --train x=absent", 1, "absent: cannot open");
  command_fails("train model.pbtxt --out retry --train x=short.npy", 1, "short.npy: cut short");
  command_fails("train model.pbtxt --out retry --train x=eval_x.npy", 1, "eval_x.npy: has 21 rows");
  const char *line = "train model.pbtxt --out retry --train label=bad_label.npy";
  command_fails(line, 1, "model.pbtxt:6: cross_entropy \"loss\": label 12 in row ");
  command_fails(line, 1, "is row 42 of bad_label.npy");
  command_succeeds("train model.pbtxt --out retry");
}

TEST(signal_saves_the_run_at_the_end_of_a_step) {
  static const int signals[] = {SIGINT, SIGTERM};
  for (size_t i = 0; i < OAR_COUNT(signals); i++) {
    unlink("signalled/metrics.jsonl");
    pid_t process =
        command_start("train model.pbtxt --out signalled --overwrite --epochs 1000000000", NULL);
    for (int wait = 0; wait < 60000 && !testing_exists("signalled/metrics.jsonl"); wait++) {
      usleep(1000);
    }
    assert_int_equal(kill(process, signals[i]), 0);
    testing_outcome outcome = testing_finish(process);
    assert_int_equal(outcome.status, 128 + signals[i]);
    assert_contains(outcome.err, "stopped after step ");

    long steps = strtol(strstr(outcome.err, "after step ") + strlen("after step "), NULL, 10);
    command_succeeds(
        oar_phrasef("train model.pbtxt --out whole --overwrite --steps %ld", steps).text);
    assert_true(fixture_checkpoints_agree("signalled", "whole"));
  }
}

// Returns what a run writes to a terminal of that width. The caller frees the result.
static oar_text shown_on_terminal(const char *type, unsigned short columns) {
  int terminal = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);
  assert_true(terminal >= 0 && grantpt(terminal) == 0 && unlockpt(terminal) == 0);
  assert_int_equal(ioctl(terminal, TIOCSWINSZ, &(struct winsize){24, columns}), 0);
  setenv("TERM", type, true);
  pid_t process = command_start("train model.pbtxt --out shown --overwrite", ptsname(terminal));
  oar_text shown = {0};
  oar_text_append(&shown, "", 0);
  char block[256];
  for (ssize_t size; (size = read(terminal, block, sizeof block)) > 0;) {
    oar_text_append(&shown, block, (size_t)size);
  }
  close(terminal);
  testing_outcome outcome = testing_finish(process);
  assert_int_equal(outcome.status, 0);
  assert_null(strpbrk(outcome.out, "\r\033"));
  return shown;
}

TEST(terminal_gets_a_bar_that_fits_and_is_cleared) {
  oar_text shown = shown_on_terminal("xterm", 80);
  assert_contains(shown.data, "\r 12% [###...........................] epoch 1/2  loss ");
  assert_contains(shown.data, "\r\033[Kfinished");
  oar_text_free(&shown);

  shown = shown_on_terminal("xterm", 20);
  assert_contains(shown.data, "\repoch 1/2  loss 1.3\033[K");
  oar_text_free(&shown);

  shown = shown_on_terminal("dumb", 80);
  assert_null(strchr(shown.data, '\033'));
  oar_text_free(&shown);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(model_trains_into_its_default_folder_which_is_then_kept),
      cmocka_unit_test(flags_override_the_model_and_the_saved_program_repeats_the_run),
      cmocka_unit_test(a_run_in_float16_is_saved_as_one_and_resumes_with_its_loss_scale),
      cmocka_unit_test(learning_rate_of_zero_learns_nothing),
      cmocka_unit_test(model_files_are_in_the_data_folder_and_flag_files_where_the_shell_is),
      cmocka_unit_test(binary_model_trains_like_its_text),
      cmocka_unit_test(bad_model_gets_one_error_that_says_where),
      cmocka_unit_test(bad_data_gets_one_error_and_does_not_block_the_next_try),
      cmocka_unit_test(signal_saves_the_run_at_the_end_of_a_step),
      cmocka_unit_test(terminal_gets_a_bar_that_fits_and_is_cleared),
  };
  return cmocka_run_group_tests(tests, command_set_up, NULL);
}
