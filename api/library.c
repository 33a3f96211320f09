// What belongs to the library as a whole.
#include <stdlib.h>

#include "oarlock.h"

const char *oar_version(void) { return OAR_VERSION; }

void oar_free(void *text) { free(text); }
