// A large array that stays in its file, and gives either the bytes that it had when it was opened
// or an error, whatever other programs do to the file.
//
// The process never touches the mapped pages, since one that was cut off would raise SIGBUS. It
// has the kernel copy them, many ranges in one call, which then merely fails. Each block that is
// copied is compared with the checksum that it had at first, because a write through another
// mapping need not show in the file's time of modification.
//
// A failure is remembered, and leaves arbitrary bytes in the copies. So a reader reads all that it
// needs, and calls oar_mapping_check() before it uses any of it. One thread reads at a time.
#ifndef OARLOCK_DATA_FORMATS_MAPPING_H_
#define OARLOCK_DATA_FORMATS_MAPPING_H_

#include "data/formats/file_buffer.h"

enum { OAR_MAPPING_MAX_REQUEST_SIZE = 64 << 10, OAR_MAPPING_MAX_REQUESTS = 256 };

typedef struct oar_mapping oar_mapping;

// Maps a part of `file`, which is on disk and must outlive the mapping, and reads it through once.
// The caller frees `*mapping` whatever happens.
oar_error *oar_mapping_open(const oar_file_buffer *file, size_t offset, size_t size,
                            oar_mapping **mapping);
void oar_mapping_free(oar_mapping *mapping);

// Where the part lies. Addresses in it are only for requests, and must not be dereferenced.
const char *oar_mapping_start(const oar_mapping *mapping);

// Gives the place to which the next fetch will copy these bytes. NULL if a fetch must come first.
const char *oar_mapping_request(oar_mapping *mapping, const char *address, size_t size);
// Copies what was requested. The copies are valid until the next fetch.
void oar_mapping_fetch(oar_mapping *mapping);

// Fails if the part has changed, or a fetch has failed. The error names the file.
oar_error *oar_mapping_check(oar_mapping *mapping);

#endif  // OARLOCK_DATA_FORMATS_MAPPING_H_
