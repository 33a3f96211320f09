// Checks and copies the size-prefixed structs that callers pass to the public API.
#include "base/options.h"

#include <string.h>

oar_error *oar_check_struct_size(const void *given, size_t size, const char *type_name) {
  size_t given_size = *(const size_t *)given;
  if (given_size == size) return NULL;
  return oar_errorf(OAR_ERROR_ARGUMENT,
                    "%s gives its size as %zu, but Oarlock %s has %zu: start it from its _INIT "
                    "macro, and recompile against this library's oarlock.h",
                    type_name, given_size, OAR_VERSION, size);
}

oar_error *oar_read_options(void *defaults, const void *given, const char *type_name) {
  if (!given) return NULL;
  size_t size = *(const size_t *)defaults;
  OAR_TRY(oar_check_struct_size(given, size, type_name));
  memcpy(defaults, given, size);
  return NULL;
}
