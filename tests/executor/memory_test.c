// Whichever allocation fails, the caller gets an error, and nothing crashes or leaks.
#include <string.h>

#include "tests/executor/allocations.h"
#include "tests/sketch/trial.h"

static const char model[] =
    "input { name: 'x' shape: [-1, 2] } input { name: 'label' dtype: INT64 shape: -1 }"
    "function { name: 'f' input: 'x' output: 'y'"
    "  op { type: 'linear' name: 'fc' input: 'x' output: 'z' attr { name: 'units' i: 2 } }"
    "  op { type: 'dropout' input: 'z' output: 'y' } }"
    "op { type: 'f' repeat: 2 input: 'x' output: 'h' }"
    "op { type: 'cross_entropy' input: ['h', 'label'] output: 'loss' }"
    "training { loss: 'loss' optimizer { type: ADAM } }";

static oar_error *two_steps(const oar_program *program, float *loss) {
  const int64_t shape[] = {2, 2};
  const oar_feed feeds[] = {{"x", OAR_FLOAT32, 2, shape, (float[]){1, 2, 3, 4}},
                            {"label", OAR_INT64, 1, shape, (int64_t[]){0, 1}}};
  oar_fetch fetch = {"loss", .data = loss, .capacity = sizeof *loss};
  oar_executor_options options = OAR_EXECUTOR_OPTIONS_INIT;
  options.threads = 2;
  oar_executor *executor = NULL;
  oar_error *error = oar_executor_create(program, &options, &executor);
  for (int i = 0; i < 2 && !error; i++) error = oar_executor_step(executor, feeds, 2, &fetch, 1);
  oar_executor_free(executor);
  return error;
}

// Parses, trains, inspects and exports the model.
static oar_error *use_model(float *loss) {
  oar_program *program = NULL, *inference = NULL;
  char *saved = NULL, *plan = NULL, *json = NULL;
  size_t size;
  oar_inspect_options options = OAR_INSPECT_OPTIONS_INIT;
  options.stage = "plan";
  oar_error *error = oar_program_parse(model, strlen(model), OAR_FORMAT_TEXT, "model", &program);
  if (!error) error = two_steps(program, loss);
  if (!error) error = oar_program_inspect(program, &options, &plan);
  options.json = true;
  if (!error) error = oar_program_inspect(program, &options, &json);
  if (!error) error = oar_program_for_inference(program, &inference);
  if (!error) error = oar_program_serialize(inference, OAR_FORMAT_TEXT, &saved, &size);
  oar_free(saved);
  oar_free(plan);
  oar_free(json);
  oar_program_free(inference);
  oar_program_free(program);
  return error;
}

// Under ASan, arenas allocate each object separately, and there are too many allocations to refuse
// every one. OARLOCK_TEST_REFUSALS limits how many are refused, at even intervals.
TEST(running_out_of_memory_anywhere_is_an_error) {
  float expected = 0, loss = 0;
  long before = allocation_count;
  assert_ok(use_model(&expected));
  long total = allocation_count - before, failures = 0;
  long stride = total / env_int_or("OARLOCK_TEST_REFUSALS", 500) + 1;
  for (long refused = 1; refused <= total; refused += stride) {
    refused_allocation = allocation_count + refused;
    oar_error *error = use_model(&loss);
    refused_allocation = 0;
    if (error && oar_error_get_code(error) != OAR_ERROR_MEMORY) assert_ok(error);
    if (!error) assert_true(loss == expected);
    if (error) failures++;
    oar_error_free(error);
  }
  assert_true(failures > 20);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(running_out_of_memory_anywhere_is_an_error),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
