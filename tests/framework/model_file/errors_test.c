// Bad model files. Each gets one error that names the place and the cause.
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "tests/framework/programs.h"

// clang-format off
TEST(unknown_names_get_the_nearest_known_one) {
  static const refusal refusals[] = {
      {"op { type: 'rleu' input: 'x' output: 'y' }",
       "2: rleu \"y\": unknown op type \"rleu\"; did you mean \"relu\"?"},
      {"op { type: 'fourier' input: 'x' output: 'y' }",
       "2: fourier \"y\": unknown op type \"fourier\""},
      {"op { type: 'philox_low' }", "2: philox_low \"philox_low_0\": unknown op type \"philox_low\""},
      {"op { input: 'x' output: 'y' }", "2: op \"y\": the op has no type"},
      {"function { name: 'block' }\n op { type: 'blok' name: 'b' }",
       "3: blok \"b\": unknown op type \"blok\"; did you mean \"block\"?"},
      {"op { type: 'linear' input: 'x' output: 'y' attr { name: 'unit' i: 3 } }",
       "2: linear \"y\": unknown attribute \"unit\"; did you mean \"units\"?"},
      {"op { type: 'negative' input: 'lable' output: 'y' }",
       "2: negative \"y\": no value is named \"lable\"; did you mean \"label\"?"},
      {"output: 'labels'", " output: no value is named \"labels\"; did you mean \"label\"?"},
      {"alias { name: 'a' value: 'nothing' }", "2: alias \"a\": no value is named \"nothing\""},
  };
  assert_refused(refusals, OAR_COUNT(refusals));
}

TEST(attributes_must_fit_the_schema) {
  static const refusal refusals[] = {
      {"op { type: 'linear' input: 'x' output: 'y' attr { name: 'units' f: 2.5 } }",
       "2: linear \"y\": attribute \"units\" takes int, not float"},
      {"op { type: 'linear' input: 'x' output: 'y' attr { name: 'units' } }",
       "2: linear \"y\": attribute \"units\" takes int, not an empty value"},
      {"op { type: 'linear' input: 'x' output: 'y' attr { name: 'units' i: 1 f: 1 } }",
       "2: linear \"y\": attribute \"units\" has more than one value"},
      {"op { type: 'scale' input: 'x' output: 'y' attr { name: 'bias' f: 1 } attr { name: 'bias' f: 1 } }",
       "2: scale \"y\": attribute \"bias\" is given twice"},
      {"op { type: 'reshape' input: 'x' output: 'y' }",
       "2: reshape \"y\": attribute \"shape\" must be set"},
      {"op { type: 'mse_loss' input: ['x', 'x'] output: 'y' attr { name: 'reduction' s: 'max' } }",
       "2: mse_loss \"y\": attribute \"reduction\": \"max\" is not one of mean, sum, none"},
      {"op { type: 'scale' input: 'x' output: 'y' attr { name: 'bias' ref: 'b' } }",
       "2: scale \"y\": ref \"b\" is outside any function"},
      {"op { type: 'constant' output: 'y' attr { name: 'value' tensor { shape: 3 ints: [1, 2] } } }",
       "2: constant \"y\": a tensor of shape [3] has 3 elements, but 2 are given"},
      {"op { type: 'constant' output: 'y' attr { name: 'value' tensor { dtype: UINT8 ints: 256 } } }",
       "2: constant \"y\": uint8 cannot hold 256"},
  };
  assert_refused(refusals, OAR_COUNT(refusals));
}

