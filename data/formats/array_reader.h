// Finds an array in an open .npy, IDX, .npz or safetensors file, and gives a view of its elements.
#ifndef OARLOCK_DATA_FORMATS_ARRAY_READER_H_
#define OARLOCK_DATA_FORMATS_ARRAY_READER_H_

#include "base/arena.h"
#include "base/error.h"
#include "data/formats/detect.h"
#include "data/formats/file_buffer.h"
#include "data/formats/file_mapping.h"
#include "data/formats/raw_array.h"

typedef struct {
  size_t offset;  // Where the array's elements start in the file.
  oar_file_mapping *mapping;
} oar_mapped_array;

// The caller sets `file`, which must outlive the reader, and `format`, and zeroes the rest.
typedef struct {
  const oar_file_buffer *file;
  oar_data_format format;
  oar_arena arena;  // Holds the arrays that had to be inflated or read from disk.
  OAR_LIST(oar_mapped_array) mapped;
} oar_array_reader;

// Gives a view that is valid until the reader is freed. From an archive it takes the array named
// `part`. With no `part`, it takes the only array, or else the one named `default_name`. Either
// name may be NULL. Errors do not name the file.
oar_error *oar_array_reader_find(oar_array_reader *reader, const char *part,
                                 const char *default_name, oar_raw_array *array);

void oar_array_reader_free(oar_array_reader *reader);

#endif  // OARLOCK_DATA_FORMATS_ARRAY_READER_H_
