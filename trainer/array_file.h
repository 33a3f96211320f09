// What IDX and .npy have in common: a header that gives a layout, and then the elements.
#ifndef OARLOCK_TRAINER_ARRAY_FILE_H_
#define OARLOCK_TRAINER_ARRAY_FILE_H_

#include <zlib.h>

#include "framework/tensor.h"

typedef struct {
  char kind;  // As in NumPy: 'f' floating, 'i' signed, 'u' unsigned or 'b' bool.
  size_t element_size;
  bool big_endian, column_major;
  int rank;
  int64_t shape[OAR_MAX_RANK];
} oar_array_layout;

enum { OAR_MAGIC_SIZE = 4 };

// Each goes on after the magic bytes, by which the file was recognised.
oar_error *oar_read_idx_header(gzFile file, const uint8_t *magic, oar_array_layout *layout);
oar_error *oar_read_npy_header(gzFile file, oar_array_layout *layout);

oar_error *oar_read_header_bytes(gzFile file, void *bytes, size_t size);

// Reads a file of either format into the narrowest of our types that holds its own. The caller
// frees `tensor->data` whatever happens, and adds the path to an error.
oar_error *oar_read_array(gzFile file, oar_tensor *tensor);

#endif  // OARLOCK_TRAINER_ARRAY_FILE_H_
