// A memory-mapped array that is safe against other programs. Whatever they do to the file, a reader
// gets either the bytes that the array had when it was opened, or an error.
//
// The process never touches the mapped pages, because a page beyond the end of a truncated file
// would raise SIGBUS. Instead the operating system copies them to a staging buffer, and for such a
// page the copy merely fails. Each copied block is compared with a checksum that was taken on
// opening, because a write through another mapping need not change the file's modification time.
//
// To read, request ranges, copy them, and call oar_file_mapping_check() before using any of the
// copies: a failure is only remembered, and leaves arbitrary bytes. One thread may use a mapping at
// a time.
#ifndef OARLOCK_DATA_FORMATS_FILE_MAPPING_H_
#define OARLOCK_DATA_FORMATS_FILE_MAPPING_H_

#include "base/error.h"
#include "data/formats/file_buffer.h"

enum {
  OAR_MAPPING_MAX_REQUEST_SIZE = 64 << 10,  // Bytes in one request.
  OAR_MAPPING_MAX_REQUESTS = 256,           // Separate ranges in one copy.
};

typedef struct oar_file_mapping oar_file_mapping;

// Maps a range of `file`, and reads it once to take the checksums. The buffer must be partial, and
// must outlive the mapping. The caller frees `*mapping` even if this fails.
oar_error *oar_file_mapping_open(const oar_file_buffer *file, size_t offset, size_t size,
                                 oar_file_mapping **mapping);
void oar_file_mapping_free(oar_file_mapping *mapping);

// Returns the address of the mapped range. It serves only to make requests: never dereference it.
const char *oar_file_mapping_start(const oar_file_mapping *mapping);

// Queues `size` bytes at `address`, and returns where oar_file_mapping_copy() will put them.
// Returns NULL if the queue is full, in which case the caller must copy first and then request
// again.
const char *oar_file_mapping_request(oar_file_mapping *mapping, const char *address, size_t size);

// Copies the queued ranges, and empties the queue. The copies are valid until the next call.
void oar_file_mapping_copy(oar_file_mapping *mapping);

// Fails if the mapped range has changed, or if a copy has failed. The error names the file.
oar_error *oar_file_mapping_check(oar_file_mapping *mapping);

#endif  // OARLOCK_DATA_FORMATS_FILE_MAPPING_H_
