// An array's element type and shape as a file's header declares them, in terms that the .npy, IDX
// and safetensors formats share.
#ifndef OARLOCK_DATA_FORMATS_ARRAY_LAYOUT_H_
#define OARLOCK_DATA_FORMATS_ARRAY_LAYOUT_H_

#include "base/error.h"
#include "data/formats/raw_array.h"

typedef struct {
  char kind;  // As in NumPy: 'f' floating, 'i' signed, 'u' unsigned or 'b' bool.
  size_t element_size;
  bool big_endian, column_major;
  int rank;
  int64_t shape[OAR_MAX_RANK];
} oar_array_layout;

// Checks a layout, and makes a view with it. The caller sets the view's `bytes`.
oar_error *oar_raw_array_of_layout(const oar_array_layout *layout, oar_raw_array *array);

#endif  // OARLOCK_DATA_FORMATS_ARRAY_LAYOUT_H_
