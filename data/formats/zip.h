// Reads as much of the zip format as NumPy's .npz needs: members of any size (ZIP64), which are
// either deflated or uncompressed. An uncompressed member can be read in place.
#ifndef OARLOCK_DATA_FORMATS_ZIP_H_
#define OARLOCK_DATA_FORMATS_ZIP_H_

#include "base/arena.h"
#include "base/error.h"
#include "data/formats/file_buffer.h"
#include "data/formats/span.h"

// An entry of the archive's central directory.
typedef struct {
  const char *name;
  uint64_t header_offset;  // Where the member's local header starts in the archive.
  uint64_t compressed_size, size;
  uint32_t checksum;  // CRC-32 of the uncompressed bytes.
  int method;         // The format's code for the compression method.
} oar_zip_member;

typedef OAR_LIST(oar_zip_member) oar_zip_members;

// Appends the archive's members to `members`. The list and the names are allocated in `arena`.
oar_error *oar_zip_list(oar_arena *arena, const oar_file_buffer *archive, oar_zip_members *members);

// Finds where a member's bytes start in the archive, and checks that they can be read.
oar_error *oar_zip_locate(const oar_file_buffer *archive, const oar_zip_member *member,
                          size_t *offset, bool *is_deflated);

// Unpacks the first `size` bytes of a member into `arena`. The member must have that many.
oar_error *oar_zip_unpack(oar_arena *arena, const oar_file_buffer *archive,
                          const oar_zip_member *member, size_t size, oar_span *bytes);

#endif  // OARLOCK_DATA_FORMATS_ZIP_H_
