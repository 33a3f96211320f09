#include "cli/data_flags.h"

#include <string.h>

void cli_override_files(const oar_data_file **files, size_t *count, const cli_files *given,
                        const char *prefix) {
  oar_data_file *merged = cli_allocate(*count + given->count, sizeof *merged);
  for (size_t j = 0; j < given->count; j++) merged[*count + j] = given->items[j];
  size_t kept = 0;
  for (size_t i = 0; i < *count; i++) {
    oar_data_file own = (*files)[i];
    bool is_replaced = false;
    for (size_t j = 0; j < given->count; j++) {
      if (strcmp(given->items[j].input, own.input) != 0) continue;
      merged[*count + j] = own;
      merged[*count + j].file = given->items[j].file;
      is_replaced = true;
    }
    if (*own.file != '/') own.file = cli_format("%s%s", prefix, own.file);
    if (!is_replaced) merged[kept++] = own;
  }
  memmove(merged + kept, merged + *count, given->count * sizeof *merged);
  *files = merged;
  *count = kept + given->count;
}
