// Plans as `oarlock inspect --stage plan --json` gives them, for tests of what the compiler
// achieves.
#ifndef OARLOCK_TESTS_SKETCH_PLAN_JSON_H_
#define OARLOCK_TESTS_SKETCH_PLAN_JSON_H_

#include "base/json.h"
#include "oarlock.h"

// The plan of a program's step. `options` need not be initialised beyond the fields that matter.
// Free the result with json_decref().
json_t *plan_json(const oar_program *program, oar_inspect_options options);

// An integer field, which the object must have.
int64_t json_count(const json_t *object, const char *key);

// Whether a kernel or a launch is of this kind.
bool has_kind(const json_t *object, const char *kind);

// A new array of the kernels of a plan or a loop, in the order of their waves. Each loop is
// followed by the kernels of its body. Free it with json_decref().
json_t *kernels_of(const json_t *plan);

#endif  // OARLOCK_TESTS_SKETCH_PLAN_JSON_H_
