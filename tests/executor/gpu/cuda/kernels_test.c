// Runs shapes that take each path through the GPU's code generator and kernel library, and compares
// the results with the CPU's reference kernels.
#include <math.h>
#include <stdlib.h>

#include "tests/sketch/trial.h"

// A program, and the values of it that two devices must agree on.
typedef struct {
  sketch *s;
  fetch_list names;
} comparison;

// Starts a comparison whose inputs are whole numbers. Those add up exactly in any order, so the
// results can be compared bit for bit.
static comparison whole_numbers(void) {
  comparison all = {sketch_of("")};
  all.s->grain = 1;
  return all;
}

#define add_case(all, ...) \
  OAR_PUSH(&(all)->s->arena, (all)->names, oar_value_name(sketch_add((all)->s, __VA_ARGS__)))

// Takes two steps, because the simulator reverses its order of threads at each launch.
static void assert_identical_to(setup cpu, comparison all) {
  trial reference = trial_start(all.s, cpu), t = trial_start(all.s, tested_setup());
  for (int step = 0; step < 2; step++) {
    const oar_tensor *expected = trial_run(reference, TRAINING, &all.names);
    const oar_tensor *actual = trial_run(t, TRAINING, &all.names);
    for (size_t i = 0; i < all.names.count; i++) {
      assert_true(tensors_agree(all.names.items[i], actual[i], expected[i], 0, 0));
    }
    assert_true(same_snapshot(trial_snapshot(t), trial_snapshot(reference)));
  }
  oar_executor_free(reference.executor);
  trial_end(t);
}

static void assert_identical(comparison all) { assert_identical_to(oracle, all); }

TEST(vector_loads_read_any_view_and_leave_no_tail) {
  comparison all = whole_numbers();
  sketch_add(all.s, "x = <12, 24>~-9:9; long = <2051>~-9:9");
  add_case(&all, "negative(long)");
  add_case(&all, "negative(slice(long, starts=1, ends=2049))");
  add_case(&all, "negative(slice(long, starts=2047, ends=3, steps=-1))");
  add_case(&all, "negative(slice(x, starts=4, ends=20, axes=1))");
  add_case(&all, "negative(slice(x, starts=4, ends=10, axes=1))");
  add_case(&all, "negative(slice(x, starts=11, ends=0, steps=-2))");
  add_case(&all, "negative(slice(<8, 10>~-9:9, starts=0, ends=8, axes=1))");
  add_case(&all, "add(add(x, <24>~-9:9), <12, 1>~-9:9)");
  add_case(&all, "cast(cast(cast(transpose(x), dtype=bfloat16), dtype=int64), dtype=uint8)");
  assert_identical(all);
}

TEST(masks_do_not_depend_on_the_shape_of_the_launch) {
  comparison all = whole_numbers();
  add_case(&all, "dropout(<2051> 1)");
  add_case(&all, "dropout(<7> 1)");
  add_case(&all, "sum(dropout(<9, 36> 1), axis=1)");
  add_case(&all, "sum(dropout(<9, 35> 1), axis=1)");
  add_case(&all, "sum(dropout(<70, 36> 1), axis=0)");
  add_case(&all, "dropout(sum(<9, 36>~-9:9, axis=1))");
  assert_identical(all);
}

TEST(rows_are_reduced_at_every_width) {
  static const int widths[] = {2, 4, 7, 32, 33, 128, 200, 257, 1024, 4100};
  comparison all = whole_numbers();
  for (size_t i = 0; i < OAR_COUNT(widths); i++) {
    sketch_add(all.s, "x%zu = <%d, %d>~-9:9", i, 3 + 600 / widths[i], widths[i]);
    add_case(&all, "sum(subtract(x%zu, max(x%zu, axis=1, keepdims=true)), axis=1)", i, i);
  }
  add_case(&all, "min(uint8<3, 300>~9:200, axis=1)");
  add_case(&all, "sum(int64<3, 300>~-99999999999:99999999999, axis=1)");
  assert_identical(all);
}

