// How a training section describes its data files.
#ifndef OARLOCK_FRAMEWORK_IR_DATA_FILE_H_
#define OARLOCK_FRAMEWORK_IR_DATA_FILE_H_

#include "base/arena.h"

// Refuses settings that make no sense together, whatever the file holds.
oar_error *oar_check_data_file(const oar_data_file *file);
oar_error *oar_check_eval_fraction(double fraction);

// Moves all that `file` points to into the arena, which remembers if it ran out.
void oar_deep_copy_data_file(oar_arena *arena, oar_data_file *file);

#endif  // OARLOCK_FRAMEWORK_IR_DATA_FILE_H_
