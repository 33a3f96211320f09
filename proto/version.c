// The newest format_version that this library reads, and the check against it.
#include "proto/version.h"

#include <inttypes.h>

enum { FORMAT_VERSION = 1 };

oar_error *oar_check_format_version(int64_t version) {
  if (version < 1) return oar_errorf(OAR_ERROR_PROGRAM, "format_version must be at least 1");
  if (version <= FORMAT_VERSION) return NULL;
  return oar_errorf(OAR_ERROR_PROGRAM,
                    "format_version %" PRId64 " is newer than Oarlock %s, which reads up to %d",
                    version, OAR_VERSION, FORMAT_VERSION);
}
