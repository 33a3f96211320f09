// An open data file, of whichever format its contents show.
#ifndef OARLOCK_DATA_READER_H_
#define OARLOCK_DATA_READER_H_

#include "data/formats/raw_array.h"
#include "data/table/table.h"

typedef enum {
  OAR_SOURCE_ARRAY,  // IDX or .npy.
  OAR_SOURCE_NPZ,
  OAR_SOURCE_SAFETENSORS,
  OAR_SOURCE_TEXT,  // Which may be a table.
} oar_source_kind;

typedef struct {
  size_t offset;
  oar_mapping *mapping;
} oar_source_mapping;

// Starts as {0}, and does not move once it is open.
typedef struct {
  oar_arena arena;
  const char *path;
  oar_source_kind kind;
  oar_file_buffer contents;
  OAR_LIST(oar_source_mapping) mappings;
  oar_table table;
} oar_data_reader;

// Splits "PATH:PART", unless a file has that whole name. `part` may come out NULL.
oar_error *oar_parse_data_path(oar_arena *arena, const char *name, const char **path,
                               const char **part);

// The caller frees `source` whatever happens. What the other functions give is borrowed from it.
oar_error *oar_data_reader_open(const char *path, oar_data_reader *source);
void oar_data_reader_free(oar_data_reader *source);

// Of an archive, the array that `part` names or, without one, the only one or that named `input`.
// Either may be NULL.
oar_error *oar_data_reader_array(oar_data_reader *source, const char *part, const char *input,
                                 oar_raw_array *array);
oar_error *oar_data_reader_text(const oar_data_reader *source, oar_span *text);
oar_error *oar_data_reader_table(oar_data_reader *source, oar_table **table);

// Says what kind of file it is instead of the one that is needed, and what to do.
OAR_NEVER_NULL oar_error *oar_source_refuse_kind(const oar_data_reader *source);

#endif  // OARLOCK_DATA_READER_H_
