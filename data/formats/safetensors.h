// The safetensors format: an 8-byte length, a JSON header of that length, and the tensors' bytes.
#ifndef OARLOCK_DATA_FORMATS_SAFETENSORS_H_
#define OARLOCK_DATA_FORMATS_SAFETENSORS_H_

#include <jansson.h>
#include <stdio.h>

#include "base/arena.h"
#include "data/formats/raw_array.h"

// The safetensors library refuses a longer header.
#define OAR_SAFETENSORS_HEADER_LIMIT 100000000

typedef struct {
  const char *name;
  oar_tensor tensor;  // Its dtype is OAR_ANY_DTYPE if the file's is none of Oarlock's.
  int64_t offset;     // From the header's end.
  // Only of a file that was read:
  int64_t size;
  const char *type_code;  // Such as "I8".
  oar_raw_array raw;      // Which also reads the other integers. OAR_ANY_DTYPE for the rest.
} oar_named_tensor;

// Starts as {0}.
typedef struct oar_safetensors {
  oar_arena arena;
  json_t *metadata;  // An object of strings, or NULL.
  OAR_LIST(oar_named_tensor) tensors;
  size_t header_size;
  oar_file_buffer contents;
  OAR_LIST(struct oar_safetensors *) shards;
} oar_safetensors;

// Reads the whole file into memory, where nothing that happens to the file can reach it. The
// tensors are aligned, and read-only. The caller frees `file` whatever happens.
oar_error *oar_safetensors_read(const char *path, oar_safetensors *file);
oar_error *oar_safetensors_open(const char *path, oar_safetensors *file);
oar_error *oar_safetensors_load(oar_safetensors *file);
// Describes the tensors of an open file, of whatever type, and gives them no data.
oar_error *oar_safetensors_read_header(const oar_file_buffer *contents, oar_safetensors *file);
OAR_NEVER_NULL oar_error *oar_safetensors_refuse_type(const oar_named_tensor *entry);
void oar_safetensors_free(oar_safetensors *file);

// Sorts the tensors into the order in which the caller must then write their bytes.
oar_error *oar_safetensors_write_header(oar_safetensors *file, FILE *stream);

void oar_safetensors_sort_by_name(oar_safetensors *file);

#endif  // OARLOCK_DATA_FORMATS_SAFETENSORS_H_
