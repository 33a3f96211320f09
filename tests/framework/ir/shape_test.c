// Shape inference: what it infers, for static and dynamic sizes, and what it refuses.
#include <string.h>

#include "tests/framework/programs.h"

typedef struct {
  const char *expression, *result;
} rule;

TEST(shapes_follow_from_the_operands) {
  static const rule rules[] = {
      {"add(<b, 1, 3>, <4, 1>)", "float32[b, 4, 3]"},
      {"add(<b>, <5>)", "float32[5]"},
      {"add(<b>, <t>)", "float32[(b or t)]"},
      {"less(int32<b, 2>, 0)", "bool[b, 2]"},
      {"where(bool<3, 1>, float16<2>, 0)", "float16[3, 2]"},
      {"matmul(<b, 1, t, 3>, <2, 3, 5>)", "float32[b, 2, t, 5]"},
      {"matmul(<3>, <b, 3, 5>)", "float32[b, 5]"},
      {"matmul(<3>, <3>)", "float32[]"},
      {"flatten(<b, t, 4>, start_axis=0, end_axis=1)", "float32[b*t, 4]"},
      {"flatten(<b, t, 4>)", "float32[b, 4*t]"},
      {"flatten(<b>)", "float32[b, 1]"},
      {"reshape(<b, 6>, shape=[-1, 2])", "float32[3*b, 2]"},
      {"reshape(<b, 6>, shape=[-1, 4])", "float32[(6*b // 4), 4]"},
      {"x = <b, t, 6>; reshape(flatten(x, start_axis=0), shape(x))", "float32[b, t, 6]"},
      {"x = <b, t, 6>; reshape(x, concat(slice(shape(x), starts=0, ends=2), "
       "constant(value=[2, -1])))",
       "float32[b, t, 2, 3]"},
      {"concat(<b, 2>, <b, 2>, <b, 2>)", "float32[3*b, 2]"},
      {"concat(<b, 2>, <1, 2>)", "float32[(b + 1), 2]"},
      {"slice(<b, 9>, starts=[0, -2], ends=[9223372036854775807, 0], steps=[1, -3])",
       "float32[b, 3]"},
      {"slice(<t>, starts=1, ends=-1)", "float32[t[1:-1:1]]"},
      {"y = slice(<t>, starts=1, ends=9); concat(y, y)", "float32[2*t[1:9:1]]"},
      {"slice(concat(<t>, <t>), starts=1, ends=9)", "float32[(2*t)[1:9:1]]"},
      {"split(<b, 6>, sections=3, axis=1)", "float32[b, 2]"},
      {"arange(multiply(size(<b, t>), 2))", "int64[2*b*t]"},
      {"gather(<5, 7, 3>, int32<b, t>, axis=1)", "float32[5, b, t, 3]"},
      {"sum(<b, t, 3>, axis=[0, -1], keepdims=true)", "float32[1, t, 1]"},
      {"argmax(<b, 3>, axis=1)", "int64[b]"},
      {"cross_entropy(bfloat16<b, t, 3>, uint8<b, t>, reduction=none)", "bfloat16[b, t]"},
      {"y = dropout(<b, t, 3>, axis=[0, 2]); y:1", "uint8[b, 1, 3]"},
  };
  for (size_t i = 0; i < OAR_COUNT(rules); i++) {
    sketch *s = sketch_of("");
    assert_string_equal(type_of(sketch_add(s, "%s", rules[i].expression)).text, rules[i].result);
    sketch_free(s);
  }
}

