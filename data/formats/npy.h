// NumPy's .npy format.
#ifndef OARLOCK_DATA_FORMATS_NPY_H_
#define OARLOCK_DATA_FORMATS_NPY_H_

#include <stdio.h>

#include "framework/ir/tensor.h"

// The elements may come in parts.
void oar_write_npy_header(FILE *stream, const oar_type *type);
void oar_write_npy_elements(FILE *stream, const oar_tensor *tensor);

#endif  // OARLOCK_DATA_FORMATS_NPY_H_
