#include "tests/ops/cases.h"

#include "framework/builder.h"

#define UNARY(type, dtypes) \
  { #type "(T<m, n>)", dtypes, ANY_RANK }
#define BINARY(type, dtypes) \
  {#type "(T<m, n>, T<m, n>)", dtypes, ANY_RANK}, { #type "(T<m, 1>, T<n>)", dtypes }
#define REDUCTION(type, dtypes)                                                                    \
  {#type "(T<m, n>)", dtypes, ANY_RANK}, {#type "(T<m, n>, axis=0)", dtypes},                      \
      {#type "(T<m, n>, axis=-1, keepdims=true)", dtypes}, {#type "(T<2, m, n>, axis=1)", dtypes}, \
  {                                                                                                \
#type "(T<m, 2, n>, axis=[2, 0])", dtypes                                                      \
  }
#define CAST(type, flags) \
  { "cast(T<m, n>, dtype=" #type ")", OAR_ANY, ANY_RANK | (flags) }

// clang-format off
const op_case op_cases[] = {
    UNARY(relu, OAR_NUMERIC),
    {"softmax(T<m, n>)", OAR_FLOATING},
    {"softmax(T<m, n>, axis=0)", OAR_FLOATING},
    {"log_softmax(T<m, n>)", OAR_FLOATING},
    {"log_softmax(T<2, m, n>, axis=1)", OAR_FLOATING},

    UNARY(negative, OAR_NUMERIC),
    UNARY(abs, OAR_NUMERIC),
    UNARY(sign, OAR_NUMERIC),
    UNARY(floor, OAR_FLOATING),
    {"sqrt(T<m, n>~0.1:4)", OAR_FLOATING, ANY_RANK},
    UNARY(exp, OAR_FLOATING),
    {"log(T<m, n>~0.1:4)", OAR_FLOATING, ANY_RANK},
    UNARY(tanh, OAR_FLOATING),
    UNARY(erf, OAR_FLOATING),
    UNARY(sin, OAR_FLOATING),
    UNARY(cos, OAR_FLOATING),
    BINARY(add, OAR_NUMERIC),
    BINARY(subtract, OAR_NUMERIC),
    BINARY(multiply, OAR_NUMERIC),
    {"multiply(T<2, 1, n>, T<m, 1>)", OAR_NUMERIC},
    {"multiply(T<>, T<m, n>)", OAR_NUMERIC},
    {"divide(T<m, n>, T<m, n>~0.5:2)", OAR_FLOATING, ANY_RANK},
    {"divide(T<n>, T<m, 1>~-2:-0.5)", OAR_FLOATING},
    {"power(T<m, n>~0.5:2, T<m, n>)", OAR_FLOATING, ANY_RANK},
    {"power(T<m, n>, 2)", OAR_FLOATING},
    BINARY(maximum, OAR_ANY),
    BINARY(minimum, OAR_ANY),
    BINARY(floor_divide, OAR_INTEGER),
    BINARY(remainder, OAR_INTEGER),
    BINARY(shift_right_logical, OAR_INTEGER),
    {"scale(T<m, n>, factor=3, bias=1)", OAR_NUMERIC, ANY_RANK},
    {"add_n(T<m, n>, T<n>, T<m, 1>, T<m, n>)", OAR_NUMERIC},

    {"dropout(T<m, n>, p=0.3)", OAR_FLOATING, ANY_RANK},
    {"dropout(T<m, n>, axis=0, mode=downscale_in_infer, generator=other)", OAR_FLOATING},
    {"dropout(T<m, 2, n>, float32 0.25, int64<>, axis=[1, 2])", OAR_FLOATING},
    {"dropout(T<m, n>, p=0.25, mode=downscale_in_infer, training=false)", OAR_FLOATING},

    {"update(buffer T<m, n>, T<m, n>)", OAR_ANY, ANY_RANK},
    {"check(T<m, n>, bool<m, n> 1)", OAR_ANY, ANY_RANK},

    {"gather(T<c, k>, int64<m>~0:c)", OAR_ANY},
    {"gather(T<m, 3>, int32<2, k>~-3:3, axis=1)", OAR_ANY},
    {"gather(T<m, 3, n>, uint8<>~0:3, axis=-2)", OAR_ANY},
    {"scatter_add(T<3, n>, int64<k>~-3:3, T<k, n>)", OAR_NUMERIC},
    {"scatter_add(T<m, c>, int32<k>~0:c, T<m, k>, axis=1)", OAR_NUMERIC},

    UNARY(identity, OAR_ANY),
    UNARY(stop_gradient, OAR_ANY),
    {"reshape(T<m, n>, shape=[1, -1])", OAR_ANY, ANY_RANK},
    {"reshape(T<m, n>, shape(bool<n, m>))", OAR_ANY},
    {"flatten(T<m, 2, n>)", OAR_ANY},
    {"expand_dims(T<m, n>, axis=[0, -1])", OAR_ANY, ANY_RANK},
    {"squeeze(T<m, 1, n>, axis=1)", OAR_ANY},
    UNARY(transpose, OAR_ANY),
    {"transpose(T<m, 2, n>, axes=[1, -1, 0])", OAR_ANY},
    {"broadcast_to(T<m, 1>, shape(bool<2, m, n>))", OAR_ANY},

    BINARY(equal, OAR_ANY),
    BINARY(not_equal, OAR_ANY),
    BINARY(greater, OAR_ANY),
    BINARY(greater_equal, OAR_ANY),
    BINARY(less, OAR_ANY),
    BINARY(less_equal, OAR_ANY),
    BINARY(logical_and, OAR_BOOLEAN),
    BINARY(logical_or, OAR_BOOLEAN),
    UNARY(logical_not, OAR_BOOLEAN),
    UNARY(isfinite, OAR_FLOATING),
    {"where(bool<m, n>, T<m, n>, T<m, n>)", OAR_ANY, ANY_RANK},
    {"where(bool<m, 1>, T<n>, T<>)", OAR_ANY},
    CAST(float64, 0),
    CAST(float32, ROUNDS),
    CAST(float16, ROUNDS),
    CAST(bfloat16, ROUNDS),
    CAST(int32, 0),
    CAST(int64, 0),
    CAST(uint8, 0),
    CAST(bool, 0),

    {"cross_entropy(T<m, c>, int64<m>~0:c)", OAR_FLOATING},
    {"cross_entropy(T<m, n, 3>, uint8<m, n>~0:3, ignore_index=1, reduction=none)", OAR_FLOATING},
    {"cross_entropy(T<c>, int32<>~0:c, reduction=sum)", OAR_FLOATING},
    {"accuracy(T<m, n, 3>, int64<m, n>~0:3, ignore_index=0)", OAR_FLOATING},
    {"mse_loss(T<m, n>, T<m, n>)", OAR_FLOATING, ANY_RANK},
    {"mse_loss(T<m, n>, T<m, n>, reduction=none)", OAR_FLOATING},

    {"matmul(T<m, n>, T<n, k>)", OAR_FLOATING},
    {"matmul(T<n>, T<n, k>)", OAR_FLOATING},
    {"matmul(T<m, n>, T<n>)", OAR_FLOATING},
    {"matmul(T<n>, T<n>)", OAR_FLOATING},
    {"matmul(T<n>, T<2, n, k>)", OAR_FLOATING},
    {"matmul(T<2, 1, k, 2>, T<3, 2, n>)", OAR_FLOATING},
    {"matmul(T<m, 2, 3>, T<3, k>)", OAR_FLOATING},
    {"linear(T<m, n>, T<k, n>, T<k>)", OAR_FLOATING},
    {"linear(T<2, m, 3>, units=5, bias=false)", OAR_FLOATING},
    {"linear(T<n>, T<k, n>, T<k>)", OAR_FLOATING},

    {"draw()", OAR_SIZES},
    {"draw(T<>)", OAR_SIZES},
    {"random_bits(T<>, T<>, shape(bool<m, n>))", OAR_SIZES, ANY_RANK},

    REDUCTION(sum, OAR_NUMERIC),
    REDUCTION(max, OAR_ANY),
    REDUCTION(min, OAR_ANY),
    REDUCTION(mean, OAR_FLOATING),
    {"sum(T<m, n>, axis=[])", OAR_NUMERIC},
    {"sum_to(T<2, m, n>, shape(bool<m, 1>))", OAR_NUMERIC},
    {"argmax(T<m, c>, axis=1)", OAR_NUMERIC},
    {"argmax(T<c, m>, axis=0, keepdims=true)", OAR_NUMERIC},
    {"argmax(T<c, 2>)", OAR_NUMERIC},

    {"slice(T<m, n>, starts=[1, -3], ends=[99999, -1])", OAR_ANY},
    {"slice(T<m, n>, starts=[-1, 0], ends=[-99999, 99999], axes=[1, 0], steps=[-1, 2])", OAR_ANY},
    {"unslice(T<m, 2>, _, _, shape(bool<m, 6>), starts=4, ends=0, axes=1, steps=-3)", OAR_ANY},
    {"concat(T<m, n>, T<1, n>, T<k, n>)", OAR_ANY},
    {"concat(T<m, n>, T<m, 2>, axis=-1)", OAR_ANY},
    {"split(T<m, 4>, sections=2, axis=1)", OAR_ANY},
    {"split(T<m, n>, indices=[1, 3])", OAR_ANY},

    {"constant(value=T<m, n>)", OAR_ANY, ANY_RANK},
    {"size(T<m, n>)", OAR_BOOLEAN, ANY_RANK},
    {"shape(T<m, n>)", OAR_BOOLEAN, ANY_RANK},
    {"arange(size(T<m, n>), stop=-5, step=-3)", OAR_BOOLEAN},
    {"is_training()", OAR_BOOLEAN},
};
// clang-format on

const size_t op_case_count = OAR_COUNT(op_cases);

sketch *case_sketch(oar_dtype dtype, case_sizes sizes) {
  sketch *s = sketch_of("");
  s->dtype = dtype;
  SKETCH_SIZE(s, 'm') = sizes.m;
  SKETCH_SIZE(s, 'n') = sizes.n;
  SKETCH_SIZE(s, 'k') = sizes.k;
  SKETCH_SIZE(s, 'c') = oar_larger(sizes.n, 1);
  return s;
}

const oar_op *add_call(sketch *s, const char *call) {
  sketch_add(s, "%s", call);
  const oar_graph *graph = s->b->graph;
  return graph->ops.items[graph->ops.count - 1];
}

bool calls_type(const char *call, const char *type) {
  return strncmp(call, type, strlen(type)) == 0 && call[strlen(type)] == '(';
}
