// The safetensors format: an 8-byte length, a JSON header of that length, and the tensors' bytes.
#ifndef OARLOCK_DATA_FORMATS_SAFETENSORS_H_
#define OARLOCK_DATA_FORMATS_SAFETENSORS_H_

#include <jansson.h>
#include <stdio.h>

#include "base/arena.h"
#include "base/error.h"
#include "data/formats/file_buffer.h"
#include "data/formats/raw_array.h"
#include "framework/ir/tensor.h"

// The longest header, in bytes, that the safetensors library accepts.
#define OAR_SAFETENSORS_HEADER_LIMIT 100000000

typedef struct {
  const char *name;
  oar_tensor tensor;  // The dtype is OAR_ANY_DTYPE if Oarlock lacks the type in the file.
  int64_t offset;     // Where the tensor's bytes start, counted from the end of the header.

  // The other fields are set only by reading.
  int64_t size;           // Size in bytes.
  const char *type_code;  // The type as the header names it, such as "I8".
  // A view that can also read the integer types that Oarlock lacks. For any other such type, its
  // dtype is OAR_ANY_DTYPE too.
  oar_raw_array raw;
} oar_named_tensor;

// A file that is being read or written. It starts as all zeros, and owns its metadata, its contents
// and its shards. The caller frees it even if reading fails.
typedef struct oar_safetensors {
  oar_arena arena;
  json_t *metadata;  // An object of strings, or NULL.
  OAR_LIST(oar_named_tensor) tensors;
  size_t header_size;  // Size of the header, with the length before it.
  oar_file_buffer contents;
  // If this is an index (safetensors_index.h), the files that hold its tensors.
  OAR_LIST(struct oar_safetensors *) shards;
} oar_safetensors;

// Reads the whole file into memory, where later changes to the file cannot reach it. The tensors
// are aligned and read-only. Refuses a tensor whose type Oarlock lacks.
oar_error *oar_safetensors_read(const char *path, oar_safetensors *file);

// These two read a file in steps, and accept tensors of any type. The first opens `contents`, and
// inflates a gzip file. The second parses the header and loads the tensors.
oar_error *oar_safetensors_open(const char *path, oar_safetensors *file);
oar_error *oar_safetensors_load(oar_safetensors *file);

// Lists the tensors of a file that the caller has opened, of any type, without their data. Errors
// do not name the file.
oar_error *oar_safetensors_read_header(const oar_file_buffer *contents, oar_safetensors *file);

// Makes the error for a tensor whose type cannot be read.
OAR_NEVER_NULL oar_error *oar_safetensors_refuse_type(const oar_named_tensor *entry);

// Writes the header for the file's metadata and tensors. It also sorts the tensors into the order
// in which the caller must then write their bytes.
oar_error *oar_safetensors_write_header(oar_safetensors *file, FILE *stream);

void oar_safetensors_sort_by_name(oar_safetensors *file);
void oar_safetensors_free(oar_safetensors *file);

#endif  // OARLOCK_DATA_FORMATS_SAFETENSORS_H_
