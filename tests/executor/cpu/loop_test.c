// Runs loops whose carries and rows share memory in every way that the scheduler allows.
#include "tests/executor/allocations.h"
#include "tests/sketch/trial.h"

// Runs `body` on the carries a = [[1, 2], [3, 4]] and b = [[5, 6], [7, 8]], for each count from 0
// to 3. A double buffer ends in its spare after an odd count.
static void assert_carries(const char *body, const char *const expected[4]) {
  sketch *s = sketch_of("");
  sketch_add(s,
             "n = int64 0; y = while([[1, 2], [3, 4]], [[5, 6], [7, 8]], constant(value=int64 0),"
             "  max_iterations=1000, condition={a, b, i -> less(i, n)},"
             "  body={a, b, i -> %s, add(i, 1)})",
             body);
  trial t = trial_start(s, tested_setup());
  for (int count = 0; count < 4; count++) {
    sketch_feed(s, "n", oar_phrasef("%d", count).text);
    assert_step(t, expected[count]);
  }
  trial_end(t);
}

#define A "[[1, 2], [3, 4]]"
#define B "[[5, 6], [7, 8]]"
#define CARRIES(a, b) "y = " a "; y:1 = " b

TEST(carries_may_be_swapped_duplicated_and_transposed) {
  assert_carries("b, a",
                 (const char *[]){CARRIES(A, B), CARRIES(B, A), CARRIES(A, B), CARRIES(B, A)});
  assert_carries("b, b",
                 (const char *[]){CARRIES(A, B), CARRIES(B, B), CARRIES(B, B), CARRIES(B, B)});
  assert_carries("transpose(a), a",
                 (const char *[]){CARRIES(A, B), CARRIES("[[1, 3], [2, 4]]", A),
                                  CARRIES(A, "[[1, 3], [2, 4]]"), CARRIES("[[1, 3], [2, 4]]", A)});
  assert_carries(
      "c = add(a, b); c, c",
      (const char *[]){CARRIES(A, B), CARRIES("[[6, 8], [10, 12]]", "[[6, 8], [10, 12]]"),
                       CARRIES("[[12, 16], [20, 24]]", "[[12, 16], [20, 24]]"),
                       CARRIES("[[24, 32], [40, 48]]", "[[24, 32], [40, 48]]")});
}

// The kernel stores the next `a` while it still needs the current one.
TEST(a_scalar_is_read_before_it_is_overwritten) {
  trial t = trial_of(
      "y = scan(float32 1, float32 0, <20> 1, carried=2,"
      "         body={a, b, one -> sum = add(a, b); sum, subtract(multiply(sum, one), b)});"
      "z = scan(float32 1, <20> 1, body={a, one -> next = add(a, one); next, multiply(next, a)});"
      "total = sum(z:1)");
  assert_step(t, "y = 10946; y:1 = 6765; total = 3080");
  trial_end(t);
}

TEST(rows_may_be_flipped_strided_and_broadcast) {
  trial t = trial_of(
      "x = [[1, 2], [3, 4], [5, 6], [7, 8]];"
      "y = scan(<2> 0, slice(x, starts=-1, ends=-9, steps=-2), transpose(slice(x, starts=0, "
      "ends=2)),"
      "         broadcast_to([100, 200], shape=[2, 2]), carried=1, scanned=3, reverse=true,"
      "         body={h, p, q, r -> add(add(h, p), add(q, r)), h})");
  assert_step(t, "y = [213, 419]; y:1 = [[105, 208], [0, 0]]");
  trial_end(t);
}

TEST(carries_and_rows_may_be_empty) {
  trial t = trial_of(
      "w = <3, 3> 1; y = scan(<0, 3>, <20, 0, 3>, body={h, x -> n = add(matmul(h, w), x); n, n});"
      "gradients(sum(y:1), w)");
  assert_step(t, "y = <0, 3>; y:1 = <20, 0, 3>; w@grad = <3, 3> 0");
  trial_end(t);
}

TEST(a_loop_stops_at_its_first_faulty_iteration_and_changes_nothing) {
  trial t = trial_of(
      "w = parameter [1, 2]; indices = int64[0, 1, 0, 1, 0, 1, 0, 1, 0, 7, 1, 9];"
      "y = scan(constant(value=int64 0), float32 0, indices, carried=2, body={i, s, step ->"
      "  row = gather(w, add(i, step)); subtract(i, i), add(s, row)}); sgd(y:1)");
  snapshot before = trial_snapshot(t);
  assert_fails(trial_try(t, NULL), "gather \"row\": index 7");
  assert_true(same_snapshot(trial_snapshot(t), before));
  trial_end(t);
}

TEST(a_long_loop_and_its_gradient_allocate_nothing) {
  trial t = trial_of(
      "w = 1; xs = <100000> 1; y = scan(float32 0, xs, body={s, x -> add(multiply(s, w), x)});"
      "gradients(y, xs); total = sum(xs@grad)");
  assert_step(t, "y = 100000; total = 100000");
  oar_fetch total = {.name = "total"};
  assert_ok(oar_executor_step(t.executor, t.s->feeds.items, t.s->feeds.count, &total, 1));
  long before = allocation_count;
  assert_ok(oar_executor_step(t.executor, t.s->feeds.items, t.s->feeds.count, &total, 1));
  assert_int_equal(allocation_count, before);
  trial_end(t);
}

TEST(a_body_gives_the_same_bits_on_any_number_of_threads) {
  sketch *s = sketch_of(
      "w = <128, 128>; y = scan(<128, 128>, <9, 128, 128>, body={h, x ->"
      "  next = tanh(add(matmul(h, w), x)); next, next}); gradients(sum(y:1), w)");
  setup how = tested_setup();
  how.threads = 1;
  trial alone = trial_start(s, how);
  how.threads = 3;
  trial t = trial_start(s, how);
  assert_true(tensors_agree("w@grad", trial_fetch(t, TRAINING, "w@grad"),
                            trial_fetch(alone, TRAINING, "w@grad"), 0, 0));
  oar_executor_free(alone.executor);
  trial_end(t);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(carries_may_be_swapped_duplicated_and_transposed),
      cmocka_unit_test(a_scalar_is_read_before_it_is_overwritten),
      cmocka_unit_test(rows_may_be_flipped_strided_and_broadcast),
      cmocka_unit_test(carries_and_rows_may_be_empty),
      cmocka_unit_test(a_loop_stops_at_its_first_faulty_iteration_and_changes_nothing),
      cmocka_unit_test(a_long_loop_and_its_gradient_allocate_nothing),
      cmocka_unit_test(a_body_gives_the_same_bits_on_any_number_of_threads),
  };
  return RUN_IN_BOTH_MODES(tests);
}
