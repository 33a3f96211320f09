// Simulated device memory and pinned memory. Each allocation is a mapping of its own:
//
//     guard | margin | the bytes asked for | margin to the next 256 | guard
//
// Any access to a guard crashes, and margins hold a pattern that is checked after each kernel.
// Device memory is accessible only while its own device's work runs. Freed addresses are not
// reused.
#include <search.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/cuda_sim/driver.h"

enum { ALIGNMENT = 256, GUARD = 1 << 20, NAN_BYTE = 0xff };

typedef struct allocation {
  sim_object object;
  sim_space space;
  char *pages, *start, *end, *pages_end;
  uint32_t pattern[ALIGNMENT / 4];
  bool open;
  struct allocation *next_open;
} allocation;

static void *tree;          // Every allocation, freed or not, as a tsearch() tree.
static allocation *opened;  // The list of allocations that running work may access.

static const char *kind_of(sim_space space) {
  return space == SIM_PINNED_MEMORY ? "pinned memory" : "device memory";
}

static char *as_pointer(CUdeviceptr address) {
  return (char *)(uintptr_t)address;  // NOLINT(performance-no-int-to-ptr)
}

static size_t round_up(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

// Orders allocations with their guards. A key is an allocation whose `start` alone is set.
static int compare(const void *key, const void *item) {
  uintptr_t address = (uintptr_t)((const allocation *)key)->start;
  const allocation *a = item;
  if (address < (uintptr_t)a->pages - GUARD) return -1;
  return address >= (uintptr_t)a->pages_end + GUARD ? 1 : 0;
}

static allocation *find(const void *address) {
  allocation key;
  key.start = (char *)address;
  allocation **found = tfind(&key, &tree, compare);
  return found ? *found : NULL;
}

const char *sim_memory_problem(const sim_device *device, const void *address, size_t size,
                               sim_space space) {
  const allocation *a = find(address);
  const char *start = address;
  if (!a) return "is neither device memory nor pinned memory";
  if (!a->object.alive) return "was freed";
  if (!(a->space & space)) return space == SIM_PINNED_MEMORY ? "is not pinned" : "is host memory";
  if (a->space == SIM_DEVICE_MEMORY && a->object.device != device) return "is another device's";
  if (size && start < a->start) return "is before the start of an allocation";
  if (size && (start > a->end || size > (size_t)(a->end - start))) {
    return "runs past the end of an allocation";
  }
  return NULL;
}

bool sim_memory_open(sim_device *device, const void *address, size_t size, const char *user) {
  const char *problem = sim_memory_problem(device, address, size, SIM_ANY_MEMORY);
  if (problem) {
    sim_fault(device, CUDA_ERROR_ILLEGAL_ADDRESS, "%s: address %p %s", user, address, problem);
    return false;
  }
  allocation *a = find(address);
  if (a->open) return true;
  if (a->space == SIM_DEVICE_MEMORY) {
    mprotect(a->pages, a->pages_end - a->pages, PROT_READ | PROT_WRITE);
  }
  a->open = true;
  a->next_open = opened;
  opened = a;
  return true;
}

static const char *tail_pattern(const allocation *a) {
  return (const char *)a->pattern + ALIGNMENT - (a->pages_end - a->end);
}

void sim_memory_check_margins(sim_device *device, const char *user) {
  for (const allocation *a = opened; a; a = a->next_open) {
    bool before = memcmp(a->start - ALIGNMENT, a->pattern, ALIGNMENT) != 0;
    if (!before && !memcmp(a->end, tail_pattern(a), a->pages_end - a->end)) continue;
    sim_fault(device, CUDA_ERROR_ILLEGAL_ADDRESS, "%s: wrote %s of an allocation of %td bytes",
              user, before ? "before the start" : "past the end", a->end - a->start);
  }
}

void sim_memory_close(void) {
  for (; opened; opened = opened->next_open) {
    opened->open = false;
    if (opened->space == SIM_PINNED_MEMORY) continue;
    mprotect(opened->pages, opened->pages_end - opened->pages, PROT_NONE);
  }
}

// ---- Allocating ---------------------------------------------------------------------------------

static char *reserve(char *address, size_t size) {
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (address ? MAP_FIXED : 0);
  return mmap(address, size, PROT_NONE, flags, -1, 0);
}

static void release(sim_object *object) {
  allocation *a = (allocation *)object;
  sim_memory_close();
  reserve(a->pages, a->pages_end - a->pages);
  if (a->space == SIM_DEVICE_MEMORY) object->device->memory_used -= a->pages_end - a->start;
}

// Fills a new allocation with NaN, and its margins with a pattern. The pattern is a signalling NaN
// that is unique to the allocation, so both a copy from another margin and arithmetic change it.
static void fill(allocation *a) {
  static uint32_t serial;
  uint32_t word = 0xff800001 + serial++ % 0x3fffff;
  for (size_t i = 0; i < ALIGNMENT / 4; i++) a->pattern[i] = word;
  memset(a->pages, NAN_BYTE, a->pages_end - a->pages);
  memcpy(a->start - ALIGNMENT, a->pattern, ALIGNMENT);
  memcpy(a->end, tail_pattern(a), a->pages_end - a->end);
}

static CUresult allocate(sim_space space, size_t size, void **address) {
  static sim_injection injection = {"OARLOCK_SIM_FAIL_ALLOCATION"};
  sim_device *device = sim_current();
  if (!size) return sim_refuse(CUDA_ERROR_INVALID_VALUE, "the size is 0");
  size_t room = space == SIM_DEVICE_MEMORY ? sim_config.memory - device->memory_used : SIZE_MAX / 2;
  if (sim_should_fail(&injection, device) || size > room / ALIGNMENT * ALIGNMENT) {
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  size_t padded = round_up(size, ALIGNMENT), mapped = round_up(padded + ALIGNMENT, getpagesize());
  char *mapping = reserve(NULL, GUARD + mapped + GUARD);
  if (mapping == MAP_FAILED) return CUDA_ERROR_OUT_OF_MEMORY;
  if (mprotect(mapping + GUARD, mapped, PROT_READ | PROT_WRITE)) {
    munmap(mapping, GUARD + mapped + GUARD);
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  allocation *a = sim_create(kind_of(space), sizeof *a);
  a->object.release = release;
  a->space = space;
  a->pages = mapping + GUARD;
  a->pages_end = a->pages + mapped;
  a->start = a->pages_end - padded;
  a->end = a->start + size;
  fill(a);
  tsearch(a, &tree, compare);
  if (space == SIM_DEVICE_MEMORY) {
    mprotect(a->pages, mapped, PROT_NONE);
    device->memory_used += padded;
  }
  *address = a->start;
  return CUDA_SUCCESS;
}

// Freeing waits for the device's work, as the real driver does.
static CUresult deallocate(sim_space space, const char *address) {
  if (!address) return CUDA_SUCCESS;
  allocation *a = find(address);
  if (!a || a->start != address) {
    return sim_refuse(CUDA_ERROR_INVALID_VALUE, "no allocation starts at %p", (void *)address);
  }
  if (sim_check(a, kind_of(space), NULL)) return CUDA_ERROR_INVALID_VALUE;
  SIM_TRY(sim_device_finish(a->object.device));
  sim_destroy(&a->object);
  return CUDA_SUCCESS;
}

CUresult cuMemGetInfo(size_t *free, size_t *total) {
  SIM_CALL(SIM_CONTEXT);
  *free = sim_config.memory - sim_current()->memory_used;
  *total = sim_config.memory;
  return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *dptr, size_t bytesize) {
  SIM_CALL(SIM_NO_CAPTURE);
  void *address = NULL;
  SIM_TRY(allocate(SIM_DEVICE_MEMORY, bytesize, &address));
  *dptr = (uintptr_t)address;
  return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr dptr) {
  SIM_CALL(SIM_NO_CAPTURE);
  return deallocate(SIM_DEVICE_MEMORY, as_pointer(dptr));
}

CUresult cuMemHostAlloc(void **pp, size_t bytesize, unsigned Flags) {
  SIM_CALL(SIM_NO_CAPTURE);
  unsigned known =
      CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP | CU_MEMHOSTALLOC_WRITECOMBINED;
  if (Flags & ~known) return CUDA_ERROR_INVALID_VALUE;
  return allocate(SIM_PINNED_MEMORY, bytesize, pp);
}

CUresult cuMemFreeHost(void *p) {
  SIM_CALL(SIM_NO_CAPTURE);
  return deallocate(SIM_PINNED_MEMORY, p);
}

// ---- Copying and filling ------------------------------------------------------------------------

typedef struct {
  char *to;
  const char *from;  // NULL to fill with `word`.
  size_t size;
  uint32_t word;
} transfer;

static void run_transfer(sim_device *device, void *payload) {
  const transfer *t = payload;
  if (!sim_memory_open(device, t->to, t->size, t->from ? "a copy" : "a memset")) return;
  if (t->from) {
    if (sim_memory_open(device, t->from, t->size, "a copy")) memcpy(t->to, t->from, t->size);
    return;
  }
  for (size_t i = 0; i + 4 <= t->size; i += 4) memcpy(t->to + i, &t->word, 4);
  memcpy(t->to + t->size / 4 * 4, &t->word, t->size % 4);
}

static CUresult check_bytes(const char *role, const void *address, size_t size, sim_space space) {
  const char *problem = sim_memory_problem(sim_current(), address, size, space);
  if (!problem) return CUDA_SUCCESS;
  return sim_refuse(CUDA_ERROR_INVALID_VALUE, "the %s (%zu bytes at %p) %s", role, size, address,
                    problem);
}

// `from_space` is 0 for a memset.
static CUresult add_transfer(CUstream stream, transfer t, sim_space to_space, int from_space) {
  SIM_TRY(sim_stream_check(stream));
  if (!t.size) return CUDA_SUCCESS;
  SIM_TRY(check_bytes("destination", t.to, t.size, to_space));
  if (from_space) {
    SIM_TRY(check_bytes("source", t.from, t.size, from_space));
    if (t.from < t.to + t.size && t.to < t.from + t.size) {
      return sim_refuse(CUDA_ERROR_INVALID_VALUE, "the source and the destination overlap");
    }
  }
  *(transfer *)sim_stream_add(stream, run_transfer, sizeof t) = t;
  return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr dstDevice, const void *srcHost, size_t ByteCount,
                           CUstream hStream) {
  SIM_CALL(SIM_CONTEXT);
  transfer t = {.to = as_pointer(dstDevice), .from = srcHost, .size = ByteCount};
  return add_transfer(hStream, t, SIM_DEVICE_MEMORY, SIM_PINNED_MEMORY);
}

CUresult cuMemcpyDtoHAsync(void *dstHost, CUdeviceptr srcDevice, size_t ByteCount,
                           CUstream hStream) {
  SIM_CALL(SIM_CONTEXT);
  transfer t = {.to = dstHost, .from = as_pointer(srcDevice), .size = ByteCount};
  return add_transfer(hStream, t, SIM_PINNED_MEMORY, SIM_DEVICE_MEMORY);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr dstDevice, CUdeviceptr srcDevice, size_t ByteCount,
                           CUstream hStream) {
  SIM_CALL(SIM_CONTEXT);
  transfer t = {.to = as_pointer(dstDevice), .from = as_pointer(srcDevice), .size = ByteCount};
  return add_transfer(hStream, t, SIM_DEVICE_MEMORY, SIM_DEVICE_MEMORY);
}

CUresult cuMemsetD8Async(CUdeviceptr dstDevice, unsigned char uc, size_t N, CUstream hStream) {
  SIM_CALL(SIM_CONTEXT);
  transfer t = {.to = as_pointer(dstDevice), .size = N, .word = uc * 0x01010101u};
  return add_transfer(hStream, t, SIM_DEVICE_MEMORY, 0);
}

CUresult cuMemsetD32Async(CUdeviceptr dstDevice, unsigned ui, size_t N, CUstream hStream) {
  SIM_CALL(SIM_CONTEXT);
  if (dstDevice % 4) return sim_refuse(CUDA_ERROR_INVALID_VALUE, "the address is misaligned");
  transfer t = {.to = as_pointer(dstDevice), .size = N * 4, .word = ui};
  return add_transfer(hStream, t, SIM_DEVICE_MEMORY, 0);
}
