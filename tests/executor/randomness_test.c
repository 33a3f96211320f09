// Dropout's exact stream, the distributions, and the generators behind them.
#include <math.h>
#include <string.h>
#include <zlib.h>

#include "framework/ir/philox.h"
#include "tests/sketch/trial.h"

// A generator's offset for inference starts here, far from any offset that training uses.
#define INFERENCE_START ((uint64_t)1 << 63)

static oar_philox_block draw_of(uint64_t seed, uint64_t offset, const char *name) {
  return oar_philox(seed, offset, crc32(0, (const unsigned char *)name, (unsigned)strlen(name)));
}

static uint32_t word_of(oar_philox_block draw, uint64_t i) {
  return oar_philox(oar_philox_word64(draw, 0), i / 4, oar_philox_word64(draw, 1)).words[i % 4];
}

// Whether `mask` is the one that the manual's formula gives for this draw.
static bool is_mask_of(oar_tensor mask, oar_philox_block draw, float p) {
  int64_t count = oar_element_count(&mask.type);
  const uint8_t *kept = mask.data;
  for (int64_t i = 0; i < count; i++) {
    float uniform = (float)(word_of(draw, (uint64_t)i) >> 8) * 0x1p-24f;
    if (kept[i] != (uniform >= p)) return false;
  }
  return count > 0;
}

static trial seeded_trial(const char *text, uint64_t seed) {
  setup how = tested_setup();
  how.seed = seed;
  return trial_start(sketch_of(text), how);
}

static oar_generator generator_of(trial t, const char *name) {
  oar_generator generator;
  assert_ok(oar_executor_get_generator(t.executor, 0, name, &generator));
  return generator;
}

TEST(each_step_draws_the_documented_mask_from_the_seed_the_offset_and_the_name) {
  const uint64_t seed = 0xfedcba9876543210;
  trial t = seeded_trial("block1.y = dropout(<7, 33>, p=0.3)", seed);
  for (uint64_t step = 0; step < 3; step++) {
    oar_tensor mask = trial_fetch(t, TRAINING, "block1.y:1");
    assert_true(is_mask_of(mask, draw_of(seed, step, "block1.y"), 0.3f));
  }
  // The cached plan must see a new seed, and an offset that carries into its high 32 bits.
  assert_ok(oar_executor_set_generator(t.executor, 0, NULL, &(oar_generator){5, UINT32_MAX}));
  for (uint64_t step = UINT32_MAX; step < UINT32_MAX + (uint64_t)2; step++) {
    oar_tensor mask = trial_fetch(t, TRAINING, "block1.y:1");
    assert_true(is_mask_of(mask, draw_of(5, step, "block1.y"), 0.3f));
  }
  trial_end(t);
}

TEST(a_mask_is_the_same_on_every_instruction_set_and_thread_count) {
  sketch *s = sketch_of("y = dropout(<1048579> 1); odd = dropout(<1021, 67> 1)");
  setup_list setups = tested_setups();
  for (size_t i = 0; i < setups.count && tested_setup().optimize; i++) {
    trial t = trial_start(s, setups.items[i]);
    oar_tensor *masks = trial_run(t, TRAINING, &(fetch_list){(const char *[]){"y:1", "odd:1"}, 2});
    assert_true(is_mask_of(masks[0], draw_of(0, 0, "y"), 0.5f));
    assert_true(is_mask_of(masks[1], draw_of(0, 0, "odd"), 0.5f));
    oar_executor_free(t.executor);
  }
  sketch_free(s);
}

TEST(a_mask_with_axes_is_indexed_by_itself_and_backward_uses_it_too) {
  trial t = trial_of("x = <3, 2, 50> 1; y = dropout(x, p=0.75, axis=[0, 2]); gradients(y, x)");
  oar_tensor *got =
      trial_run(t, TRAINING, &(fetch_list){(const char *[]){"y:1", "y", "x@grad"}, 3});
  assert_true(is_mask_of(got[0], draw_of(0, 0, "y"), 0.75f));
  for (int i = 0; i < 300; i++) {
    bool kept = ((uint8_t *)got[0].data)[i / 100 * 50 + i % 50];
    assert_true(((float *)got[1].data)[i] == (kept ? 4 : 0));
  }
  assert_true(tensors_agree("x@grad", got[2], got[1], 0, 0));
  trial_end(t);
}

TEST(equal_dropouts_of_one_input_are_not_common_subexpressions) {
  trial t = trial_of("x = <64> 1; a = dropout(x); b = dropout(x)");
  oar_tensor *masks = trial_run(t, TRAINING, &(fetch_list){(const char *[]){"a:1", "b:1"}, 2});
  assert_true(is_mask_of(masks[0], draw_of(0, 0, "a"), 0.5f));
  assert_true(is_mask_of(masks[1], draw_of(0, 0, "b"), 0.5f));
  assert_memory_not_equal(masks[0].data, masks[1].data, 64);
  trial_end(t);
}

