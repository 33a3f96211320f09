// What the flags about data do to a model's training section.
#ifndef OARLOCK_CLI_DATA_FLAGS_H_
#define OARLOCK_CLI_DATA_FLAGS_H_

#include "cli/flags.h"

// The model's files lie under `prefix`, which is empty or ends in a slash, but those on the command
// line are where the shell is. A file that takes another's place is read as that would have been.
void cli_override_files(const oar_data_file **files, size_t *count, const cli_files *given,
                        const char *prefix);

#endif  // OARLOCK_CLI_DATA_FLAGS_H_