TEST(operands_must_fit_the_op) {
  static const refusal refusals[] = {
      {"parameter { name: 'w' shape: [256, 10] }\n op { type: 'matmul' input: ['x', 'w'] output: 'h2' }",
       "3: matmul \"h2\": [batch, 4] x [256, 10]: inner sizes differ"},
      {"op { type: 'add' input: ['x', 'label'] output: 'y' }",
       "2: add \"y\": float32 and int64 do not mix: cast one of them"},
      {"op { type: 'exp' input: 'label' output: 'y' }",
       "2: exp \"y\": input \"x\" must be floating, not int64"},
      {"op { type: 'add' input: 'x' output: 'y' }", "2: add \"y\": input \"y\" is missing"},
      {"op { type: 'exp' input: ['x', 'x'] output: 'y' }",
       "2: exp \"y\": exp takes at most 1 input, not 2"},
      {"op { type: 'exp' input: 'x' output: ['y', 'z'] }", "2: exp \"y\": the op has 1 output, but 2 are listed"},
      {"op { type: 'exp' input: 'x' output: 'y' repeat: 2 }",
       "2: exp \"y\": only a function call can repeat"},
  };
  assert_refused(refusals, OAR_COUNT(refusals));
}

TEST(a_name_is_given_once) {
  static const refusal refusals[] = {
      {"op { type: 'exp' input: 'x' output: 'y' }\n op { type: 'log' input: 'x' output: 'y' }",
       "3: log \"y\": the op on line 2 already writes \"y\""},
      {"op { type: 'exp' input: 'x' output: 'label' }",
       "2: exp \"label\": the name \"label\" is already given to a value, by m.pbtxt:1"},
      {"input { name: 'x' }", "2: input \"x\": the name \"x\" is already given to a value, by m.pbtxt:1"},
      {"op { type: 'linear' name: 'fc' input: 'x' output: 'a' attr { name: 'units' i: 4 } }\n"
       "op { type: 'linear' name: 'fc' input: 'a' output: 'b' attr { name: 'units' i: 4 } }",
       "3: linear \"fc\": the op on line 2 already has the name \"fc\"; rename one, or set `reuse` to share parameters"},
      {"op { type: 'exp' input: 'x' output: '@y' }",
       "2: exp \"@y\": \"@y\": names that begin with @ are reserved"},
      {"function { name: 'f' }\n function { name: 'f' }", "3: function \"f\": the function is defined twice"},
      {"op { type: 'dropout' input: 'x' output: 'plumless' }\n"
       "op { type: 'dropout' input: 'x' output: 'buckeroo' }",
       "3: dropout \"buckeroo\": the op would draw the same random numbers as \"plumless\", whose name "
       "has the same CRC-32: rename one of them"},
  };
  assert_refused(refusals, OAR_COUNT(refusals));
}

TEST(reuse_needs_parameters_that_fit) {
  static const refusal refusals[] = {
      {"op { type: 'linear' name: 'fc' reuse: true input: 'x' output: 'a' attr { name: 'units' i: 4 } }",
       "2: linear \"a\": there is no \"fc.weight\" to reuse"},
      {"op { type: 'linear' name: 'fc' input: 'x' output: 'a' attr { name: 'units' i: 3 } }\n"
       "op { type: 'linear' name: 'fc' reuse: true input: 'a' output: 'b' attr { name: 'units' i: 3 } }",
       "3: linear \"b\": cannot reuse \"fc.weight\", which has shape [3, 4] and not [3, 3]"},
  };
  assert_refused(refusals, OAR_COUNT(refusals));
}

TEST(cycles_and_recursion_are_traced) {
  static const refusal refusals[] = {
      {"op { type: 'exp' input: 'y' output: 'y' }",
       "2: exp \"y\": the op depends on itself, through the cycle y -> y"},
      {"op { type: 'exp' input: 'c' output: 'a' }\n op { type: 'exp' input: 'a' output: 'b' }\n"
       "op { type: 'exp' input: 'b' output: 'c' }",
       "2: exp \"a\": the op depends on itself, through the cycle a -> b -> c -> a"},
      {"function { name: 'f' op { type: 'f' name: 'again' } }\n op { type: 'f' name: 'top' }",
       "2: f \"top.again\": function \"f\" calls itself"},
      {"function { name: 'f' op { type: 'g' name: 'a' } }\n"
       "function { name: 'g' op { type: 'f' name: 'b' } }\n op { type: 'f' name: 'top' }",
       "3: f \"top.a.b\": function \"f\" calls itself"},
  };
  assert_refused(refusals, OAR_COUNT(refusals));
}

