// Tensors that come from outside: from a file (oar_array in oarlock.h) or from a caller's memory.
#ifndef OARLOCK_TRAINER_ARRAY_H_
#define OARLOCK_TRAINER_ARRAY_H_

#include "framework/tensor.h"

// Checks the feed, and borrows its data.
oar_error *oar_tensor_of_feed(const oar_feed *feed, oar_tensor *tensor);

// Refuses, with its row, the first element that `dtype` cannot hold but for floating-point
// rounding.
oar_error *oar_check_convertible(const oar_tensor *tensor, oar_dtype dtype);

#endif  // OARLOCK_TRAINER_ARRAY_H_
