// Counts the requests for memory that Oarlock and its static libraries make, and can refuse one.
#ifndef OARLOCK_TESTS_EXECUTOR_ALLOCATIONS_H_
#define OARLOCK_TESTS_EXECUTOR_ALLOCATIONS_H_

#include <stdatomic.h>

// The number of requests so far.
extern atomic_long allocation_count;
// The request that brings the count to this number fails. With 0, none does.
extern atomic_long refused_allocation;

#endif  // OARLOCK_TESTS_EXECUTOR_ALLOCATIONS_H_