#define F "function { name: 'f' input: 'a' output: 'b' attr { name: 'factor' }\n"            \
          "  op { type: 'scale' input: 'a' output: 'b' attr { name: 'factor' ref: 'factor' } } }\n"

TEST(a_call_must_fit_its_function) {
  static const refusal refusals[] = {
      {F "op { type: 'f' input: 'x' output: 'y' }", "4: f \"y\": attribute \"factor\" must be set"},
      {F "op { type: 'f' input: 'x' output: 'y' attr { name: 'facter' f: 1 } }",
       "4: f \"y\": function \"f\" has no attribute \"facter\"; did you mean \"factor\"?"},
      {F "op { type: 'f' input: ['x', 'x'] output: 'y' attr { name: 'factor' f: 1 } }",
       "4: f \"y\": the call has 2 inputs and 1 outputs, but the function has 1 and 1"},
      {F "op { type: 'f' input: 'x' output: 'y' repeat: 0 attr { name: 'factor' f: 1 } }",
       "4: f \"y\": repeat must be at least 1"},
      {F "op { type: 'f' input: 'x' output: 'y' attr { name: 'factor' s: 'big' } }",
       "3: scale \"y.b\": attribute \"factor\" takes float, not string"},
      {"function { name: 'f' output: 'y' op { type: 'exp' input: 'x' output: 'y' } }\n"
       "op { type: 'f' output: 'out' }",
       "2: exp \"out.y\": no value is named \"x\""},
      {"function { name: 'f' output: 'result' }\n op { type: 'f' output: 'y' }",
       "2: function \"f\": no value is named \"result\""},
      {"function { name: 'f' }\n op { type: 'f' name: 'many' repeat: 2000000000 }",
       "3: f \"many\": inlining the functions exceeds the limit of 1000000 ops"},
  };
  assert_refused(refusals, OAR_COUNT(refusals));
}

TEST(declarations_are_checked) {
  static const refusal refusals[] = {
      {"format_version: 2",
       "2:17: format_version 2 is newer than Oarlock " OAR_VERSION ", which reads up to 1"},
      {"op_version { type: 'relu' version: 3 }",
       "2: op_version \"relu\": the file has version 3 of this op type, but this release has version 1"},
      {"input { shape: 3 }", "2: input: a name is missing"},
      {"input { name: 'a' shape: -2 }", "2: input \"a\": size -2 is negative, but only -1 marks a dynamic size"},
      {"input { name: 'a' shape: [1, 1, 1, 1, 1, 1, 1, 1, 1] }",
       "2: input \"a\": rank 9 is not between 0 and 8"},
      {"input { name: 'a' shape: [4294967296, 4294967296] }", "2: input \"a\": the shape is too large"},
      {"input { name: 'a' shape: 3 dim_name: 'n' }",
       "2: input \"a\": size 3 is fixed, but is named \"n\""},
      {"input { name: 'a' shape: -1 dim_name: '2*n' }",
       "2: input \"a\": \"2*n\" cannot name a size: use a word"},
      {"parameter { name: 'w' shape: -1 }", "2: parameter \"w\": shape [-1] has a negative size"},
      {"parameter { name: 'w' shape: 2 value { shape: 3 floats: 0 } }",
       "2: parameter \"w\": the value's type or shape differs from the parameter's"},
      {"parameter { name: 'w' dtype: INT32 initializer { type: NORMAL } }",
       "2: parameter \"w\": only a floating parameter can have a random initializer"},
      {"parameter { name: 'w' dtype: INT32 initializer { type: CONSTANT value: 0.5 } }",
       "2: parameter \"w\": int32 cannot hold 0.5"},
      {"initializer { match: '*' type: UNIFORM low: 2 }", "2: initializer \"*\": low is above high"},
      {"initializer { match: '*' type: UNIFORM std: 2 }",
       "2: initializer \"*\": value is for CONSTANT, low and high for UNIFORM, mean and std for NORMAL"},
  };
  assert_refused(refusals, OAR_COUNT(refusals));
}

