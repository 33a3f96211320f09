// The example model on the real Fashion-MNIST, from Debian's dataset-fashion-mnist.
#include "tests/cli/command.h"

static int set_up(void **state) {
  oar_text model = testing_read("examples/fashion_mlp.pbtxt");
  testing_write_text("fashion_mlp.pbtxt", model.data);
  oar_text_free(&model);
  return command_set_up(state);
}

TEST(example_reaches_87_percent_in_five_epochs) {
  command_succeeds("train fashion_mlp.pbtxt --data-dir /usr/share/datasets/fashion-mnist --out r");
  assert_contains(fixture_schedule("r").text, "train 5 2345 60000, eval 5 2345 10000");
  double accuracy = fixture_metric("r", 9, "accuracy");
  if (accuracy < 0.87) fail_msg("the test accuracy is %.4f", accuracy);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(example_reaches_87_percent_in_five_epochs)};
  return cmocka_run_group_tests(tests, set_up, NULL);
}
