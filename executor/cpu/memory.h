// Aligned host memory, for state, the arena and scratch memory.
#ifndef OARLOCK_EXECUTOR_CPU_MEMORY_H_
#define OARLOCK_EXECUTOR_CPU_MEMORY_H_

#include <stddef.h>

#include "base/error.h"

// Allocates uninitialised memory that is aligned to OAR_BUFFER_ALIGNMENT, and that free() releases.
// `bytes` may be 0.
oar_error *oar_cpu_allocate(size_t bytes, void **address);

// Memory that only ever grows. Initialise it as {0}.
typedef struct {
  char *data;
  size_t bytes;
} oar_cpu_memory;

// Makes `memory` at least `bytes` large. Growing may move it, and leaves its contents unspecified.
// Large memory keeps the pages that it has, so only the new ones are faulted in. If this fails,
// `memory` is unchanged.
oar_error *oar_cpu_memory_reserve(oar_cpu_memory *memory, size_t bytes);
void oar_cpu_memory_free(oar_cpu_memory *memory);

#endif  // OARLOCK_EXECUTOR_CPU_MEMORY_H_
