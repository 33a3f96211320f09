// Checks that this library can read a model file's format_version.
#ifndef OARLOCK_PROTO_VERSION_H_
#define OARLOCK_PROTO_VERSION_H_

#include "base/error.h"

// Returns an error if `version` is below 1, or newer than this library.
oar_error *oar_check_format_version(int64_t version);

#endif  // OARLOCK_PROTO_VERSION_H_
