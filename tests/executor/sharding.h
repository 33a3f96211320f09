// Compares a batch that is shared out with the same batch on one device.
#ifndef OARLOCK_TESTS_EXECUTOR_SHARDING_H_
#define OARLOCK_TESTS_EXECUTOR_SHARDING_H_

#include "tests/sketch/trial.h"

// An empty sketch whose T is `dtype` and whose b is `batch`.
sketch *batch_sketch(oar_dtype dtype, int64_t batch);

// Whether there are so many devices to test on.
bool has_replicas(int count);

// Whether the fetches of the first training step, and all state after `steps`, are within
// `tolerance` of the reference kernels' on one CPU, relative to each tensor's peak or to 1.
bool sharded_run_agrees(sketch *s, const fetch_list *fetches, setup how, int steps,
                        double tolerance);

#endif  // OARLOCK_TESTS_EXECUTOR_SHARDING_H_
