// Training gives the same bits on any number of threads, and with AVX2 as with AVX-512.
#include "tests/sketch/trial.h"

static snapshot state_after_training(sketch *s, int threads, const char *isa) {
  trial t = trial_start(s, (setup){"cpu", true, threads, isa});
  for (int step = 0; step < 3; step++) assert_ok(trial_try(t, NULL));
  snapshot state = trial_snapshot(t);
  oar_executor_free(t.executor);
  return state;
}

// A network whose kernels are cut into many tasks, and whose sizes leave partial blocks at the
// edges.
static sketch *network(oar_dtype dtype) {
  sketch *s = sketch_of("");
  s->dtype = dtype;
  sketch_add(s,
             "h = dropout(tanh(linear(T<131, 301>, units=517)));"
             "loss = cross_entropy(linear(erf(linear(h, units=70)), units=19), int64<131>~0:19);"
             "a = self_attention(embedding(int64<5, 45>~0:300, parameter T<300, 72>), num_heads=3,"
             "                   is_causal=true, dropout=0.1);"
             "deep = linear(cumsum(linear(T<4111, 3>, units=5), axis=0), units=2);"
             "adam(add(add(loss, mean(sin(deep))), mean(gelu(layer_norm(a)))))");
  return s;
}

TEST(the_number_of_threads_changes_no_bit) {
  const oar_dtype dtypes[] = {OAR_FLOAT32, OAR_FLOAT64};
  for (size_t i = 0; i < OAR_COUNT(dtypes); i++) {
    sketch *s = network(dtypes[i]);
    snapshot on_one_thread = state_after_training(s, 1, NULL);
    assert_true(same_snapshot(state_after_training(s, 2, NULL), on_one_thread));
    assert_true(same_snapshot(state_after_training(s, 5, NULL), on_one_thread));
    sketch_free(s);
  }
}

TEST(avx2_and_avx512_give_the_same_bits) {
#ifdef __x86_64__
  if (!__builtin_cpu_supports("avx512vl")) skip();
  sketch *s = network(OAR_FLOAT32);
  assert_true(
      same_snapshot(state_after_training(s, 2, "avx2"), state_after_training(s, 2, "avx512")));
  sketch_free(s);
#else
  skip();
#endif
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(the_number_of_threads_changes_no_bit),
      cmocka_unit_test(avx2_and_avx512_give_the_same_bits),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
