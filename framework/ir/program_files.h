// The files that a program depends on, which nothing that is made from it may replace.
#ifndef OARLOCK_FRAMEWORK_IR_PROGRAM_FILES_H_
#define OARLOCK_FRAMEWORK_IR_PROGRAM_FILES_H_

#include "framework/ir/program.h"

// Notes the file that the program was loaded from, and the data that it names relative to that.
oar_error *oar_program_use_model_file(oar_program *program, const char *path, oar_file_role role);

// As oar_check_output(), for those files and the data files of the program's training section.
oar_error *oar_program_check_output(const oar_program *program, const char *path,
                                    unsigned replaceable);

#endif  // OARLOCK_FRAMEWORK_IR_PROGRAM_FILES_H_
