// What can happen to a run from outside: kills, signals, a full disk and a second run.
#include <glob.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "tests/cli/command.h"

#define TRAIN "train model.pbtxt --threads 1 --eval-every 5 --checkpoint-every 3 --resume "
#define ENDLESS " --epochs 1000000000"

static void wait_for(const char *file) {
  for (int wait = 0; wait < 60000 && !testing_exists(file); wait++) usleep(1000);
}

static long saved_step(const char *folder) {
  static const char key[] = "\"oarlock_run\":\"{\\\"step\\\":";
  oar_text file = testing_read(oar_phrasef("%s/checkpoint.safetensors", folder).text);
  const char *at = memmem(file.data, file.size, key, strlen(key));
  assert_non_null(at);
  long step = (long)oar_parse_number(at + strlen(key), NULL);
  oar_text_free(&file);
  return step;
}

// Takes the run in a folder some steps further, and compares it with one that was left alone.
static void assert_ends_as_if_uninterrupted(const char *folder) {
  long steps = saved_step(folder) + 7;
  command_succeeds(oar_phrasef(TRAIN "--out %s --steps %ld", folder, steps).text);
  command_succeeds(
      oar_phrasef("train model.pbtxt --eval-every 5 --out whole --overwrite --steps %ld", steps)
          .text);
  static const char *const files[] = {"checkpoint.safetensors", "best.safetensors", "metrics.jsonl",
                                      "curves.svg"};
  for (size_t i = 0; i < OAR_COUNT(files); i++) {
    assert_true(fixture_files_are_equal(oar_phrasef("%s/%s", folder, files[i]).text,
                                        oar_phrasef("whole/%s", files[i]).text));
  }
  glob_t found;
  assert_int_equal(glob(oar_phrasef("%s/*.tmp", folder).text, 0, NULL, &found), GLOB_NOMATCH);
}

// Stops the process at a moment when it has written only part of a checkpoint.
static void freeze_within_a_save(pid_t process) {
  oar_phrase temporary = oar_phrasef("killed/checkpoint.safetensors.%d.tmp", process);
  for (double end = oar_seconds() + 60; oar_seconds() < end; usleep(50)) {
    if (!testing_exists(temporary.text)) continue;
    assert_int_equal(kill(process, SIGSTOP), 0);
    assert_int_equal(waitpid(process, NULL, WUNTRACED), process);
    if (testing_exists(temporary.text)) return;
    assert_int_equal(kill(process, SIGCONT), 0);
  }
  kill(process, SIGKILL);
  fail_msg("no save was seen");
}

TEST(fifty_kills_change_nothing) {
  // The kills are spread over twice the time that this machine takes to start and save a few times.
  double start = oar_seconds();
  command_succeeds(TRAIN "--out timed --steps 10");
  double span = 2 * (oar_seconds() - start);
  uint64_t random = 8;
  for (int kills = 0; kills < 50; kills++) {
    pid_t process = command_start(TRAIN "--out killed" ENDLESS, NULL);
    usleep((useconds_t)(1e6 * testing_between(&random, 0, span)));
    if (kills % 5 == 4) freeze_within_a_save(process);
    assert_int_equal(kill(process, SIGKILL), 0);
    testing_outcome outcome = testing_finish(process);
    if (outcome.status != -SIGKILL) fail_msg("%s", outcome.err);
  }
  assert_ends_as_if_uninterrupted("killed");
}

TEST(a_second_run_is_refused_and_a_signalled_one_resumes) {
  pid_t process = command_start(TRAIN "--out shared" ENDLESS, "/dev/null");
  wait_for("shared/checkpoint.safetensors");
  pid_t second = command_start("train model.pbtxt --out shared --overwrite", NULL);
  testing_outcome outcome = testing_finish(second);
  assert_int_equal(kill(process, SIGTERM), 0);
  assert_int_equal(outcome.status, 1);
  assert_contains(outcome.err, "shared is in use by a run that is still going");
  assert_int_equal(testing_finish(process).status, 128 + SIGTERM);
  assert_ends_as_if_uninterrupted("shared");
}

// Runs a command under a limit of `bytes` on the size of files, and returns its error.
static const char *error_with_room_for(rlim_t bytes, const char *line) {
  struct rlimit limit;
  assert_int_equal(getrlimit(RLIMIT_FSIZE, &limit), 0);
  assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){bytes, limit.rlim_max}), 0);
  pid_t process = command_start(line, NULL);
  assert_int_equal(setrlimit(RLIMIT_FSIZE, &limit), 0);
  testing_outcome outcome = testing_finish(process);
  assert_int_equal(outcome.status, 1);
  return outcome.err;
}

