// Defines the map and reduction microkernels of one element type. typed.c includes this template
// once for each type, after defining:
//
//   TYPE, UNSIGNED      the types that ops/primitive/scalar_maps.h calls T and U
//   TOTAL               the type in which a column is reduced
//   NAME(name)          the name of a function for TYPE
//   TOTAL_NAME(name)    the name of a function for TOTAL, which must be defined already
//   ARITHMETIC(X)       the list of maps whose arguments and result are all of TYPE
//   OAR_MATH(function)  the name of a math function for TYPE, if TYPE is floating
//   HAS_OWN_COLUMN_SUM  optional: typed.c defines the sum of columns itself
//   HAS_OWN_ROW_REDUCTIONS  optional: and the reductions of rows
//   TRY_SHORTCUT        optional: a function that may do a map's work, and returns whether it has
//
// All of these are undefined again at the end.

// ---- Maps ---------------------------------------------------------------------------------------

#ifndef TRY_SHORTCUT
#define TRY_SHORTCUT(...) false
#endif

// Defines name_one(), which applies a map to one element. `First` is the first argument's type.
#define DEFINE_SCALAR(name, arity, expression, Result, First)      \
  ALWAYS_INLINE Result NAME(name##_one)(First a, TYPE b, TYPE c) { \
    typedef TYPE T __attribute__((unused));                        \
    typedef UNSIGNED U __attribute__((unused));                    \
    (void)b, (void)c;                                              \
    return expression;                                             \
  }