TEST(columns_are_reduced_in_one_launch_or_two) {
  static const int shapes[][2] = {{2, 1100}, {3, 301},  {128, 40},
                                  {100, 10}, {257, 33}, {1030, 260}};
  comparison all = whole_numbers();
  for (size_t i = 0; i < OAR_COUNT(shapes); i++) {
    add_case(&all, "sum(<%d, %d>~-9:9, axis=0)", shapes[i][0], shapes[i][1]);
  }
  sketch_add(all.s, "x = float64<300, 33>~-999:999; y = negative(x)");
  add_case(&all, "subtract(max(y, axis=0), min(y, axis=0))");
  assert_identical(all);
}

TEST(a_reduction_that_updates_state_reads_it_as_it_was) {
  comparison all = whole_numbers();
  sketch_add(all.s,
             "a = buffer <3, 600>~-9:9; update(a, subtract(a, sum(a, axis=1, keepdims=true)));"
             "b = buffer <3>~-9:9; update(b, add(b, sum(<3, 600>~-9:9, axis=1)));"
             "d = buffer <3, 600>~-9:9; n = negative(d); update(d, n);"
             "update(buffer <3> 0, sum(subtract(n, max(n, axis=1, keepdims=true)), axis=1));"
             "c = buffer <33>~-9:9; update(c, sum(add(c, <300, 33>~-9:9), axis=0))");
  assert_identical(all);
}

// These numbers are not whole, so any other order of additions would show. The reference kernel
// adds in float64, so the comparison is with the CPU's optimized kernel.
TEST(a_scatter_adds_in_the_order_of_its_indices) {
  comparison all = {sketch_of("")};
  add_case(&all, "scatter_add(<7, 8>, int64<4200>~-7:7, <4200, 8>)");
  add_case(&all, "scatter_add(<2, 300, 3>, int32<5, 60>~0:300, <2, 5, 60, 3>, axis=1)");
  add_case(&all, "scatter_add(bfloat16<3>, uint8<40>~0:3, bfloat16<40>)");
  add_case(&all, "scatter_add(<3>, int64[-1], <1>)");
  add_case(&all, "scatter(uint8<2, 5000, 1>, int32<9000>~-5000:5000, uint8<2, 9000, 1>, axis=1)");
  add_case(
      &all,
      "gather(slice(<5, 6, 12>, starts=[1, 4], ends=[5, 12], axes=[0, 2]), int64[5, 0], axis=1)");
  add_case(&all,
           "gather(slice(<5, 6, 12>, starts=[4, 1], ends=[0, 9], axes=[0, 2], steps=[-1, 1]), "
           "int64[3])");
  add_case(&all, "scatter_add(<3>, int64<0>, <0>)");
  add_case(&all, "gather(float16<3, 9, 4>, int32<2, 50>~-9:9, axis=1)");
  assert_identical_to((setup){"cpu", .optimize = true, .threads = 2}, all);
}

TEST(running_sums_cross_chunks) {
  comparison all = whole_numbers();
  add_case(&all, "cumsum(<2, 700, 3>~-9:9, axis=1)");
  add_case(&all, "cumsum(float64<2, 513>~-9:9, axis=1, reverse=true)");
  add_case(&all, "cumsum(int64<1000>~-99999999999:99999999999)");
  assert_identical(all);
}

TEST(a_slice_is_put_back_among_zeros) {
  comparison all = whole_numbers();
  add_case(&all, "unslice(<3, 2>~1:9, starts=[7, 1], ends=[0, 5], steps=[-3, 2], shape=[9, 70])");
  add_case(&all, "unslice(<0, 4>, starts=2, ends=2, shape=[3, 4])");
  add_case(&all, "concat(<3, 4>~-9:9, <3, 0>, <3, 2>~-9:9, <3, 4>~-9:9, <3, 2>~-9:9, axis=1)");
  assert_identical(all);
}

TEST(batched_matmuls_may_broadcast_and_have_negative_strides) {
  comparison all = whole_numbers();
  sketch_add(all.s, "x = <2, 3, 4, 5>~-9:9");
  add_case(&all, "matmul(x, <2, 3, 5, 6>~-9:9)");
  add_case(&all, "matmul(x, <3, 5, 1>~-9:9)");
  add_case(&all, "matmul(transpose(x, axes=[0, 2, 3, 1]), <2, 1, 3, 2>~-9:9)");
  add_case(&all, "matmul(slice(x, starts=2, ends=-9, steps=-1, axes=1), <2, 3, 5, 6>~-9:9)");
  add_case(&all, "matmul(float64<3, 1, 4>~-9:9, transpose(float64<3, 2, 4>~-9:9, axes=[0, 2, 1]))");
  assert_identical(all);
}

