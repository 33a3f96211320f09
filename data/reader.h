// An open data file of any format, from which arrays, a text or a table can be taken. The file is
// read only once, so it may be a pipe.
#ifndef OARLOCK_DATA_READER_H_
#define OARLOCK_DATA_READER_H_

#include "base/arena.h"
#include "base/error.h"
#include "data/formats/array_reader.h"
#include "data/formats/detect.h"
#include "data/formats/file_buffer.h"
#include "data/formats/raw_array.h"
#include "data/formats/span.h"
#include "data/table/table.h"

// A reader starts as all zeros, and must not move once it is open. Whatever it gives out is valid
// until it is freed. All its errors name the file.
typedef struct {
  const char *path;  // Borrowed from the caller.
  oar_data_format format;
  oar_file_buffer file;
  oar_array_reader arrays;

  bool expects_decimal_commas;  // See oar_csv_parse(). Set it before the table is first asked for.
  bool is_table;                // Whether the text has been read as `table`.
  oar_table table;
} oar_data_reader;

// Splits "PATH:PART", where PART names an array of an archive or columns of a table. PATH ends at
// the first colon that leaves the name of an existing file, unless the whole name is one. `*part`
// is NULL if there is none. Both strings are in `arena`.
oar_error *oar_parse_data_path(oar_arena *arena, const char *name, const char **path,
                               const char **part);

// Opens the file, inflates it if it is gzip, and detects its format. The caller frees `reader` even
// if this fails.
oar_error *oar_data_reader_open(const char *path, oar_data_reader *reader);
void oar_data_reader_free(oar_data_reader *reader);

// Gives the array that `part` names. With no `part`, gives the file's only array, or else the one
// named `default_name`. Either name may be NULL.
oar_error *oar_data_reader_array(oar_data_reader *reader, const char *part,
                                 const char *default_name, oar_raw_array *array);

// Gives the file as UTF-8 text, without a byte-order mark.
oar_error *oar_data_reader_text(const oar_data_reader *reader, oar_span *text);

// Gives the file as a table, which is parsed on the first call.
oar_error *oar_data_reader_table(oar_data_reader *reader, oar_table **table);

#endif  // OARLOCK_DATA_READER_H_
