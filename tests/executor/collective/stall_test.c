// When a CPU replica stalls, the others time out and the step fails.
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#include "tests/executor/sharding.h"

static atomic_bool has_stalled;

// A host kernel that copies its input. On the first replica to call it, it takes far longer than
// the timeout.
static const char *stall(const oar_op *op, const oar_feed *inputs, const oar_fetch *outputs,
                         void *user) {
  (void)op, (void)user;
  if (!atomic_exchange(&has_stalled, true)) sleep(3);
  memcpy(outputs[0].data, inputs[0].data, sizeof(float) * (size_t)inputs[0].shape[0]);
  return NULL;
}

TEST(the_step_and_all_later_ones_fail_and_change_nothing) {
  oar_op_def *def = oar_op_def_create("stall", "A test.", NULL);
  oar_op_def_add_input(def, "x", false);
  oar_op_def_add_output(def, "y");
  oar_op_def_set_kernel(def, stall, NULL);
  assert_ok(oar_op_def_register(def));
  trial t = {batch_sketch(OAR_FLOAT32, 8)};
  sketch_add(t.s, "x = <b>1; w = parameter 1; sgd(mean(multiply(w, add(x, stall(x)))))");
  oar_executor_options options = OAR_EXECUTOR_OPTIONS_INIT;
  options.devices = "cpu,cpu";
  options.timeout = 0.5;
  assert_ok(oar_executor_create(t.s->program, &options, &t.executor));

  assert_fails(trial_try(t, NULL), " has not answered within 0.5 s");
  assert_fails(trial_try(t, NULL), " has stopped");
  assert_state(t, "w = 1");
  trial_end(t);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(the_step_and_all_later_ones_fail_and_change_nothing),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
