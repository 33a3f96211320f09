// An open data file, of whichever format its contents show.
#ifndef OARLOCK_DATA_SOURCE_H_
#define OARLOCK_DATA_SOURCE_H_

#include "data/formats/stored.h"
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
  oar_contents contents;
  OAR_LIST(oar_source_mapping) mappings;
  oar_table table;
} oar_source;

// Splits "PATH:PART", unless a file has that whole name. `part` may come out NULL.
oar_error *oar_split_file_name(oar_arena *arena, const char *name, const char **path,
                               const char **part);

// The caller frees `source` whatever happens. What the other functions give is borrowed from it.
oar_error *oar_source_open(const char *path, oar_source *source);
void oar_source_free(oar_source *source);

// Of an archive, the array that `part` names or, without one, the only one or that named `input`.
// Either may be NULL.
oar_error *oar_source_array(oar_source *source, const char *part, const char *input,
                            oar_stored *array);
oar_error *oar_source_text(const oar_source *source, oar_span *text);
oar_error *oar_source_sheet(oar_source *source, oar_table **table);

// Says what kind of file it is instead of the one that is needed, and what to do.
OAR_NEVER_NULL oar_error *oar_source_refuse_kind(const oar_source *source);

#endif  // OARLOCK_DATA_SOURCE_H_
