// IDX, the array format of MNIST.
#ifndef OARLOCK_DATA_FORMATS_IDX_H_
#define OARLOCK_DATA_FORMATS_IDX_H_

#include "base/error.h"
#include "data/formats/array_layout.h"
#include "data/formats/span.h"

// Parses the header, and advances `file` to the first element.
oar_error *oar_read_idx_header(oar_span *file, oar_array_layout *layout);

#endif  // OARLOCK_DATA_FORMATS_IDX_H_
