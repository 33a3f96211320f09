// The public functions that belong to no handle: the library's version, and freeing returned text.
#include <stdlib.h>

#include "oarlock.h"

const char *oar_version(void) { return OAR_VERSION; }

void oar_free(void *text) { free(text); }
