// Tracks the files that a program was made from, so that no output overwrites one of them.
#ifndef OARLOCK_FRAMEWORK_IR_PROGRAM_FILES_H_
#define OARLOCK_FRAMEWORK_IR_PROGRAM_FILES_H_

#include "framework/ir/program.h"

// Records the file that the program was loaded from, and the data files that its training section
// names, taken relative to that file.
oar_error *oar_program_use_model_file(oar_program *program, const char *path, oar_file_role role);

// Runs oar_check_output() against the recorded files, and against the training section's data files
// taken relative to the current folder.
oar_error *oar_program_check_output(const oar_program *program, const char *path,
                                    unsigned replaceable);

#endif  // OARLOCK_FRAMEWORK_IR_PROGRAM_FILES_H_
