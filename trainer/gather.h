// Copies chosen rows of a tensor into a batch, converting them on the way.
#ifndef OARLOCK_TRAINER_GATHER_H_
#define OARLOCK_TRAINER_GATHER_H_

#include "framework/tensor.h"

// `source` must have passed oar_check_convertible() for `dtype`.
void oar_gather_rows(const oar_tensor *source, const int64_t *rows, int64_t count, oar_dtype dtype,
                     void *batch);

#endif  // OARLOCK_TRAINER_GATHER_H_
