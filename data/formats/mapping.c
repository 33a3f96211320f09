// The kernel's copy is a pwritev() from the mapped file to a small staging buffer, which is a file
// in memory. A row costs some tens of nanoseconds that way, where a pread() of its own costs
// hundreds.
#include "data/formats/mapping.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#include "framework/ir/philox.h"

// Blocks are as small as MOST_BLOCKS checksums allow, since a row is read with all of its blocks.
enum { SMALLEST_BLOCK_BITS = 7, LARGEST_BLOCK_BITS = 12, MOST_BLOCKS = 4 << 20 };
enum { KEY_COUNT = (1 << LARGEST_BLOCK_BITS) / sizeof(uint32_t) };
enum { STAGING_SIZE = 4 * OAR_MAPPING_MAX_REQUEST_SIZE, CACHE_LINE = 64, PREFETCH_SIZE = 256 };

struct oar_mapping {
  const oar_file_buffer *file;
  struct stat status;  // Of the file, when the part was last seen to be whole.
  char *pages, *start;
  size_t size;

  int block_bits;
  uint32_t *checksums;
  uint32_t keys[KEY_COUNT];
  bool has_checksums, has_changed, has_failed;

  int staging_file;
  char *staging;
  struct iovec ranges[OAR_MAPPING_MAX_REQUESTS];  // Of whole blocks, in the order of their copies.
  size_t range_count, staged;
};

static size_t smaller(size_t a, size_t b) { return a < b ? a : b; }

// The NH hash of UMAC, with each word of a block's first half paired with one of its second, so
// that the compiler vectorises it. A CRC from zlib would take longer than a small model's step.
static uint32_t checksum(const uint32_t *keys, const char *bytes, size_t size) {
  typedef uint32_t __attribute__((aligned(1), may_alias)) unaligned;
  const unaligned *words = (const unaligned *)bytes;
  size_t half = size / (2 * sizeof *words);
  uint64_t sum = 0;
  for (size_t i = 0; i < half; i++) {
    sum += (uint64_t)(words[i] + keys[i]) * (words[half + i] + keys[half + i]);
  }
  for (size_t i = 2 * half * sizeof *words; i < size; i++) sum = sum * 257 + (uint8_t)bytes[i];
  return (uint32_t)(sum * 0x9e3779b97f4a7c15 >> 32);
}

// ---- Reading ------------------------------------------------------------------------------------

const char *oar_mapping_start(const oar_mapping *mapping) { return mapping->start; }

static size_t offset_of(const oar_mapping *mapping, const void *address) {
  return (size_t)((const char *)address - mapping->start);
}

// A prefetch never faults. It lets the cache misses of a batch's rows overlap.
static void prefetch(const oar_mapping *mapping, size_t first, size_t end) {
  __builtin_prefetch(&mapping->checksums[first >> mapping->block_bits]);
  for (size_t at = first; at < smaller(end, first + PREFETCH_SIZE); at += CACHE_LINE) {
    __builtin_prefetch(mapping->start + at);
  }
}

const char *oar_mapping_request(oar_mapping *mapping, const char *address, size_t size) {
  size_t mask = ((size_t)1 << mapping->block_bits) - 1, offset = offset_of(mapping, address);
  size_t first = offset & ~mask, end = smaller((offset + size + mask) & ~mask, mapping->size);
  if (mapping->staged + end - first > STAGING_SIZE) return NULL;

  // Rows that come in order extend the last range.
  struct iovec *range = mapping->ranges + mapping->range_count;
  if (mapping->range_count && first - offset_of(mapping, range[-1].iov_base) <= range[-1].iov_len) {
    range--;
  } else if (mapping->range_count < OAR_MAPPING_MAX_REQUESTS) {
    *range = (struct iovec){.iov_base = mapping->start + first};
    mapping->range_count++;
    prefetch(mapping, first, end);
  } else {
    return NULL;
  }
  size_t base = offset_of(mapping, range->iov_base), copy = mapping->staged - range->iov_len;
  if (end - base > range->iov_len) range->iov_len = end - base;
  mapping->staged = copy + range->iov_len;
  return mapping->staging + copy + (offset - base);
}

static void compare_blocks(oar_mapping *mapping, const struct iovec *range, const char *copy) {
  size_t block = (size_t)1 << mapping->block_bits;
  uint32_t *known = &mapping->checksums[offset_of(mapping, range->iov_base) >> mapping->block_bits];
  for (size_t at = 0; at < range->iov_len; at += block, known++) {
    uint32_t found = checksum(mapping->keys, copy + at, smaller(block, range->iov_len - at));
    if (!mapping->has_checksums) *known = found;
    if (found != *known) mapping->has_changed = true;
  }
}

