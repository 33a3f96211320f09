// The test cases of every op: calls that are compared between devices, and checked against finite
// differences. The rows are in cases/, which mirrors ops/.
#ifndef OARLOCK_TESTS_OPS_CASES_H_
#define OARLOCK_TESTS_OPS_CASES_H_

#include "framework/ir/op_def.h"
#include "tests/sketch/trial.h"

enum {
  ANY_RANK = 1,  // The case also runs with scalars in place of its <m, n> tensors.
  ROUNDS = 2,    // The op rounds to a type that is too coarse for finite differences.
  FINITE = 4,    // The op's results for infinities and NaNs are not defined.
  DERIVED = 8,   // The op's primitives have cases too, so a device that compiles runs it once.
};

// These types are enough for a composite whose primitives have cases in every type.
enum { FULL_WIDTH = 1 << OAR_FLOAT32 | 1 << OAR_FLOAT64 };

// `call` is a sketch (tests/sketch) of one op on element type T. It may use the sizes m, n and k,
// and c, which is max(n, 1).
typedef struct {
  const char *call;
  unsigned dtypes;
  unsigned flags;
} op_case;

extern const op_case op_cases[];
extern const size_t op_case_count;

typedef struct {
  int64_t m, n, k;
} case_sizes;

// Returns an empty sketch in which T and the sizes have these values.
sketch *case_sketch(oar_dtype dtype, case_sizes sizes);
// Adds a call, and returns its op.
const oar_op *add_call(sketch *s, const char *call);
// Whether `call` is a call of the op `type`.
bool calls_type(const char *call, const char *type);

#endif  // OARLOCK_TESTS_OPS_CASES_H_
