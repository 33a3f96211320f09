// Opens a data file, and hands it to the parser for its format.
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

// Tells the inflater how long a compressed .npy or IDX file says that it is.
static oar_error *read_declared_size(oar_span head, size_t *size) {
  if (oar_detect_format(head) != OAR_DATA_NPY_OR_IDX) return NULL;
  oar_raw_array array;
  size_t header_size;
  OAR_TRY(oar_read_array_header(head, &array, &header_size));
  *size = header_size + oar_raw_array_byte_count(&array);
  return NULL;
}

static oar_error *inflate_and_detect(oar_data_reader *reader) {
  OAR_TRY(oar_gunzip(&reader->file, read_declared_size));
  oar_span head = oar_file_buffer_span(&reader->file);
  if (!head.size) return oar_errorf(OAR_ERROR_DATA, "the file is empty");
  reader->format = oar_detect_format(head);
  reader->arrays = (oar_array_reader){.file = &reader->file, .format = reader->format};
  if (reader->format != OAR_DATA_TEXT) return NULL;
  if (oar_file_kind(head.bytes, head.size)) return oar_unsupported_format(head);
  return oar_file_buffer_load(&reader->file);
}

oar_error *oar_data_reader_open(const char *path, oar_data_reader *reader) {
  reader->path = path;
  OAR_TRY(oar_file_buffer_open(path, &reader->file));
  return oar_error_prefix(inflate_and_detect(reader), "%s", path);
}

void oar_data_reader_free(oar_data_reader *reader) {
  oar_table_free(&reader->table);
  oar_array_reader_free(&reader->arrays);
  oar_file_buffer_free(&reader->file);
}

oar_error *oar_data_reader_array(oar_data_reader *reader, const char *part,
                                 const char *default_name, oar_raw_array *array) {
  oar_error *error = oar_array_reader_find(&reader->arrays, part, default_name, array);
  return oar_error_prefix(error, "%s", reader->path);
}

static oar_error *read_text(const oar_data_reader *reader, oar_span *text) {
  oar_span whole = oar_file_buffer_span(&reader->file);
  *text = whole;
  if (reader->format != OAR_DATA_TEXT) return oar_unsupported_format(whole);
  oar_error *error = oar_span_as_text(text);
  // The error names a line, which helps with a stray bad character but not with a binary file.
  if (!error || !oar_looks_binary(*text)) return error;
  oar_error_free(error);
  return oar_unsupported_format(whole);
}

oar_error *oar_data_reader_text(const oar_data_reader *reader, oar_span *text) {
  return oar_error_prefix(read_text(reader, text), "%s: not read as text", reader->path);
}

oar_error *oar_data_reader_table(oar_data_reader *reader, oar_table **table) {
  *table = &reader->table;
  if (reader->is_table) return NULL;
  oar_span text = oar_file_buffer_span(&reader->file);
  if (reader->format != OAR_DATA_TEXT || oar_markup_kind(text.bytes, text.size)) {
    return oar_error_prefix(oar_unsupported_format(text), "%s: not a table", reader->path);
  }
  OAR_TRY(oar_data_reader_text(reader, &text));
  reader->is_table = true;
  return oar_table_read(reader->path, text, reader->expects_decimal_commas, &reader->table);
}
