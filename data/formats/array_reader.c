// Chooses an array in a file, and makes its elements readable: in place if the file is in memory,
// through a mapping if the array is large, and otherwise as a copy.
#include "data/formats/array_reader.h"

#include <string.h>
#include <zlib.h>

#include "base/hash_table.h"
#include "data/formats/array_file.h"
#include "data/formats/safetensors.h"
#include "data/formats/zip.h"

enum { MAX_NAMES_SHOWN = 12 };

typedef OAR_LIST(const char *) name_list;

// ---- Reaching the elements ----------------------------------------------------------------------

// An array that is asked for twice is mapped, and checksummed, only once.
static oar_error *find_or_open_mapping(oar_array_reader *reader, size_t offset, size_t size,
                                       oar_file_mapping **mapping) {
  OAR_EACH (known, reader->mapped) {
    if (known->offset != offset) continue;
    *mapping = known->mapping;
    return NULL;
  }
  if (!OAR_PUSH(&reader->arena, reader->mapped, (oar_mapped_array){.offset = offset})) {
    return oar_out_of_memory();
  }
  oar_mapped_array *added = &reader->mapped.items[reader->mapped.count - 1];
  OAR_TRY(oar_file_mapping_open(reader->file, offset, size, &added->mapping));
  *mapping = added->mapping;
  return NULL;
}

// Points `array` at its elements, which lie at `offset` in the file.
static oar_error *attach_elements(oar_array_reader *reader, size_t offset, oar_raw_array *array) {
  const oar_file_buffer *file = reader->file;
  if (!oar_file_buffer_is_partial(file)) {
    array->bytes = file->bytes + offset;
    return NULL;
  }
  size_t size = oar_raw_array_byte_count(array);
  if (size >= OAR_LARGE_FILE_SIZE) {
    OAR_TRY(find_or_open_mapping(reader, offset, size, &array->mapping));
    array->bytes = oar_file_mapping_start(array->mapping);
    return NULL;
  }
  char *copy = oar_arena_allocate(&reader->arena, size, 1);
  if (!copy) return oar_out_of_memory();
  array->bytes = copy;
  return oar_file_buffer_read(file, offset, size, copy);
}

// ---- Choosing by name ---------------------------------------------------------------------------

static oar_error *no_arrays(void) { return oar_errorf(OAR_ERROR_DATA, "holds no arrays"); }

// Joins the first names with commas, for a message. Returns NULL if memory ran out.
static const char *join_names(oar_arena *arena, name_list names) {
  const char *joined = names.items[0];
  for (size_t i = 1; joined && i < names.count && i <= MAX_NAMES_SHOWN; i++) {
    const char *name = i == MAX_NAMES_SHOWN ? "..." : names.items[i];
    joined = oar_arena_printf(arena, "%s, %s", joined, name);
  }
  return joined;
}

// Sets `*chosen` to the index in `names` of the array that the caller means.
static oar_error *choose_array(oar_array_reader *reader, name_list names, const char *part,
                               const char *default_name, size_t *chosen) {
  *chosen = 0;
  if (!names.count) return no_arrays();
  if (!part && names.count == 1) return NULL;
  const char *wanted = part ? part : default_name;
  for (size_t i = 0; wanted && i < names.count; i++) {
    if (strcmp(names.items[i], wanted) != 0) continue;
    *chosen = i;
    return NULL;
  }
  const char *all = join_names(&reader->arena, names);
  if (!all) return oar_out_of_memory();
  if (part) return oar_errorf(OAR_ERROR_DATA, "has no array \"%s\", only %s", part, all);
  return oar_errorf(OAR_ERROR_DATA, "holds %s; choose one, as in %s:%s", all, reader->file->path,
                    names.items[0]);
}

// ---- .npz ---------------------------------------------------------------------------------------

// Reads a member's header first, so that no more is inflated than the array's shape calls for.
static oar_error *read_member(oar_array_reader *reader, const oar_zip_member *member,
                              oar_raw_array *array) {
  const oar_file_buffer *archive = reader->file;
  size_t offset;
  bool is_deflated;
  OAR_TRY(oar_zip_locate(archive, member, &offset, &is_deflated));

  oar_span unpacked;
  size_t head_size = member->size < OAR_FILE_HEAD_SIZE ? member->size : OAR_FILE_HEAD_SIZE;
  OAR_TRY(oar_zip_unpack(&reader->arena, archive, member, head_size, &unpacked));
  size_t header_size;
  OAR_TRY(oar_read_array_header(unpacked, array, &header_size));
  OAR_TRY(oar_check_array_size(array, member->size - header_size));

  if (is_deflated) {
    OAR_TRY(oar_zip_unpack(&reader->arena, archive, member, member->size, &unpacked));
    array->bytes = unpacked.bytes + header_size;
  } else {
    OAR_TRY(attach_elements(reader, offset + header_size, array));
  }

  uint32_t header_crc = (uint32_t)crc32_z(0, (const Bytef *)unpacked.bytes, header_size);
  if (oar_raw_array_crc(array, header_crc) == member->checksum) return NULL;
  OAR_TRY(oar_raw_array_check_unchanged(array));
  return oar_errorf(OAR_ERROR_DATA, "damaged: its contents do not match its checksum");
}

