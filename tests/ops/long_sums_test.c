// Every kernel's long sums are about as accurate as pairwise summation. The terms here are equal,
// which is the worst case: added one by one, they would be off by 300 to 100,000 roundings.
#include <math.h>

#include "tests/executor/sharding.h"

enum { MOST_ROUNDINGS = 40 };

// The call's result is `terms` times 0.1 in every element.
typedef struct {
  const char *call;
  double terms;
} long_sum;

static bool all_near(oar_tensor y, double terms) {
  bool is_wide = y.type.dtype == OAR_FLOAT64;
  long double expected = terms * (is_wide ? 0.1 : (long double)0.1F);
  long double rounding = expected * (is_wide ? 0x1p-53 : 0x1p-24);
  for (int64_t i = 0; i < oar_element_count(&y.type); i++) {
    long double error = fabsl(oar_load_float(y.type.dtype, y.data, i) - expected) / rounding;
    if (error <= MOST_ROUNDINGS) continue;
    print_error("off by %.0Lf roundings: ", error);
    return false;
  }
  return oar_element_count(&y.type) > 0;
}

// The size b is the batch, with a sample for each micro-batch.
static bool are_accurate(const long_sum *sums, size_t count, oar_dtype dtype, setup how) {
  sketch *s = batch_sketch(dtype, how.micro_batches);
  fetch_list names = {0};
  for (size_t i = 0; i < count; i++) {
    OAR_PUSH(&s->arena, names, oar_value_name(sketch_add(s, "%s", sums[i].call)));
  }
  trial t = trial_start(s, how);
  const oar_tensor *results = trial_run(t, TRAINING, &names);
  bool all = true;
  for (size_t i = 0; i < count; i++) {
    if (all_near(results[i], sums[i].terms)) continue;
    print_error("%s in %s, with %s\n", sums[i].call, oar_dtype_name(dtype), setup_phrase(how).text);
    all = false;
  }
  trial_end(t);
  return all;
}

static bool are_accurate_on_devices(const long_sum *sums, size_t count, oar_dtype dtype) {
  bool all = true;
  setup_list setups = tested_setups();
  for (size_t i = 0; i < setups.count; i++)
    all &= are_accurate(sums, count, dtype, setups.items[i]);
  return all;
}

static void assert_accurate(const long_sum *sums, size_t count) {
  bool all = true;
  for (oar_dtype dtype = OAR_FLOAT32; dtype <= OAR_FLOAT64; dtype++) {
    all &= are_accurate_on_devices(sums, count, dtype);
    if (testing_cpu()) all &= are_accurate(sums, count, dtype, oracle);
  }
  assert_true(all);
}

TEST(matmuls_do_not_drift) {
  static const long_sum sums[] = {
      {"matmul(transpose(T<100003, 2> 0.1), T<100003, 3> 1)", 100003},
      {"matmul(T<2, 20480> 0.1, transpose(T<2, 20480> 1))", 20480},
      {"matmul(T<20011> 0.1, T<20011> 1)", 20011},
      {"matmul(T<3, 20011> 0.1, T<20011> 1)", 20011},
      {"matmul(T<20011> 0.1, T<20011, 3> 1)", 20011},
      {"matmul(T<2, 1, 2, 5003> 0.1, T<3, 5003, 2> 1)", 5003},
  };
  assert_accurate(sums, OAR_COUNT(sums));
}

TEST(reductions_do_not_drift) {
  static const long_sum sums[] = {
      {"sum(T<2, 16384> 0.1, axis=1)", 16384},
      {"sum(T<100003> 0.1)", 100003},
      {"sum(T<100003, 2> 0.1, axis=0)", 100003},
      {"sum(T<2, 20011, 3> 0.1, axis=1)", 20011},
      {"slice(cumsum(T<100003> 0.1), starts=-1, ends=100003)", 100003},
      {"slice(cumsum(T<20011, 3> 0.1, axis=0, reverse=true), starts=0, ends=1)", 20011},
  };
  assert_accurate(sums, OAR_COUNT(sums));
}

// It takes this many elements to give a single GPU thread a long sum.
TEST(huge_columns_do_not_drift) {
  static const long_sum sums[] = {
      {"sum(broadcast_to(T<1, 17> 0.1, shape=[3000017, 17]), axis=0)", 3000017}};
  assert_true(are_accurate(sums, 1, OAR_FLOAT32, tested_setup()));
}

