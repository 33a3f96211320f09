// Allocates aligned memory, on transparent huge pages if it is large. Large memory that grows is a
// mapping of its own, whose pages mremap() moves to the front of a larger one.
#include "executor/cpu/memory.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "framework/ir/tensor.h"
#include "passes/schedule/buffer.h"

enum { HUGE_PAGE = 2 << 20 };

// One huge page saves hundreds of TLB misses in every sweep over a tensor. That is worth leaving up
// to half of the page unused.
static bool is_large(size_t bytes) { return bytes >= HUGE_PAGE / 2; }

static size_t whole_huge_pages(size_t bytes) {
  return (size_t)oar_round_up((int64_t)bytes, HUGE_PAGE);
}

static oar_error *lack_of(size_t bytes) {
  return oar_errorf(OAR_ERROR_MEMORY, "out of memory: %zu bytes are needed", bytes);
}

oar_error *oar_cpu_allocate(size_t bytes, void **address) {
  size_t alignment = is_large(bytes) ? HUGE_PAGE : OAR_BUFFER_ALIGNMENT;
  size_t size = is_large(bytes) ? whole_huge_pages(bytes) : bytes;
  if (size == 0) size = 1;  // Otherwise the address might be NULL.
  if (posix_memalign(address, alignment, size) != 0) return lack_of(bytes);
  if (is_large(bytes)) madvise(*address, size, MADV_HUGEPAGE);
  return NULL;
}

// ---- Memory that grows --------------------------------------------------------------------------

// Maps whole huge pages at a multiple of their size, or returns NULL.
static char *map_huge_pages(size_t size) {
  char *padded =
      mmap(NULL, size + HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (padded == MAP_FAILED) return NULL;
  size_t head = -(uintptr_t)padded % HUGE_PAGE;
  if (head) munmap(padded, head);
  munmap(padded + head + size, HUGE_PAGE - head);
  madvise(padded + head, size, MADV_HUGEPAGE);
  return padded + head;
}

static oar_error *grow_mapping(oar_cpu_memory *memory, size_t bytes) {
  size_t size = whole_huge_pages(bytes);
  char *larger = map_huge_pages(size);
  if (!larger) return lack_of(bytes);
  if (!is_large(memory->bytes)) {
    free(memory->data);
  } else if (mremap(memory->data, memory->bytes, size, MREMAP_MAYMOVE | MREMAP_FIXED, larger) ==
             MAP_FAILED) {
    // Linux may have unmapped `larger` already, and another thread may own that range by now. So it
    // is left alone. It has no pages.
    return lack_of(bytes);
  }
  *memory = (oar_cpu_memory){.data = larger, .bytes = size};
  return NULL;
}

oar_error *oar_cpu_memory_reserve(oar_cpu_memory *memory, size_t bytes) {
  if (memory->data && memory->bytes >= bytes) return NULL;
  if (is_large(bytes)) return grow_mapping(memory, bytes);
  void *larger;
  OAR_TRY(oar_cpu_allocate(bytes, &larger));
  free(memory->data);
  *memory = (oar_cpu_memory){.data = larger, .bytes = bytes};
  return NULL;
}

void oar_cpu_memory_free(oar_cpu_memory *memory) {
  if (is_large(memory->bytes)) {
    munmap(memory->data, memory->bytes);
  } else {
    free(memory->data);
  }
}
