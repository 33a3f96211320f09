// Plans stay right, and small, for graphs and tensors of any size.
#include <glob.h>
#include <stdlib.h>
#include <string.h>

#include "tests/sketch/plan_json.h"
#include "tests/sketch/trial.h"

static void assert_arena_is_tight(const oar_program *program) {
  json_t *plan = plan_json(program, (oar_inspect_options){0});
  int64_t live = json_count(plan, "live_bytes");
  assert_in_range(json_count(plan, "arena_bytes"), live, live + live * 15 / 100);
  json_decref(plan);
}

TEST(each_benchmarks_arena_is_within_15_percent_of_what_is_live) {
  glob_t models;
  assert_int_equal(glob("bench/models/*.pbtxt", 0, NULL, &models), 0);
  for (size_t i = 0; i < models.gl_pathc; i++) {
    oar_program *program;
    assert_ok(oar_program_load(models.gl_pathv[i], &program));
    assert_arena_is_tight(program);
    oar_program_free(program);
  }
  globfree(&models);
}

TEST(thousands_of_temporaries_share_memory_without_harm) {
  sketch *s = sketch_of("h0 = float64<3, 40>~-1:1; w = float64<40, 40>~-0.1:0.1");
  enum { DEPTH = 900 };
  for (int i = 0; i < DEPTH; i++) {
    sketch_add(s, "h%d = add(h%d, scale(tanh(matmul(h%d, w)), factor=0.001))", i + 1, i, i);
  }
  sketch_add(s, "gradients(h%d, w)", DEPTH);
  assert_arena_is_tight(s->program);
  trial plain = trial_start(s, oracle), t = trial_start(s, tested_setup());
  assert_true(tensors_agree("w@grad", trial_fetch(t, TRAINING, "w@grad"),
                            trial_fetch(plain, TRAINING, "w@grad"), 1e-9, 1e-12));
  oar_executor_free(plain.executor);
  trial_end(t);
}

TEST(a_step_that_cannot_fit_in_memory_names_its_largest_tensor) {
  trial t = trial_of("x = <1>; vast = exp(broadcast_to(x, shape=[4194304, 4194304]))");
  oar_error *error = trial_try(t, "vast");
  assert_contains(oar_error_message(error),
                  "exp \"vast\": a step needs 64.0 TiB of memory, but this ");
  assert_fails(error, "iB; its largest tensor has shape [4194304, 4194304]");
  trial_end(t);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(each_benchmarks_arena_is_within_15_percent_of_what_is_live),
      cmocka_unit_test(thousands_of_temporaries_share_memory_without_harm),
      cmocka_unit_test(a_step_that_cannot_fit_in_memory_names_its_largest_tensor),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
