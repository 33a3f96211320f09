// Answers that owe nothing to Oarlock: worked by hand, published, or taken from NumPy and PyTorch.
#include "ops/registry.h"
#include "tests/ops/cases.h"

typedef struct {
  const char *call;
  const char *outputs[3];
} answer;

#define GRID "[[1, 2, 3], [4, 5, 6]]"
#define LOWEST "-9223372036854775808"

// clang-format off
static const answer answers[] = {
    {"relu([-1, 0, 2, nan, -inf])", {"[0, 0, 2, nan, 0]"}},
    {"softmax([[1, 2, 3], [1001, 1002, 1003]])",
     {"[[0.09003057, 0.24472847, 0.66524096], [0.09003057, 0.24472847, 0.66524096]]"}},
    {"softmax([[0, -inf, 0], [-inf, -inf, -inf]])", {"[[0.5, 0, 0.5], [0, 0, 0]]"}},
    {"log_softmax([[1, 0], [2, -1000], [3, -inf]], axis=0)",
     {"[[-2.40760596, 0], [-1.40760596, -1000], [-0.40760596, -inf]]"}},

    {"negative([1, -2])", {"[-1, 2]"}},
    {"negative(uint8[0, 1])", {"uint8[0, 255]"}},
    {"abs([-1.5, 2, -inf])", {"[1.5, 2, inf]"}},
    {"abs(int32[-3, -2147483648])", {"int32[3, -2147483648]"}},
    {"sign([-3, 0, 0.1, nan])", {"[-1, 0, 1, nan]"}},
    {"sign(int64[-3, 0, 9])", {"int64[-1, 0, 1]"}},
    {"floor([-1.5, 1.5, -1e-20, 1e20])", {"[-2, 1, -1, 1e20]"}},
    {"sqrt([2, 0, -1, inf])", {"[1.41421356, 0, nan, inf]"}},
    {"exp([1, -inf, 89, nan])", {"[2.71828183, 0, inf, nan]"}},
    {"exp(float64 1)", {"float64 2.718281828459045"}},
    {"log([10, 0, -1, inf])", {"[2.30258509, -inf, nan, inf]"}},
    {"tanh([0.5, -100, inf])", {"[0.46211716, -1, 1]"}},
    {"erf([0.5, -2, inf])", {"[0.52049988, -0.99532227, 1]"}},
    {"sin([1, 100, inf])", {"[0.84147098, -0.50636564, nan]"}},
    {"cos([1, 100])", {"[0.54030231, 0.86231887]"}},
    {"add([[1], [2]], [10, 20])", {"[[11, 21], [12, 22]]"}},
    {"add(int64 9007199254740993, int64 2)", {"int64 9007199254740995"}},
    {"add(int32 2147483647, int32 1)", {"int32 -2147483648"}},
    {"subtract(uint8[1, 5], uint8 2)", {"uint8[255, 3]"}},
    {"multiply([2, inf], [3, 0])", {"[6, nan]"}},
    {"multiply(float16 300, float16 300)", {"float16 inf"}},
    {"divide([1, -1, 0], [4, 0, 0])", {"[0.25, -inf, nan]"}},
    {"power([2, -2, -2, 0, nan], [0.5, 3, 0.5, 0, 0])", {"[1.41421356, -8, nan, 1, 1]"}},
    {"maximum([1, nan, 3], [2, 0, nan])", {"[2, nan, nan]"}},
    {"minimum([1, nan, 3], [2, 0, nan])", {"[1, nan, nan]"}},
    {"floor_divide(int64[7, -7, 7, -7, 7, " LOWEST "], int64[2, 2, -2, -2, 0, -1])",
     {"int64[3, -4, -4, 3, 0, " LOWEST "]"}},
    {"floor_divide(uint8[254, 255], uint8 255)", {"uint8[0, 1]"}},
    {"remainder(int64[7, -7, 7, -7, 7, " LOWEST "], int64[3, 3, -3, -3, 0, -1])",
     {"int64[1, 2, -2, -1, 0, 0]"}},
    {"shift_right_logical(int32[-1, 256, 1, 1], int32[28, 4, 32, -1])", {"int32[15, 16, 0, 0]"}},
    {"scale([1, 2], factor=0.5, bias=-3)", {"[-2.5, -2]"}},
    {"add_n([1, 2], [10], [[100], [200]])", {"[[111, 112], [211, 212]]"}},

    // Seed 0 draws the published block for a counter and a key of zeros. The words of the stream
    // that it selects are cb63db8c 50282a4d f5b1dcfb 8afd3d08, and so on.
    {"dropout(<8> 3, p=0.5, seed=0)", {"[6, 0, 6, 6, 0, 0, 0, 6]", "uint8[1, 0, 1, 1, 0, 0, 0, 1]"}},
    {"draw(seed=0)", {"int64 0xe169c58d6627e8d5", "int64 0x9b00dbd8bc57ac4c"}},
    {"random_bits(int64 0, int64 0, shape=[2, 2])",
     {"int32[[0x6627e8d5, 0xe169c58d], [0xbc57ac4c, 0x9b00dbd8]]"}},

    {"check([1, 2], bool[1, 1])", {"[1, 2]"}},
    {"gather(" GRID ", int64[[2, -3], [1, 1]], axis=1)", {"[[[3, 1], [2, 2]], [[6, 4], [5, 5]]]"}},
    {"gather(" GRID ", uint8 1)", {"[4, 5, 6]"}},
    {"scatter_add(" GRID ", int32[2, 0, -1], [[10, 20, 30], [40, 50, 60]], axis=1)",
     {"[[21, 2, 43], [54, 5, 106]]"}},

    {"identity(bool[1, 0])", {"bool[1, 0]"}},
    {"stop_gradient([1, 2])", {"[1, 2]"}},
    {"reshape(" GRID ", shape=[-1, 2])", {"[[1, 2], [3, 4], [5, 6]]"}},
    {"flatten([[[1], [2]], [[3], [4]]])", {"[[1, 2], [3, 4]]"}},
    {"expand_dims([1, 2], axis=[0, 2])", {"[[[1], [2]]]"}},
    {"squeeze([[[1], [2]]], axis=-1)", {"[[1, 2]]"}},
    {"transpose(" GRID ")", {"[[1, 4], [2, 5], [3, 6]]"}},
    {"transpose([" GRID "], axes=[2, 0, 1])", {"[[[1, 4]], [[2, 5]], [[3, 6]]]"}},
    {"broadcast_to([[1], [2]], shape=[2, 2, 2])", {"[[[1, 1], [2, 2]], [[1, 1], [2, 2]]]"}},

    {"equal([1, 2, nan, 0], [1, 1, nan, -0.0])", {"bool[1, 0, 0, 1]"}},
    {"equal(int64 9007199254740993, int64 9007199254740992)", {"bool 0"}},
    {"not_equal([1, 2, nan], [1, 1, nan])", {"bool[0, 1, 1]"}},
    {"greater([1, 2, 3, nan], [2])", {"bool[0, 0, 1, 0]"}},
    {"greater(uint8 200, uint8 100)", {"bool 1"}},
    {"greater_equal([1, 2, 3, nan], [2])", {"bool[0, 1, 1, 0]"}},
    {"less([1, 2, 3, nan], [2])", {"bool[1, 0, 0, 0]"}},
    {"less_equal([1, 2, 3, nan], [2])", {"bool[1, 1, 0, 0]"}},
    {"logical_and(bool[0, 0, 1, 1], bool[0, 1, 0, 1])", {"bool[0, 0, 0, 1]"}},
    {"logical_or(bool[0, 0, 1, 1], bool[0, 1, 0, 1])", {"bool[0, 1, 1, 1]"}},
    {"logical_not(bool[0, 1])", {"bool[1, 0]"}},
    {"isfinite([1, 3e38, -inf, nan])", {"bool[1, 1, 0, 0]"}},
    {"where(bool[[1], [0]], [1, 2], [nan])", {"[[1, 2], [nan, nan]]"}},
    {"cast([-1.9, 1.9, 3e9, -inf, nan], dtype=int32)", {"int32[-1, 1, 2147483647, -2147483648, 0]"}},
    {"cast([-1, 255.9, 300], dtype=uint8)", {"uint8[0, 255, 255]"}},
    {"cast(int32[-1, 300], dtype=uint8)", {"uint8[255, 44]"}},
    {"cast(int32[0, 256], dtype=bool)", {"bool[0, 1]"}},
    {"cast([0, 0.1, nan], dtype=bool)", {"bool[0, 1, 1]"}},
    {"cast(cast([2049, 2051, 65520], dtype=float16), dtype=float32)", {"[2048, 2052, inf]"}},
    {"cast(cast(int32[256, 7], dtype=uint8), dtype=int32)", {"int32[0, 7]"}},
    {"cast(cast([257, 259], dtype=bfloat16), dtype=float32)", {"[256, 260]"}},

    {"cross_entropy([[1, 2, 3], [0, 0, 0], [9, 9, 9]], int64[0, 1, -100])", {"1.75310913"}},
    {"cross_entropy([[1, 2, 3], [0, -inf, 0]], uint8[2, 0], reduction=sum)", {"1.10075314"}},
    {"cross_entropy([[1, 2, 3], [1, 2, 3]], int32[1, 2], ignore_index=2, reduction=none)",
     {"[1.40760596, 0]"}},
    {"accuracy([[1, 2], [2, 2], [2, 2], [0, 1], [0, 1]], int64[1, 0, 1, 1, -100])", {"0.75"}},
    {"mse_loss([1, 2], [4, 0])", {"6.5"}},
    {"mse_loss([1, 2], [4, 0], reduction=sum)", {"13"}},

    {"matmul(" GRID ", [[1, 0], [0, 1], [2, -1]])", {"[[7, -1], [16, -1]]"}},
    {"matmul([1, -1], " GRID ")", {"[-3, -3, -3]"}},
    {"matmul(" GRID ", [1, 0, -2])", {"[-5, -8]"}},
    {"matmul([[[[1, 2]]], [[[3, 4]]]], [[[1], [0]], [[0], [1]]])", {"[[[[1]], [[2]]], [[[3]], [[4]]]]"}},
    {"matmul(<2, 0>, <0, 1>)", {"[[0], [0]]"}},
    {"matmul(bfloat16<1, 1000> 1, bfloat16<1000> 1)", {"bfloat16[1000]"}},
    {"linear([[1, 0, -1]], " GRID ", [10, 20])", {"[[8, 18]]"}},

    {"sum(" GRID ")", {"21"}},
    {"sum(" GRID ", axis=0)", {"[5, 7, 9]"}},
    {"sum([" GRID ", " GRID "], axis=[0, 2], keepdims=true)", {"[[[12], [30]]]"}},
    {"sum(<0, 2>, axis=0)", {"[0, 0]"}},
    {"sum(float16<4096> 1)", {"float16 4096"}},
    {"sum_to([" GRID ", " GRID "], shape=[2, 1])", {"[[12], [30]]"}},
    {"max([[1, 5], [nan, 0], [-3, -2]], axis=1)", {"[5, nan, -2]"}},
    {"max(int32<0>)", {"int32 -2147483648"}},
    {"min(" GRID ", axis=0)", {"[1, 2, 3]"}},
    {"min(<0>)", {"inf"}},
    {"min(int64<0>)", {"int64 9223372036854775807"}},
    {"mean(" GRID ", axis=-1)", {"[2, 5]"}},
    {"mean(float16<100> 1000)", {"float16 1000"}},
    {"argmax([[1, 7, 7], [0, nan, 9], [-inf, -inf, -inf]], axis=1)", {"int64[1, 1, 0]"}},
    {"argmax(int32[[1, 2], [9, 3]])", {"int64 2"}},

    {"slice(" GRID ", starts=[-1, 1], ends=[9, 9])", {"[[5, 6]]"}},
    {"slice(" GRID ", starts=9, ends=" LOWEST ", axes=1, steps=-2)", {"[[3, 1], [6, 4]]"}},
    {"slice([1, 2], starts=2, ends=1)", {"<0>"}},
    {"unslice([1, 2], starts=3, ends=0, steps=-2, shape=[5])", {"[0, 2, 0, 1, 0]"}},
    {"concat(" GRID ", <2, 0>, [[7], [8]], axis=1)", {"[[1, 2, 3, 7], [4, 5, 6, 8]]"}},
    {"split(" GRID ", sections=2)", {"[[1, 2, 3]]", "[[4, 5, 6]]"}},
    {"split([1, 2, 3], indices=[1, 5])", {"[1]", "[2, 3]", "<0>"}},

    {"constant(value=uint8[[1], [2]])", {"uint8[[1], [2]]"}},
    {"size(<2, 3, 4>, axis=[0, -1])", {"int64 8"}},
    {"shape(<2, 0>)", {"int64[2, 0]"}},
    {"arange(start=3)", {"int64[0, 1, 2]"}},
    {"arange(start=5, stop=-2, step=-3)", {"int64[5, 2, -1]"}},
    {"is_training()", {"bool 1"}},
};
// clang-format on

