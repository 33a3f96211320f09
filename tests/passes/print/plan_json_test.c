// Checks the figures in a plan's JSON against ones worked out from a small model's shapes.
#include "tests/sketch/plan_json.h"

#include <string.h>

#include "tests/testing.h"

static const int64_t BATCH = 8, INPUTS = 16, UNITS = 32, FLOAT = sizeof(float);

static const char layer[] =
    "input { name: 'x' shape: [-1, 16] }"
    "op { type: 'linear' name: 'fc' input: 'x' output: 'h' attr { name: 'units' i: 32 } }"
    "op { type: 'relu' name: 'act' input: 'h' output: 'y' }"
    "output: 'y'";

static oar_program *parse_layer(void) {
  oar_program *program;
  assert_ok(oar_program_parse(layer, strlen(layer), OAR_FORMAT_TEXT, "layer", &program));
  return program;
}

static json_t *layer_plan(const char *devices) {
  oar_program *program = parse_layer();
  json_t *plan = plan_json(
      program, (oar_inspect_options){.devices = devices, .batch_size = BATCH, .inference = true});
  oar_program_free(program);
  return plan;
}

TEST(a_layer_on_the_cpu_is_one_kernel_that_moves_each_tensor_once) {
  json_t *plan = layer_plan("cpu");
  const int64_t parameters = (INPUTS + 1) * UNITS, relu_zero = 1;
  const int64_t generator_bytes = 3 * sizeof(int64_t);
  assert_int_equal(json_count(plan, "kernels"), 1);
  assert_int_equal(json_count(plan, "flops"), 2 * BATCH * INPUTS * UNITS);
  assert_int_equal(json_count(plan, "bytes_moved"),
                   (BATCH * INPUTS + parameters + relu_zero + BATCH * UNITS) * FLOAT);
  assert_int_equal(json_count(plan, "arena_bytes"), BATCH * UNITS * FLOAT);
  assert_int_equal(json_count(plan, "state_bytes"), parameters * FLOAT + generator_bytes);
  assert_null(json_object_get(plan, "launches"));

  json_t *kernels = kernels_of(plan), *ops = json_pack("[ss]", "fc", "act");
  assert_true(has_kind(json_array_get(kernels, 0), "matmul"));
  assert_true(json_equal(json_object_get(json_array_get(kernels, 0), "ops"), ops));
  const json_t *dtype = json_object_get(json_array_get(kernels, 0), "operand_dtype");
  assert_string_equal(json_string_value(dtype), "float32");
  json_decref(ops);
  json_decref(kernels);
  json_decref(plan);
}

TEST(a_gpu_launches_the_matmul_and_the_rest_apart) {
  json_t *plan = layer_plan("cuda:0");
  assert_int_equal(json_count(plan, "kernels"), 2);
  assert_int_equal(json_count(plan, "launches"), 2);
  assert_int_equal(json_count(plan, "arena_bytes"), 2 * BATCH * UNITS * FLOAT);
  assert_true(has_kind(json_array_get(json_object_get(plan, "launch_list"), 0), "matmul"));
  json_decref(plan);
}

TEST(the_figures_are_those_of_one_replica) {
  json_t *one = layer_plan("cpu"), *two = layer_plan("cpu,cpu");
  assert_int_equal(json_count(two, "state_bytes"), json_count(one, "state_bytes"));
  assert_int_equal(2 * json_count(two, "flops"), json_count(one, "flops"));
  json_decref(one);
  json_decref(two);
}

TEST(a_gather_moves_its_rows_and_not_its_table) {
  static const char model[] =
      "input { name: 'ids' dtype: INT64 shape: [8] }"
      "input { name: 'table' shape: [100000, 16] }"
      "op { type: 'gather' input: ['table', 'ids'] output: 'y' }"
      "output: 'y'";
  oar_program *program;
  assert_ok(oar_program_parse(model, strlen(model), OAR_FORMAT_TEXT, "model", &program));
  json_t *plan = plan_json(program, (oar_inspect_options){.inference = true});
  assert_int_equal(json_count(plan, "bytes_moved"), 8 * sizeof(int64_t) + FLOAT * 2 * 8 * 16);
  json_decref(plan);
  oar_program_free(program);
}

TEST(only_the_plan_stage_has_json) {
  oar_program *program = parse_layer();
  oar_inspect_options options = OAR_INSPECT_OPTIONS_INIT;
  options.json = true;
  char *text;
  assert_fails(oar_program_inspect(program, &options, &text),
               "only the plan stage can be given as JSON");
  oar_program_free(program);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_layer_on_the_cpu_is_one_kernel_that_moves_each_tensor_once),
      cmocka_unit_test(a_gpu_launches_the_matmul_and_the_rest_apart),
      cmocka_unit_test(the_figures_are_those_of_one_replica),
      cmocka_unit_test(a_gather_moves_its_rows_and_not_its_table),
      cmocka_unit_test(only_the_plan_stage_has_json),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