TEST(a_full_disk_stops_the_run_and_leaves_its_checkpoint) {
  command_succeeds(TRAIN "--out full --steps 5");
  assert_contains(error_with_room_for(2500, TRAIN "--out full" ENDLESS),
                  "full/checkpoint.safetensors: cannot write: File too large; "
                  "full/checkpoint.safetensors holds step 5");
  assert_contains(error_with_room_for(20000, TRAIN "--out full" ENDLESS),
                  "full/metrics.jsonl: cannot write: File too large; ");
  assert_ends_as_if_uninterrupted("full");
}

TEST(initial_weights_are_reported_and_not_needed_again) {
  command_succeeds("train model.pbtxt --out teacher");
  const char *line = "train model.pbtxt --init-from teacher --out pupil --resume --learning-rate 0";
  testing_outcome outcome = testing_finish(command_start(line, NULL));
  assert_contains(outcome.err, "loaded 4 of the model's 4 parameters from teacher/checkpoint.");
  assert_near(fixture_metric("pupil", 3, "loss"), fixture_metric("teacher", 3, "loss"), 0);
  assert_int_equal(unlink("teacher/checkpoint.safetensors"), 0);
  command_succeeds(line);
  command_fails("train model.pbtxt --partial", 2, "--partial needs --init-from");
  command_fails("train model.pbtxt --resume --overwrite", 2, "but not both");
}

TEST(initial_weights_bring_their_classes_and_scaling_which_a_resumed_run_keeps) {
  testing_write_text("pets.csv", "size,kind\n1,cat\n2,dog\n9,eel\n");
  testing_write_text("more.csv", "size,kind\n5,eel\n3,dog\n");
  testing_write_text("pets.pbtxt",
                     "input { name: 'x' shape: [-1, 1] } input { name: 'y' dtype: INT64 shape: -1 }"
                     "op { type: 'linear' input: 'x' output: 's' attr { name: 'units' i: 3 } }"
                     "op { type: 'cross_entropy' input: ['s', 'y'] output: 'loss' }"
                     "training { loss: 'loss' optimizer { type: SGD }"
                     "  train_data { input: 'x' file: 'pets.csv:size' standardize: true }"
                     "  train_data { input: 'y' file: 'pets.csv:kind' } }");
  command_succeeds("train pets.pbtxt --out pets");
#define TUNE "train pets.pbtxt --train x=more.csv:size y=more.csv:kind --init-from pets --resume "
  command_succeeds(TUNE "--out tuned --epochs 1");
  command_succeeds(TUNE "--out tuned --epochs 3");
  command_succeeds(TUNE "--out at_once --epochs 3");
  command_succeeds(TUNE "--out anew --epochs 3 --partial");
  assert_true(
      fixture_files_are_equal("tuned/checkpoint.safetensors", "at_once/checkpoint.safetensors"));
  assert_false(fixture_checkpoints_agree("tuned", "anew"));

  oar_text model = testing_read("pets.pbtxt");
  memcpy(strstr(model.data, "standardize: true"), "standardize: 0   ", strlen("standardize: true"));
  testing_write_text("raw.pbtxt", model.data);
  oar_text_free(&model);
  command_fails("train raw.pbtxt --out pets --resume", 1, "\"x\" was standardize on,");

  testing_write_text("pets.csv", "size,kind\n1,cat\n2,dog\n9,elk\n");
  command_fails("train pets.pbtxt --out pets --resume", 1, "\"elk\" is none of the 3 classes");
}

TEST(the_saved_program_resumes_its_own_run) {
  command_succeeds("train model.pbtxt --out own --seed 3 --learning-rate 0.01 --batch-size 10");
  command_fails("train model.pbtxt --out own --resume", 1, "seed was 3, and is now 0");
  pid_t process = command_start("train own/program.pbtxt --out own --resume --epochs 3", NULL);
  assert_contains(testing_finish(process).err, "resumed from step 10\nfinished after step 15 ");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(fifty_kills_change_nothing),
      cmocka_unit_test(a_second_run_is_refused_and_a_signalled_one_resumes),
      cmocka_unit_test(a_full_disk_stops_the_run_and_leaves_its_checkpoint),
      cmocka_unit_test(initial_weights_are_reported_and_not_needed_again),
      cmocka_unit_test(initial_weights_bring_their_classes_and_scaling_which_a_resumed_run_keeps),
      cmocka_unit_test(the_saved_program_resumes_its_own_run),
  };
  return cmocka_run_group_tests(tests, command_set_up, NULL);
}
