// The convolutional examples on the real Fashion-MNIST, in full. They take minutes.
#include "tests/cli/command.h"

static const char *const examples[] = {"fashion_cnn.pbtxt", "fashion_resnet.pbtxt"};

static int set_up(void **state) {
  for (size_t i = 0; i < OAR_COUNT(examples); i++) {
    oar_text model = testing_read(oar_phrasef("examples/%s", examples[i]).text);
    testing_write_text(examples[i], model.data);
    oar_text_free(&model);
  }
  return command_set_up(state);
}

static void assert_reaches(const char *example, int epochs, double least) {
  oar_phrase out = oar_phrasef("%s.run", example);
  command_succeeds(oar_phrasef("train %s --data-dir /usr/share/datasets/fashion-mnist --out %s",
                               example, out.text)
                       .text);
  double accuracy = fixture_metric(out.text, 2 * epochs - 1, "accuracy");
  if (accuracy < least) fail_msg("the test accuracy is %.4f", accuracy);
}

TEST(the_cnn_reaches_87_5_percent) { assert_reaches(examples[0], 2, 0.875); }

TEST(the_resnet_reaches_92_5_percent) { assert_reaches(examples[1], 10, 0.925); }

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(the_cnn_reaches_87_5_percent),
      cmocka_unit_test(the_resnet_reaches_92_5_percent),
  };
  return cmocka_run_group_tests(tests, set_up, NULL);
}
