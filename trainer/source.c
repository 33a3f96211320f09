#include "trainer/source.h"

#include <string.h>
#include <unistd.h>

#include "trainer/array_file.h"
#include "trainer/safetensors.h"
#include "trainer/zip.h"

enum { MOST_NAMES_SHOWN = 12 };

oar_error *oar_split_file_name(oar_arena *arena, const char *name, const char **path,
                               const char **part) {
  char *copy = oar_arena_string(arena, name);
  if (!copy) return oar_out_of_memory();
  *path = copy;
  *part = NULL;
  if (access(copy, F_OK) == 0) return NULL;
  for (char *colon = strchr(copy, ':'); colon; colon = strchr(colon + 1, ':')) {
    *colon = '\0';
    if (access(copy, F_OK) == 0) {
      *part = colon[1] ? colon + 1 : NULL;
      return NULL;
    }
    *colon = ':';
  }
  return NULL;
}

// A file that ends within the magic bytes counts, so that it is reported as cut short.
static bool starts_like(oar_span file, size_t offset, const char *magic, size_t size) {
  if (file.size <= offset) return false;
  size_t available = file.size - offset;
  return memcmp(file.bytes + offset, magic, available < size ? available : size) == 0;
}

static oar_source_kind kind_of(oar_span file) {
  if (file.size > 8 && starts_like(file, 4, "\0\0\0\0{", 5)) return OAR_SOURCE_SAFETENSORS;
  if (file.size > 3 && (starts_like(file, 0, "PK\3\4", 4) || starts_like(file, 0, "PK\5\6", 4))) {
    return OAR_SOURCE_NPZ;
  }
  bool is_array = starts_like(file, 0, "\x93NUM", 4) || starts_like(file, 0, "\0\0", 2);
  return is_array ? OAR_SOURCE_ARRAY : OAR_SOURCE_TEXT;
}

oar_error *oar_source_open(const char *path, oar_source *source) {
  source->path = path;
  OAR_TRY(oar_contents_open(path, &source->contents));
  if (!source->contents.size) return oar_errorf(OAR_ERROR_DATA, "%s: the file is empty", path);
  if (source->contents.size == 1 && source->contents.bytes[0] == '\x1f') {
    return oar_errorf(OAR_ERROR_DATA, "%s: cut short within its header", path);  // Of gzip.
  }
  source->kind = kind_of(oar_span_of(&source->contents));
  return NULL;
}

void oar_source_free(oar_source *source) {
  oar_sheet_free(&source->sheet);
  oar_contents_free(&source->contents);
  oar_arena_free(&source->arena);
}

// ---- Arrays -------------------------------------------------------------------------------------

typedef OAR_LIST(const char *) name_list;

static oar_error *choose(oar_source *source, name_list names, const char *part, const char *input,
                         size_t *chosen) {
  if (source->arena.failed) return oar_out_of_memory();
  if (!names.count) return oar_errorf(OAR_ERROR_DATA, "holds no arrays");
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

static oar_error *array_in_npz(oar_source *source, const char *part, const char *input,
                               oar_stored *array) {
  oar_arena *arena = &source->arena;
  oar_zip_members members = {0};
  OAR_TRY(oar_zip_list(arena, oar_span_of(&source->contents), &members));
  name_list names = {0};
  OAR_EACH (member, members) {
    const char *dot = strrchr(member->name, '.');
    if (!dot || strcmp(dot, ".npy") != 0) {
      return oar_errorf(OAR_ERROR_DATA,
                        "is a zip archive but no .npz, for it holds \"%s\"; unpack it, or save a "
                        "spreadsheet as CSV",
                        member->name);
    }
    char *name = oar_arena_printf(arena, "%.*s", (int)(dot - member->name), member->name);
    if (!OAR_PUSH(arena, names, name)) break;
  }
  size_t chosen;
  OAR_TRY(choose(source, names, part, input, &chosen));
  oar_span bytes;
  oar_error *error = oar_zip_unpack(arena, &members.items[chosen], &bytes);
  return oar_error_within(error ? error : oar_read_array(bytes, array), "%s", names.items[chosen]);
}

static oar_error *array_in_safetensors(oar_source *source, const char *part, const char *input,
                                       oar_stored *array) {
  oar_safetensors file = {0};
  oar_error *error = oar_safetensors_parse(source->contents.bytes, source->contents.size, &file);
  oar_safetensors_sort_by_name(&file);
  name_list names = {0};
  OAR_EACH (entry, file.tensors) {
    if (!OAR_PUSH(&source->arena, names, entry->name)) break;
  }
  size_t chosen;
  if (!error) error = choose(source, names, part, input, &chosen);
  if (!error) *array = oar_stored_of_tensor(&file.tensors.items[chosen].tensor);
  oar_safetensors_free(&file);
  return error;
}

static oar_error *find_array(oar_source *source, const char *part, const char *input,
                             oar_stored *array) {
  switch (source->kind) {
    case OAR_SOURCE_NPZ: return array_in_npz(source, part, input, array);
    case OAR_SOURCE_SAFETENSORS: return array_in_safetensors(source, part, input, array);
    case OAR_SOURCE_TEXT:
      return oar_errorf(OAR_ERROR_DATA, "not a .npy, .npz, IDX or safetensors file");
    default:
      if (part) return oar_errorf(OAR_ERROR_DATA, "is one array, with no part \"%s\"", part);
      return oar_read_array(oar_span_of(&source->contents), array);
  }
}

oar_error *oar_source_array(oar_source *source, const char *part, const char *input,
                            oar_stored *array) {
  return oar_error_within(find_array(source, part, input, array), "%s", source->path);
}

// ---- Text ---------------------------------------------------------------------------------------

oar_error *oar_source_text(const oar_source *source, oar_span *text) {
  *text = oar_span_of(&source->contents);
  return oar_error_within(oar_span_as_text(text), "%s: not read as text", source->path);
}

oar_error *oar_source_sheet(oar_source *source, oar_sheet **sheet) {
  *sheet = &source->sheet;
  if (source->sheet.path) return NULL;
  oar_span text;
  OAR_TRY(oar_source_text(source, &text));
  return oar_sheet_read(source->path, text, &source->sheet);
}
