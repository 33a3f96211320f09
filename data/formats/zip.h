// As much of the zip format as NumPy's .npz needs: members that are stored, which can then be read
// where they lie, or deflated, and of any size.
#ifndef OARLOCK_DATA_FORMATS_ZIP_H_
#define OARLOCK_DATA_FORMATS_ZIP_H_

#include "base/arena.h"
#include "data/formats/file_buffer.h"

typedef struct {
  const char *name;
  uint64_t header_offset, packed_size, size;
  uint32_t checksum;
  int method;
} oar_zip_member;

typedef OAR_LIST(oar_zip_member) oar_zip_members;

oar_error *oar_zip_list(oar_arena *arena, const oar_file_buffer *archive, oar_zip_members *members);

// Finds the member's bytes in the archive, which are its contents unless it is deflated.
oar_error *oar_zip_locate(const oar_file_buffer *archive, const oar_zip_member *member,
                          size_t *offset, bool *is_deflated);

// Unpacks the first `size` bytes of a member that has that many, into `arena`.
oar_error *oar_zip_unpack(oar_arena *arena, const oar_file_buffer *archive,
                          const oar_zip_member *member, size_t size, oar_span *bytes);

#endif  // OARLOCK_DATA_FORMATS_ZIP_H_
