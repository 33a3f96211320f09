// Checks that the passes that optimize loops change no result and no message. Each case is built so
// that one of them acts on it. tests/passes/graph/loops_test.c checks that they do.
#include "tests/executor/sharding.h"

// Each defines `y`, of which two steps minimize the squares. T is the floating type.
static const char *const scans[] = {
    // An RNN, which is given its input batch-first and has an output layer in its body.
    "u = parameter T<3, 4>; w = parameter T<4, 4>; c = parameter T<4>; v = parameter T<4, 2>;"
    "s = scan(T<b, 4>, multiply(T<b, 5, 3>, parameter T<3>), axis=1, body={h, x ->"
    "  n = tanh(add(add(matmul(x, u), c), matmul(h, w))); n, sigmoid(matmul(n, v))});"
    "y = identity(s:1)",
    // Weights that the body computes, splits and transposes, in a reversed scan.
    "w = parameter T<8, 4>; g = parameter T<8, 1>;"
    "y = scan(T<b, 4>, T<5, b, 4>, reverse=true, body={h, x ->"
    "  p = split(multiply(w, exp(g)), sections=2);"
    "  tanh(add(matmul(h, transpose(p)), matmul(x, p:1)))})",
    // Vectors on either side of a matrix, and a weight that each iteration uses twice.
    "w = parameter T<4, 4>; u = parameter T<4, 3>; xs = parameter T<6, 3>;"
    "y = scan(parameter T<4>, xs, body={h, x ->"
    "  tanh(add(matmul(w, tanh(matmul(h, w))), matmul(u, x)))})",
    // Attention over a memory, whose gradient is a sum of batched matmuls.
    "m = multiply(T<b, 6, 4>, parameter T<4>);"
    "y = scan(T<b, 1, 4>, T<5, b, 1, 4>, body={q, x ->"
    "  add(x, matmul(softmax(matmul(q, transpose(m, axes=[0, 2, 1]))), m))})",
    // Gathers along either axis.
    "e = parameter T<9, 4>; f = parameter T<4, 9>;"
    "y = scan(T<b, 4>, int64<5, b> ~-9:9, body={h, i ->"
    "  tanh(add(multiply(h, gather(e, i)), transpose(gather(f, i, axis=1))))})",
    // A gather in a branch, and one in a loop that stops short of its limit.
    "e = parameter T<300, 4>; i = int64<b> ~0:290; x = T<b, 4>;"
    "taken = if(bool 1, then_branch={-> multiply(x, gather(e, i))}, else_branch={-> x});"
    "skipped = if(bool 0, then_branch={-> multiply(x, gather(e, add(i, 999)))},"
    "             else_branch={-> taken}); n = int64 3;"
    "y = while(skipped, constant(value=int64 0), max_iterations=5, condition={h, k -> less(k, n)},"
    "          body={h, k -> tanh(add(h, gather(e, add(i, k)))), add(k, 1)})",
    // Nested scans that share a weight.
    "w = parameter T<4, 4>; e = parameter T<50, 4>;"
    "y = scan(T<b, 4>, int64<3, 4, b> ~0:50, body={h, row ->"
    "  scan(h, row, body={g, i -> tanh(add(matmul(g, w), gather(e, i)))})})",
    // A weight that both branches of an `if` in a scan read, and a `while` in one of those.
    "w = parameter T<4, 4>; n = int64 2;"
    "y = scan(T<b, 4>, bool[1, 0, 0, 1, 0], body={h, take ->"
    "  if(take, else_branch={-> sin(matmul(h, w))}, then_branch={->"
    "    z = while(h, constant(value=int64 0), max_iterations=3, condition={g, k -> less(k, n)},"
    "              body={g, k -> tanh(matmul(g, w)), add(k, 1)}); identity(z)})})",
    // A loop that does nothing but move, reduce and join its rows.
    "k = parameter T<2, 1, 1>;"
    "s = scan(multiply(T<5, b, 6>, parameter T<6>), carried=0, body={x ->"
    "  a = slice(x, starts=[5], ends=[0], axes=[1], steps=[-2]);"
    "  m = broadcast_to(max(x, axis=1, keepdims=true), shape(a));"
    "  sum(multiply(concat(a, m, full_like(a, fill_value=2), axis=-1), k), axis=0)});"
    "y = identity(s)",
    // A value that is passed through, a tensor that is scanned twice, and repeated stacks.
    "xs = multiply(T<5, b, 4>, parameter T<4>); c = parameter T<4>;"
    "s = scan(T<b, 4>, c, xs, xs, broadcast_to(c, shape=[5, 4]), carried=2, scanned=3,"
    "  body={h, k, x, z, r -> n = tanh(add(multiply(h, x), multiply(z, add(k, r))));"
    "  n, k, n, n, x, k, exp(c)});"
    "y = add(add(multiply(s:2, s:3), s:4), expand_dims(add(multiply(s:5, s:6), s:1), axis=1))",
    // Sums that start from something, of which one is also read and one is broadcast.
    "w = parameter T<4>;"
    "s = scan(T<b, 4>, T<b, 4>, T<b, 4>, T<5, b, 4>, carried=3, body={p, q, r, x ->"
    "  add(add(sin(multiply(x, w)), p), multiply(q, 0.5)), add(q, x), add(r, sum(x, axis=1,"
    "  keepdims=true))});"
    "y = multiply(add(s, s:1), s:2)",
    // An invariant that is large enough to be computed under a guard.
    "w = parameter T<32, 32>; n = int64 3;"
    "y = while(T<b, 32>, constant(value=int64 0), max_iterations=9, condition={h, k -> less(k, n)},"
    "  body={h, k -> tanh(matmul(h, transpose(multiply(tanh(w), 0.1)))), add(k, 1)})",
    // Residuals that are cheap to compute again.
    "w = parameter T<4>;"
    "y = scan(T<b, 4>, T<5, b, 4>, body={h, x ->"
    "  n = tanh(multiply(h, w)); add(n, multiply(subtract(h, n), sigmoid(add(x, n))))})",
    // Convolution and max pooling in a body.
    "y = scan(T<b, 2, 4, 4>, T<3, b, 2, 8, 8>, body={h, x ->"
    "  relu(max_pool2d(conv2d(add(x, mean(h)), out_channels=2, kernel_size=3, padding=1),"
    "       kernel_size=2))})",
    "y = lstm(lstm(T<b, 5, 3>, _, _, int64<b> ~0:6, hidden_size=4, batch_first=true,"
    "              bidirectional=true), hidden_size=3, batch_first=true)",
    "y = gru(gru(T<5, b, 3>, hidden_size=4), hidden_size=3, reset_after=false)",
};

