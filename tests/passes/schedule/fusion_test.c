// Checks that the scheduler fuses the ops that it should, and reuses buffers. tests/executor checks
// that this changes no result.
#include "tests/passes/planned_sketch.h"

// Counts a step's kernels, leaving out the fused ones that have fewer than `min_elements`.
static size_t count_kernels(const char *text, run_mode mode, oar_target target,
                            int64_t min_elements) {
  planned_sketch planned = plan_sketch(text, mode, target);
  size_t count = 0;
  OAR_EACH (wave, planned.plan->schedule.waves) {
    for (const oar_kernel *kernel = wave->kernels; kernel < wave->kernels + wave->count; kernel++) {
      const oar_fused_body *body = oar_kernel_body(kernel);
      if (!body || body->rows * body->columns >= min_elements) count++;
    }
  }
  planned_sketch_free(planned);
  return count;
}

#define assert_kernels(text, count) \
  assert_int_equal(count_kernels(text, INFERENCE, fusing_target, 0), count)

static size_t arena_bytes(const char *text, run_mode mode) {
  planned_sketch planned = plan_sketch(text, mode, fusing_target);
  size_t bytes = planned.plan->schedule.arena_bytes;
  planned_sketch_free(planned);
  return bytes;
}

TEST(elementwise_ops_fuse_with_their_views_and_broadcasts) {
  assert_kernels("y = tanh(add(multiply(transpose(<50, 60>), <50>), <60, 1>))", 1);
  assert_kernels("x = <50, 60>; h = exp(x); y = where(greater(h, 1), sin(h), cos(h))", 1);
  assert_kernels("y = exp(slice(flatten(<50, 6, 10>), starts=1, ends=40, steps=2))", 1);
}

TEST(elementwise_ops_fuse_with_reductions) {
  assert_kernels("y = softmax(scale(<50, 60>, factor=2))", 1);
  assert_kernels("y = sum(exp(<50, 60>), axis=0)", 1);
  assert_kernels(
      "x = <50, 60>; d = subtract(x, mean(x, axis=1, keepdims=true));"
      "y = divide(d, sqrt(mean(multiply(d, d), axis=1, keepdims=true)))",
      1);
}

TEST(a_matmul_takes_an_epilogue_where_the_device_allows) {
  static const char layer[] = "y = relu(linear(<8, 50, 60>, units=70))";
  assert_kernels(layer, 1);
  assert_int_equal(count_kernels(layer, INFERENCE, (oar_target){.optimize = true}, 0), 2);
}

TEST(a_strided_batch_of_few_rows_is_copied_to_make_one_matmul) {
  assert_kernels("y = matmul(transpose(<3, 50, 60>, axes=[1, 0, 2]), <60, 70>)", 2);
  assert_kernels("y = matmul(transpose(<200, 5, 60>, axes=[1, 0, 2]), <60, 70>)", 1);
}

TEST(a_layer_and_its_dropout_are_one_kernel) {
  const char *layer = "y = dropout(relu(linear(<50, 60>, units=70)))";
  assert_int_equal(count_kernels(layer, TRAINING, fusing_target, 10), 1);
}

TEST(adam_makes_one_pass_over_a_parameter) {
  // One kernel computes the loss, and the other the gradient with all three updates.
  assert_int_equal(
      count_kernels("y = sum(sin(parameter <50, 60>)); adam(y)", TRAINING, fusing_target, 3000), 2);
}

TEST(the_update_of_a_transposed_weight_is_its_gradients_epilogue) {
  // The gradient is a sum of two matmuls. The second adds the first's result, and updates.
  const char *text =
      "w = parameter <50, 60>; t = transpose(w);"
      "y = add(sum(sin(matmul(<2, 60>, t))), sum(sin(matmul(<3, 60>, t)))); adam(y)";
  assert_int_equal(count_kernels(text, TRAINING, fusing_target, 3000), 2);
}

TEST(an_empty_batch_needs_no_kernel) {
  assert_kernels("y = softmax(dropout(linear(<0, 3>, units=2), training=false))", 0);
}

