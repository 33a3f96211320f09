// The scheduler treats large tensors differently: it reduces columns in stages, recomputes values
// and stores over inputs. None of that changes a result. Random graphs are too small to show it.
#include <math.h>

#include "tests/sketch/trial.h"

// Compares `y` and all the state after two training steps.
static void assert_agrees(const char *text, oar_dtype dtype) {
  sketch *s = sketch_of("");
  s->dtype = dtype;
  sketch_add(s, "%s", text);
  trial expected = trial_start(s, oracle);
  trial_fetch(expected, TRAINING, "y");
  oar_tensor y = trial_fetch(expected, TRAINING, "y");
  double tolerance = 10 * tolerance_of(dtype);

  setup_list setups = tested_setups();
  for (size_t i = 0; i < setups.count; i++) {
    trial t = trial_start(s, setups.items[i]);
    trial_fetch(t, TRAINING, "y");
    assert_true(tensors_agree(text, trial_fetch(t, TRAINING, "y"), y, 0, tolerance * peak_of(y)));
    oar_feed state;
    for (size_t k = 0; oar_executor_state_at(t.executor, k, &state); k++) {
      oar_tensor wanted = trial_state(expected, state.name);
      double slack = tolerance * fmax(1, peak_of(wanted));
      assert_true(tensors_agree(state.name, trial_state(t, state.name), wanted, 0, slack));
    }
    oar_executor_free(t.executor);
  }
  trial_end(expected);
}

// The first has a short last slab, and the second so many slabs that there is a third stage.
TEST(columns_are_reduced_in_stages) {
  assert_agrees("y = sum(T<1009, 77>, axis=0)", OAR_FLOAT32);
  assert_agrees("y = sum(broadcast_to(T<19001, 1>, shape=[19001, 171]), axis=0)", OAR_FLOAT32);
  assert_agrees("y = sum(T<1009, 77>, axis=0)", OAR_FLOAT64);
  assert_agrees("x = T<211, 1300>; y = subtract(max(x, axis=0), min(x, axis=0))", OAR_FLOAT32);
  assert_agrees("y = sum(int32<20011, 3>~-9:9, axis=0)", OAR_FLOAT32);
}

// The middle axis has divisors, has none, and is too short to divide.
TEST(a_batch_of_matrices_is_reduced_in_stages) {
  assert_agrees("y = sum(multiply(T<3, 900, 40>, T<3, 1, 40>), axis=1)", OAR_FLOAT32);
  assert_agrees("y = max(T<2, 1009, 37>, axis=1)", OAR_FLOAT32);
  assert_agrees("y = sum(linear(T<50, 30, 9>, units=20), axis=1)", OAR_FLOAT64);
}

TEST(transposes_go_in_tiles) {
  assert_agrees("y = exp(transpose(T<3, 301, 45>, axes=[0, 2, 1]))", OAR_FLOAT32);
  assert_agrees("y = add(transpose(T<1301, 45>), T<45, 1301>)", OAR_FLOAT32);
}

#define TRAINED(output) "; y = mean(square(" output ")); sgd(y, learning_rate=0.1)"

// The recomputed values read weights that the same step updates.
TEST(norms_and_activations_train_alike) {
  assert_agrees(
      "x = linear(T<1009, 5>, units=40); h = silu(batch_norm(x));"
      "h2 = add(h, gelu(linear(layer_norm(h), units=40)))" TRAINED("linear(rms_norm(h2), units=3)"),
      OAR_FLOAT32);
  assert_agrees(
      "x = conv2d(T<3, 2, 26, 24>, out_channels=20, kernel_size=1); h = silu(group_norm(x, "
      "num_groups=4));"
      "gate = sigmoid(mean(h, axis=[2, 3], keepdims=true))" TRAINED(
          "tanh(batch_norm(conv2d(multiply(h, gate), out_channels=12, kernel_size=1)))"),
      OAR_FLOAT32);
}

// The value that could be recomputed reads a tensor that a scatter then overwrites.
TEST(nothing_is_recomputed_from_what_has_been_overwritten) {
  assert_agrees(
      "x = cumsum(T<300, 64>, axis=1); half = scale(x, factor=0.5); total = sum(half, axis=0);"
      "written = scatter_add(x, int64<7>~0:300, T<7, 64>); y = add(multiply(half, total), written)",
      OAR_FLOAT32);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(columns_are_reduced_in_stages),
      cmocka_unit_test(a_batch_of_matrices_is_reduced_in_stages),
      cmocka_unit_test(transposes_go_in_tiles),
      cmocka_unit_test(norms_and_activations_train_alike),
      cmocka_unit_test(nothing_is_recomputed_from_what_has_been_overwritten),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