TEST(scatters_do_not_drift) {
  static const long_sum sums[] = {
      {"scatter_add(T<1> 0, int64<100003> 0, T<100003> 0.1)", 100003},
      {"scatter_add(T<3, 4> 0.1, tile(int64[0, 1, 2], reps=10000), T<30000, 4> 0.1)", 10001},
      {"scatter_add(T<3, 2> 0, tile(int64[0, 1], reps=10000), T<3, 20000> 0.1, axis=1)", 10000},
  };
  assert_accurate(sums, OAR_COUNT(sums));
}

TEST(half_types_scatter_in_float32) {
  trial t = trial_of(
      "x = scatter_add(float16[0, 1], int64<5000> 0, float16<5000> 1);"
      "y = scatter_add(bfloat16[0, 1], int64<1024> 0, bfloat16<1024> 1)");
  assert_infer(t, "x = float16[5000, 1]; y = bfloat16[1024, 1]");
  trial_end(t);
}

TEST(convolutions_do_not_drift) {
  static const long_sum sums[] = {
      {"conv1d(T<1, 1, 20012> 0.1, T<2, 1, 20011> 1, bias=false)", 20011},
      {"conv1d(T<1, 5003, 2> 0.1, T<9, 5003, 1> 1, T<9> 0.1)", 5004},
      {"conv1d(T<1, 5003, 3> 0.1, T<9, 5003, 2> 1, T<9> 0.1)", 10007},
      {"conv1d(T<1, 2, 20012> 0.1, T<2, 1, 20011> 1, bias=false, groups=2)", 20011},
      // The weights' gradient: over many bands, over one very wide band, and in tiles on a GPU.
      {"window_outer(T<4, 100003, 1, 1> 0.1, T<4, 100003, 1, 1> 1, shape=[1, 1, 1, 1])", 400012},
      {"window_outer(T<1, 1, 100003, 2> 0.1, T<1, 1, 100003, 2> 1, shape=[1, 1, 1, 2], groups=2)",
       100003},
      {"window_outer(T<4, 50002, 1, 1> 0.1, T<4, 50001, 1, 1> 1, shape=[2, 1, 1, 1])", 200004},
      {"window_outer(T<1, 1, 100004, 1> 0.1, T<1, 1, 100003, 1> 1, shape=[1, 2, 1, 1])", 100003},
      {"window_outer(T<1, 1, 10007, 1> 0.1, T<1, 1, 10007, 8> 1, shape=[1, 1, 1, 8])", 10007},
  };
  assert_accurate(sums, OAR_COUNT(sums));
}

TEST(winograds_method_does_not_drift) {
  static const long_sum sums[] = {
      {"conv2d(T<1, 4100, 4, 4> 0.1, T<16, 4100, 3, 3> 1, bias=false)", 36900},
      {"conv2d(T<2, 1100, 10, 10> 0.1, T<16, 1100, 3, 3> 1, bias=false)", 9900},
      {"conv2d(T<2, 128, 18, 18> 0.1, T<16, 128, 3, 3> 1, bias=false)", 1152},
      {"conv2d(T<2, 64, 12, 12> 0.1, T<16, 64, 5, 5> 1, bias=false)", 1600},
      {"window_outer(T<160, 34, 34, 16> 0.1, T<160, 32, 32, 16> 1, shape=[3, 3, 16, 16])", 163840},
  };
  if (!testing_cpu()) skip();
  assert_true(are_accurate(sums, OAR_COUNT(sums), OAR_FLOAT32, tested_setup()));
}

TEST(pooling_does_not_drift) {
  static const long_sum sums[] = {
      {"avg_pool2d(T<1, 17, 100, 101> 0.1, kernel_size=100, stride=1)", 1},
      {"avg_pool1d(T<2, 1, 20011> 0.1, kernel_size=20011)", 1},
      // A gradient, at the pixel that all windows cover.
      {"slice(window_sum(T<1, 1201, 1, 1> 0.1, shape=[1, 2401, 1, 1], kernel_size=[1201, 1],"
       "                 transposed=true), starts=1200, ends=1201, axes=1)",
       1201},
  };
  assert_accurate(sums, OAR_COUNT(sums));
}

