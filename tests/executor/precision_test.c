// Mixed precision: what is rounded, what is not, and loss scaling. The last tests are of ops on
// half types, which round only their results.
#include "tests/executor/sharding.h"
#include "tests/sketch/plan_json.h"

static sketch *in_precision(sketch *s, oar_dtype precision) {
  oar_training training = OAR_TRAINING_INIT;
  training.precision = precision;
  assert_ok(oar_program_set_training(s->program, &training));
  return s;
}

static trial mixed_trial(oar_dtype precision, const char *text) {
  return trial_start(in_precision(sketch_of(text), precision), tested_setup());
}

// Each type rounds x differently, and neither half type can hold 4609 or 4610.
static const char matmul_model[] =
    "x = [[0x1.008p0, 0x1.001p0, 1]]; w = parameter [[512], [4096], [1]]; y = matmul(x, w);"
    "gradients(y, w); total = sum(x); wide = matmul(cast(x, dtype=float64), cast(w, "
    "dtype=float64))";

TEST(only_the_operands_of_float32_matmuls_are_rounded_and_only_in_training) {
  trial t = mixed_trial(OAR_BFLOAT16, matmul_model);
  assert_step(t,
              "y = [[4609]]; w@grad = [[1], [1], [1]]; total = 0x3.009p0; wide = float64[[4611]]");
  assert_infer(t, "y = [[4611]]");
  trial_end(t);
  t = mixed_trial(OAR_FLOAT16, matmul_model);
  assert_step(t, "y = [[4610]]; w@grad = [[0x1.008p0], [1], [1]]");
  trial_end(t);
}

TEST(master_weights_take_steps_that_a_half_type_would_lose) {
  trial t = mixed_trial(OAR_BFLOAT16,
                        "w = parameter [[1]]; sgd(sum(matmul([[1]], w)), learning_rate=0x1p-12)");
  for (int i = 0; i < 2; i++) assert_ok(trial_try(t, NULL));
  assert_state(t, "w = [[0x0.ffep0]]");
  trial_end(t);
}

// The gradient of the matmul's result is the input `slope`.
static trial scaled_trial(void) {
  return mixed_trial(OAR_FLOAT16,
                     "x = [[3]]; slope = 1; w = parameter [[1]]; seen = buffer 0;"
                     "loss = multiply(sum(matmul(x, w)), slope); update(seen, add(seen, 1));"
                     "sgd(loss, learning_rate=0.125, momentum=0.5)");
}

TEST(loss_scaling_saves_a_gradient_that_float16_would_flush) {
  trial t = scaled_trial();
  sketch_feed(t.s, "slope", "0x1p-30");
  oar_tensor gradient = trial_fetch(t, TRAINING, "w@grad");
  assert_true(*(float *)gradient.data == 0x3p-30F);
  assert_state(t, "optimizer.loss_scale = float64 65536; optimizer.clean_steps = int64 1");
  trial_end(t);
}

TEST(a_step_that_overflows_changes_only_the_scale_which_later_grows_again) {
  static const char untouched[] =
      "w = [[1]]; seen = 0; optimizer.step = int64 0; optimizer.w.momentum_buffer = [[0]]";
  trial t = scaled_trial();
  assert_step(t, "loss = 3");  // float16 ends at 65504.
  assert_state(t, untouched);
  assert_state(t, "optimizer.loss_scale = float64 32768");
  sketch_feed(t.s, "x", "[[nan]]");
  assert_step(t, "loss = nan");
  assert_state(t, untouched);

  sketch_feed(t.s, "x", "[[3]]");
  trial_set_state(t, "optimizer.clean_steps", "int64 1998");
  assert_step(t, "loss = 3");
  assert_state(t, "w = [[0.625]]; seen = 1; optimizer.loss_scale = float64 16384");
  assert_step(t, "loss = 1.875");
  assert_state(t, "optimizer.loss_scale = float64 32768; optimizer.clean_steps = int64 0");

  sketch_feed(t.s, "slope", "1e6");
  trial_set_state(t, "optimizer.loss_scale", "float64 2");
  assert_ok(trial_try(t, "loss"));
  assert_fails(trial_try(t, "loss"), "even loss scale 1 gives gradients that are not finite");
  trial_end(t);
}

