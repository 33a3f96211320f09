// Parses a zip archive's central directory and local headers, as section 4.3 of PKWARE's APPNOTE
// lays them out. Debian's minizip is not used, because it misreads the 64-bit sizes of large
// members.
#include "data/formats/zip.h"

#include <string.h>

#include "data/formats/inflate.h"

// The format's records. All their integers are little-endian, as the host's are.

// The end of the central directory. Only the archive's comment follows it.
typedef struct __attribute__((packed)) {
  char signature[4];
  uint16_t disk, directory_disk, disk_entry_count, entry_count;
  uint32_t directory_size, directory_offset;
  uint16_t comment_size;
} end_record;

// In a ZIP64 archive, this comes right before the end record.
typedef struct __attribute__((packed)) {
  char signature[4];
  uint32_t disk;
  uint64_t end64_offset;
  uint32_t disk_count;
} end64_locator;

typedef struct __attribute__((packed)) {
  char signature[4];
  uint64_t record_size;
  uint16_t version_made_by, version_needed;
  uint32_t disk, directory_disk;
  uint64_t disk_entry_count, entry_count, directory_size, directory_offset;
} end64_record;

// An entry of the directory. The member's name, extra fields and comment follow it.
typedef struct __attribute__((packed)) {
  char signature[4];
  uint16_t version_made_by, version_needed, flags, method, time, date;
  uint32_t checksum, compressed_size, size;
  uint16_t name_size, extra_size, comment_size, disk, internal_attributes;
  uint32_t external_attributes, header_offset;
} directory_entry;

// A member's local header. The member's name, extra fields and bytes follow it.
typedef struct __attribute__((packed)) {
  char signature[4];
  uint16_t version_needed, flags, method, time, date;
  uint32_t checksum, compressed_size, size;
  uint16_t name_size, extra_size;
} local_header;

typedef struct {
  uint16_t id, size;
} extra_field_header;

_Static_assert(sizeof(end_record) == 22 && sizeof(end64_locator) == 20 &&
                   sizeof(end64_record) == 56 && sizeof(directory_entry) == 46 &&
                   sizeof(local_header) == 30,
               "the records have the sizes that APPNOTE gives");

enum { SIGNATURE_SIZE = 4, ZIP64_EXTRA_ID = 1, ENCRYPTED_FLAG = 1 };
enum { METHOD_STORED = 0, METHOD_DEFLATED = 8 };

static oar_error *damaged(void) {
  return oar_errorf(OAR_ERROR_DATA, "its zip directory is damaged, or the file is cut short");
}

static bool has_signature(const void *record, const char *signature) {
  return memcmp(record, signature, SIGNATURE_SIZE) == 0;
}

static bool has_range(const oar_file_buffer *archive, uint64_t offset, uint64_t size) {
  return offset <= archive->size && size <= archive->size - offset;
}

static oar_error *read_range(const oar_file_buffer *archive, uint64_t offset, size_t size,
                             void *bytes) {
  if (!has_range(archive, offset, size)) return damaged();
  return oar_file_buffer_read(archive, offset, size, bytes);
}

static oar_error *read_record(const oar_file_buffer *archive, uint64_t offset, size_t size,
                              const char *signature, void *record) {
  OAR_TRY(read_range(archive, offset, size, record));
  return has_signature(record, signature) ? NULL : damaged();
}

// ---- The directory ------------------------------------------------------------------------------

// Reads the directory's offset and number of entries from the end record at `tail + at`, or from
// the ZIP64 end record if the archive has one.
static oar_error *read_end(const oar_file_buffer *archive, const char *tail, size_t at,
                           uint64_t *offset, uint64_t *count) {
  end_record end;
  memcpy(&end, tail + at, sizeof end);
  *count = end.entry_count;
  *offset = end.directory_offset;

  end64_locator locator;
  if (at < sizeof locator) return NULL;
  memcpy(&locator, tail + at - sizeof locator, sizeof locator);
  if (!has_signature(&locator, "PK\6\7")) return NULL;
  end64_record end64 = {0};
  OAR_TRY(read_record(archive, locator.end64_offset, sizeof end64, "PK\6\6", &end64));
  *count = end64.entry_count;
  *offset = end64.directory_offset;
  return NULL;
}

