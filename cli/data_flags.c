// Merges the data files of the command line with those of a model.
#include "cli/data_flags.h"

#include <string.h>

// Returns the last file in a list that is for `input`, or NULL.
static const oar_data_file *find_file(const oar_data_file *files, size_t count, const char *input) {
  for (size_t i = count; i > 0; i--) {
    if (strcmp(files[i - 1].input, input) == 0) return &files[i - 1];
  }
  return NULL;
}

void cli_override_files(const oar_data_file **files, size_t *count, const cli_files *given,
                        const char *prefix) {
  oar_data_file *merged = cli_allocate(*count + given->count, sizeof *merged);
  size_t merged_count = 0;
  for (size_t i = 0; i < *count; i++) {
    oar_data_file file = (*files)[i];
    if (find_file(given->items, given->count, file.input)) continue;
    if (file.file[0] != '/') file.file = cli_format("%s%s", prefix, file.file);
    merged[merged_count++] = file;
  }
  for (size_t i = 0; i < given->count; i++) {
    const oar_data_file *replaced = find_file(*files, *count, given->items[i].input);
    oar_data_file file = replaced ? *replaced : given->items[i];
    file.file = given->items[i].file;
    merged[merged_count++] = file;
  }
  *files = merged;
  *count = merged_count;
}
