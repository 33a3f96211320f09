// Reading a model file: functions, layers, order and names.
#include <stdlib.h>

#include "framework/ir/graph.h"
#include "tests/framework/programs.h"

#define X "input { name: 'x' shape: [-1, 4] }\n"
#define BLOCK                                                                                    \
  "function { name: 'block' input: 'x' output: 'y' attr { name: 'units' i: 4 }\n"                \
  "  op { type: 'linear' name: 'fc' input: 'x' output: 'z' attr { name: 'units' ref: 'units' } " \
  "}\n"                                                                                          \
  "  op { type: 'dropout' input: 'z' output: 'y' } }\n"

static const oar_op *op_of(const oar_program *program, const char *name) {
  return find(program, name)->op;
}

TEST(the_example_model_builds_with_its_optimizer) {
  oar_program *program = NULL;
  assert_ok(oar_program_load("examples/fashion_mlp.pbtxt", &program));
  assert_string_equal(oar_program_name(program), "fashion_mlp");
  assert_listed(program, OAR_LIST_INPUTS, "image label");
  assert_listed(program, OAR_LIST_OUTPUTS, "logits");
  assert_listed(program, OAR_LIST_OPTIMIZERS, "optimizer");
  assert_listed(
      program, OAR_LIST_OP_TYPES,
      "scale flatten linear relu dropout linear relu dropout linear cross_entropy accuracy");
  assert_listed(program, OAR_LIST_TRAINABLE_PARAMETERS,
                "block1.fc.weight block1.fc.bias block2.fc.weight block2.fc.bias head.weight "
                "head.bias");
  assert_type(program, "x", "float32[batch, 784]");
  assert_type(program, "block2.fc.weight", "float32[256, 512]");
  assert_type(program, "loss", "float32[]");
  assert_null(oar_program_warning(program, 0));

  oar_training training = OAR_TRAINING_INIT;
  oar_program_get_training(program, &training);
  assert_string_equal(training.loss, "loss");
  assert_string_equal(training.metrics[0], "accuracy");
  assert_string_equal(training.eval_files[1].file, "t10k-labels-idx1-ubyte.gz");
  assert_int_equal(training.batch_size, 128);
  oar_program_free(program);
}

TEST(a_call_prefixes_all_that_is_in_it) {
  oar_program *program = parse(
      X BLOCK
      "function { name: 'pair' input: 'x' output: 'y' attr { name: 'width' }\n"
      "  op { type: 'block' name: 'a' input: 'x' output: 'h' attr { name: 'units' ref: 'width' } }"
      "  op { type: 'block' name: 'b' input: 'h' output: 'y' } }\n"
      "op { type: 'pair' name: 'net' input: 'x' output: 'out' attr { name: 'width' i: 7 } }");
  assert_listed(program, OAR_LIST_PARAMETERS,
                "net.a.fc.weight net.a.fc.bias net.b.fc.weight net.b.fc.bias");
  assert_type(program, "net.a.z", "float32[batch, 7]");
  assert_type(program, "net.b.fc.weight", "float32[4, 7]");
  assert_ptr_equal(find(program, "net.a.x"), find(program, "x"));
  assert_ptr_equal(find(program, "net.b.y"), find(program, "out"));
  assert_string_equal(op_of(program, "out")->name, "net.b.y");
  oar_program_free(program);
}

TEST(a_calls_result_goes_by_the_name_that_the_caller_gave_it) {
  oar_program *program = parse(X BLOCK
                               "function { name: 'same' input: 'a' output: 'a' }\n"
                               "op { type: 'block' name: 'b' input: 'x' output: 'scores' }\n"
                               "op { type: 'same' name: 's' input: 'x' output: 'copy' }\n"
                               "output: 'scores'");
  assert_listed(program, OAR_LIST_OUTPUTS, "scores");
  assert_string_equal(oar_value_name(find(program, "b.y")), "scores");
  assert_string_equal(oar_value_name(find(program, "copy")), "x");
  oar_program_free(program);
}

TEST(a_random_ops_stream_is_the_crc_of_its_full_name) {
  oar_program *program = parse(X BLOCK
                               "op { type: 'block' name: 'block1' input: 'x' output: 'h' }\n"
                               "op { type: 'dropout' name: '123456789' input: 'x' output: 'y' }");
  assert_int_equal(op_of(program, "h")->random_stream, 0x779ad13d);
  assert_int_equal(op_of(program, "y")->random_stream, 0xcbf43926);  // The standard check value.
  oar_program_free(program);
}

TEST(repeat_chains_calls_and_passes_other_inputs_to_each) {
  oar_program *program =
      parse(X BLOCK
            "function { name: 'step' input: ['h', 'skip'] output: 'y'\n"
            "  op { type: 'add' input: ['h', 'skip'] output: 'y' } }\n"
            "op { type: 'block' name: 'blocks' repeat: 2 input: 'x' output: 'h' }\n"
            "op { type: 'step' name: 'steps' repeat: 3 input: ['h', 'x'] output: 'y' }");
  assert_listed(program, OAR_LIST_PARAMETERS,
                "blocks.0.fc.weight blocks.0.fc.bias blocks.1.fc.weight blocks.1.fc.bias");
  assert_ptr_equal(op_of(program, "blocks.1.z")->inputs[0], find(program, "blocks.0.y"));
  assert_ptr_equal(op_of(program, "y")->inputs[0], find(program, "steps.1.y"));
  assert_ptr_equal(op_of(program, "y")->inputs[1], find(program, "x"));
  oar_program_free(program);
}