// Each query's probabilities add up to 1, so its result is the values' 0.1. With a gradient of 0.1
// for every result, the values' gradients are 0.1 on average.
TEST(attention_does_not_drift) {
  static const long_sum sums[] = {
      {"qkv = <2100, 3, 1, 1> 0.1;"
       "y = packed_attention(qkv, concat(<1, 1> 0, <1, 2099> -0.4, axis=1))",
       1},
      {"gradients(sum(scale(y, factor=0.1)), qkv);"
       "mean(slice(qkv@grad, starts=2, ends=3, axes=1))",
       1},
  };
  assert_true(are_accurate_on_devices(sums, OAR_COUNT(sums), OAR_FLOAT32));
}

TEST(micro_batches_do_not_drift) {
  static const long_sum sums[] = {{"sum(<b> 0.1)", 1000}};
  if (!testing_cpu()) skip();
  assert_true(are_accurate(sums, 1, OAR_FLOAT32, replicated_setup(1, 1000)));
}

TEST(an_infinite_term_makes_an_infinite_sum) {
  trial t = trial_of(
      "x = concat([inf], <4999> 1); wide = cast(x, dtype=float64);"
      "product = matmul(x, <5000> 1); scattered = scatter_add([0], int64<5000> 0, x);"
      "pooled = avg_pool1d(reshape(x, shape=[1, 1, -1]), kernel_size=5000);"
      "running = min(cumsum(wide)); columns = sum(reshape(wide, shape=[-1, 2]), axis=0)");
  assert_infer(t,
               "product = inf; scattered = [inf]; pooled = [[[inf]]]; running = float64 inf;"
               "columns = float64[inf, 2500]");
  trial_end(t);
}

// Whether each term moves the running sum only in its own direction, and a zero not at all.
static bool follows_its_terms(const void *x, oar_tensor sums, bool reverse) {
  int64_t count = oar_element_count(&sums.type);
  double last = 0;
  for (int64_t i = 0; i < count; i++) {
    int64_t at = reverse ? count - 1 - i : i;
    double sum = oar_load_float(sums.type.dtype, sums.data, at);
    if (oar_load_float(sums.type.dtype, x, at) == 0 ? sum != last : sum < last) return false;
    last = sum;
  }
  return last > 0;
}

TEST(a_running_sum_never_falls) {
  for (oar_dtype dtype = OAR_FLOAT32; dtype <= OAR_FLOAT64; dtype++) {
    sketch *s = sketch_of("");
    s->dtype = dtype;
    sketch_add(s, "x = T<70001>~0:1; up = cumsum(x); down = cumsum(x, reverse=true)");
    void *x = (void *)sketch_feed_of(s, "x")->data;
    for (int64_t i = 0; i < 70001; i++) {
      static const double scales[] = {0, 1e-17, 1e-8, 1};
      double scale = scales[testing_below(&s->random, OAR_COUNT(scales))];
      oar_store_float(dtype, x, i, oar_load_float(dtype, x, i) * scale);
    }
    trial t = trial_start(s, tested_setup());
    assert_true(follows_its_terms(x, trial_fetch(t, INFERENCE, "up"), false));
    assert_true(follows_its_terms(x, trial_fetch(t, INFERENCE, "down"), true));
    trial_end(t);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(matmuls_do_not_drift),
      cmocka_unit_test(reductions_do_not_drift),
      cmocka_unit_test(huge_columns_do_not_drift),
      cmocka_unit_test(scatters_do_not_drift),
      cmocka_unit_test(convolutions_do_not_drift),
      cmocka_unit_test(winograds_method_does_not_drift),
      cmocka_unit_test(pooling_does_not_drift),
      cmocka_unit_test(attention_does_not_drift),
      cmocka_unit_test(micro_batches_do_not_drift),
  };
  const struct CMUnitTest in_both_modes[] = {
      cmocka_unit_test(half_types_scatter_in_float32),
      cmocka_unit_test(an_infinite_term_makes_an_infinite_sum),
      cmocka_unit_test(a_running_sum_never_falls),
  };
  int failures = cmocka_run_group_tests(tests, NULL, NULL);
  return failures + RUN_IN_BOTH_MODES(in_both_modes);
}
