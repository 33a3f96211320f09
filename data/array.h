// Tensors that come from outside: from a file (oar_array in oarlock.h) or from a caller's memory.
#ifndef OARLOCK_DATA_ARRAY_H_
#define OARLOCK_DATA_ARRAY_H_

#include "framework/ir/tensor.h"

// Checks the feed, and borrows its data.
oar_error *oar_tensor_of_feed(const oar_feed *feed, oar_tensor *tensor);

#endif  // OARLOCK_DATA_ARRAY_H_