TEST(a_seed_tensor_comes_before_a_seed_attribute_and_is_read_at_each_step) {
  trial t = seeded_trial(
      "x = <64> 1; seed = int64 0; fed = dropout(x, _, seed, seed=9); fixed = dropout(x, seed=9)",
      3);
  const fetch_list names = {(const char *[]){"fed:1", "fixed:1"}, 2};
  for (int seed = 0; seed > -3; seed--) {
    sketch_feed(t.s, "seed", oar_phrasef("%d", seed).text);
    oar_tensor *masks = trial_run(t, TRAINING, &names);
    assert_true(is_mask_of(masks[0], oar_philox((uint64_t)(int64_t)seed, 0, 0), 0.5f));
    assert_true(is_mask_of(masks[1], oar_philox(9, 0, 0), 0.5f));
  }
  trial_end(t);
}

TEST(the_lowest_and_highest_words_are_kept_at_p_0_and_dropped_at_p_1) {
  assert_int_equal(word_of(oar_philox(9162520, 0, 0), 3) >> 8, 0);
  assert_int_equal(word_of(oar_philox(2464591, 0, 0), 1) >> 8, 0xffffff);
  trial t = trial_of(
      "x = <4> 1; p = 0; low = dropout(x, p, seed=9162520); high = dropout(x, p, seed=2464591);"
      "fixed = dropout(x, p=0, seed=9162520)");
  assert_step(t, "low = <4> 1; high = <4> 1; fixed = <4> 1");
  sketch_feed(t.s, "p", "1");
  assert_step(t, "low = <4> 0; high = <4> 0; fixed = <4> 1");
  trial_end(t);
}

TEST(at_p_1_the_result_and_the_gradient_are_zeros) {
  trial t = trial_of(
      "x = [3, -2]; y = dropout(x, p=1); gradients(sum(y), x);"
      "w = <2, 100>; z = dropout(w, p=1, axis=0); gradients(sum(z), w)");
  assert_step(t,
              "y = [0, 0]; x@grad = [0, 0]; z = <2, 100> 0; w@grad = <2, 100> 0;"
              "z:1 = uint8<2, 1> 0");
  trial_end(t);
}

TEST(the_gradient_follows_the_dropout_mode_in_training_and_inference_for_any_p) {
  trial t = trial_of(
      "p = 0.5; a = <4> 3; b = <4> 3; gradients(dropout(a, p, seed=0), a);"
      "gradients(dropout(b, p, seed=0, mode=downscale_in_infer), b)");
  assert_step(t, "a@grad = [2, 0, 2, 2]; b@grad = [1, 0, 1, 1]");
  assert_infer(t, "a@grad = <4> 1; b@grad = <4> 0.5");
  sketch_feed(t.s, "p", "1");
  assert_step(t, "a@grad = <4> 0; b@grad = <4> 0");
  assert_infer(t, "a@grad = <4> 1; b@grad = <4> 0");
  trial_end(t);
}

TEST(dropping_gives_0_whatever_the_element_was) {
  trial t = trial_of("y = dropout([inf, inf, -inf, nan, -inf, nan, 1, 1], seed=0)");
  assert_step(t, "y:1 = uint8[1, 0, 1, 1, 0, 0, 0, 1]; y = [inf, 0, -inf, nan, 0, 0, 0, 2]");
  trial_end(t);
}

TEST(downscale_in_infer_scales_in_inference_alone) {
  trial t = trial_of(
      "x = <8> 8; y = dropout(x, p=0.5, mode=downscale_in_infer, seed=0);"
      "z = dropout([8], p=0.25, mode=downgrade_in_infer)");
  assert_step(t, "y = [8, 0, 8, 8, 0, 0, 0, 8]");
  assert_infer(t, "y = <8> 4; z = [6]; z:1 = uint8[1]");
  trial_end(t);
}

TEST(dropout_keeps_empty_and_tiny_shapes) {
  trial t = trial_of(
      "a = <0>; b = <3, 0>; c = 3; d = [3];"
      "ya = dropout(a); yb = dropout(b); yc = dropout(c, seed=0); yd = dropout(d, seed=0);"
      "gradients(ya, a); gradients(yb, b); gradients(yc, c); gradients(yd, d)");
  assert_step(t,
              "ya = <0>; yb = <3, 0>; yc = 6; yd = [6]; yb:1 = uint8<3, 0>;"
              "a@grad = <0>; b@grad = <3, 0>; c@grad = 2; d@grad = [2]");
  trial_end(t);
}

