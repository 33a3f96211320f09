// Runs the oarlock command under mpirun, and disturbs its ranks.
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/cli/command.h"

#define ENDLESS "train model.pbtxt --overwrite --epochs 1000000000 --timeout 4 --out "
// Left to itself, mpirun ends all ranks when one dies. Not every launcher does.
#define UNATTENDED "--enable-recovery "

// Starts mpirun with the arguments in `line`, which a shell reads. There, `oarlock` is the command,
// and `watched` is the same but first writes its process id to the file "pid". mpirun's own timeout
// is far longer than Oarlock's, and would give exit status 110.
static pid_t start(const char *line) {
  unlink("pid");
  oar_text script = {0};
  oar_text_printf(&script, "PATH=$PWD:$OARLOCK_FOLDER:$PATH exec \"$MPIRUN\" --timeout 60 %s",
                  line);
  pid_t process = testing_start(ARGUMENTS("sh", "-c", script.data), NULL, NULL);
  oar_text_free(&script);
  return process;
}

static testing_outcome finish(pid_t process, int status) {
  testing_outcome outcome = testing_finish(process);
  if (outcome.status != status) fail_msg("exit status %d\n%s", outcome.status, outcome.err);
  return outcome;
}

static testing_outcome mpirun(const char *line, int status) { return finish(start(line), status); }

static void wait_for(const char *file) {
  for (int wait = 0; wait < 6000 && !testing_exists(file); wait++) usleep(10000);
}

// Sends a signal to the rank that runs `watched`, once `file` exists.
static void signal_watched_rank_after(const char *file, int number) {
  wait_for(file);
  oar_text text = testing_read("pid");
  pid_t rank = (pid_t)strtol(text.data, NULL, 10);
  oar_text_free(&text);
  assert_true(rank > 1);
  assert_int_equal(kill(rank, number), 0);
}

static int count_of(const char *part, const char *text) {
  int count = 0;
  for (; (text = strstr(text, part)); text++) count++;
  return count;
}

// Checks that a checkpoint loads, and returns the number of steps that led to it.
static long assert_loads(const char *checkpoint) {
  oar_executor *executor = fixture_executor(fixture_classifier, 0);
  assert_ok(oar_executor_load(executor, checkpoint));
  oar_generator generator;
  assert_ok(oar_executor_get_generator(executor, 0, NULL, &generator));
  oar_executor_free(executor);
  return (long)generator.offset;
}

TEST(ranks_write_the_run_that_threads_would_and_only_once) {
  testing_outcome outcome = mpirun("-n 4 oarlock train model.pbtxt --out ranks", 0);
  assert_int_equal(count_of("epoch", outcome.out), 4);
  assert_string_equal(outcome.err, "finished after step 8 and saved the run in ranks\n");
  command_succeeds("train model.pbtxt --out threads --devices cpu,cpu,cpu,cpu");
  assert_true(fixture_files_are_equal("ranks/metrics.jsonl", "threads/metrics.jsonl"));
  assert_true(
      fixture_files_are_equal("ranks/checkpoint.safetensors", "threads/checkpoint.safetensors"));

  mpirun(
      "--mca btl self,tcp -n 1 oarlock train model.pbtxt --out tcp : "
      "-n 3 oarlock train model.pbtxt --out unused",
      0);
  assert_true(
      fixture_files_are_equal("ranks/checkpoint.safetensors", "tcp/checkpoint.safetensors"));
  assert_false(testing_exists("unused"));
  outcome = mpirun("-n 2 oarlock train model.pbtxt --out ranks", 1);
  assert_int_equal(count_of("rank 0: ranks holds another run", outcome.err), 2);
}

TEST(run_and_bench_print_once) {
  const char *out = mpirun("-n 2 oarlock run model.pbtxt --feed x=x.npy --fetch logits", 0).out;
  assert_int_equal(count_of("logits", out), 1);
  assert_int_equal(
      count_of("median_us", mpirun("-n 2 oarlock bench model.pbtxt --steps 20", 0).out), 1);
  assert_contains(mpirun("-n 2 oarlock bench model.pbtxt", 2).err, "so use --steps");
}

TEST(ranks_that_feed_their_own_samples_are_refused) {
  static float x[2][64][4];
  x[1][40][2] = 1;
  fixture_save(FEED("first.npy", OAR_FLOAT32, x[0], 64, 4));
  fixture_save(FEED("second.npy", OAR_FLOAT32, x[1], 64, 4));
  oar_phrase line = oar_phrasef("-n 1 %1$s x=first.npy : -n 1 %1$s x=second.npy",
                                "oarlock run model.pbtxt --fetch logits --feed");
  assert_contains(mpirun(line.text, 2).err, "rank 1 was fed different data than rank 0");
}

TEST(what_is_wrong_on_one_rank_ends_all_before_anything_is_written) {
  static const struct {
    const char *flags, *message;
    int status;
  } cases[] = {
      {"--seed 1", "rank 1 has a different seed than rank 0", 2},
      {"--learning-rate 0.1", "rank 1 was given different state than rank 0", 2},
      {"--epochs 3", "rank 1 has a different choice of epochs", 2},
      {"--train x=eval_x.npy label=eval_label.npy", "rank 1 has a different set of training data",
       2},
      {"--train x=absent.npy", "rank 1: absent.npy: cannot open", 1},
  };
  for (size_t i = 0; i < OAR_COUNT(cases); i++) {
    oar_phrase line = oar_phrasef("-n 1 %1$s : -n 1 %1$s %2$s",
                                  "oarlock train model.pbtxt --out no", cases[i].flags);
    assert_int_equal(count_of(cases[i].message, mpirun(line.text, cases[i].status).err), 2);
    assert_false(testing_exists("no/metrics.jsonl"));
  }
}

