// Runs branches, loops and recomputation, forward and backward.
#include <string.h>
#include <zlib.h>

#include "framework/ir/philox.h"
#include "tests/sketch/trial.h"

TEST(a_loop_has_the_gradients_of_the_iterations_that_it_takes) {
  trial t = trial_of(
      "s = 2; w = 3; n = int64 3;"
      "y = while(s, constant(value=int64 0), condition={s, i -> less(i, n)},"
      "          body={s, i -> multiply(s, w), add(i, 1)}, max_iterations=4);"
      "gradients(y, s, w); gradients(w@grad, s, w)");
  assert_step(t, "y = 54; y:1 = int64 3; w@grad = 54; s@grad = 27; w@grad_1 = 36; s@grad_1 = 27");
  sketch_feed(t.s, "n", "0");
  assert_step(t, "y = 2; y:1 = int64 0; w@grad = 0; s@grad = 1; w@grad_1 = 0; s@grad_1 = 0");
  trial_end(t);
}

TEST(a_loop_past_its_bound_fails_the_step_and_changes_nothing) {
  trial t = trial_of(
      "w = parameter 2; limit = 8;"
      "y = while(w, condition={y -> less(y, limit)}, body={y -> multiply(y, w)}, max_iterations=2);"
      "sgd(y, learning_rate=0)");
  assert_step(t, "y = 8");
  sketch_feed(t.s, "limit", "9");
  snapshot before = trial_snapshot(t);
  assert_fails(trial_try(t, NULL),
               "while \"y\": max_iterations 2 is reached, and the condition still holds");
  assert_true(same_snapshot(trial_snapshot(t), before));
  trial_end(t);
}

TEST(a_loop_that_only_counts_has_just_its_iterations) {
  trial t = trial_of(
      "x = 1; zero = constant(value=int64 0);"
      "y = while(x, zero, condition={x, i -> less(i, 3)}, body={x, i -> add(x, x), add(i, 1)},"
      "          max_iterations=1000000000);"
      "short = while(zero, condition={i -> less(i, 3)}, body={i -> add(i, 1)}, max_iterations=2)");
  assert_step(t, "y = 8");
  assert_fails(trial_try(t, "short"), "max_iterations 2 is reached");
  trial_end(t);
}

TEST(a_path_that_is_not_taken_spoils_no_gradient) {
  trial t = trial_of(
      "x = -4; y = if(greater(x, 0), then_branch={-> sqrt(x)}, else_branch={-> x});"
      "gradients(y, x); gradients(multiply(x@grad, y), x);"
      "u = 10; z = while(u, condition={u -> greater(u, 0)}, body={u -> subtract(log(u), 3)},"
      "                  max_iterations=3); gradients(z, u)");
  assert_step(t, "y = -4; x@grad = 1; x@grad_1 = 1; u@grad = 0.1");
  sketch_feed(t.s, "x", "4");
  assert_step(t, "y = 2; x@grad = 0.25; x@grad_1 = 0");
  trial_end(t);
}

TEST(only_the_path_that_is_taken_can_fail) {
  trial t = trial_of(
      "take = bool 0; label = int64[7]; x = [[0, 0]]; table = [1, 2];"
      "y = if(take, then_branch={-> loss = cross_entropy(x, label); loss},"
      "             else_branch={-> sum(x)});"
      "total = while(float32 0, int64 0, condition={s, i -> less(i, 2)}, max_iterations=4,"
      "              body={s, i -> add(s, gather(table, i)), add(i, 1)});"
      "gradients(y, x); gradients(total, table)");
  assert_step(t, "y = 0; x@grad = [[1, 1]]; total = 3; table@grad = [1, 1]");
  sketch_feed(t.s, "take", "1");
  assert_fails(trial_try(t, "y"), "cross_entropy \"loss\": label 7 in row 0 is outside [0, 2)");
  trial_end(t);
}

// A trial fills temporaries with NaN, so any use of a row that no iteration wrote would show.
TEST(a_path_that_is_not_taken_leaves_nothing_undefined) {
  sketch *s = sketch_of("");
  s->dtype = OAR_FLOAT64;
  sketch_add(
      s,
      "outer = bool 0; n = int64 0; x = T<4, 3>; w = parameter T<3, 3>; shared = matmul(x, w);"
      "y = if(outer, else_branch={-> tanh(matmul(shared, w))}, then_branch={->"
      "  while(shared, constant(value=int64 0), max_iterations=2,"
      "        condition={h, i -> less(i, n)}, body={h, i -> sin(matmul(h, w)), add(i, 1)})});"
      "gradients(y, x, w)");
  const fetch_list names = {(const char *[]){"y", "x@grad", "w@grad"}, 3};
  trial reference = trial_start(s, oracle), t = trial_start(s, tested_setup());
  for (int path = 0; path < 6; path++) {
    sketch_feed(s, "outer", path % 2 ? "1" : "0");
    sketch_feed(s, "n", oar_phrasef("%d", path / 2).text);
    const oar_tensor *expected = trial_run(reference, TRAINING, &names);
    const oar_tensor *actual = trial_run(t, TRAINING, &names);
    for (size_t i = 0; i < names.count; i++) {
      assert_true(tensors_agree(names.items[i], actual[i], expected[i], 1e-12, 1e-12));
    }
  }
  oar_executor_free(reference.executor);
  trial_end(t);
}

