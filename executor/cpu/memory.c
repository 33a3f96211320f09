// Allocates aligned memory, on transparent huge pages if it is large.
#include "executor/cpu/memory.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "framework/ir/tensor.h"
#include "passes/schedule/buffer.h"

enum { HUGE_PAGE = 2 << 20 };

oar_error *oar_cpu_allocate(size_t bytes, void **address) {
  // One huge page saves hundreds of TLB misses in every sweep over a tensor. That is worth leaving
  // up to half of the page unused.
  bool is_large = bytes >= HUGE_PAGE / 2;
  size_t alignment = is_large ? HUGE_PAGE : OAR_BUFFER_ALIGNMENT;
  size_t size = is_large ? (size_t)oar_round_up((int64_t)bytes, HUGE_PAGE) : bytes;
  if (size == 0) size = 1;  // Otherwise the address might be NULL.
  if (posix_memalign(address, alignment, size) != 0) {
    return oar_errorf(OAR_ERROR_MEMORY, "out of memory: %zu bytes are needed", bytes);
  }
  if (is_large) madvise(*address, size, MADV_HUGEPAGE);
  return NULL;
}

oar_error *oar_cpu_memory_reserve(oar_cpu_memory *memory, size_t bytes) {
  if (memory->data && memory->bytes >= bytes) return NULL;
  void *larger;
  OAR_TRY(oar_cpu_allocate(bytes, &larger));
  free(memory->data);
  *memory = (oar_cpu_memory){.data = larger, .bytes = bytes};
  return NULL;
}
