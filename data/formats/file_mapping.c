// Reads a mapped file through the operating system. The staging buffer is an in-memory file
// (memfd), and one pwritev() copies many ranges of the mapping into it. A row costs some tens of
// nanoseconds that way, whereas a pread() for each row costs hundreds.
#include "data/formats/file_mapping.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#include "framework/ir/philox.h"

// The range is checksummed in blocks. A row is copied with all the blocks that it touches, so
// blocks are as small as a budget of MAX_BLOCKS checksums allows.
enum { MIN_BLOCK_BITS = 7, MAX_BLOCK_BITS = 12, MAX_BLOCKS = 4 << 20 };
enum { KEY_COUNT = (1 << MAX_BLOCK_BITS) / sizeof(uint32_t) };  // One key per word of a block.
enum { STAGING_SIZE = 4 * OAR_MAPPING_MAX_REQUEST_SIZE, CACHE_LINE = 64, PREFETCH_SIZE = 256 };

struct oar_file_mapping {
  const oar_file_buffer *file;
  struct stat status;  // The file's status at the latest check.
  char *pages;         // The address from mmap(), which is at a page boundary.
  char *start;         // The first byte of the range.
  size_t size;

  int block_bits;       // A block has 1 << block_bits bytes.
  uint32_t *checksums;  // One for each block.
  uint32_t keys[KEY_COUNT];
  bool has_checksums;  // False during the first read, which records them.
  bool has_changed;    // A block has differed from its checksum.
  bool has_failed;     // A copy has failed.

  int staging_file;
  char *staging;
  // The queued ranges. Each is made of whole blocks, and their copies follow each other in order.
  struct iovec ranges[OAR_MAPPING_MAX_REQUESTS];
  size_t range_count;
  size_t queued_size;  // Total size of the queued ranges.
};

static size_t min_size(size_t a, size_t b) { return a < b ? a : b; }

// Computes the NH hash of UMAC. Each word of the block's first half is paired with one of its
// second half, so that the compiler vectorises the loop. zlib's CRC would take longer than a small
// model's step.
static uint32_t checksum(const uint32_t *keys, const char *bytes, size_t size) {
  typedef uint32_t __attribute__((aligned(1), may_alias)) unaligned;
  const unaligned *words = (const unaligned *)bytes;
  size_t half = size / (2 * sizeof *words);
  uint64_t sum = 0;
  for (size_t i = 0; i < half; i++) {
    sum += (uint64_t)(words[i] + keys[i]) * (words[half + i] + keys[half + i]);
  }
  // The range's last block may end in a few bytes that make no pair of words.
  for (size_t i = 2 * half * sizeof *words; i < size; i++) sum = sum * 257 + (uint8_t)bytes[i];
  const uint64_t golden_ratio = 0x9e3779b97f4a7c15;  // Fibonacci hashing folds the sum to 32 bits.
  return (uint32_t)(sum * golden_ratio >> 32);
}

// ---- Reading ------------------------------------------------------------------------------------

const char *oar_file_mapping_start(const oar_file_mapping *mapping) { return mapping->start; }

static size_t offset_of(const oar_file_mapping *mapping, const void *address) {
  return (size_t)((const char *)address - mapping->start);
}

// Lets the cache misses of a batch's rows overlap. Unlike a load, a prefetch never raises SIGBUS.
static void prefetch(const oar_file_mapping *mapping, size_t first, size_t end) {
  __builtin_prefetch(&mapping->checksums[first >> mapping->block_bits]);
  for (size_t at = first; at < min_size(end, first + PREFETCH_SIZE); at += CACHE_LINE) {
    __builtin_prefetch(mapping->start + at);
  }
}

// Returns whether `offset` lies in the last queued range or at its end, as it does when rows are
// read in order. For an offset before the range, the unsigned difference wraps around.
static bool continues_last_range(const oar_file_mapping *mapping, size_t offset) {
  if (!mapping->range_count) return false;
  const struct iovec *last = &mapping->ranges[mapping->range_count - 1];
  return offset - offset_of(mapping, last->iov_base) <= last->iov_len;
}

const char *oar_file_mapping_request(oar_file_mapping *mapping, const char *address, size_t size) {
  // Round the request out to whole blocks, from `first` up to `end`.
  size_t mask = ((size_t)1 << mapping->block_bits) - 1;
  size_t offset = offset_of(mapping, address);
  size_t first = offset & ~mask;
  size_t end = min_size((offset + size + mask) & ~mask, mapping->size);
  if (mapping->queued_size + end - first > STAGING_SIZE) return NULL;

  if (!continues_last_range(mapping, first)) {
    if (mapping->range_count == OAR_MAPPING_MAX_REQUESTS) return NULL;
    mapping->ranges[mapping->range_count++] = (struct iovec){.iov_base = mapping->start + first};
    prefetch(mapping, first, end);
  }

  // Grow the last range to cover the request.
  struct iovec *range = &mapping->ranges[mapping->range_count - 1];
  size_t range_start = offset_of(mapping, range->iov_base);
  size_t copy_start = mapping->queued_size - range->iov_len;
  if (end - range_start > range->iov_len) range->iov_len = end - range_start;
  mapping->queued_size = copy_start + range->iov_len;
  return mapping->staging + copy_start + (offset - range_start);
}