// Element `i` of the mask that the manual's formula gives, at the first step, with seed 0 and p
// 0.5.
static bool is_kept(const char *name, uint64_t iteration, uint64_t i) {
  uint64_t stream = crc32(0, (const unsigned char *)name, (unsigned)strlen(name));
  oar_philox_block draw = oar_philox(0, 0, iteration << 32 | stream);
  oar_philox_block block =
      oar_philox(oar_philox_word64(draw, 0), i / 4, oar_philox_word64(draw, 1));
  return block.words[i % 4] >> 31;
}

TEST(a_random_op_counts_its_own_earlier_runs_and_backward_does_too) {
  enum { WIDTH = 40 };
  // The rows whose flag is set are iterations 0, 1, 2 and 3.
  trial t = trial_of(
      "x = <2, 3, 40> 1; flags = bool[[1, 0, 1], [0, 1, 1]];"
      "y = scan(x, flags, carried=0, scanned=2, body={rows, fs ->"
      "      scan(rows, fs, carried=0, scanned=2, body={row, f ->"
      "        if(f, then_branch={-> drop = dropout(row); drop}, else_branch={-> row})})});"
      "gradients(y, x)");
  const oar_tensor *got = trial_run(t, TRAINING, &(fetch_list){(const char *[]){"y", "x@grad"}, 2});
  const float *y = got[0].data, *gradient = got[1].data;
  static const int iterations[] = {0, -1, 1, -1, 2, 3};
  for (size_t i = 0; i < OAR_COUNT(iterations) * WIDTH; i++) {
    int iteration = iterations[i / WIDTH];
    float expected = 1;
    if (iteration >= 0) expected = is_kept("drop", (uint64_t)iteration, i % WIDTH) ? 2.f : 0.f;
    assert_true(y[i] == expected && gradient[i] == expected);
  }
  trial_end(t);
}

TEST(inference_drops_nothing_inside_a_block_and_moves_no_generator) {
  trial t = trial_of(
      "x = [1, 2, 3, 4];"
      "y = while(x, int64 0, condition={x, i -> less(i, 2)}, body={x, i -> dropout(x), add(i, 1)},"
      "          max_iterations=2)");
  snapshot before = trial_snapshot(t);
  for (int i = 0; i < 2; i++) assert_infer(t, "y = [1, 2, 3, 4]");
  assert_true(same_snapshot(trial_snapshot(t), before));
  trial_end(t);
}

TEST(running_statistics_move_once_for_each_iteration_that_is_taken) {
  trial t = trial_of(
      "x = [[1], [3]]; n = int64 2;"
      "y = while(x, constant(value=int64 0), condition={h, i -> less(i, n)}, max_iterations=3,"
      "          body={h, i -> inner = batch_norm(x, momentum=0.5); add(h, inner), add(i, 1)});"
      "outer = batch_norm(y, momentum=0.5); sgd(sum(recompute(sin(sin(outer)), x)), "
      "learning_rate=0)");
  assert_ok(trial_try(t, NULL));
  assert_state(t, "inner.running_mean = [1.5]; outer.running_mean = [1]");
  sketch_feed(t.s, "n", "0");
  assert_ok(trial_try(t, NULL));
  assert_state(t, "inner.running_mean = [1.5]; outer.running_mean = [1.5]");
  trial_end(t);
}

TEST(a_scan_takes_its_length_from_the_feed) {
  sketch *s = sketch_of("");
  SKETCH_SIZE(s, 'n') = 3;
  sketch_add(s,
             "x = <n>[2, 3, 4]; y = scan(float32 1, x, body={p, x -> multiply(p, x), p});"
             "gradients(y, x)");
  trial t = trial_start(s, tested_setup());
  assert_step(t, "y = 24; y:1 = [1, 2, 6]; x@grad = [12, 8, 6]");
  sketch_feed(s, "x", "[5]");
  assert_step(t, "y = 5; y:1 = [1]; x@grad = [1]");
  sketch_feed(s, "x", "<0>");
  assert_step(t, "y = 1; y:1 = <0>; x@grad = <0>");
  trial_end(t);
}

TEST(a_recurrent_layer_ignores_its_padding_and_checks_its_lengths) {
  trial t = trial_of(
      "x = [[[1], [nan]], [[nan], [nan]]]; lengths = int32[1, 0]; w = <3, 1> 0;"
      "y = gru(x, <1, 2, 1> 8, lengths, w, w, bias=false); gradients(y:1, x)");
  assert_step(t, "y = [[[4], [0]], [[0], [0]]]; y:1 = [[[4], [8]]]; x@grad = <2, 2, 1> 0");
  sketch_feed(t.s, "lengths", "[1, 3]");
  assert_fails(trial_try(t, "y"), "gru \"y\": length 3 in row 1 is outside [0, 2]");
  trial_end(t);
}

