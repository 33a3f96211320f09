// Checks and copies an oar_data_file, the entry of a training section that says which file feeds an
// input and how to read it. Nothing here opens the file.
#ifndef OARLOCK_FRAMEWORK_IR_DATA_FILE_H_
#define OARLOCK_FRAMEWORK_IR_DATA_FILE_H_

#include "base/arena.h"

// Refuses a description whose options make no sense, whatever the file holds.
oar_error *oar_check_data_file(const oar_data_file *file);

// Refuses a fraction of held-out data that is outside [0, 1).
oar_error *oar_check_eval_fraction(double fraction);

// Points each string and list of `file` to a copy in the arena. The caller checks `arena->failed`.
void oar_deep_copy_data_file(oar_arena *arena, oar_data_file *file);

#endif  // OARLOCK_FRAMEWORK_IR_DATA_FILE_H_
