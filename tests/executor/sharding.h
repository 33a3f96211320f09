// Compares a batch that is sharded over replicas or micro-batches with the same batch on one
// device.
#ifndef OARLOCK_TESTS_EXECUTOR_SHARDING_H_
#define OARLOCK_TESTS_EXECUTOR_SHARDING_H_

#include "tests/sketch/trial.h"

// Creates an empty sketch in which T stands for `dtype`, and b for a batch of size `batch`.
sketch *batch_sketch(oar_dtype dtype, int64_t batch);

// Whether there are at least `count` devices to test on.
bool has_replicas(int count);

// Whether training with `how` gives what the reference kernels give on one CPU. It compares the
// fetches of the first step, and all state after `steps` steps. `tolerance` is relative to a
// tensor's largest magnitude, or to 1 if that is less.
bool sharded_run_agrees(sketch *s, const fetch_list *fetches, setup how, int steps,
                        double tolerance);

#endif  // OARLOCK_TESTS_EXECUTOR_SHARDING_H_
