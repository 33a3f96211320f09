// Carries an embedding's padding row over between its two conventions. An embedding with
// `zero_padding` gives zeros for `padding_idx` without reading that row, so the row may hold
// anything. An embedding without `zero_padding` reads the row, as PyTorch's does.
#ifndef OARLOCK_TRAINER_CHECKPOINT_PADDING_ROWS_H_
#define OARLOCK_TRAINER_CHECKPOINT_PADDING_ROWS_H_

#include "data/formats/safetensors.h"

// Call this after loading `file`. It zeroes each padding row that the file's model did not read but
// the executor's model does, so that the weights give the results that they were trained to give.
oar_error *oar_zero_unread_padding_rows(oar_executor *executor, const oar_safetensors *file);

#endif  // OARLOCK_TRAINER_CHECKPOINT_PADDING_ROWS_H_
