// The element-wise addition that all communicators reduce with. BUILD compiles it with -O3, so that
// its loops are vectorised.
#include "executor/collective/communicator.h"

#define ADD_AS(type) \
  for (int64_t i = 0; i < count; i++) ((type *)sums)[i] += ((const type *)terms)[i]

void oar_reduce_add(oar_dtype dtype, void *restrict sums, const void *restrict terms,
                    int64_t count) {
  // Integers are added as unsigned, for which overflow is defined.
  switch (dtype) {
    case OAR_FLOAT32: ADD_AS(float); break;
    case OAR_FLOAT64: ADD_AS(double); break;
    case OAR_INT32: ADD_AS(uint32_t); break;
    case OAR_INT64: ADD_AS(uint64_t); break;
    default: ADD_AS(uint8_t); break;  // The other types that may be summed have one byte.
  }
}
