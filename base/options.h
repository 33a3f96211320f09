// Reads the option structs of oarlock.h. Each starts with its own size, which reveals a caller that
// was compiled against another version of the header.
#ifndef OARLOCK_BASE_OPTIONS_H_
#define OARLOCK_BASE_OPTIONS_H_

#include "base/error.h"

// Returns an error unless the size at the start of the caller's struct equals the library's `size`.
oar_error *oar_check_struct_size(const void *given, size_t size, const char *type_name);

// Checks the size of the caller's struct and copies the struct over `defaults`, which has the same
// type and began as its _INIT macro. If `given` is NULL, the defaults stay.
oar_error *oar_read_options(void *defaults, const void *given, const char *type_name);

#endif  // OARLOCK_BASE_OPTIONS_H_
