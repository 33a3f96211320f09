#include "data/reader.h"

#include <string.h>
#include <unistd.h>

#include "base/file_kind.h"
#include "data/formats/array_file.h"
#include "data/formats/inflate.h"

oar_error *oar_parse_data_path(oar_arena *arena, const char *name, const char **path,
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
static bool starts_like(oar_span file, const char *magic, size_t size) {
  return memcmp(file.bytes, magic, file.size < size ? file.size : size) == 0;
}

static oar_source_kind kind_of(oar_span file) {
  if (oar_is_safetensors(file.bytes, file.size)) return OAR_SOURCE_SAFETENSORS;
  if (file.size > 3 && (starts_like(file, "PK\3\4", 4) || starts_like(file, "PK\5\6", 4))) {
    return OAR_SOURCE_NPZ;
  }
  // Other formats start with two zeros too, but none goes on with a type code of IDX.
  bool is_idx = starts_like(file, "\0\0", 2) && (file.size < 3 || file.bytes[2] >> 3 == 1);
  return is_idx || starts_like(file, "\x93NUM", 4) ? OAR_SOURCE_ARRAY : OAR_SOURCE_TEXT;
}

// Numbers with no header, as NumPy's tofile() writes them, are full of control characters. Text
// with a stray one is better served by the number of its line.
static bool is_binary(oar_span start) {
  enum { SAMPLE_SIZE = 512, MOST_CONTROLS = SAMPLE_SIZE / 16 };
  size_t controls = 0;
  for (size_t i = 0; i < start.size && i < SAMPLE_SIZE; i++) {
    controls += !oar_is_plain_text(&start.bytes[i], 1);
  }
  return controls > MOST_CONTROLS;
}

oar_error *oar_source_refuse_kind(const oar_data_reader *source) {
  oar_span start = oar_file_buffer_span(&source->contents);
  const char *kind = oar_file_kind(start.bytes, start.size);
  if (!kind) kind = oar_markup_kind(start.bytes, start.size);
  return oar_errorf(OAR_ERROR_DATA, "it is %s; %s", kind ? kind : "binary, and of no known format",
                    oar_file_advice(start.bytes, start.size, OAR_USE_DATA));
}

static oar_error *read_stated_size(oar_span start, size_t *size) {
  if (kind_of(start) != OAR_SOURCE_ARRAY) return NULL;
  oar_raw_array array;
  OAR_TRY(oar_read_array_header(start, &array, size));
  *size += oar_raw_array_byte_count(&array);
  return NULL;
}

static oar_error *unpack(oar_data_reader *source) {
  OAR_TRY(oar_gunzip(&source->contents, read_stated_size));
  oar_span start = oar_file_buffer_span(&source->contents);
  if (!start.size) return oar_errorf(OAR_ERROR_DATA, "the file is empty");
  source->kind = kind_of(start);
  if (source->kind != OAR_SOURCE_TEXT) return NULL;
  if (oar_file_kind(start.bytes, start.size)) return oar_source_refuse_kind(source);
  return oar_file_buffer_load(&source->contents);
}

oar_error *oar_data_reader_open(const char *path, oar_data_reader *source) {
  source->path = path;
  OAR_TRY(oar_file_buffer_open(path, &source->contents));
  return oar_error_prefix(unpack(source), "%s", path);
}

void oar_data_reader_free(oar_data_reader *source) {
  oar_table_free(&source->table);
  OAR_EACH (mapped, source->mappings) oar_mapping_free(mapped->mapping);
  oar_file_buffer_free(&source->contents);
  oar_arena_free(&source->arena);
}

// ---- Text ---------------------------------------------------------------------------------------

oar_error *oar_data_reader_text(const oar_data_reader *source, oar_span *text) {
  *text = oar_file_buffer_span(&source->contents);
  bool is_text = source->kind == OAR_SOURCE_TEXT;
  oar_error *error = is_text ? oar_span_as_text(text) : NULL;
  if (!is_text || (error && is_binary(*text))) {
    oar_error_free(error);
    error = oar_source_refuse_kind(source);
  }
  return oar_error_prefix(error, "%s: not read as text", source->path);
}

oar_error *oar_data_reader_table(oar_data_reader *source, oar_table **table) {
  *table = &source->table;
  if (source->table.path) return NULL;
  oar_span text = oar_file_buffer_span(&source->contents);
  if (source->kind != OAR_SOURCE_TEXT || oar_markup_kind(text.bytes, text.size)) {
    return oar_error_prefix(oar_source_refuse_kind(source), "%s: not a table", source->path);
  }
  OAR_TRY(oar_data_reader_text(source, &text));
  return oar_table_read(source->path, text, &source->table);
}