TEST(ops_give_known_answers) {
  sketch *s = sketch_of("");
  fetch_list names = {0};
  for (const answer *a = answers; a < answers + OAR_COUNT(answers); a++) {
    const oar_op *op = add_call(s, a->call);
    for (size_t i = 0; i < op->output_count; i++) OAR_PUSH(&s->arena, names, op->outputs[i]->name);
  }
  trial t = trial_start(s, tested_setup());
  const oar_tensor *actual = trial_run(t, TRAINING, &names), *end = actual + names.count;
  bool all = true;
  for (const answer *a = answers; a < answers + OAR_COUNT(answers); a++) {
    for (size_t i = 0; i < OAR_COUNT(a->outputs) && a->outputs[i]; i++) {
      oar_tensor expected = sketch_tensor(s, OAR_FLOAT32, a->outputs[i]);
      all &= tensors_agree(a->call, *actual++, expected, tolerance_of(expected.type.dtype), 0);
    }
  }
  assert_true(all && actual == end);
  trial_end(t);
}

TEST(every_op_that_gives_anything_has_a_known_answer) {
  const oar_op_def *def;
  for (size_t index = 0; (def = oar_ops.at(index)); index++) {
    bool known = def->internal || !oar_port_count(def->outputs);
    for (size_t i = 0; i < OAR_COUNT(answers); i++) known |= calls_type(answers[i].call, def->type);
    if (!known) fail_msg("%s has no known answer", def->type);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(ops_give_known_answers),
      cmocka_unit_test(every_op_that_gives_anything_has_a_known_answer),
  };
  return RUN_IN_BOTH_MODES(tests);
}
