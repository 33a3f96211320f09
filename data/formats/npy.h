// NumPy's .npy format.
#ifndef OARLOCK_DATA_FORMATS_NPY_H_
#define OARLOCK_DATA_FORMATS_NPY_H_

#include <stdio.h>

#include "base/error.h"
#include "data/formats/array_layout.h"
#include "data/formats/span.h"
#include "framework/ir/tensor.h"

// Parses the header, and advances `file` to the first element.
oar_error *oar_read_npy_header(oar_span *file, oar_array_layout *layout);

// Writes the header for an array of `type`. NumPy has no bfloat16, so that is saved as float32.
// Write errors, here and below, are left in the stream.
void oar_write_npy_header(FILE *stream, const oar_type *type);

// Writes elements after the header. An array may be written in several calls, a batch at a time.
void oar_write_npy_elements(FILE *stream, const oar_tensor *tensor);

#endif  // OARLOCK_DATA_FORMATS_NPY_H_
