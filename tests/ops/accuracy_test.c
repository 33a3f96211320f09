// Checks the accuracy of the float32 functions that a device may approximate in its own way, over
// their whole ranges.
#include <float.h>
#include <math.h>

#include "framework/ir/numbers.h"
#include "tests/sketch/trial.h"

enum { SAMPLES = 40000, MAX_ULPS = 4 };

static const struct {
  const char *type;
  double (*exact)(double);
} functions[] = {{"sqrt", sqrt},  {"exp", exp},     {"log", log},    {"tanh", tanh},
                 {"erf", erf},    {"sin", sin},     {"cos", cos},    {"floor", floor},
                 {"round", rint}, {"expm1", expm1}, {"log1p", log1p}};

// Half of the samples have a random exponent. The rest lie where the functions curve, overflow and
// underflow.
static float sample(uint64_t *random, int index) {
  if (index % 4 == 0) return (float)testing_between(random, -4, 4);
  if (index % 4 == 1) return (float)testing_between(random, -110, 110);
  float number = oar_float_of((uint32_t)testing_random(random));
  return fpclassify(number) == FP_SUBNORMAL ? 0 : number;
}

static bool is_accurate(float actual, double exact) {
  if (isnan(exact)) return isnan(actual);
  if (actual == (float)exact) return true;
  if (fabs(exact) < FLT_MIN) return fabsf(actual) <= FLT_MIN;  // It may be flushed to zero.
  return fabs(actual - exact) <= ldexp(MAX_ULPS * FLT_EPSILON, ilogb(exact));
}

TEST(functions_are_within_four_units_in_the_last_place) {
  sketch *s = sketch_of("");
  sketch_add(s, "x = <%d> 0", SAMPLES);
  float *x = (float *)sketch_feed_of(s, "x")->data;
  for (int i = 0; i < SAMPLES; i++) x[i] = sample(&s->random, i);
  fetch_list names = {0};
  for (size_t f = 0; f < OAR_COUNT(functions); f++) {
    OAR_PUSH(&s->arena, names, oar_value_name(sketch_add(s, "%s(x)", functions[f].type)));
  }

  bool all = true;
  setup_list setups = tested_setups();
  for (const setup *how = setups.items; how < setups.items + setups.count; how++) {
    trial t = trial_start(s, *how);
    const oar_tensor *results = trial_run(t, TRAINING, &names);
    for (size_t f = 0; f < OAR_COUNT(functions); f++) {
      const float *y = results[f].data;
      int i = 0;
      while (i < SAMPLES && is_accurate(y[i], functions[f].exact(x[i]))) i++;
      if (i == SAMPLES) continue;
      print_error("%s(%.9g) is %.9g, not %.9g, with %s\n", functions[f].type, x[i], y[i],
                  functions[f].exact(x[i]), setup_phrase(*how).text);
      all = false;
    }
    oar_executor_free(t.executor);
  }
  assert_true(all);
  sketch_free(s);
}

// Multiples of pi / 2 cancel the most. Beside them, one huge angle sends its tile another way.
TEST(sines_are_accurate_near_their_zeros) {
  sketch *s = sketch_of("");
  sketch_add(s, "x = <%d> 0; y = concat(sin(x), cos(x), axis=0)", SAMPLES);
  float *x = (float *)sketch_feed_of(s, "x")->data;
  for (int i = 0; i < SAMPLES; i++) x[i] = (float)((i % 2 ? -2 * i : 2 * i + 1) * M_PI_2);
  x[0] = -0.0F;
  x[SAMPLES - 1] = 1e30F;
  setup_list setups = tested_setups();
  for (const setup *how = setups.items; how < setups.items + setups.count; how++) {
    trial t = trial_start(s, *how);
    const float *y = trial_fetch(t, TRAINING, "y").data;
    assert_true(signbit(y[0]));
    for (int i = 0; i < SAMPLES; i++) {
      assert_true(is_accurate(y[i], sin((double)x[i])) && fabsf(y[i]) <= 1);
      assert_true(is_accurate(y[SAMPLES + i], cos((double)x[i])) && fabsf(y[SAMPLES + i]) <= 1);
    }
    oar_executor_free(t.executor);
  }
  sketch_free(s);
}

// The first pairs are the special cases. The others have exponents that are integers or are not.
TEST(powers_are_within_four_units_in_the_last_place) {
  static const float special[] = {0,       -0.0F,   1,        -1,        2,      -2,
                                  3,       -3,      0.5F,     10,        1e-30F, -1e30F,
                                  FLT_MAX, FLT_MIN, INFINITY, -INFINITY, NAN};
  enum { SPECIAL = OAR_COUNT(special) };
  sketch *s = sketch_of("");
  sketch_add(s, "x = <%d> 0; y = <%d>~-30:30; z = power(x, y)", SAMPLES, SAMPLES);
  float *x = (float *)sketch_feed_of(s, "x")->data, *y = (float *)sketch_feed_of(s, "y")->data;
  for (int i = 0; i < SAMPLES; i++) {
    x[i] = i < SPECIAL * SPECIAL ? special[i / SPECIAL] : sample(&s->random, i);
    if (isnan(x[i])) x[i] = NAN;  // A signalling NaN has rules of its own.
    y[i] = i < SPECIAL * SPECIAL ? special[i % SPECIAL] : i % 3 ? y[i] : rintf(y[i]);
  }
  setup_list setups = tested_setups();
  for (const setup *how = setups.items; how < setups.items + setups.count; how++) {
    trial t = trial_start(s, *how);
    const float *z = trial_fetch(t, TRAINING, "z").data;
    for (int i = 0; i < SAMPLES; i++) {
      double exact = pow((double)x[i], (double)y[i]);
      if (!is_accurate(z[i], exact) || (!isnan(exact) && !signbit(z[i]) != !signbit(exact))) {
        fail_msg("power(%.9g, %.9g) is %.9g, not %.9g", x[i], y[i], z[i], exact);
      }
    }
    oar_executor_free(t.executor);
  }
  sketch_free(s);
}

// Added one by one in float32, these would be off by several percent.
TEST(long_sums_do_not_drift) {
  trial t = trial_of(
      "x = broadcast_to(float32 0.1, shape=[4000000]); total = mean(x);"
      "columns = mean(reshape(x, shape=[-1, 2]), axis=0)");
  fetch_list names = {(const char *[]){"total", "columns"}, 2};
  const oar_tensor *results = trial_run(t, TRAINING, &names);
  assert_near(*(float *)results[0].data / 0.1, 1, 1e-4);
  assert_near(*(float *)results[1].data / 0.1, 1, 1e-4);
  trial_end(t);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(functions_are_within_four_units_in_the_last_place),
      cmocka_unit_test(sines_are_accurate_near_their_zeros),
      cmocka_unit_test(powers_are_within_four_units_in_the_last_place),
      cmocka_unit_test(long_sums_do_not_drift),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
