// Tensors that come from outside the library. array.c also implements oarlock.h's oar_array.
#ifndef OARLOCK_DATA_ARRAY_H_
#define OARLOCK_DATA_ARRAY_H_

#include "base/error.h"
#include "framework/ir/tensor.h"

// Checks a caller's feed, and makes a tensor that borrows its data.
oar_error *oar_tensor_of_feed(const oar_feed *feed, oar_tensor *tensor);

#endif  // OARLOCK_DATA_ARRAY_H_
