// The scalar maps: every elementwise primitive, written once, as expressions valid in C and CUDA.
// A row is X(name, arity, expression). The expression reads `a`, `b` and `c`, of type T. For an
// integer T, U is the unsigned type of the same width, in which overflow wraps. OAR_MATH(f) is the
// target's version of a C library function, and is the only part that may differ between targets.
// The order of the rows means nothing.
#ifndef OARLOCK_OPS_PRIMITIVE_SCALAR_MAPS_H_
#define OARLOCK_OPS_PRIMITIVE_SCALAR_MAPS_H_

// clang-format off
// Functions that take about ten times as long as an addition.
#define OAR_TRANSCENDENTAL_MAPS(X)                            \
  X(sqrt,     1, OAR_MATH(sqrt)(a))                           \
  X(exp,      1, OAR_MATH(exp)(a))                            \
  X(log,      1, OAR_MATH(log)(a))                            \
  X(expm1,    1, OAR_MATH(expm1)(a))                          \
  X(log1p,    1, OAR_MATH(log1p)(a))                          \
  X(tanh,     1, OAR_MATH(tanh)(a))                           \
  X(erf,      1, OAR_MATH(erf)(a))                            \
  X(sin,      1, OAR_MATH(sin)(a))                            \
  X(cos,      1, OAR_MATH(cos)(a))

#define OAR_FLOATING_MAPS(X)                                  \
  OAR_TRANSCENDENTAL_MAPS(X)                                  \
  X(negative, 1, -a)                                          \
  X(abs,      1, OAR_MATH(fabs)(a))                           \
  X(sign,     1, a > 0 ? (T)1 : a < 0 ? (T)-1 : a)            \
  X(floor,    1, OAR_MATH(floor)(a))                          \
  X(round,    1, OAR_MATH(rint)(a))                           \
  X(add,      2, a + b)                                       \
  X(subtract, 2, a - b)                                       \
  X(multiply, 2, a * b)                                       \
  X(divide,   2, a / b)                                       \
  X(power,    2, OAR_MATH(pow)(a, b))                         \
  X(fmod,     2, OAR_MATH(fmod)(a, b))                        \
  X(maximum,  2, a != a ? a : a > b ? a : b) /* NaN wins */   \
  X(minimum,  2, a != a ? a : a < b ? a : b)

// Dividing the lowest integer by -1 would trap, so that divisor is a case of its own. An unsigned T
// has no -1.
#define OAR_IS_MINUS_ONE(x) ((T)-1 < 1 && (x) == (T)-1)

// Maps that exist only for integers. Division rounds down, and division by 0 gives 0.
#define OAR_INTEGER_ONLY_MAPS(X)                                                                 \
  X(floor_divide, 2, (T)(!b ? 0 : OAR_IS_MINUS_ONE(b) ? (T)(0 - (U)a)                            \
                                    : a / b - (a % b && (a > 0) != (b > 0))))                    \
  X(remainder,    2, (T)(!b || OAR_IS_MINUS_ONE(b) ? 0                                           \
                                    : a % b + (a % b && (a > 0) != (b > 0) ? b : 0)))            \
  X(shift_right_logical, 2, (T)((U)b < 8 * sizeof(T) ? (U)a >> b : 0))

// All the arithmetic maps on integers. Bools are treated as uint8.
#define OAR_INTEGER_MAPS(X)                                                                      \
  X(negative,     1, (T)(0 - (U)a))                                                              \
  X(abs,          1, a > 0 ? a : (T)-1 > 0 ? a : (T)(0 - (U)a))                                  \
  X(sign,         1, (T)(a > 0 ? 1 : a ? -1 : 0))                                                \
  X(add,          2, (T)((U)a + (U)b))                                                           \
  X(subtract,     2, (T)((U)a - (U)b))                                                           \
  X(multiply,     2, (T)((U)a * (U)b))                                                           \
  X(maximum,      2, a > b ? a : b)                                                              \
  X(minimum,      2, a < b ? a : b)                                                              \
  OAR_INTEGER_ONLY_MAPS(X)

// Comparisons exist for every T, and give a bool.
#define OAR_COMPARISONS(X)      \
  X(equal,         2, a == b)   \
  X(not_equal,     2, a != b)   \
  X(greater,       2, a > b)    \
  X(greater_equal, 2, a >= b)

// The selection exists for every T. Its `a` is a bool.
#define OAR_SELECTIONS(X) \
  X(where, 3, a ? b : c)

// These int64 maps give the two halves of a Philox block, from its key, position and stream.
#define OAR_PHILOX_MAPS(X)                                              \
  X(philox_low,  3, (T)oar_philox_word64(oar_philox((U)a, (U)b, (U)c), 0)) \
  X(philox_high, 3, (T)oar_philox_word64(oar_philox((U)a, (U)b, (U)c), 1))
// clang-format on

#define OAR_MAP_NAME(name, arity, expression) OAR_MAP_##name,
typedef enum {
  // clang-format off
  OAR_FLOATING_MAPS(OAR_MAP_NAME)
  OAR_INTEGER_ONLY_MAPS(OAR_MAP_NAME)
  OAR_COMPARISONS(OAR_MAP_NAME)
  OAR_SELECTIONS(OAR_MAP_NAME)
  OAR_PHILOX_MAPS(OAR_MAP_NAME)
  OAR_MAP_COUNT,
  // clang-format on
} oar_map;
#undef OAR_MAP_NAME

#endif  // OARLOCK_OPS_PRIMITIVE_SCALAR_MAPS_H_