TEST(inference_drops_nothing_and_moves_no_generator) {
  trial t = trial_of("x = [1, 2, 3, 4]; y = dropout(x); off = dropout(x, training=false)");
  snapshot before = trial_snapshot(t);
  for (int i = 0; i < 3; i++) assert_infer(t, "y = [1, 2, 3, 4]; y:1 = uint8<4> 1");
  assert_true(same_snapshot(trial_snapshot(t), before));
  assert_step(t, "off = [1, 2, 3, 4]");
  trial_end(t);
}

TEST(forced_dropout_in_inference_has_an_offset_of_its_own) {
  trial t = trial_of("y = dropout(<64> 1, training=true); dropout(y, generator=idle)");
  for (uint64_t i = 0; i < 2; i++) {
    oar_tensor mask = trial_fetch(t, INFERENCE, "y:1");
    assert_true(is_mask_of(mask, draw_of(0, INFERENCE_START + i, "y"), 0.5f));
  }
  assert_true(is_mask_of(trial_fetch(t, TRAINING, "y:1"), draw_of(0, 0, "y"), 0.5f));
  assert_int_equal(generator_of(t, NULL).inference_offset, INFERENCE_START + 2);
  assert_int_equal(generator_of(t, "idle").inference_offset, INFERENCE_START);
  trial_end(t);
}

TEST(every_generator_moves_with_each_step_whatever_is_fetched) {
  trial t = seeded_trial("x = <64> 1; a = dropout(x); b = dropout(x, generator=noise)", 11);
  assert_ok(trial_try(t, NULL));
  assert_ok(trial_try(t, "x"));
  assert_int_equal(generator_of(t, NULL).offset, 2);
  assert_int_equal(generator_of(t, "noise").offset, 2);
  assert_int_equal(generator_of(t, "noise").seed, 11);

  assert_ok(oar_executor_set_generator(t.executor, 0, "noise", &(oar_generator){4, 40}));
  oar_tensor *masks = trial_run(t, TRAINING, &(fetch_list){(const char *[]){"a:1", "b:1"}, 2});
  assert_true(is_mask_of(masks[0], draw_of(11, 2, "a"), 0.5f));
  assert_true(is_mask_of(masks[1], draw_of(4, 40, "b"), 0.5f));

  oar_generator generator;
  assert_fails(oar_executor_get_generator(t.executor, 0, "nose", &generator), "nose");
  assert_fails(oar_executor_get_generator(t.executor, 1, NULL, &generator), "replica");
  trial_end(t);
}

TEST(a_stream_can_start_anywhere) {
  const oar_philox_block draw = {{5, 0, 6, 0}};
  static const int64_t starts[] = {3, (1LL << 31) - 70, (1LL << 32) - 68, (1LL << 34) - 101};
  for (size_t k = 0; k < OAR_COUNT(starts); k++) {
    trial t = trial_of(oar_phrasef("y = random_bits(int64 5, int64 6, shape=[200], start=%lld)",
                                   (long long)starts[k])
                           .text);
    const uint32_t *words = trial_fetch(t, TRAINING, "y").data;
    for (int i = 0; i < 200; i++)
      assert_int_equal(words[i], word_of(draw, (uint64_t)(starts[k] + i)));
    trial_end(t);
  }
}

TEST(dropout_keeps_what_uniform_puts_at_p_or_above_in_every_floating_type) {
  static const char *const types[] = {"float16", "bfloat16", "float32", "float64"};
  sketch *s = sketch_of("kept = greater_equal(uniform(shape=[500], seed=4), 0.3)");
  for (size_t i = 0; i < OAR_COUNT(types); i++) {
    sketch_add(s, "%s_y = dropout(%s<500> 1, p=0.3, seed=4)", types[i], types[i]);
  }
  trial t = trial_start(s, tested_setup());
  const char *names[] = {"kept", "float16_y:1", "bfloat16_y:1", "float32_y:1", "float64_y:1"};
  oar_tensor *masks = trial_run(t, TRAINING, &(fetch_list){names, OAR_COUNT(names)});
  for (size_t i = 0; i < OAR_COUNT(names); i++) {
    assert_true(is_mask_of(masks[i], oar_philox(4, 0, 0), 0.3f));
  }
  trial_end(t);
}

static double moment(oar_tensor sample, double centre, int order) {
  int64_t count = oar_element_count(&sample.type);
  double sum = 0;
  for (int64_t i = 0; i < count; i++) sum += pow(((float *)sample.data)[i] - centre, order);
  return sum / (double)count;
}

