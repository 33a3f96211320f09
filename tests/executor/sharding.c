// Trains a sketch twice, sharded and on the reference kernels, and compares the results.
#include "tests/executor/sharding.h"

#include <math.h>

sketch *batch_sketch(oar_dtype dtype, int64_t batch) {
  sketch *s = sketch_of("");
  s->dtype = dtype;
  s->batch_letter = 'b';
  SKETCH_SIZE(s, 'b') = batch;
  return s;
}

bool has_replicas(int count) { return count <= env_int_or("OARLOCK_TEST_REPLICAS", 8); }

static bool is_close(const char *name, oar_tensor actual, oar_tensor expected, double tolerance) {
  return tensors_agree(name, actual, expected, 0, tolerance * fmax(1, peak_of(expected)));
}

bool sharded_run_agrees(sketch *s, const fetch_list *fetches, setup how, int steps,
                        double tolerance) {
  trial reference = trial_start(s, oracle), sharded = trial_start(s, how);
  const oar_tensor *expected = trial_run(reference, TRAINING, fetches);
  const oar_tensor *actual = trial_run(sharded, TRAINING, fetches);
  bool agrees = true;
  OAR_EACH (name, *fetches) agrees &= is_close(*name, *actual++, *expected++, tolerance);
  for (int step = 1; step < steps; step++) {
    trial_run(reference, TRAINING, fetches);
    trial_run(sharded, TRAINING, fetches);
  }
  oar_feed state;
  for (size_t i = 0; oar_executor_state_at(reference.executor, i, &state); i++) {
    const char *name = state.name;
    agrees &= is_close(name, trial_state(sharded, name), trial_state(reference, name), tolerance);
  }
  oar_executor_free(reference.executor);
  oar_executor_free(sharded.executor);
  if (agrees) return true;
  print_error("with %s and %d micro-batches, on a batch of %d:\n%s", setup_phrase(how).text,
              how.micro_batches, (int)SKETCH_SIZE(s, 'b'), s->text.data);
  return false;
}
