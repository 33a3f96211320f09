// Files that hold a single array, as a header followed by the elements: .npy and IDX.
#ifndef OARLOCK_DATA_FORMATS_ARRAY_FILE_H_
#define OARLOCK_DATA_FORMATS_ARRAY_FILE_H_

#include "base/error.h"
#include "data/formats/raw_array.h"
#include "data/formats/span.h"

// Parses the header at the head of a file of either format. The caller sets the view's `bytes`.
oar_error *oar_read_array_header(oar_span head, oar_raw_array *array, size_t *header_size);

// Checks that `available`, the number of bytes after the header, is exactly what the array needs.
oar_error *oar_check_array_size(const oar_raw_array *array, size_t available);

#endif  // OARLOCK_DATA_FORMATS_ARRAY_FILE_H_
