// Which loops are cut into slices of their batch, and that doing so changes no bit.
#include "executor/cpu/loop_slicing.h"

#include <stdio.h>

#include "executor/cpu/instruction_set.h"
#include "tests/passes/planned_sketch.h"

// Counts the loops of a step that three threads would slice.
static int sliced_loops(const char *text, run_mode mode) {
  if (!oar_target_microkernels()->gemm) skip();
  planned_sketch planned = plan_sketch(text, mode, fusing_target);
  int count = 0;
  OAR_EACH (wave, planned.plan->schedule.waves) {
    if (wave->kernels->kind == OAR_KERNEL_LOOP &&
        oar_slice_loop(wave, oar_target_microkernels(), 3).count)
      count++;
  }
  planned_sketch_free(planned);
  return count;
}

// One thread runs every loop wave by wave.
static void assert_threads_change_no_bit(const char *text) {
  sketch *s = sketch_of(text);
  oar_tensor first = {0};
  snapshot first_state = {0};
  for (int threads = 1; threads <= 3; threads++) {
    trial t = trial_start(s, (setup){.devices = "cpu", .optimize = true, .threads = threads});
    oar_tensor y = trial_fetch(t, TRAINING, "y");
    snapshot state = trial_snapshot(t);
    oar_executor_free(t.executor);
    if (threads == 1) first = y, first_state = state;
    assert_true(tensors_agree(text, y, first, 0, 0));
    assert_true(same_snapshot(state, first_state));
  }
  sketch_free(s);
}

TEST(recurrent_layers_are_sliced_forward_and_backward) {
  static const char *const layers[] = {
      "y = lstm(<11, 23, 7>, hidden_size=37); sgd(sum(multiply(y, y)))",
      "y = gru(<11, 23, 40>, hidden_size=53); sgd(sum(multiply(y, y)))",
      "y = gru(<9, 13, 40>, _, int64<13>~0:10, hidden_size=70, reverse=true); sgd(sum(tanh(y)))",
  };
  for (size_t i = 0; i < OAR_COUNT(layers); i++) {
    assert_int_equal(sliced_loops(layers[i], TRAINING), 2);
    assert_threads_change_no_bit(layers[i]);
  }
}

TEST(a_loop_is_sliced_only_if_its_samples_are_independent) {
  static const struct {
    const char *next;
    int is_sliced;
  } bodies[] = {
      {"tanh(add(h, x))", true},
      {"tanh(add(matmul(h, w), x))", true},
      {"softmax(add(matmul(h, w), x))", true},
      {"tanh(concat(reshape(matmul(reshape(h, shape=[48, 6, 8]), reshape(x, shape=[48, 8, 6])),"
       "  shape=[48, 36]), slice(h, starts=[0, 0], ends=[48, 12]), axis=1))",
       true},
      {"tanh(matmul(w, h))", false},
      {"tanh(matmul(h, h))", false},
      {"tanh(matmul(transpose(h), w))", false},
      {"add(transpose(h), x)", false},
      {"add(slice(h, starts=-1, ends=-99, steps=-1), x)", false},
      {"subtract(x, mean(h, axis=0))", false},
      {"add(x, slice(h, starts=0, ends=1))", false},
      {"concat(slice(h, starts=1, ends=48), slice(x, starts=0, ends=1), axis=0)", false},
  };
  for (size_t i = 0; i < OAR_COUNT(bodies); i++) {
    char text[512];
    snprintf(text, sizeof text,
             "w = <48, 48>; y = scan(<48, 48>, <17, 48, 48>, body={h, x -> next = %s; next})",
             bodies[i].next);
    assert_int_equal(sliced_loops(text, INFERENCE), bodies[i].is_sliced);
    assert_threads_change_no_bit(text);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(recurrent_layers_are_sliced_forward_and_backward),
      cmocka_unit_test(a_loop_is_sliced_only_if_its_samples_are_independent),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