// The data lie on a grid, so that no sum that is rounded to a half type depends on its order.
TEST(devices_and_replicas_agree_with_the_reference_kernels) {
  static const oar_dtype precisions[] = {OAR_FLOAT16, OAR_BFLOAT16};
  for (size_t i = 0; i < OAR_COUNT(precisions); i++) {
    sketch *s = batch_sketch(OAR_FLOAT32, 5);
    s->grain = 0x1p-9;
    sketch_add(s,
               "h = dropout(relu(linear(T<b, 3, 7>~-1:1, parameter T<6, 7>~-1:1)), p=0.5);"
               "y = matmul(h, transpose(add(parameter T<4, 6>~-1:1, T<b, 1, 6>), axes=[0, 2, 1]));"
               "loss = scale(sum(multiply(y, T<b, 3, 4>~-1:1)), factor=0.0625);"
               "sgd(loss, learning_rate=1)");
    in_precision(s, precisions[i]);
    const fetch_list names = {(const char *[]){"y", "loss"}, 2};
    assert_true(sharded_run_agrees(s, &names, tested_setup(), 1, 1e-5));
    setup sharded = replicated_setup(testing_cpu() ? 2 : 1, 2);
    assert_true(sharded_run_agrees(s, &names, sharded, 1, 1e-5));
    sketch_free(s);
  }
}

static bool cpu_reads_half_types(void) {
#ifdef __x86_64__
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
#else
  return false;
#endif
}

// Checks that every matmul of a sketch's training step reads `half`. A CPU needs AVX2 for that.
static void assert_matmuls_read(const sketch *s, const char *half) {
  json_t *plan = plan_json(s->program, (oar_inspect_options){.devices = tested_setup().devices});
  json_t *kernels = kernels_of(plan), *kernel;
  bool widens = testing_cpu() && !cpu_reads_half_types();
  size_t index, matmuls = 0;
  json_array_foreach(kernels, index, kernel) {
    if (!has_kind(kernel, "matmul")) continue;
    const char *dtype = json_string_value(json_object_get(kernel, "operand_dtype"));
    assert_string_equal(dtype, widens ? "float32" : half);
    matmuls++;
  }
  assert_true(matmuls > 0);
  json_decref(kernels);
  json_decref(plan);
}

TEST(a_device_multiplies_half_operands_without_widening_them) {
  sketch *s = in_precision(sketch_of("sgd(sum(tanh(linear(<8, 16>, units=4))))"), OAR_BFLOAT16);
  assert_matmuls_read(s, "bfloat16");
  sketch_free(s);
}

TEST(a_layer_of_a_half_type_rounds_only_its_results) {
  trial t = trial_of(
      "x = float16[[256, 256]]; y = linear(x, float16[[160, 160]], float16[-40000]);"
      "b = float16[1e-4, 1e-4]; gradients(divide(float16[[1e-3], [-1e-3], [1e-7]], b), b)");
  assert_step(t, "y = float16[[41920]]; b@grad = float16[-11.914, -11.914]");
  trial_end(t);
}

TEST(a_device_multiplies_the_half_operands_of_a_widened_layer_themselves) {
  sketch *s = sketch_of("x = float16<4, 8>; sgd(sum(linear(x, units=2)))");
  assert_matmuls_read(s, "float16");
  sketch_free(s);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(only_the_operands_of_float32_matmuls_are_rounded_and_only_in_training),
      cmocka_unit_test(master_weights_take_steps_that_a_half_type_would_lose),
      cmocka_unit_test(loss_scaling_saves_a_gradient_that_float16_would_flush),
      cmocka_unit_test(a_step_that_overflows_changes_only_the_scale_which_later_grows_again),
      cmocka_unit_test(devices_and_replicas_agree_with_the_reference_kernels),
      cmocka_unit_test(a_device_multiplies_half_operands_without_widening_them),
      cmocka_unit_test(a_layer_of_a_half_type_rounds_only_its_results),
      cmocka_unit_test(a_device_multiplies_the_half_operands_of_a_widened_layer_themselves),
  };
  return testing_cpu() ? RUN_IN_BOTH_MODES(tests) : cmocka_run_group_tests(tests, NULL, NULL);
}
