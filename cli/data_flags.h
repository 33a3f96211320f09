// Applies flags such as --train INPUT=FILE to the data files that a model's training section lists.
#ifndef OARLOCK_CLI_DATA_FLAGS_H_
#define OARLOCK_CLI_DATA_FLAGS_H_

#include "cli/flags.h"

// Replaces the list in `*files` and `*count` by one in which the `given` files override the
// model's. A given file keeps the settings, such as `standardize`, of the file that it replaces.
//
// The model's relative paths get `prefix`, which is empty or ends in a slash. The given paths stay
// relative to the current folder.
void cli_override_files(const oar_data_file **files, size_t *count, const cli_files *given,
                        const char *prefix);

#endif  // OARLOCK_CLI_DATA_FLAGS_H_