TEST(what_is_certainly_wrong_is_refused) {
  static const rule rules[] = {
      {"add(<b, 3>, <4>)", "shapes [b, 3] and [4] do not broadcast"},
      {"where(<2>, <2>, <2>)", "input \"condition\" must be bool, not float32"},
      {"matmul(<>, <3>)", "[] x [3]: a scalar is not a matrix"},
      {"matmul(<2, 1, 3>, <4, 3, 1>)", "[2, 1, 3] x [4, 3, 1]: batch sizes do not broadcast"},
      {"linear(<b, 3>)", "set attribute \"units\", or pass a weight"},
      {"linear(<b, 3>, units=-1)", "units is negative"},
      {"linear(<>, units=1)", "the input is a scalar, with no axis of features"},
      {"linear(<b, t>, units=2)",
       "parameter \"y.weight\" would have shape [2, t], but its sizes must be fixed"},
      {"linear(<b, 3>, <3>)", "the weight must be [units, features], not [3]"},
      {"linear(<b, 3>, <2, 3>, units=4)", "units does not match the weight, of shape [2, 3]"},
      {"linear(<b, 3>, <2, 3>, <1>)",
       "a bias of shape [1] does not match a weight of shape [2, 3]"},
      {"reshape(<2, 3>, shape=[4, -1])", "cannot reshape [2, 3] to [4, -1]"},
      {"reshape(<2, 3>, shape=[-1, -1])", "only one size can be -1"},
      {"reshape(<2, 3>, shape=[-2, -3])", "shape [-2, -3] has a negative size"},
      {"reshape(<2, 3>, int64<2>)",
       "\"shape\" must be made of sizes and constants, so that memory can be planned"},
      {"flatten(<2, 3, 4>, start_axis=2, end_axis=1)", "end_axis lies before start_axis"},
      {"flatten(<1, 1, 1, 1, 1, 1, 1, 1>, start_axis=8)", "the result would have more than 8 axes"},
      {"expand_dims(<1, 1, 1, 1, 1, 1, 1>, axis=[0, 1])", "the result would have more than 8 axes"},
      {"squeeze(<2, 1>, axis=0)", "axis 0 of [2, 1] is not of size 1"},
      {"transpose(<2, 3>, axes=[0, 0])", "axes must list each axis of [2, 3] once"},
      {"broadcast_to(<2>, shape=[2, 3])", "cannot broadcast [2] to [2, 3]"},
      {"broadcast_to(<1>, shape=[4294967296, 4294967296])",
       "a result of shape [4294967296, 4294967296] is too large"},
      {"sum(<2, 3>, axis=2)", "there is no axis 2 in a tensor of rank 2"},
      {"sum(<2, 3>, axis=[1, -1])", "axis -1 is listed twice"},
      {"sum_to(<2, 3>, shape=[2])", "cannot sum [2, 3] to [2]"},
      {"argmax(<2, 0>, axis=1)", "[2, 0] has no elements to choose from"},
      {"softmax(<>)", "there is no axis -1 in a tensor of rank 0"},
      {"slice(<4>, starts=0, ends=4, steps=0)", "a step must not be 0"},
      {"slice(<4, 4>, starts=[0, 0], ends=4)", "starts, ends, axes and steps must be equally long"},
      {"unslice(<3>, starts=0, ends=2, shape=[4])", "the slice has shape [2], but x has [3]"},
      {"concat(<2, 3>, <2, 4>)", "[2, 3] and [2, 4] differ on an axis other than axis 0"},
      {"split(<5>, sections=2)", "axis 0 of [5] does not split into 2 equal parts"},
      {"split(<5>, indices=[3, 2])", "indices must ascend from 0"},
      {"split(<0>, sections=5000)", "the op has more than 4096 outputs"},
      {"scatter_add(<4, 2>, int64<3>, <3>)", "updates must be float32[3, 2], not float32[3]"},
      {"arange(start=1, step=0)", "step must not be 0"},
      {"update(<2>, <2>)", "only a parameter can be updated"},
      {"update(parameter <2>, <3>)", "the parameter has shape [2], but its new value has [3]"},
      {"check(<2>, bool<3>)", "x has shape [2], but the condition has [3]"},
      {"cross_entropy(<b, 3>, int64<b, 1>)",
       "labels of shape [b, 1] do not fit scores of shape [b, 3], whose last axis is the class"},
      {"mse_loss([[0], [2]], [0, 2])",
       "the prediction has shape [2, 1] and the target [2], and a loss does not broadcast"},
      {"dropout(<2>, p=-0.1)", "p -0.1 is outside [0, 1]"},
      {"dropout(<2>, p=1.5)", "p 1.5 is outside [0, 1]"},
      {"dropout(<2>, p=nan)", "p nan is outside [0, 1]"},
      {"dropout(<2>, <2>)", "p must be a scalar"},
  };
  bool all = true;
  for (size_t i = 0; i < OAR_COUNT(rules); i++) {
    const char *call = rules[i].expression;
    sketch *s = sketch_of("");
    oar_phrase message =
        oar_phrasef("%.*s \"y\": %s", (int)strcspn(call, "("), call, rules[i].result);
    all &= is_exactly(sketch_try(s, oar_phrasef("y = %s", call).text), message.text);
    sketch_free(s);
  }
  assert_true(all);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(shapes_follow_from_the_operands),
      cmocka_unit_test(what_is_certainly_wrong_is_refused),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