TEST(a_model_files_blocks_nest_and_see_the_values_around_them) {
  static const char model[] =
      "input { name: 'xs' shape: [-1] } input { name: 'x' }"
      "op { type: 'scan' input: ['x', 'xs'] output: 'y' attr { name: 'body' s: 'step' } }"
      "function { name: 'step' input: ['h', 'x'] output: 'next'"
      "  op { type: 'if' input: 'rises' output: 'next'"
      "       attr { name: 'then_branch' s: 'grow' } attr { name: 'else_branch' s: 'stay' } }"
      "  op { type: 'greater' input: ['x', 'h'] output: 'rises' } }"
      "function { name: 'grow' output: 'y' op { type: 'add' input: ['x', 'bonus'] output: 'y' } }"
      "function { name: 'stay' output: 'h' }"
      "op { type: 'multiply' input: ['x', 'x'] output: 'bonus' }";
  sketch *s = sketch_of("xs = [3, 5, 8]; x = 2");
  oar_program_free(s->program);
  assert_ok(oar_program_parse(model, strlen(model), OAR_FORMAT_TEXT, NULL, &s->program));
  s->b = oar_program_builder(s->program);
  sketch_add(s, "gradients(y, xs, x)");
  trial t = trial_start(s, tested_setup());
  assert_step(t, "y = 12; xs@grad = [0, 0, 1]; x@grad = 4");
  trial_end(t);
}

// A model that applies the op `mark` three times: before a loop, in the loop's body, and to a
// segment that holds both.
static sketch *chain(const char *mark) {
  sketch *s = sketch_of("");
  s->dtype = OAR_FLOAT64;
  sketch_add(s, "x = T<5, 6>; w = parameter T<6, 6>; a = dropout(tanh(matmul(x, w)))");
  sketch_add(s, "b = %s(a, x)", mark);
  sketch_add(s,
             "c = scan(b, T<2, 5, 6>, body={h, u -> d = dropout(sin(matmul(add(h, u), w)));"
             "                                     %s(d, h)});"
             "loss = sum(sin(%s(c, x))); gradients(loss, x, w, a);"
             "gradients(sum(sin(x@grad)), w)",
             mark, mark);
  return s;
}

// Stands in for `recompute` in the reference model: it returns its first input.
static void first_of(oar_builder *b, const oar_op *op, oar_value **outputs, void *user) {
  (void)b, (void)user;
  outputs[0] = oar_op_input(op, 0);
}

TEST(recomputing_changes_no_mask_and_no_gradient) {
  const fetch_list names = {(const char *[]){"loss", "x@grad", "w@grad", "a@grad", "w@grad_1"}, 5};
  trial kept = trial_start(chain("first_of"), oracle);
  trial recomputed = trial_start(chain("recompute"), tested_setup());
  const oar_tensor *expected = trial_run(kept, TRAINING, &names);
  const oar_tensor *actual = trial_run(recomputed, TRAINING, &names);
  for (size_t i = 0; i < names.count; i++) {
    assert_true(peak_of(expected[i]) > 0);
    assert_true(
        tensors_agree(names.items[i], actual[i], expected[i], 0, 1e-12 * peak_of(expected[i])));
  }
  trial_end(kept);
  trial_end(recomputed);
}

int main(void) {
  oar_op_def *def = oar_op_def_create("first_of", NULL, NULL);
  oar_op_def_add_variadic_input(def, "operands");
  oar_op_def_add_output(def, "result");
  oar_op_def_set_decomposition(def, first_of);
  if (oar_op_def_register(def)) return 1;
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_loop_has_the_gradients_of_the_iterations_that_it_takes),
      cmocka_unit_test(a_loop_past_its_bound_fails_the_step_and_changes_nothing),
      cmocka_unit_test(a_loop_that_only_counts_has_just_its_iterations),
      cmocka_unit_test(a_path_that_is_not_taken_spoils_no_gradient),
      cmocka_unit_test(only_the_path_that_is_taken_can_fail),
      cmocka_unit_test(a_path_that_is_not_taken_leaves_nothing_undefined),
      cmocka_unit_test(a_random_op_counts_its_own_earlier_runs_and_backward_does_too),
      cmocka_unit_test(inference_drops_nothing_inside_a_block_and_moves_no_generator),
      cmocka_unit_test(running_statistics_move_once_for_each_iteration_that_is_taken),
      cmocka_unit_test(a_scan_takes_its_length_from_the_feed),
      cmocka_unit_test(a_recurrent_layer_ignores_its_padding_and_checks_its_lengths),
      cmocka_unit_test(a_model_files_blocks_nest_and_see_the_values_around_them),
      cmocka_unit_test(recomputing_changes_no_mask_and_no_gradient),
  };
  return testing_cpu() ? RUN_IN_BOTH_MODES(tests) : cmocka_run_group_tests(tests, NULL, NULL);
}