// Each bound is about four standard errors.
TEST(the_distributions_have_their_moments_and_are_drawn_anew_in_inference) {
  trial t = trial_of(
      "u = uniform(shape=[40000], low=-1, high=3); z = normal(shape=[40000], mean=5, std=2);"
      "hit = bernoulli(float32 0.2, shape=[40000])");
  const fetch_list names = {(const char *[]){"u", "z", "hit"}, 3};
  oar_tensor *first = trial_run(t, INFERENCE, &names), *x = trial_run(t, INFERENCE, &names);
  for (int i = 0; i < 3; i++) assert_memory_not_equal(first[i].data, x[i].data, 400);
  assert_near(moment(x[0], 1, 1), 0, 0.024);
  assert_near(moment(x[0], 1, 2) - 4.0 / 3, 0, 0.024);
  assert_near(moment(x[1], 5, 1), 0, 0.04);
  assert_near(moment(x[1], 5, 2) / 4, 1, 0.03);
  assert_near(moment(x[1], 5, 4) / 16 - 3, 0, 0.2);
  assert_near(moment(x[2], 0.2, 1), 0, 0.008);
  trial_end(t);
}

TEST(the_extreme_words_stay_within_each_distributions_range) {
  trial t = trial_of(
      "half = less(max(uniform(shape=[4], dtype=bfloat16, seed=2464591)), 1);"
      "far = less(max(uniform(shape=[4], low=64, high=65, seed=2464591)), 65);"
      "low = isfinite(normal(shape=[4], seed=9162520));"
      "high = isfinite(normal(shape=[4], seed=2464591));"
      "never = bernoulli(<4> 0, seed=9162520); always = bernoulli(<4> 1, seed=2464591)");
  assert_step(t,
              "half = bool 1; far = bool 1; low = bool<4> 1; high = bool<4> 1; never = <4> 0;"
              "always = <4> 1");
  trial_end(t);
}

TEST(a_distribution_that_makes_no_sense_is_refused) {
  trial t = trial_of("p = [0.5, 1.5]; y = bernoulli(p)");
  assert_fails(trial_try(t, "y"), "bernoulli \"y\": p 1.5 in row 1 is outside [0, 1]");
  assert_fails(sketch_try(t.s, "bernoulli(constant(value=-0.5))"), "p -0.5 is outside [0, 1]");
  assert_fails(sketch_try(t.s, "bernoulli(p, shape=[3])"), "[2], which does not broadcast to [3]");
  assert_fails(sketch_try(t.s, "uniform(shape=[2], low=2)"), "[2, 1) is not a finite range");
  assert_fails(sketch_try(t.s, "uniform(shape=[2], high=1e5, dtype=float16)"), "range in float16");
  assert_fails(sketch_try(t.s, "uniform(shape=[-1])"), "negative size");
  assert_fails(sketch_try(t.s, "normal(shape=[2], std=-1)"), "std -1 is outside [0, inf)");
  assert_fails(sketch_try(t.s, "normal(shape=[2], dtype=int32)"), "is not one of float32");
  trial_end(t);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(each_step_draws_the_documented_mask_from_the_seed_the_offset_and_the_name),
      cmocka_unit_test(a_mask_is_the_same_on_every_instruction_set_and_thread_count),
      cmocka_unit_test(a_mask_with_axes_is_indexed_by_itself_and_backward_uses_it_too),
      cmocka_unit_test(equal_dropouts_of_one_input_are_not_common_subexpressions),
      cmocka_unit_test(a_seed_tensor_comes_before_a_seed_attribute_and_is_read_at_each_step),
      cmocka_unit_test(the_lowest_and_highest_words_are_kept_at_p_0_and_dropped_at_p_1),
      cmocka_unit_test(at_p_1_the_result_and_the_gradient_are_zeros),
      cmocka_unit_test(the_gradient_follows_the_dropout_mode_in_training_and_inference_for_any_p),
      cmocka_unit_test(dropping_gives_0_whatever_the_element_was),
      cmocka_unit_test(downscale_in_infer_scales_in_inference_alone),
      cmocka_unit_test(dropout_keeps_empty_and_tiny_shapes),
      cmocka_unit_test(inference_drops_nothing_and_moves_no_generator),
      cmocka_unit_test(forced_dropout_in_inference_has_an_offset_of_its_own),
      cmocka_unit_test(every_generator_moves_with_each_step_whatever_is_fetched),
      cmocka_unit_test(a_stream_can_start_anywhere),
      cmocka_unit_test(dropout_keeps_what_uniform_puts_at_p_or_above_in_every_floating_type),
      cmocka_unit_test(the_distributions_have_their_moments_and_are_drawn_anew_in_inference),
      cmocka_unit_test(the_extreme_words_stay_within_each_distributions_range),
      cmocka_unit_test(a_distribution_that_makes_no_sense_is_refused),
  };
  return RUN_IN_BOTH_MODES(tests);
}