TEST(a_layer_creates_only_the_parameters_that_it_lacks) {
  oar_program *program = parse(
      "input { name: 'x' dtype: FLOAT64 shape: [-1, 5, 4] }\n"
      "op { type: 'linear' name: 'tied' input: ['h', 'first.weight'] output: 'y' }\n"
      "op { type: 'linear' name: 'first' input: 'x' output: 'h' attr { name: 'units' i: 4 }\n"
      "     attr { name: 'bias' b: false } }\n"
      "op { type: 'linear' input: ['y', '', 'tied.bias'] output: 'z' attr { name: 'units' i: 4 } "
      "}");
  assert_listed(program, OAR_LIST_PARAMETERS, "first.weight tied.bias z.weight");
  assert_type(program, "first.weight", "float64[4, 4]");
  assert_type(program, "z", "float64[batch, 5, 4]");
  assert_null(op_of(program, "h")->inputs[2]);
  oar_program_free(program);
}

TEST(reuse_shares_parameters_but_not_random_streams) {
  oar_program *program =
      parse(X BLOCK
            "op { type: 'block' name: 'tower' reuse: true input: 'x' output: 'right' }\n"
            "op { type: 'block' name: 'tower' input: 'x' output: 'left' }\n"
            "op { type: 'linear' name: 'fc' input: 'x' output: 'a' attr { name: 'units' i: 4 } }\n"
            "op { type: 'linear' name: 'fc' reuse: true input: 'a' output: 'b'\n"
            "     attr { name: 'units' i: 4 } }");
  assert_listed(program, OAR_LIST_PARAMETERS, "tower.fc.weight tower.fc.bias fc.weight fc.bias");
  assert_ptr_equal(op_of(program, "right.z")->inputs[1], find(program, "tower.fc.weight"));
  assert_ptr_equal(op_of(program, "b")->inputs[2], find(program, "fc.bias"));
  assert_int_not_equal(op_of(program, "left")->random_stream,
                       op_of(program, "right")->random_stream);
  oar_program_free(program);
}

TEST(a_function_sees_the_programs_parameters_and_hides_an_op_type) {
  oar_program *program = parse(X
                               "parameter { name: 'slope' }\n"
                               "function { name: 'relu' input: 'x' output: 'y'\n"
                               "  op { type: 'multiply' input: ['x', 'slope'] output: 'y' } }\n"
                               "op { type: 'relu' input: 'x' output: 'y' }");
  assert_listed(program, OAR_LIST_OP_TYPES, "multiply");
  assert_ptr_equal(op_of(program, "y")->inputs[1], find(program, "slope"));
  oar_program_free(program);
}

TEST(a_long_chain_of_ops_may_be_listed_in_reverse) {
  enum { LENGTH = 30000 };
  oar_text text = {0};
  oar_text_printf(&text, "input { name: 'v0' shape: [2] }\n");
  for (int i = LENGTH; i > 0; i--) {
    oar_text_printf(&text, "op { type: 'exp' input: 'v%d' output: 'v%d' }\n", i - 1, i);
  }
  oar_program *program = parse(text.data);
  assert_int_equal(op_of(program, "v1")->index, 1);
  assert_int_equal(op_of(program, "v30000")->index, LENGTH);
  oar_program_free(program);
  oar_text_free(&text);
}

TEST(attributes_take_the_declared_type) {
  oar_program *program =
      parse(X
            "op { type: 'scale' input: 'x' output: 'a' attr { name: 'factor' i: 2 } }"
            "op { type: 'sum' input: 'x' output: 'b' attr { name: 'axis' i: 1 } }"
            "op { type: 'sum' input: 'x' output: 'c' attr { name: 'axis' } }"
            "op { type: 'constant' output: 'd' attr { name: 'value' floats: [1, 2] } }"
            "op { type: 'constant' output: 'e' attr { name: 'value' i: 3 } }");
  assert_true(oar_op_attribute(op_of(program, "a"), "factor")->f == 2);
  assert_type(program, "b", "float32[batch]");
  assert_type(program, "c", "float32[batch, 4]");
  assert_type(program, "d", "float32[2]");
  assert_type(program, "e", "int64[]");
  oar_program_free(program);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(the_example_model_builds_with_its_optimizer),
      cmocka_unit_test(a_call_prefixes_all_that_is_in_it),
      cmocka_unit_test(a_calls_result_goes_by_the_name_that_the_caller_gave_it),
      cmocka_unit_test(a_random_ops_stream_is_the_crc_of_its_full_name),
      cmocka_unit_test(repeat_chains_calls_and_passes_other_inputs_to_each),
      cmocka_unit_test(a_layer_creates_only_the_parameters_that_it_lacks),
      cmocka_unit_test(reuse_shares_parameters_but_not_random_streams),
      cmocka_unit_test(a_function_sees_the_programs_parameters_and_hides_an_op_type),
      cmocka_unit_test(a_long_chain_of_ops_may_be_listed_in_reverse),
      cmocka_unit_test(attributes_take_the_declared_type),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
