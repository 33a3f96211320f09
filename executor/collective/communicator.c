#include "executor/collective/communicator.h"

#define ADD(T)                                                                 \
  for (int64_t i = 0; i < count; i++) ((T *)sums)[i] += ((const T *)terms)[i]; \
  break

void oar_reduce_add(oar_dtype dtype, void *restrict sums, const void *restrict terms,
                    int64_t count) {
  switch (dtype) {
    case OAR_FLOAT32: ADD(float);
    case OAR_FLOAT64: ADD(double);
    case OAR_INT32: ADD(uint32_t);
    case OAR_INT64: ADD(uint64_t);
    default: ADD(uint8_t);
  }
}