static void check_scans(oar_dtype dtype, setup how, double tolerance) {
  for (size_t i = 0; i < OAR_COUNT(scans); i++) {
    sketch *s = batch_sketch(dtype, 6);
    sketch_add(s, "%s; loss = mean(square(y)); sgd(loss, learning_rate=0.02)", scans[i]);
    const char *names[] = {"y"};
    assert_true(
        sharded_run_agrees(s, &(fetch_list){.items = names, .count = 1}, how, 2, tolerance));
    sketch_free(s);
  }
}

TEST(optimized_loops_train_as_the_reference_does) {
  check_scans(OAR_FLOAT32, tested_setup(), 1e-5);
  check_scans(OAR_FLOAT64, tested_setup(), 1e-12);
}

TEST(optimized_loops_can_be_sharded) { check_scans(OAR_FLOAT32, replicated_setup(2, 2), 1e-5); }

TEST(unrolled_loops_train_as_the_reference_does) {
  sketch *s = sketch_of(
      "a = parameter 0.5; x = <65536>;"
      "s = scan(x, <3>, reverse=true, body={h, t -> tanh(add(multiply(a, h), t)), h});"
      "y = add(mean(s), mean(multiply(s:1, <3, 1>))); sgd(y, learning_rate=1)");
  const char *names[] = {"y"};
  assert_true(
      sharded_run_agrees(s, &(fetch_list){.items = names, .count = 1}, tested_setup(), 1, 1e-5));
  sketch_free(s);
}

TEST(a_hoisted_op_names_the_row_of_the_batch) {
  trial t = trial_of(
      "ids = int64[[0, 1, 2], [2, 1, 0], [0, 1, 7], [1, 1, 1]]; e = parameter <3, 2>;"
      "rows = scan(<3, 2>, ids, body={h, i -> n = add(h, gather(e, i)); n, n});"
      "embedded = scan(ids, carried=0, body={i -> embedding(i, e)});"
      "nested = scan(ids, carried=0, body={row -> scan(row, carried=0, body={i -> gather(e, "
      "i)})})");
  assert_fails(trial_try(t, "rows:1"), "index 7 in row 2 is outside an axis of size 3");
  assert_fails(trial_try(t, "embedded"), "7 in row 2 is outside");
  assert_fails(trial_try(t, "nested"), "index 7 is outside an axis of size 3");
  trial_end(t);
}

TEST(a_hoisted_op_names_the_row_of_the_whole_batch_in_a_shard) {
  sketch *s = batch_sketch(OAR_FLOAT32, 4);
  sketch_add(s,
             "ids = int64<2, b>[[0, 1, 2, 0], [2, 1, 0, 7]]; e = parameter <3, 2>;"
             "y = scan(<b, 2>, ids, body={h, i -> n = tanh(add(h, gather(e, i))); n, n});"
             "sgd(sum(y:1))");
  setup how = tested_setup();
  how.micro_batches = 2;
  trial t = trial_start(s, how);
  assert_fails(trial_try(t, NULL), "index 7 in row 3 is outside an axis of size 3");
  trial_end(t);
}

TEST(an_invariant_fails_only_if_its_loop_runs) {
  trial t = trial_of(
      "e = float32<3, 2000> 1; i = int64 7; n = int64 0;"
      "y = while(float32 0, int64 0, max_iterations=9, condition={s, k -> less(k, n)},"
      "          body={s, k -> add(s, sum(gather(e, i))), add(k, 1)})");
  assert_step(t, "y = 0");
  sketch_feed(t.s, "n", "2");
  assert_fails(trial_try(t, "y"), "index 7 is outside an axis of size 3");
  sketch_feed(t.s, "i", "1");
  assert_step(t, "y = 4000");
  trial_end(t);
}

TEST(a_gradient_over_many_iterations_is_summed_accurately) {
  trial t = trial_of(
      "w = 0; y = scan(float32 0, float32<20000> 0.1, body={h, x -> maximum(add(h, multiply(w, x)),"
      "  -1)}); gradients(y, w)");
  assert_step(t, "w@grad = 2000");
  trial_end(t);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(optimized_loops_train_as_the_reference_does),
      cmocka_unit_test(optimized_loops_can_be_sharded),
      cmocka_unit_test(unrolled_loops_train_as_the_reference_does),
      cmocka_unit_test(a_hoisted_op_names_the_row_of_the_whole_batch_in_a_shard),
      cmocka_unit_test(a_hoisted_op_names_the_row_of_the_batch),
      cmocka_unit_test(an_invariant_fails_only_if_its_loop_runs),
      cmocka_unit_test(a_gradient_over_many_iterations_is_summed_accurately),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