// Searches backwards for the end record, past a comment of up to UINT16_MAX bytes.
static oar_error *find_directory(oar_arena *arena, const oar_file_buffer *archive, uint64_t *offset,
                                 uint64_t *count) {
  size_t size = sizeof(end64_locator) + sizeof(end_record) + UINT16_MAX;
  if (size > archive->size) size = archive->size;
  char *tail = oar_arena_allocate(arena, size, 1);
  if (!tail) return oar_out_of_memory();
  OAR_TRY(read_range(archive, archive->size - size, size, tail));
  for (size_t back = sizeof(end_record); back <= size; back++) {
    size_t at = size - back;
    if (has_signature(tail + at, "PK\5\6")) return read_end(archive, tail, at, offset, count);
  }
  return damaged();
}

// A number that does not fit 32 bits is written as UINT32_MAX. The ZIP64 extra field then holds the
// real values of just those numbers, in a fixed order.
static void read_zip64_numbers(oar_span field, oar_zip_member *member) {
  uint64_t *const numbers[] = {&member->size, &member->compressed_size, &member->header_offset};
  for (size_t i = 0; i < OAR_COUNT(numbers) && field.size >= sizeof(uint64_t); i++) {
    if (*numbers[i] != UINT32_MAX) continue;
    memcpy(numbers[i], field.bytes, sizeof(uint64_t));
    oar_span_advance(&field, sizeof(uint64_t));
  }
}

static void read_extra_fields(oar_span extra, oar_zip_member *member) {
  extra_field_header header;
  while (extra.size >= sizeof header) {
    memcpy(&header, extra.bytes, sizeof header);
    oar_span_advance(&extra, sizeof header);
    if (header.size > extra.size) return;
    if (header.id == ZIP64_EXTRA_ID) {
      read_zip64_numbers((oar_span){.bytes = extra.bytes, .size = header.size}, member);
    }
    oar_span_advance(&extra, header.size);
  }
}

// Reads the directory entry at `*offset`, and advances `*offset` to the next entry.
static oar_error *read_entry(oar_arena *arena, const oar_file_buffer *archive, uint64_t *offset,
                             oar_zip_member *member) {
  directory_entry entry;
  OAR_TRY(read_record(archive, *offset, sizeof entry, "PK\1\2", &entry));
  size_t name_and_extra_size = (size_t)entry.name_size + entry.extra_size;
  char *name = oar_arena_allocate(arena, name_and_extra_size + 1, 1);
  if (!name) return oar_out_of_memory();
  OAR_TRY(read_range(archive, *offset + sizeof entry, name_and_extra_size, name));
  *offset += sizeof entry + name_and_extra_size + entry.comment_size;
  *member = (oar_zip_member){
      .name = name,
      .header_offset = entry.header_offset,
      .compressed_size = entry.compressed_size,
      .size = entry.size,
      .checksum = entry.checksum,
      .method = entry.method,
  };
  read_extra_fields((oar_span){.bytes = name + entry.name_size, .size = entry.extra_size}, member);
  name[entry.name_size] = '\0';  // This overwrites the start of the extra fields.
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
  local_header header;
  OAR_TRY(read_record(archive, member->header_offset, sizeof header, "PK\3\4", &header));
  if (header.flags & ENCRYPTED_FLAG) {
    return oar_errorf(OAR_ERROR_DATA, "it is encrypted; unpack the archive");
  }
  *is_deflated = member->method == METHOD_DEFLATED;
  if (!*is_deflated && member->method != METHOD_STORED) {
    return oar_errorf(OAR_ERROR_DATA, "zip's method %d is not supported; unpack the archive",
                      member->method);
  }
  *offset = member->header_offset + sizeof header + header.name_size + header.extra_size;
  bool sizes_agree = *is_deflated ? member->size / OAR_MAX_DEFLATE_RATIO <= member->compressed_size
                                  : member->size == member->compressed_size;
  return sizes_agree && has_range(archive, *offset, member->compressed_size) ? NULL : damaged();
}

oar_error *oar_zip_unpack(oar_arena *arena, const oar_file_buffer *archive,
                          const oar_zip_member *member, size_t size, oar_span *bytes) {
  size_t offset;
  bool is_deflated;
  OAR_TRY(oar_zip_locate(archive, member, &offset, &is_deflated));
  char *buffer = oar_arena_allocate(arena, size, 1);
  if (!buffer) return oar_errorf(OAR_ERROR_MEMORY, "there is no memory to unpack %zu bytes", size);
  *bytes = (oar_span){.bytes = buffer, .size = size};
  if (!is_deflated) return oar_file_buffer_read(archive, offset, size, buffer);
  size_t inflated;
  OAR_TRY(oar_inflate(archive, offset, member->compressed_size, buffer, size, &inflated));
  return inflated == size ? NULL : damaged();
}
