// The records and their offsets are those of section 4.3 of PKWARE's APPNOTE. Debian's minizip
// would not do: it misreads the 64-bit sizes of large members.
#include "data/formats/zip.h"

#include <string.h>

#include "data/formats/inflate.h"

enum { END_SIZE = 22, LOCATOR_SIZE = 20, END64_SIZE = 56, ENTRY_SIZE = 46, LOCAL_SIZE = 30 };
enum { ZIP64_EXTRA = 1, STORED = 0, DEFLATED = 8, ENCRYPTED_FLAG = 1 };

static oar_error *damaged(void) {
  return oar_errorf(OAR_ERROR_DATA, "its zip directory is damaged, or the file is cut short");
}

static uint64_t field(const char *record, size_t offset, size_t size) {
  uint64_t value = 0;
  memcpy(&value, record + offset, size);
  return value;
}

static bool has_part(const oar_file_buffer *archive, uint64_t offset, uint64_t size) {
  return offset <= archive->size && size <= archive->size - offset;
}

static oar_error *read_part(const oar_file_buffer *archive, uint64_t offset, size_t size,
                            char *part) {
  return has_part(archive, offset, size) ? oar_file_buffer_read(archive, offset, size, part)
                                         : damaged();
}

static oar_error *read_record(const oar_file_buffer *archive, uint64_t offset, size_t size,
                              const char *signature, char *record) {
  OAR_TRY(read_part(archive, offset, size, record));
  return memcmp(record, signature, strlen(signature)) == 0 ? NULL : damaged();
}

// ---- The directory ------------------------------------------------------------------------------

// The archive's last record is followed only by a comment.
static oar_error *find_directory(oar_arena *arena, const oar_file_buffer *archive, uint64_t *offset,
                                 uint64_t *count) {
  size_t size = LOCATOR_SIZE + END_SIZE + UINT16_MAX;
  if (size > archive->size) size = archive->size;
  char *tail = oar_arena_allocate(arena, size, 1);
  if (!tail) return oar_out_of_memory();
  OAR_TRY(read_part(archive, archive->size - size, size, tail));
  for (size_t back = END_SIZE; back <= size; back++) {
    const char *end = tail + size - back;
    if (memcmp(end, "PK\5\6", 4) != 0) continue;
    *count = field(end, 10, 2);
    *offset = field(end, 16, 4);
    if (back + LOCATOR_SIZE > size || memcmp(end - LOCATOR_SIZE, "PK\6\7", 4) != 0) return NULL;
    char end64[END64_SIZE];
    OAR_TRY(read_record(archive, field(end - LOCATOR_SIZE, 8, 8), sizeof end64, "PK\6\6", end64));
    *count = field(end64, 32, 8);
    *offset = field(end64, 48, 8);
    return NULL;
  }
  return damaged();
}

// Those of the numbers that did not fit into 32 bits stand, in order, in an extra field.
static void widen(oar_span extra, uint64_t *const numbers[3]) {
  for (size_t at = 0, end; at + 4 <= extra.size; at = end) {
    end = at + 4 + field(extra.bytes, at + 2, 2);
    if (field(extra.bytes, at, 2) != ZIP64_EXTRA || end > extra.size) continue;
    for (size_t i = 0, next = at + 4; i < 3 && next + 8 <= end; i++) {
      if (*numbers[i] != UINT32_MAX) continue;
      *numbers[i] = field(extra.bytes, next, 8);
      next += 8;
    }
  }
}

// Moves `offset` on to the next entry.
static oar_error *read_entry(oar_arena *arena, const oar_file_buffer *archive, uint64_t *offset,
                             oar_zip_member *member) {
  char entry[ENTRY_SIZE];
  OAR_TRY(read_record(archive, *offset, sizeof entry, "PK\1\2", entry));
  size_t name_size = field(entry, 28, 2), extra_size = field(entry, 30, 2);
  char *name = oar_arena_allocate(arena, name_size + extra_size + 1, 1);
  if (!name) return oar_out_of_memory();
  OAR_TRY(read_part(archive, *offset + ENTRY_SIZE, name_size + extra_size, name));
  *offset += ENTRY_SIZE + name_size + extra_size + field(entry, 32, 2);
  *member = (oar_zip_member){
      .name = name,
      .header_offset = field(entry, 42, 4),
      .packed_size = field(entry, 20, 4),
      .size = field(entry, 24, 4),
      .checksum = (uint32_t)field(entry, 16, 4),
      .method = (int)field(entry, 10, 2),
  };
  widen((oar_span){name + name_size, extra_size},
        (uint64_t *const[]){&member->size, &member->packed_size, &member->header_offset});
  name[name_size] = '\0';
  return NULL;
}

oar_error *oar_zip_list(oar_arena *arena, const oar_file_buffer *archive,
                        oar_zip_members *members) {
  uint64_t offset = 0, count = 0;
  OAR_TRY(find_directory(arena, archive, &offset, &count));
  for (uint64_t i = 0; i < count; i++) {
    oar_zip_member member;
    OAR_TRY(read_entry(arena, archive, &offset, &member));
    if (!OAR_PUSH(arena, *members, member)) return oar_out_of_memory();
  }
  return NULL;
}

// ---- Members ------------------------------------------------------------------------------------

oar_error *oar_zip_locate(const oar_file_buffer *archive, const oar_zip_member *member,
                          size_t *offset, bool *is_deflated) {
  char local[LOCAL_SIZE];
  OAR_TRY(read_record(archive, member->header_offset, sizeof local, "PK\3\4", local));
  if (field(local, 6, 2) & ENCRYPTED_FLAG) {
    return oar_errorf(OAR_ERROR_DATA, "it is encrypted; unpack the archive");
  }
  *is_deflated = member->method == DEFLATED;
  if (!*is_deflated && member->method != STORED) {
    return oar_errorf(OAR_ERROR_DATA, "zip's method %d is not supported; unpack the archive",
                      member->method);
  }
  *offset = member->header_offset + LOCAL_SIZE + field(local, 26, 2) + field(local, 28, 2);
  bool sizes_agree = *is_deflated ? member->size / OAR_MAX_DEFLATE_RATIO <= member->packed_size
                                  : member->size == member->packed_size;
  return sizes_agree && has_part(archive, *offset, member->packed_size) ? NULL : damaged();
}

oar_error *oar_zip_unpack(oar_arena *arena, const oar_file_buffer *archive,
                          const oar_zip_member *member, size_t size, oar_span *bytes) {
  size_t offset, inflated;
  bool is_deflated;
  OAR_TRY(oar_zip_locate(archive, member, &offset, &is_deflated));
  char *room = oar_arena_allocate(arena, size, 1);
  if (!room) return oar_errorf(OAR_ERROR_MEMORY, "there is no memory to unpack %zu bytes", size);
  *bytes = (oar_span){room, size};
  if (!is_deflated) return oar_file_buffer_read(archive, offset, size, room);
  OAR_TRY(oar_inflate(archive, offset, member->packed_size, room, size, &inflated));
  return inflated == size ? NULL : damaged();
}
