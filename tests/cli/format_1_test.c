// Files of format version 1, which every later version must open.
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/cli/command.h"

// The scores were computed from the checkpoint's tensors with NumPy.
static void assert_gives_its_scores(oar_program *program) {
  static const double expected[] = {-0.75882429, 0.08697233, -0.01055164};
  oar_executor *executor;
  assert_ok(oar_executor_create(program, NULL, &executor));
  assert_ok(oar_executor_load(executor, "old/checkpoint.safetensors"));
  const float x[] = {1, -1, 0, 1};
  oar_fetch scores = {"scores", OAR_FLOAT32};
  assert_ok(oar_executor_infer(executor, &FEED("x", OAR_FLOAT32, x, 1, 4), 1, &scores, 1));
  for (size_t i = 0; i < OAR_COUNT(expected); i++) {
    assert_near(((const float *)scores.result)[i], expected[i], 1e-5);
  }
  oar_executor_free(executor);
  oar_program_free(program);
}

TEST(the_text_binary_and_embedded_programs_take_the_checkpoint) {
  oar_program *program;
  assert_ok(oar_program_load("old/model.pbtxt", &program));
  assert_gives_its_scores(program);
  assert_ok(oar_program_load("old/model.pb", &program));
  assert_gives_its_scores(program);
  assert_ok(oar_program_load_checkpoint("old/checkpoint.safetensors", &program));
  assert_gives_its_scores(program);
}

TEST(the_checkpoint_alone_predicts_from_a_table) {
  testing_write_text("new.csv", "colour,mass,size\nred,10,1.5\nred,35,5\nred,15,10\n");
  command_succeeds("predict old/checkpoint.safetensors new.csv --out kinds.csv");
  oar_text kinds = testing_read("kinds.csv");
  assert_contains(kinds.data, "kind\nant\nbee\ncod\n");
  oar_text_free(&kinds);
}

// The checkpoint was saved after step 10 of 12. The expected lines are those of the same run when
// it was not stopped.
TEST(the_run_resumes_with_its_batches_masks_and_sums) {
  assert_int_equal(mkdir("resumed", 0777), 0);
  oar_text file = testing_read("old/checkpoint.safetensors");
  testing_write("resumed/checkpoint.safetensors", file.data, file.size);
  oar_text_free(&file);
  command_succeeds("train old/model.pb --out resumed --resume");
  assert_string_equal(fixture_schedule("resumed").text, "train 4 12 9, eval 4 12 3");
  assert_near(fixture_metric("resumed", 0, "loss"), 0.5861246, 1e-5);
  assert_near(fixture_metric("resumed", 1, "loss"), 0.8707271, 1e-5);
}

static int set_up(void **unused) {
  char folder[PATH_MAX];
  if (!realpath("tests/cli/format_1", folder) || command_set_up(unused) != 0) return -1;
  return symlink(folder, "old");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(the_text_binary_and_embedded_programs_take_the_checkpoint),
      cmocka_unit_test(the_checkpoint_alone_predicts_from_a_table),
      cmocka_unit_test(the_run_resumes_with_its_batches_masks_and_sums),
  };
  return cmocka_run_group_tests(tests, set_up, NULL);
}
