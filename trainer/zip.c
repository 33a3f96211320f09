// The records and their offsets are those of section 4.3 of PKWARE's APPNOTE. Debian's minizip
// would not do: it misreads the 64-bit sizes of large members.
#include "trainer/zip.h"

#include <limits.h>
#include <string.h>
#include <zlib.h>

#include "framework/tensor.h"

enum { END_SIZE = 22, LOCATOR_SIZE = 20, END64_SIZE = 56, ENTRY_SIZE = 46, LOCAL_SIZE = 30 };
enum { ZIP64_EXTRA = 1, STORED = 0, DEFLATED = 8, BEST_DEFLATION = 1032 };

static oar_error *damaged(void) {
  return oar_errorf(OAR_ERROR_DATA, "its zip directory is damaged, or the file is cut short");
}

static uint64_t field(const char *record, size_t offset, size_t size) {
  uint64_t value = 0;
  memcpy(&value, record + offset, size);
  return value;
}

// NULL unless the archive has these bytes, and they start with `signature`.
static const char *record_at(oar_span archive, uint64_t offset, uint64_t size,
                             const char *signature) {
  if (offset > archive.size || size > archive.size - offset) return NULL;
  return memcmp(archive.bytes + offset, signature, strlen(signature)) == 0 ? archive.bytes + offset
                                                                           : NULL;
}

static oar_error *find_directory(oar_span archive, uint64_t *offset, uint64_t *count) {
  for (size_t comment = 0; comment <= UINT16_MAX && comment + END_SIZE <= archive.size; comment++) {
    size_t at = archive.size - END_SIZE - comment;
    const char *end = record_at(archive, at, END_SIZE, "PK\5\6");
    if (!end) continue;
    const char *locator = record_at(archive, at - LOCATOR_SIZE, LOCATOR_SIZE, "PK\6\7");
    if (locator) end = record_at(archive, field(locator, 8, 8), END64_SIZE, "PK\6\6");
    if (!end) break;
    *count = locator ? field(end, 32, 8) : field(end, 10, 2);
    *offset = locator ? field(end, 48, 8) : field(end, 16, 4);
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
static oar_error *read_entry(oar_arena *arena, oar_span archive, uint64_t *offset,
                             oar_zip_member *member) {
  const char *entry = record_at(archive, *offset, ENTRY_SIZE, "PK\1\2");
  if (!entry) return damaged();
  size_t name_size = field(entry, 28, 2), extra_size = field(entry, 30, 2);
  if (!record_at(archive, *offset, ENTRY_SIZE + name_size + extra_size, "")) return damaged();
  *offset += ENTRY_SIZE + name_size + extra_size + field(entry, 32, 2);

  uint64_t size = field(entry, 24, 4), packed_size = field(entry, 20, 4), at = field(entry, 42, 4);
  widen((oar_span){entry + ENTRY_SIZE + name_size, extra_size},
        (uint64_t *const[]){&size, &packed_size, &at});
  const char *local = record_at(archive, at, LOCAL_SIZE, "PK\3\4");
  if (!local) return damaged();
  at += LOCAL_SIZE + field(local, 26, 2) + field(local, 28, 2);
  const char *packed = record_at(archive, at, packed_size, "");
  if (!packed) return damaged();

  char *name = oar_arena_allocate(arena, name_size + 1, 1);
  if (!name) return oar_out_of_memory();
  *member = (oar_zip_member){memcpy(name, entry + ENTRY_SIZE, name_size),
                             {packed, packed_size},
                             size,
                             (uint32_t)field(entry, 16, 4),
                             (int)field(entry, 10, 2)};
  return NULL;
}

oar_error *oar_zip_list(oar_arena *arena, oar_span archive, oar_zip_members *members) {
  uint64_t offset = 0, count = 0;
  OAR_TRY(find_directory(archive, &offset, &count));
  for (uint64_t i = 0; i < count; i++) {
    oar_zip_member member;
    OAR_TRY(read_entry(arena, archive, &offset, &member));
    if (!OAR_PUSH(arena, *members, member)) return oar_out_of_memory();
  }
  return NULL;
}

static oar_error *inflate_member(oar_arena *arena, const oar_zip_member *member, oar_span *bytes) {
  if (member->size / BEST_DEFLATION > member->packed.size) return damaged();
  z_stream stream = {.next_in = (Bytef *)member->packed.bytes,
                     .next_out = oar_arena_allocate(arena, member->size, 1)};
  bytes->bytes = (const char *)stream.next_out;
  if (!stream.next_out || inflateInit2(&stream, -MAX_WBITS) != Z_OK) return oar_out_of_memory();
  int status = Z_OK;
  while (status == Z_OK) {
    stream.avail_in = (uInt)oar_smaller((int64_t)(member->packed.size - stream.total_in), INT_MAX);
    stream.avail_out = (uInt)oar_smaller((int64_t)(member->size - stream.total_out), INT_MAX);
    status = inflate(&stream, Z_NO_FLUSH);
  }
  bytes->size = stream.total_out;
  inflateEnd(&stream);
  return status == Z_MEM_ERROR ? oar_out_of_memory() : NULL;  // The checksum tells of the rest.
}

oar_error *oar_zip_unpack(oar_arena *arena, const oar_zip_member *member, oar_span *bytes) {
  *bytes = member->packed;
  if (member->method == DEFLATED) {
    OAR_TRY(inflate_member(arena, member, bytes));
  } else if (member->method != STORED) {
    return oar_errorf(OAR_ERROR_DATA, "zip's method %d is not supported", member->method);
  }
  if (crc32_z(0, (const Bytef *)bytes->bytes, bytes->size) == member->checksum) return NULL;
  return oar_errorf(OAR_ERROR_DATA, "damaged: its contents do not match its checksum");
}