TEST(without_optimization_each_op_is_a_kernel) {
  const char *chain = "y = tanh(exp(multiply(<50>, 1)))";
  assert_int_equal(count_kernels(chain, INFERENCE, (oar_target){0}, 0), 3);
}

TEST(a_chain_of_matmuls_alternates_between_two_buffers) {
  const char *chain = "w = <64, 64>; y = matmul(matmul(matmul(matmul(matmul(w, w), w), w), w), w)";
  assert_int_equal(arena_bytes(chain, INFERENCE), sizeof(float) * 2 * 64 * 64);
}

// How often a training step's bodies load or store a tensor of at least `elements`.
static size_t count_sweeps(const char *text, int64_t elements) {
  planned_sketch planned = plan_sketch(text, TRAINING, fusing_target);
  size_t count = 0;
  OAR_EACH (wave, planned.plan->schedule.waves) {
    for (const oar_kernel *kernel = wave->kernels; kernel < wave->kernels + wave->count; kernel++) {
      const oar_fused_body *body = oar_kernel_body(kernel);
      for (size_t i = 0; body && i < body->code.count; i++) {
        const oar_buffer *buffer = body->code.items[i].operand.buffer;
        if (buffer && oar_element_count(&buffer->value->type) >= elements) count++;
      }
    }
  }
  planned_sketch_free(planned);
  return count;
}

#define BETWEEN_LAYERS(ops) \
  "x = linear(<4096, 8>, units=32); y = sum(tanh(linear(" ops ", units=4))); sgd(y)"

// Forward, x is stored with its mean, loaded for its variance, and loaded to store the result.
// Backward, x is loaded beside the gradient's store, and both are loaded to store x's gradient.
TEST(a_batch_norm_and_its_relu_save_only_their_input) {
  assert_int_equal(count_sweeps(BETWEEN_LAYERS("relu(batch_norm(x))"), 4096L * 32), 9);
}

// The result and one more tensor are stored, and the latter is loaded to store the gradient.
TEST(an_activation_or_a_layer_norm_saves_one_tensor) {
  assert_int_equal(count_sweeps(BETWEEN_LAYERS("gelu(x)"), 4096L * 32), 4);
  assert_int_equal(count_sweeps(BETWEEN_LAYERS("silu(x)"), 4096L * 32), 4);
  assert_int_equal(count_sweeps(BETWEEN_LAYERS("layer_norm(x)"), 4096L * 32), 4);
}

TEST(a_middle_axis_is_reduced_where_it_lies) {
  assert_kernels("y = sum(exp(<50, 60, 70>), axis=1)", 1);
}

TEST(a_body_stores_over_an_input_that_dies) {
  const char *centring = "x = cumsum(<100, 64>, axis=0); y = subtract(x, sum(x, axis=0))";
  assert_int_equal(arena_bytes(centring, INFERENCE), sizeof(float) * (100 * 64 + 64));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(elementwise_ops_fuse_with_their_views_and_broadcasts),
      cmocka_unit_test(elementwise_ops_fuse_with_reductions),
      cmocka_unit_test(a_matmul_takes_an_epilogue_where_the_device_allows),
      cmocka_unit_test(a_strided_batch_of_few_rows_is_copied_to_make_one_matmul),
      cmocka_unit_test(a_layer_and_its_dropout_are_one_kernel),
      cmocka_unit_test(adam_makes_one_pass_over_a_parameter),
      cmocka_unit_test(the_update_of_a_transposed_weight_is_its_gradients_epilogue),
      cmocka_unit_test(an_empty_batch_needs_no_kernel),
      cmocka_unit_test(without_optimization_each_op_is_a_kernel),
      cmocka_unit_test(a_chain_of_matmuls_alternates_between_two_buffers),
      cmocka_unit_test(a_batch_norm_and_its_relu_save_only_their_input),
      cmocka_unit_test(an_activation_or_a_layer_norm_saves_one_tensor),
      cmocka_unit_test(a_middle_axis_is_reduced_where_it_lies),
      cmocka_unit_test(a_body_stores_over_an_input_that_dies),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