#define LOSS "parameter { name: 'w' } op { type: 'exp' input: 'w' output: 'loss' }\n"

TEST(the_training_section_is_checked) {
  static const refusal refusals[] = {
      {LOSS "training { loss: 'los' }",
       "3: training: loss: no value is named \"los\"; did you mean \"loss\"?"},
      {LOSS "training { metric: 'x' }",
       "3: training: metric \"x\" must be one number, but has shape [batch, 4]"},
      {LOSS "training { epochs: -1 }",
       "3: training: batch_size, epochs, steps, eval_every, checkpoint_every and patience cannot be negative"},
      {LOSS "training { train_data { input: 'w' file: 'w.npy' } }",
       "3: training: train_data: \"w\" is not an input"},
      {LOSS "training { eval_data { input: 'x' } }", "3: training: eval_data: \"x\" has no file"},
  };
  assert_refused(refusals, OAR_COUNT(refusals));
}
// clang-format on

// Returns whether damaged data still reads as a model. If it does, that model must be writable. If
// it does not, the error must be one line that names the file.
static bool survives(const char *data, size_t size, oar_format format) {
  oar_program *program = NULL;
  oar_error *error = oar_program_parse(data, size, format, "damaged", &program);
  if (error) {
    assert_int_equal(oar_error_get_code(error), OAR_ERROR_PROGRAM);
    assert_memory_equal(oar_error_message(error), "damaged:", 8);
    assert_null(strchr(oar_error_message(error), '\n'));
    oar_error_free(error);
    return false;
  }
  char *again = NULL;
  assert_ok(oar_program_serialize(program, format, &again, &size));
  oar_free(again);
  oar_program_free(program);
  return true;
}

// Truncates the data at each byte, and flips one bit of each byte.
static void damage(char *data, size_t size, oar_format format) {
  assert_true(survives(data, size, format));
  size_t refused = 0;
  uint64_t random = 1;
  for (size_t at = 0; at < size; at++) {
    if (!survives(data, at, format)) refused++;
    char byte = data[at];
    data[at] = (char)(byte ^ 1 << testing_below(&random, 8));
    if (!survives(data, size, format)) refused++;
    data[at] = byte;
  }
  assert_true(refused > size);
}

TEST(a_model_that_is_cut_short_or_damaged_anywhere_is_read_or_refused) {
  oar_text text = {0};
  assert_ok(oar_file_read("examples/fashion_mlp.pbtxt", SIZE_MAX, &text));
  damage(text.data, text.size, OAR_FORMAT_TEXT);

  oar_program *program = parse(text.data);
  char *binary = NULL;
  size_t size = 0;
  assert_ok(oar_program_serialize(program, OAR_FORMAT_BINARY, &binary, &size));
  damage(binary, size, OAR_FORMAT_BINARY);
  oar_free(binary);
  oar_program_free(program);
  oar_text_free(&text);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(unknown_names_get_the_nearest_known_one),
      cmocka_unit_test(attributes_must_fit_the_schema),
      cmocka_unit_test(operands_must_fit_the_op),
      cmocka_unit_test(a_name_is_given_once),
      cmocka_unit_test(reuse_needs_parameters_that_fit),
      cmocka_unit_test(cycles_and_recursion_are_traced),
      cmocka_unit_test(a_call_must_fit_its_function),
      cmocka_unit_test(declarations_are_checked),
      cmocka_unit_test(the_training_section_is_checked),
      cmocka_unit_test(a_model_that_is_cut_short_or_damaged_anywhere_is_read_or_refused),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