TEST(a_signal_to_one_rank_saves_the_run_at_the_end_of_a_step) {
  pid_t process = start("-n 1 oarlock " ENDLESS "signalled : -n 1 watched " ENDLESS "signalled");
  signal_watched_rank_after("signalled/metrics.jsonl", SIGINT);
  const char *err = finish(process, 128 + SIGINT).err;
  assert_contains(err, "stopped after step ");
  long steps = assert_loads("signalled/checkpoint.safetensors");
  command_succeeds(
      oar_phrasef("train model.pbtxt --out whole --devices cpu,cpu --steps %ld", steps).text);
  assert_true(fixture_checkpoints_agree("signalled", "whole"));
}

TEST(ranks_resume_from_the_first_ones_folder) {
  command_succeeds("train model.pbtxt --out unbroken --devices cpu,cpu --checkpoint-every 2");
  command_succeeds("train model.pbtxt --out resumed --devices cpu,cpu --steps 3");
  mpirun(
      "-n 1 oarlock train model.pbtxt --checkpoint-every 2 --out resumed --resume : "
      "-n 1 oarlock train model.pbtxt --checkpoint-every 2",
      0);
  assert_true(fixture_files_are_equal("resumed/metrics.jsonl", "unbroken/metrics.jsonl"));
  assert_true(fixture_checkpoints_agree("resumed", "unbroken"));
}

// While mpirun ends a job it reads no output, so the run must print little.
TEST(ctrl_c_at_mpirun_saves_the_run) {
  pid_t process = start("--mca odls_base_sigkill_timeout 2 -n 2 oarlock " ENDLESS
                        "interrupted --eval-every 1000");
  wait_for("interrupted/metrics.jsonl");
  assert_int_equal(kill(process, SIGINT), 0);
  assert_int_not_equal(testing_finish(process).status, 0);
  assert_loads("interrupted/checkpoint.safetensors");
}

TEST(a_rank_that_stalls_or_dies_is_named_and_the_checkpoint_loads) {
  pid_t process = start("-n 1 oarlock " ENDLESS "stalled : -n 1 watched " ENDLESS "stalled");
  signal_watched_rank_after("stalled/checkpoint.safetensors", SIGSTOP);
  assert_contains(finish(process, 1).err, "rank 1 has not answered within 4 s");
  assert_loads("stalled/checkpoint.safetensors");

  process = start(UNATTENDED "-n 1 oarlock " ENDLESS "died : -n 1 watched " ENDLESS "died");
  signal_watched_rank_after("died/checkpoint.safetensors", SIGKILL);
  assert_contains(testing_finish(process).err, "rank 1 has not answered within 4 s");
  assert_loads("died/checkpoint.safetensors");
}

TEST(a_rank_that_never_starts_or_fails_to_ends_the_others) {
  const char *err = mpirun("-n 1 oarlock train model.pbtxt --timeout 1 : -n 1 sleep 100", 1).err;
  assert_contains(err, "a rank has not joined within 1 s");
  err = mpirun("-n 1 oarlock train model.pbtxt : -n 1 oarlock train absent.pbtxt", 1).err;
  assert_contains(err, "absent.pbtxt: cannot open");
  pid_t process =
      start("-n 1 oarlock train model.pbtxt : -n 1 oarlock train model.pbtxt --devices cpu,cpu");
  err = testing_finish(process).err;
  assert_contains(err, "each of several processes takes one device");
  assert_contains(err, "rank 1 has stopped");
}

static int set_up(void **unused) {
  char path[PATH_MAX];
  if (!realpath("tests/executor/collective/mpi/mpirun", path) || setenv("MPIRUN", path, true) != 0)
    return -1;
  if (!realpath("cli", path) || setenv("OARLOCK_FOLDER", path, true) != 0) return -1;
  // A sanitizer's dlopen does not look where the command says that its plug-in is.
  if (!realpath("executor/collective/mpi", path) || setenv("LD_LIBRARY_PATH", path, true) != 0)
    return -1;
  testing_path watched =
      testing_write_text("watched", "#!/bin/sh\necho $$ >pid\nexec oarlock \"$@\"\n");
  return chmod(watched.text, 0700) == 0 ? command_set_up(unused) : -1;
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(ranks_write_the_run_that_threads_would_and_only_once),
      cmocka_unit_test(run_and_bench_print_once),
      cmocka_unit_test(ranks_that_feed_their_own_samples_are_refused),
      cmocka_unit_test(what_is_wrong_on_one_rank_ends_all_before_anything_is_written),
      cmocka_unit_test(a_signal_to_one_rank_saves_the_run_at_the_end_of_a_step),
      cmocka_unit_test(ranks_resume_from_the_first_ones_folder),
      cmocka_unit_test(ctrl_c_at_mpirun_saves_the_run),
      cmocka_unit_test(a_rank_that_stalls_or_dies_is_named_and_the_checkpoint_loads),
      cmocka_unit_test(a_rank_that_never_starts_or_fails_to_ends_the_others),
  };
  return cmocka_run_group_tests(tests, set_up, NULL);
}