void oar_mapping_fetch(oar_mapping *mapping) {
  ssize_t copied = pwritev(mapping->staging_file, mapping->ranges, (int)mapping->range_count, 0);
  mapping->has_failed |= copied != (ssize_t)mapping->staged;
  const char *copy = mapping->staging;
  for (size_t i = 0; i < mapping->range_count && !mapping->has_failed; i++) {
    compare_blocks(mapping, &mapping->ranges[i], copy);
    copy += mapping->ranges[i].iov_len;
  }
  mapping->range_count = mapping->staged = 0;
}

static bool is_whole(const oar_mapping *mapping) {
  return !mapping->has_changed && !mapping->has_failed;
}

static void read_through(oar_mapping *mapping) {
  for (size_t at = 0; at < mapping->size && is_whole(mapping); at += OAR_MAPPING_MAX_REQUEST_SIZE) {
    oar_mapping_request(mapping, mapping->start + at,
                        smaller(OAR_MAPPING_MAX_REQUEST_SIZE, mapping->size - at));
    oar_mapping_fetch(mapping);
  }
}

oar_error *oar_mapping_check(oar_mapping *mapping) {
  // A file that was only touched, or added to, is still good.
  if (oar_file_buffer_was_written(mapping->file, &mapping->status)) {
    read_through(mapping);
    mapping->has_changed |= mapping->has_failed;
  }
  if (is_whole(mapping)) return NULL;
  const char *path = mapping->file->path;
  if (!mapping->has_changed) return oar_errorf(OAR_ERROR_IO, "%s: cannot read a part of it", path);
  return oar_errorf(OAR_ERROR_DATA, "%s: the file changed while it was in use", path);
}

// ---- Opening ------------------------------------------------------------------------------------

static oar_error *map(int file, size_t offset, size_t size, char **pages) {
  void *mapped = mmap(NULL, size, PROT_READ, MAP_SHARED, file, (off_t)offset);
  if (mapped == MAP_FAILED) return oar_errorf(OAR_ERROR_IO, "cannot map: %m");
  *pages = mapped;
  return NULL;
}

static oar_error *map_file_and_staging(oar_mapping *mapping, size_t offset) {
  mapping->staging_file = memfd_create("oarlock", MFD_CLOEXEC);
  if (mapping->staging_file < 0 || ftruncate(mapping->staging_file, STAGING_SIZE) != 0) {
    return oar_errorf(OAR_ERROR_IO, "cannot make a buffer to read it through: %m");
  }
  OAR_TRY(map(mapping->staging_file, 0, STAGING_SIZE, &mapping->staging));
  size_t lead = offset % (size_t)sysconf(_SC_PAGESIZE);
  OAR_TRY(map(mapping->file->descriptor, offset - lead, lead + mapping->size, &mapping->pages));
  mapping->start = mapping->pages + lead;
  return NULL;
}

static oar_error *take_checksums(oar_mapping *mapping) {
  int bits = SMALLEST_BLOCK_BITS;
  while (bits < LARGEST_BLOCK_BITS && mapping->size >> bits > MOST_BLOCKS) bits++;
  mapping->block_bits = bits;
  mapping->checksums = calloc((mapping->size >> bits) + 1, sizeof *mapping->checksums);
  if (!mapping->checksums) return oar_out_of_memory();
  for (uint64_t i = 0; i < KEY_COUNT; i++) {
    mapping->keys[i] = (uint32_t)oar_philox_word64(oar_philox(0, i, 0), 0);
  }
  read_through(mapping);
  mapping->has_checksums = true;
  OAR_TRY(oar_file_buffer_check_unchanged(mapping->file));
  return mapping->has_failed ? oar_errorf(OAR_ERROR_IO, "cannot read a part of it") : NULL;
}

oar_error *oar_mapping_open(const oar_file_buffer *file, size_t offset, size_t size,
                            oar_mapping **mapping) {
  *mapping = malloc(sizeof **mapping);
  if (!*mapping) return oar_out_of_memory();
  **mapping = (oar_mapping){.file = file, .status = file->status, .size = size};
  OAR_TRY(map_file_and_staging(*mapping, offset));
  return take_checksums(*mapping);
}

void oar_mapping_free(oar_mapping *mapping) {
  if (!mapping) return;
  if (mapping->pages) {
    munmap(mapping->pages, (size_t)(mapping->start - mapping->pages) + mapping->size);
  }
  if (mapping->staging) munmap(mapping->staging, STAGING_SIZE);
  if (mapping->staging_file >= 0) close(mapping->staging_file);
  free(mapping->checksums);
  free(mapping);
}
