// What IDX and .npy have in common: a header that gives a layout, and then the elements.
#ifndef OARLOCK_DATA_FORMATS_ARRAY_FILE_H_
#define OARLOCK_DATA_FORMATS_ARRAY_FILE_H_

#include <stdio.h>

#include "data/formats/raw_array.h"
#include "data/formats/span.h"

typedef struct {
  char kind;  // As in NumPy: 'f' floating, 'i' signed, 'u' unsigned or 'b' bool.
  size_t element_size;
  bool big_endian, column_major;
  int rank;
  int64_t shape[OAR_MAX_RANK];
} oar_array_layout;

// These leave in `file` what follows.
oar_error *oar_take_header_bytes(oar_span *file, void *bytes, size_t size);
oar_error *oar_read_idx_header(oar_span *file, oar_array_layout *layout);
oar_error *oar_read_npy_header(oar_span *file, oar_array_layout *layout);

// These describe an array, and leave its `bytes` for the caller to set. The second takes the start
// of a file of either format.
oar_error *oar_describe_array(const oar_array_layout *layout, oar_raw_array *stored);
oar_error *oar_read_array_header(oar_span start, oar_raw_array *stored, size_t *header_size);
// Checks the number of bytes that follow the header.
oar_error *oar_check_array_size(const oar_raw_array *stored, size_t available);

#endif  // OARLOCK_DATA_FORMATS_ARRAY_FILE_H_
