// Finding an array in a data file, which may be an archive of several.
#include <string.h>
#include <zlib.h>

#include "base/hash_table.h"
#include "data/formats/array_file.h"
#include "data/formats/safetensors.h"
#include "data/formats/zip.h"
#include "data/reader.h"

enum { MOST_NAMES_SHOWN = 12 };

typedef OAR_LIST(const char *) name_list;

// Inputs that take the same array share its mapping.
static oar_error *map(oar_data_reader *source, size_t offset, oar_raw_array *array) {
  OAR_EACH (known, source->mappings) {
    if (known->offset == offset) array->mapping = known->mapping;
  }
  if (!array->mapping) {
    if (!OAR_PUSH(&source->arena, source->mappings, (oar_source_mapping){.offset = offset})) {
      return oar_out_of_memory();
    }
    oar_mapping **mapping = &source->mappings.items[source->mappings.count - 1].mapping;
    OAR_TRY(oar_mapping_open(&source->contents, offset, oar_raw_array_byte_count(array), mapping));
    array->mapping = *mapping;
  }
  array->bytes = oar_mapping_start(array->mapping);
  return NULL;
}

// Gives `array` the elements that lie at `offset` in the file.
static oar_error *place(oar_data_reader *source, size_t offset, oar_raw_array *array) {
  const oar_file_buffer *file = &source->contents;
  if (!oar_file_buffer_is_partial(file)) {
    array->bytes = file->bytes + offset;
    return NULL;
  }
  size_t size = oar_raw_array_byte_count(array);
  if (size >= OAR_LARGE_FILE_SIZE) return map(source, offset, array);
  char *copy = oar_arena_allocate(&source->arena, size, 1);
  array->bytes = copy;
  return copy ? oar_file_buffer_read(file, offset, size, copy) : oar_out_of_memory();
}

static oar_error *no_arrays(void) { return oar_errorf(OAR_ERROR_DATA, "holds no arrays"); }

static oar_error *choose(oar_data_reader *source, name_list names, const char *part,
                         const char *input, size_t *chosen) {
  if (source->arena.failed) return oar_out_of_memory();
  if (!names.count) return no_arrays();
  const char *wanted = part ? part : names.count == 1 ? names.items[0] : input;
  const char *all = "";
  for (*chosen = 0; *chosen < names.count; ++*chosen) {
    const char *name = names.items[*chosen];
    if (wanted && strcmp(name, wanted) == 0) return NULL;
    if (*chosen > MOST_NAMES_SHOWN || !all) continue;
    all = oar_arena_printf(&source->arena, "%s%s%s", all, *chosen ? ", " : "",
                           *chosen == MOST_NAMES_SHOWN ? "..." : name);
  }
  if (!all) return oar_out_of_memory();
  if (part) return oar_errorf(OAR_ERROR_DATA, "has no array \"%s\", only %s", part, all);
  return oar_errorf(OAR_ERROR_DATA, "holds %s; choose one, as in %s:%s", all, source->path,
                    names.items[0]);
}

// ---- .npz ---------------------------------------------------------------------------------------

// The header comes first, so that nothing is inflated that the array has no place for.
static oar_error *read_member(oar_data_reader *source, const oar_zip_member *member,
                              oar_raw_array *array) {
  const oar_file_buffer *archive = &source->contents;
  size_t offset, header_size;
  bool is_deflated;
  OAR_TRY(oar_zip_locate(archive, member, &offset, &is_deflated));
  oar_span bytes;
  size_t start_size = member->size < OAR_FILE_HEAD_SIZE ? member->size : OAR_FILE_HEAD_SIZE;
  OAR_TRY(oar_zip_unpack(&source->arena, archive, member, start_size, &bytes));
  OAR_TRY(oar_read_array_header(bytes, array, &header_size));
  OAR_TRY(oar_check_array_size(array, member->size - header_size));
  if (is_deflated) {
    OAR_TRY(oar_zip_unpack(&source->arena, archive, member, member->size, &bytes));
    array->bytes = bytes.bytes + header_size;
  } else {
    OAR_TRY(place(source, offset + header_size, array));
  }
  uint32_t header_crc = (uint32_t)crc32_z(0, (const Bytef *)bytes.bytes, header_size);
  if (oar_raw_array_crc(array, header_crc) == member->checksum) return NULL;
  OAR_TRY(oar_raw_array_check_unchanged(array));
  return oar_errorf(OAR_ERROR_DATA, "damaged: its contents do not match its checksum");
}

