// The uses of each op that are compared between devices and checked against finite differences.
#ifndef OARLOCK_TESTS_OPS_CASES_H_
#define OARLOCK_TESTS_OPS_CASES_H_

#include "framework/ir/op_def.h"
#include "tests/sketch/trial.h"

enum {
  ANY_RANK = 1,  // Also runs with scalars in place of its <m, n> tensors.
  ROUNDS = 2,    // To a coarser type than finite differences can bear.
  FINITE = 4,    // What becomes of infinities and NaNs is not defined.
  DERIVED = 8,   // Its parts have cases too, so a device that compiles its kernels tries it once.
};

// Enough for a composite whose parts have cases in every type.
enum { FULL_WIDTH = 1 << OAR_FLOAT32 | 1 << OAR_FLOAT64 };

// `call` is a sketch of one op on T, with sizes m, n, k and c, which is n but at least 1.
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

sketch *case_sketch(oar_dtype dtype, case_sizes sizes);
// Adds a call, and returns its op.
const oar_op *add_call(sketch *s, const char *call);
bool calls_type(const char *call, const char *type);

#endif  // OARLOCK_TESTS_OPS_CASES_H_
