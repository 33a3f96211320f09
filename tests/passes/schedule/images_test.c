// Checks that convolutional layers run without copies between them. tests/ops/window_test.c checks
// that this changes no result.
#include "tests/passes/planned_sketch.h"

typedef struct {
  size_t kernels, convolutions, epilogues, matmuls;
  size_t copies;  // Unslices, and loads of a whole image against its grain.
} census;

enum { IMAGE_ELEMENTS = 1 << 12 };  // No weights in these tests are as large.

static size_t count_transposed_loads(const oar_fused_body *body) {
  size_t count = 0;
  OAR_EACH (instruction, body->code) {
    const oar_view *view = &instruction->operand.view;
    bool is_image = instruction->opcode == OAR_DO_LOAD &&
                    instruction->operand.buffer->bytes >= IMAGE_ELEMENTS * sizeof(float);
    if (is_image && view->strides[view->rank - 1] > 1) count++;
  }
  return count;
}

static census census_of(const char *text, run_mode mode) {
  oar_target target = fusing_target;
  target.packs_convolution_weights = true;
  target.fusion.reduces_slabs = true;
  target.max_weight_gradient_parts = 16;
  planned_sketch planned = plan_sketch(text, mode, target);
  census found = {0};
  OAR_EACH (wave, planned.plan->schedule.waves) {
    for (const oar_kernel *kernel = wave->kernels; kernel < wave->kernels + wave->count; kernel++) {
      const oar_fused_body *body = oar_kernel_body(kernel);
      found.kernels++;
      if (kernel->kind == OAR_KERNEL_MATMUL) found.matmuls++;
      if (kernel->kind == OAR_KERNEL_CONVOLUTION) found.convolutions++;
      if (kernel->kind == OAR_KERNEL_CONVOLUTION && body) found.epilogues++;
      if (kernel->kind == OAR_KERNEL_UNSLICE) found.copies++;
      if (body) found.copies += count_transposed_loads(body);
    }
  }
  planned_sketch_free(planned);
  return found;
}

// The feeds below are channels-last, so that they need no copy either.
#define IMAGE "x = transpose(<8, 12, 12, 16>, axes=[0, 3, 1, 2]);"
#define LINE "x = transpose(<8, 100, 16>, axes=[0, 2, 1]);"

TEST(a_convolution_runs_its_activation_and_its_residual_sum) {
  const census found =
      census_of(IMAGE
                "h = add(relu(conv2d(x, out_channels=16, kernel_size=3, padding=1)), x);"
                "y = transpose(h, axes=[0, 2, 3, 1])",
                INFERENCE);
  assert_int_equal(found.kernels, 1);
  assert_int_equal(found.epilogues, 1);
}

TEST(a_pointwise_convolution_and_its_gradients_are_matmuls) {
  const census found = census_of(IMAGE
                                 "h = relu(conv2d(x, out_channels=24, kernel_size=1));"
                                 "y = sum(sin(conv2d(h, out_channels=8, kernel_size=1))); sgd(y)",
                                 TRAINING);
  assert_int_equal(found.convolutions, 0);
  assert_int_equal(found.matmuls, 5);
}

TEST(causal_convolutions_copy_nothing_to_pad_or_to_crop) {
  const census found = census_of(
      LINE
      "a = relu(conv1d(x, out_channels=16, kernel_size=3));"
      "b = relu(conv1d(pad(a, pad_width=[4, 0]), out_channels=16, kernel_size=3, dilation=2));"
      "c = slice(conv1d(b, out_channels=16, kernel_size=3, padding=2), starts=0, ends=-2, axes=2);"
      "y = sum(sin(c)); sgd(y)",
      TRAINING);
  assert_int_equal(found.copies, 0);
}

TEST(images_stay_channels_last_through_joins_flattening_and_global_pooling) {
  const census found = census_of(
      IMAGE
      "a = relu(conv2d(x, out_channels=16, kernel_size=3, padding=1));"
      "b = relu(conv2d(concat(a, tanh(a), axis=1), out_channels=8, kernel_size=3, padding=1));"
      "c = relu(conv1d(tanh(reshape(b, shape=[8, 8, 144])), out_channels=16, kernel_size=3));"
      "y = sum(sin(global_avg_pool(c))); sgd(y)",
      TRAINING);
  assert_int_equal(found.copies, 0);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_convolution_runs_its_activation_and_its_residual_sum),
      cmocka_unit_test(a_pointwise_convolution_and_its_gradients_are_matmuls),
      cmocka_unit_test(causal_convolutions_copy_nothing_to_pad_or_to_crop),
      cmocka_unit_test(images_stay_channels_last_through_joins_flattening_and_global_pooling),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