// Compares the blocks of a range's copy with their checksums, or records them on the first read.
static void verify_blocks(oar_file_mapping *mapping, const struct iovec *range, const char *copy) {
  size_t block_size = (size_t)1 << mapping->block_bits;
  size_t first_block = offset_of(mapping, range->iov_base) >> mapping->block_bits;
  uint32_t *expected = &mapping->checksums[first_block];
  for (size_t at = 0; at < range->iov_len; at += block_size, expected++) {
    uint32_t found = checksum(mapping->keys, copy + at, min_size(block_size, range->iov_len - at));
    if (!mapping->has_checksums) *expected = found;
    if (found != *expected) mapping->has_changed = true;
  }
}

void oar_file_mapping_copy(oar_file_mapping *mapping) {
  ssize_t copied = pwritev(mapping->staging_file, mapping->ranges, (int)mapping->range_count, 0);
  if (copied != (ssize_t)mapping->queued_size) mapping->has_failed = true;
  const char *copy = mapping->staging;
  for (size_t i = 0; i < mapping->range_count && !mapping->has_failed; i++) {
    verify_blocks(mapping, &mapping->ranges[i], copy);
    copy += mapping->ranges[i].iov_len;
  }
  mapping->range_count = 0;
  mapping->queued_size = 0;
}

static bool is_intact(const oar_file_mapping *mapping) {
  return !mapping->has_changed && !mapping->has_failed;
}

static void verify_all_blocks(oar_file_mapping *mapping) {
  for (size_t at = 0; at < mapping->size && is_intact(mapping);
       at += OAR_MAPPING_MAX_REQUEST_SIZE) {
    size_t size = min_size(OAR_MAPPING_MAX_REQUEST_SIZE, mapping->size - at);
    oar_file_mapping_request(mapping, mapping->start + at, size);
    oar_file_mapping_copy(mapping);
  }
}

oar_error *oar_file_mapping_check(oar_file_mapping *mapping) {
  // A file that was only touched or appended to is still good, so the checksums decide.
  if (oar_file_buffer_was_written(mapping->file, &mapping->status)) {
    verify_all_blocks(mapping);
    if (mapping->has_failed) mapping->has_changed = true;  // The file was truncated.
  }
  if (is_intact(mapping)) return NULL;
  const char *path = mapping->file->path;
  if (!mapping->has_changed) return oar_errorf(OAR_ERROR_IO, "%s: cannot read a part of it", path);
  return oar_errorf(OAR_ERROR_DATA, "%s: the file changed while it was in use", path);
}

// ---- Opening ------------------------------------------------------------------------------------

static oar_error *map(int descriptor, size_t offset, size_t size, char **pages) {
  void *mapped = mmap(NULL, size, PROT_READ, MAP_SHARED, descriptor, (off_t)offset);
  if (mapped == MAP_FAILED) return oar_errorf(OAR_ERROR_IO, "cannot map: %m");
  *pages = mapped;
  return NULL;
}

static oar_error *map_file_and_staging(oar_file_mapping *mapping, size_t offset) {
  mapping->staging_file = memfd_create("oarlock", MFD_CLOEXEC);
  if (mapping->staging_file < 0 || ftruncate(mapping->staging_file, STAGING_SIZE) != 0) {
    return oar_errorf(OAR_ERROR_IO, "cannot make a buffer to read it through: %m");
  }
  OAR_TRY(map(mapping->staging_file, 0, STAGING_SIZE, &mapping->staging));
  size_t offset_in_page = offset % (size_t)sysconf(_SC_PAGESIZE);
  OAR_TRY(map(mapping->file->descriptor, offset - offset_in_page, offset_in_page + mapping->size,
              &mapping->pages));
  mapping->start = mapping->pages + offset_in_page;
  return NULL;
}

static oar_error *take_checksums(oar_file_mapping *mapping) {
  int bits = MIN_BLOCK_BITS;
  while (bits < MAX_BLOCK_BITS && mapping->size >> bits > MAX_BLOCKS) bits++;
  mapping->block_bits = bits;
  mapping->checksums = calloc((mapping->size >> bits) + 1, sizeof *mapping->checksums);
  if (!mapping->checksums) return oar_out_of_memory();
  for (uint64_t i = 0; i < KEY_COUNT; i++) {
    mapping->keys[i] = (uint32_t)oar_philox_word64(oar_philox(0, i, 0), 0);
  }
  verify_all_blocks(mapping);
  mapping->has_checksums = true;
  OAR_TRY(oar_file_buffer_check_unchanged(mapping->file));
  return mapping->has_failed ? oar_errorf(OAR_ERROR_IO, "cannot read a part of it") : NULL;
}

oar_error *oar_file_mapping_open(const oar_file_buffer *file, size_t offset, size_t size,
                                 oar_file_mapping **mapping) {
  *mapping = malloc(sizeof **mapping);
  if (!*mapping) return oar_out_of_memory();
  **mapping = (oar_file_mapping){.file = file, .status = file->status, .size = size};
  OAR_TRY(map_file_and_staging(*mapping, offset));
  return take_checksums(*mapping);
}

void oar_file_mapping_free(oar_file_mapping *mapping) {
  if (!mapping) return;
  if (mapping->pages) {
    munmap(mapping->pages, (size_t)(mapping->start - mapping->pages) + mapping->size);
  }
  if (mapping->staging) munmap(mapping->staging, STAGING_SIZE);
  if (mapping->staging_file >= 0) close(mapping->staging_file);
  free(mapping->checksums);
  free(mapping);
}
