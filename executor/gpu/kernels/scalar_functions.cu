// Turns each row of ops/primitive/scalar_maps.h into a function template, so that a GPU computes
// the same expressions as the CPU. The functions are named floating_NAME, integer_NAME and, where
// one definition serves every element type, any_NAME.

// These are only declared, so that decltype can find the unsigned type of the same width.
OAR_INLINE uint8_t as_unsigned(uint8_t);
OAR_INLINE uint32_t as_unsigned(int32_t);
OAR_INLINE uint64_t as_unsigned(int64_t);

#define ARGUMENTS_1 T a
#define ARGUMENTS_2 T a, T b
#define ARGUMENTS_3 T a, T b, T c
#define SELECTION_ARGUMENTS uint8_t a, T b, T c

#define DEFINE_MAP(Result, name, arguments, statements) \
  template <class T>                                    \
  OAR_INLINE Result name(arguments) {                   \
    statements;                                         \
  }

#define FLOATING_MAP(name, arity, expression) \
  DEFINE_MAP(T, floating_##name, ARGUMENTS_##arity, return expression)
#define INTEGER_MAP(name, arity, expression)                                           \
  DEFINE_MAP(T, integer_##name, ARGUMENTS_##arity, typedef decltype(as_unsigned(a)) U; \
             return expression)
#define COMPARISON(name, arity, expression) \
  DEFINE_MAP(uint8_t, any_##name, ARGUMENTS_##arity, return expression)
#define SELECTION(name, arity, expression) \
  DEFINE_MAP(T, any_##name, SELECTION_ARGUMENTS, return expression)

OAR_FLOATING_MAPS(FLOATING_MAP)
OAR_INTEGER_MAPS(INTEGER_MAP)
OAR_PHILOX_MAPS(INTEGER_MAP)
OAR_COMPARISONS(COMPARISON)
OAR_SELECTIONS(SELECTION)
