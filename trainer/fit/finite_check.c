// Counts the NaNs and infinities in each of an executor's parameters.
#include "trainer/fit/finite_check.h"

#include <inttypes.h>
#include <math.h>

#include "executor/executor.h"
#include "framework/ir/program.h"

enum { ELEMENTS_PER_BLOCK = 1024 };  // Elements are converted to float64 this many at a time.

// A state that is not trained may hold infinities on purpose, as a mask or a running minimum does,
// so only its NaNs count.
static bool is_bad(const oar_state *state, double number) {
  return state->trainable ? !isfinite(number) : isnan(number);
}

// `state` may be NULL, for an op that has none.
static oar_error *count_non_finite(oar_executor *executor, const oar_state *state, int64_t *count) {
  *count = 0;
  if (!state || !oar_is_floating(state->type.dtype)) return NULL;
  oar_fetch fetch = {.name = state->name};
  OAR_TRY(oar_executor_read_state(executor, &fetch));
  const char *block = fetch.result;
  for (int64_t left = oar_element_count(&state->type); left > 0; left -= ELEMENTS_PER_BLOCK) {
    double numbers[ELEMENTS_PER_BLOCK];
    int64_t size = oar_min(left, ELEMENTS_PER_BLOCK);
    oar_cast_elements(fetch.dtype, block, OAR_FLOAT64, numbers, size);
    for (int64_t i = 0; i < size; i++) {
      if (is_bad(state, numbers[i])) (*count)++;
    }
    block += size * (int64_t)oar_dtype_size(fetch.dtype);
  }
  return NULL;
}

oar_error *oar_finite_check_start(oar_finite_check *check, oar_arena *arena,
                                  oar_executor *executor) {
  const oar_graph *graph = oar_executor_program(executor)->graph;
  check->initial_counts = OAR_NEW(arena, int64_t, graph->ops.count);
  if (!check->initial_counts) return oar_out_of_memory();
  OAR_EACH (op, graph->ops) {
    OAR_TRY(count_non_finite(executor, (*op)->state, &check->initial_counts[(*op)->index]));
  }
  return NULL;
}

oar_error *oar_finite_check_run(const oar_finite_check *check, oar_executor *executor,
                                int64_t step) {
  if (oar_executor_rank(executor) != 0) return NULL;
  OAR_EACH (op, oar_executor_program(executor)->graph->ops) {
    int64_t count;
    OAR_TRY(count_non_finite(executor, (*op)->state, &count));
    if (count <= check->initial_counts[(*op)->index]) continue;
    return oar_errorf(OAR_ERROR_STEP, "\"%s\" is no longer finite after step %" PRId64,
                      (*op)->state->name, step);
  }
  return NULL;
}