TEST(a_matmul_with_a_long_k_is_summed_from_its_slices) {
  comparison all = whole_numbers();
  add_case(&all, "matmul(<3, 2500>~-9:9, <2500, 5>~-9:9)");
  add_case(&all, "matmul(transpose(float16<2560, 3>~-1:1), transpose(float16<4, 2560>~-1:1))");
  add_case(&all, "matmul(float64<2, 1, 2, 2100>~-9:9, float64<3, 2100, 2>~-9:9)");
  assert_identical(all);
}

TEST(more_buffers_than_a_kernel_can_take_are_spread_over_two) {
  comparison all = whole_numbers();
  enum { INPUTS = 520 };
  oar_value *inputs[INPUTS];
  for (size_t i = 0; i < INPUTS; i++) inputs[i] = sketch_add(all.s, "<1> %zu", i);
  OAR_OP(all.s->b, "concat", .inputs = inputs, .input_count = INPUTS, .name = "whole");
  add_case(&all, "negative(whole)");
  assert_identical(all);
}

TEST(a_fault_keeps_every_bit_of_the_first_bad_value) {
  trial t = trial_of("x = float64<3000> 1; y = check(x, greater(x, 0))");
  double *x = (double *)sketch_feed_of(t.s, "x")->data;
  for (int i = 1500; i < 3000; i++) x[i] = -M_PI / (i - 1499);
  for (int step = 0; step < 3; step++) {
    assert_fails(trial_try(t, "y"), "value -3.1415926535897931 in row 1500 ");
  }
  trial_end(t);
}

static float matmul_that_needs_13_bits(bool tf32) {
  sketch *s = sketch_of("y = max(matmul(<256, 256> 1.000244140625, <256, 256> 1))");
  oar_executor_options options = OAR_EXECUTOR_OPTIONS_INIT;
  options.devices = tested_setup().devices;
  options.tf32 = tf32;
  trial t = {s};
  assert_ok(oar_executor_create(s->program, &options, &t.executor));
  float y = *(float *)trial_fetch(t, TRAINING, "y").data;
  trial_end(t);
  return y;
}

TEST(matmuls_are_rounded_to_tf32_only_by_choice) {
  assert_near(matmul_that_needs_13_bits(false), 256.0625, 0);
  assert_near(matmul_that_needs_13_bits(true), 256, 0);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(vector_loads_read_any_view_and_leave_no_tail),
      cmocka_unit_test(masks_do_not_depend_on_the_shape_of_the_launch),
      cmocka_unit_test(rows_are_reduced_at_every_width),
      cmocka_unit_test(columns_are_reduced_in_one_launch_or_two),
      cmocka_unit_test(a_reduction_that_updates_state_reads_it_as_it_was),
      cmocka_unit_test(a_scatter_adds_in_the_order_of_its_indices),
      cmocka_unit_test(running_sums_cross_chunks),
      cmocka_unit_test(a_slice_is_put_back_among_zeros),
      cmocka_unit_test(batched_matmuls_may_broadcast_and_have_negative_strides),
      cmocka_unit_test(a_matmul_with_a_long_k_is_summed_from_its_slices),
      cmocka_unit_test(more_buffers_than_a_kernel_can_take_are_spread_over_two),
      cmocka_unit_test(a_fault_keeps_every_bit_of_the_first_bad_value),
      cmocka_unit_test(matmuls_are_rounded_to_tf32_only_by_choice),
  };
  int failures = cmocka_run_group_tests_name("in graphs", tests, NULL, NULL);
  // In debug mode each tensor has its own allocation, so an overrun cannot hide in the next tensor.
  setenv("OARLOCK_CUDA_DEBUG", "1", true);
  return failures + cmocka_run_group_tests_name("launch by launch", tests, NULL, NULL);
}