// NULL for a member that is no array, as a description is, or what macOS adds to an archive.
static const char *array_name(oar_arena *arena, const char *member) {
  const char *dot = strrchr(member, '.');
  if (!dot || strcmp(dot, ".npy") != 0 || strstr(member, "__MACOSX/") == member) return NULL;
  return oar_arena_printf(arena, "%.*s", (int)(dot - member), member);
}

// As in NumPy, the last member of a name counts, and a member also answers to its whole name.
static oar_error *array_in_npz(oar_data_reader *source, const char *part, const char *input,
                               oar_raw_array *array) {
  oar_arena *arena = &source->arena;
  oar_zip_members members = {0};
  OAR_TRY(oar_zip_list(arena, &source->contents, &members));
  name_list names = {0};
  oar_hash_table arrays = {0}, by_whole_name = {0};
  OAR_EACH (member, members) {
    oar_hash_table_put(arena, &by_whole_name, member->name, member);
    const char *name = array_name(arena, member->name);
    if (!name) continue;
    if (!oar_hash_table_get(&arrays, name) && !OAR_PUSH(arena, names, name)) break;
    oar_hash_table_put(arena, &arrays, name, member);
  }
  if (arena->failed) return oar_out_of_memory();
  if (!names.count) return members.count ? oar_source_refuse_kind(source) : no_arrays();

  const char *name = part;
  const oar_zip_member *member = part ? oar_hash_table_get(&by_whole_name, part) : NULL;
  if (!member || oar_hash_table_get(&arrays, part)) {
    size_t chosen;
    OAR_TRY(choose(source, names, part, input, &chosen));
    name = names.items[chosen];
    member = oar_hash_table_get(&arrays, name);
  }
  return oar_error_prefix(read_member(source, member, array), "%s", name);
}

// ---- The other formats --------------------------------------------------------------------------

static oar_error *choose_tensor(oar_data_reader *source, oar_safetensors *file, const char *part,
                                const char *input, oar_raw_array *array) {
  OAR_TRY(oar_safetensors_read_header(&source->contents, file));
  oar_safetensors_sort_by_name(file);
  name_list names = {0};
  OAR_EACH (entry, file->tensors) {
    if (!OAR_PUSH(&source->arena, names, entry->name)) break;
  }
  size_t chosen;
  OAR_TRY(choose(source, names, part, input, &chosen));
  const oar_named_tensor *entry = &file->tensors.items[chosen];
  if (!entry->raw.type.dtype) return oar_safetensors_refuse_type(entry);
  *array = entry->raw;
  return place(source, file->header_size + (size_t)entry->offset, array);
}

static oar_error *array_in_safetensors(oar_data_reader *source, const char *part, const char *input,
                                       oar_raw_array *array) {
  oar_safetensors file = {0};
  oar_error *error = choose_tensor(source, &file, part, input, array);
  oar_safetensors_free(&file);
  return error;
}

static oar_error *only_array(oar_data_reader *source, const char *part, oar_raw_array *array) {
  if (part) return oar_errorf(OAR_ERROR_DATA, "is one array, with no part \"%s\"", part);
  size_t header_size;
  OAR_TRY(oar_read_array_header(oar_file_buffer_span(&source->contents), array, &header_size));
  OAR_TRY(oar_check_array_size(array, source->contents.size - header_size));
  return place(source, header_size, array);
}

static oar_error *find_array(oar_data_reader *source, const char *part, const char *input,
                             oar_raw_array *array) {
  switch (source->kind) {
    case OAR_SOURCE_ARRAY: return only_array(source, part, array);
    case OAR_SOURCE_NPZ: return array_in_npz(source, part, input, array);
    case OAR_SOURCE_SAFETENSORS: return array_in_safetensors(source, part, input, array);
    default: return oar_errorf(OAR_ERROR_DATA, "not a .npy, .npz, IDX or safetensors file");
  }
}

oar_error *oar_data_reader_array(oar_data_reader *source, const char *part, const char *input,
                                 oar_raw_array *array) {
  return oar_error_prefix(find_array(source, part, input, array), "%s", source->path);
}
