// A checkpoint whose size does not fit in 31 bits.
#include <unistd.h>
#include <zlib.h>

#include "tests/trainer/fixtures.h"

enum { WEIGHTS = 200000000 };  // With Adam's two moments, 2.4 GB.

static const char model[] =
    "parameter { name: 'w' shape: 200000000 }\n"
    "op { type: 'sum' input: 'w' output: 'loss' }\n"
    "training { loss: 'loss' optimizer { type: ADAM } }\n";

static uLong weights_crc(oar_executor *executor) {
  oar_fetch weights = {.name = "w"};
  assert_ok(oar_executor_read_state(executor, &weights));
  return crc32_z(0, weights.result, WEIGHTS * sizeof(float));
}

TEST(state_past_two_gigabytes_saves_and_loads) {
  testing_path path = testing_scratch("large");
  oar_executor *executor = fixture_executor(model, 1);
  uLong expected = weights_crc(executor);
  assert_ok(oar_executor_save(executor, path.text));
  oar_executor_free(executor);

  executor = fixture_executor(model, 2);
  assert_int_not_equal(weights_crc(executor), expected);
  assert_ok(oar_executor_load(executor, path.text));
  assert_int_equal(weights_crc(executor), expected);
  oar_executor_free(executor);
  unlink(path.text);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(state_past_two_gigabytes_saves_and_loads),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
