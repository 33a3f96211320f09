// Wraps the C library's allocators at link time. BUILD lists the wrapped functions.
#include "tests/executor/allocations.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>

atomic_long allocation_count, refused_allocation;

// The linker's --wrap sends calls of NAME to __wrap_NAME, and of __real_NAME to NAME.
#define WRAP(type, name, refusal, parameters, arguments)                        \
  type real_##name parameters __asm__("__real_" #name);                         \
  type wrap_##name parameters __asm__("__wrap_" #name);                         \
  type wrap_##name parameters {                                                 \
    if (++allocation_count != refused_allocation) return real_##name arguments; \
    errno = ENOMEM;                                                             \
    return refusal;                                                             \
  }

WRAP(void *, malloc, NULL, (size_t size), (size))
WRAP(void *, calloc, NULL, (size_t count, size_t size), (count, size))
WRAP(void *, realloc, NULL, (void *old, size_t size), (old, size))
WRAP(void *, aligned_alloc, NULL, (size_t alignment, size_t size), (alignment, size))
WRAP(int, posix_memalign, ENOMEM, (void **result, size_t alignment, size_t size),
     (result, alignment, size))
WRAP(void *, mmap, MAP_FAILED,
     (void *at, size_t size, int access, int flags, int file, off_t offset),
     (at, size, access, flags, file, offset))