// Defines a map's oar_map_microkernel. The loop in name_all() is specialised for each value of
// `uniform`, so that the compiler knows which argument to broadcast. The pointer to an argument
// that the map lacks repeats an earlier one, and its elements go unused.
#define DEFINE_MAP(name, arity, expression, Result, First)                                      \
  DEFINE_SCALAR(name, arity, expression, Result, First)                                         \
  ALWAYS_INLINE void NAME(name##_all)(Result out[], const void *const *arguments, int uniform,  \
                                      int64_t count) {                                          \
    const First *a = arguments[0];                                                              \
    const TYPE *b = arguments[(arity) > 1 ? 1 : 0], *c = arguments[(arity)-1];                  \
    const First a0 = *a;                                                                        \
    const TYPE b0 = *b, c0 = *c;                                                                \
    if (TRY_SHORTCUT(OAR_MAP_##name, out, a, b, uniform, count)) return;                        \
    INDEPENDENT for (int64_t i = 0; i < count; i++) {                                           \
      out[i] = NAME(name##_one)(uniform == 0 ? a0 : a[i], uniform == 1 ? b0 : b[i],             \
                                (arity) > 2 && uniform != 2 ? c[i] : c0);                       \
    }                                                                                           \
  }                                                                                             \
  static void NAME(name)(void *out, const void *const *arguments, int uniform, int64_t count) { \
    if ((arity) > 1 && uniform == 0 && OAR_MAP_##name != OAR_MAP_where) {                       \
      NAME(name##_all)(out, arguments, 0, count);                                               \
    } else if ((arity) > 1 && uniform == 1) {                                                   \
      NAME(name##_all)(out, arguments, 1, count);                                               \
    } else if ((arity) > 2 && uniform == 2) {                                                   \
      NAME(name##_all)(out, arguments, 2, count);                                               \
    } else {                                                                                    \
      NAME(name##_all)(out, arguments, OAR_NO_UNIFORM_ARGUMENT, count);                         \
    }                                                                                           \
  }

#define DEFINE_ARITHMETIC(name, arity, expression) DEFINE_MAP(name, arity, expression, TYPE, TYPE)
#define DEFINE_COMPARISON(name, arity, expression) \
  DEFINE_MAP(name, arity, expression, uint8_t, TYPE)
#define DEFINE_SELECTION(name, arity, expression) DEFINE_MAP(name, arity, expression, TYPE, uint8_t)

ARITHMETIC(DEFINE_ARITHMETIC)
OAR_COMPARISONS(DEFINE_COMPARISON)
OAR_SELECTIONS(DEFINE_SELECTION)

// ---- Reductions ---------------------------------------------------------------------------------

// Defines a map's oar_reduce_rows_microkernel. A row is folded into LANES interleaved accumulators,
// which a tree then combines. A sum of more than SHORT_ROW terms is pairwise: each half is summed
// by itself, and then the two are added.
#define DEFINE_ROW_REDUCTION(name)                                                                \
  ALWAYS_INLINE TYPE NAME(name##_short_row)(const TYPE *x, int64_t count) {                       \
    TYPE total = x[0];                                                                            \
    int64_t done = 1;                                                                             \
    if (count >= LANES) {                                                                         \
      TYPE lanes[LANES];                                                                          \
      memcpy(lanes, x, sizeof lanes);                                                             \
      for (done = LANES; done + LANES <= count; done += LANES) {                                  \
        KEEP_ROLLED for (int i = 0; i < LANES; i++) {                                             \
          lanes[i] = NAME(name##_one)(lanes[i], x[done + i], 0);                                  \
        }                                                                                         \
      }                                                                                           \
      for (int half = LANES / 2; half; half /= 2) {                                               \
        for (int i = 0; i < half; i++) lanes[i] = NAME(name##_one)(lanes[i], lanes[half + i], 0); \
      }                                                                                           \
      total = lanes[0];                                                                           \
    }                                                                                             \
    for (; done < count; done++) total = NAME(name##_one)(total, x[done], 0);                     \
    return total;                                                                                 \
  }                                                                                               \
  static TYPE NAME(name##_long_row)(const TYPE *x, int64_t count) {                               \
    if (count <= SHORT_ROW) return NAME(name##_short_row)(x, count);                              \
    int64_t half = count / 2 / LANES * LANES;                                                     \
    TYPE first = NAME(name##_long_row)(x, half);                                                  \
    return NAME(name##_one)(first, NAME(name##_long_row)(x + half, count - half), 0);             \
  }                                                                                               \
  static void NAME(name##_rows)(void *out, const void *in, oar_extent extent) {                   \
    bool is_long = OAR_MAP_##name == OAR_MAP_add && extent.columns > SHORT_ROW;                   \
    for (int64_t row = 0; row < extent.rows; row++) {                                             \
      const TYPE *x = (const TYPE *)in + row * extent.columns;                                    \
      ((TYPE *)out)[row] = is_long ? NAME(name##_long_row)(x, extent.columns)                     \
                                   : NAME(name##_short_row)(x, extent.columns);                   \
    }                                                                                             \
  }

// Defines a map's oar_reduce_columns_microkernel, which is vectorised across the columns.
#define DEFINE_COLUMN_REDUCTION(name, fold)                                      \
  static void NAME(name##_columns)(void *out, const void *in, oar_extent extent, \
                                   int64_t rows_before) {                        \
    const bool first = rows_before == 0;                                         \
    TOTAL *restrict totals = out;                                                \
    const TYPE *restrict x = in;                                                 \
    for (int64_t i = 0; first && i < extent.columns; i++) totals[i] = x[i];      \
    for (int64_t row = first ? 1 : 0; row < extent.rows; row++) {                \
      for (int64_t i = 0; i < extent.columns; i++) {                             \
        totals[i] = fold(totals[i], x[row * extent.columns + i], 0);             \
      }                                                                          \
    }                                                                            \
  }

#ifndef HAS_OWN_ROW_REDUCTIONS
DEFINE_ROW_REDUCTION(add)
DEFINE_ROW_REDUCTION(maximum)
DEFINE_ROW_REDUCTION(minimum)
#endif
#ifndef HAS_OWN_COLUMN_SUM
DEFINE_COLUMN_REDUCTION(add, TOTAL_NAME(add_one))
#endif
DEFINE_COLUMN_REDUCTION(maximum, TOTAL_NAME(maximum_one))
DEFINE_COLUMN_REDUCTION(minimum, TOTAL_NAME(minimum_one))

#undef TYPE
#undef UNSIGNED
#undef TOTAL
#undef NAME
#undef TOTAL_NAME
#undef ARITHMETIC
#undef OAR_MATH
#undef HAS_OWN_COLUMN_SUM
#undef HAS_OWN_ROW_REDUCTIONS
#undef TRY_SHORTCUT
