// An embedding with `zero_padding` never reads its padding row, which may hold anything. One
// without does read it.
#ifndef OARLOCK_TRAINER_CHECKPOINT_PADDING_ROWS_H_
#define OARLOCK_TRAINER_CHECKPOINT_PADDING_ROWS_H_

#include "data/formats/safetensors.h"

// After loading `file`, zeroes the rows that its own model took for zeros and the executor's would
// read, so that the weights give the results that they were trained to.
oar_error *oar_zero_unread_padding_rows(oar_executor *executor, const oar_safetensors *file);

#endif  // OARLOCK_TRAINER_CHECKPOINT_PADDING_ROWS_H_