// Returns a member's name without ".npy". Returns NULL for a member that is not an array, such as a
// README or the metadata that macOS adds to an archive.
static const char *array_name(oar_arena *arena, const char *member) {
  const char *dot = strrchr(member, '.');
  if (!dot || strcmp(dot, ".npy") != 0 || strstr(member, "__MACOSX/") == member) return NULL;
  return oar_arena_printf(arena, "%.*s", (int)(dot - member), member);
}

typedef struct {
  name_list array_names;  // In the archive's order, without repeats.
  oar_hash_table by_array_name, by_member_name;
} npz_index;

// As in NumPy, the last member with a given name wins.
static oar_error *index_members(oar_arena *arena, oar_zip_members members, npz_index *index) {
  OAR_EACH (member, members) {
    oar_hash_table_put(arena, &index->by_member_name, member->name, member);
    const char *name = array_name(arena, member->name);
    if (!name) continue;
    bool is_new = !oar_hash_table_get(&index->by_array_name, name);
    if (is_new && !OAR_PUSH(arena, index->array_names, name)) break;
    oar_hash_table_put(arena, &index->by_array_name, name, member);
  }
  return arena->failed ? oar_out_of_memory() : NULL;
}

static oar_error *find_in_npz(oar_array_reader *reader, const char *part, const char *default_name,
                              oar_raw_array *array) {
  oar_zip_members members = {0};
  OAR_TRY(oar_zip_list(&reader->arena, reader->file, &members));
  if (!members.count) return no_arrays();
  npz_index index = {0};
  OAR_TRY(index_members(&reader->arena, members, &index));
  if (!index.array_names.count) return oar_unsupported_format(oar_file_buffer_span(reader->file));

  // As in NumPy, a member also answers to its whole name, such as "x.npy".
  const char *name = part;
  const oar_zip_member *member = part ? oar_hash_table_get(&index.by_member_name, part) : NULL;
  if (!member || oar_hash_table_get(&index.by_array_name, part)) {
    size_t chosen;
    OAR_TRY(choose_array(reader, index.array_names, part, default_name, &chosen));
    name = index.array_names.items[chosen];
    member = oar_hash_table_get(&index.by_array_name, name);
  }
  return oar_error_prefix(read_member(reader, member, array), "%s", name);
}

// ---- The other formats --------------------------------------------------------------------------

static oar_error *choose_tensor(oar_array_reader *reader, oar_safetensors *header, const char *part,
                                const char *default_name, oar_raw_array *array) {
  oar_safetensors_sort_by_name(header);
  name_list names = {0};
  OAR_EACH (entry, header->tensors) {
    if (!OAR_PUSH(&reader->arena, names, entry->name)) return oar_out_of_memory();
  }
  size_t chosen;
  OAR_TRY(choose_array(reader, names, part, default_name, &chosen));
  const oar_named_tensor *entry = &header->tensors.items[chosen];
  if (entry->raw.type.dtype == OAR_ANY_DTYPE) return oar_safetensors_refuse_type(entry);
  *array = entry->raw;
  return attach_elements(reader, header->header_size + (size_t)entry->offset, array);
}

static oar_error *find_in_safetensors(oar_array_reader *reader, const char *part,
                                      const char *default_name, oar_raw_array *array) {
  oar_safetensors header = {0};
  oar_error *error = oar_safetensors_read_header(reader->file, &header);
  if (!error) error = choose_tensor(reader, &header, part, default_name, array);
  oar_safetensors_free(&header);
  return error;
}

static oar_error *read_only_array(oar_array_reader *reader, const char *part,
                                  oar_raw_array *array) {
  if (part) return oar_errorf(OAR_ERROR_DATA, "is one array, with no part \"%s\"", part);
  size_t header_size;
  OAR_TRY(oar_read_array_header(oar_file_buffer_span(reader->file), array, &header_size));
  OAR_TRY(oar_check_array_size(array, reader->file->size - header_size));
  return attach_elements(reader, header_size, array);
}

oar_error *oar_array_reader_find(oar_array_reader *reader, const char *part,
                                 const char *default_name, oar_raw_array *array) {
  switch (reader->format) {
    case OAR_DATA_NPY_OR_IDX: return read_only_array(reader, part, array);
    case OAR_DATA_NPZ: return find_in_npz(reader, part, default_name, array);
    case OAR_DATA_SAFETENSORS: return find_in_safetensors(reader, part, default_name, array);
    case OAR_DATA_TEXT: break;
  }
  return oar_errorf(OAR_ERROR_DATA, "not a .npy, .npz, IDX or safetensors file");
}

void oar_array_reader_free(oar_array_reader *reader) {
  OAR_EACH (mapped, reader->mapped) oar_file_mapping_free(mapped->mapping);
  oar_arena_free(&reader->arena);
}
