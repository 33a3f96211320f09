// The bytes of a file or a pipe. Most are read at once. Of a large file only the start is, so that
// the rest can be read in parts or mapped.
#ifndef OARLOCK_DATA_FORMATS_CONTENTS_H_
#define OARLOCK_DATA_FORMATS_CONTENTS_H_

#include <sys/stat.h>

#include "data/formats/span.h"

enum {
  OAR_LARGE_SIZE = 32 << 20,
  OAR_START_SIZE = 128 << 10,  // Enough to tell the format, and for any header of an array.
};

// Starts as {0}.
typedef struct {
  const char *path;
  size_t size;
  char *bytes;  // The first `held` of them.
  size_t held;
  int descriptor;      // Open as long as the file is on disk.
  struct stat status;  // When the file was opened.
} oar_contents;

// The caller frees `contents` whatever happens. Errors of the other functions do not name the file.
oar_error *oar_contents_open(const char *path, oar_contents *contents);
void oar_contents_free(oar_contents *contents);

static inline bool oar_contents_is_on_disk(const oar_contents *contents) {
  return contents->held < contents->size;
}

// The bytes that are in memory.
static inline oar_span oar_span_of(const oar_contents *contents) {
  return (oar_span){contents->bytes, contents->held};
}

// Copies a part that lies within the file. It fails if the file was written to since it was opened.
oar_error *oar_contents_read(const oar_contents *contents, size_t offset, size_t size, void *bytes);
// Brings the whole file into memory.
oar_error *oar_contents_load(oar_contents *contents);

// Whether a file that is on disk has another size or time of modification than in `status`, which
// is then brought up to date. Renaming, replacing or deleting it changes neither.
bool oar_contents_was_written(const oar_contents *contents, struct stat *status);
// Refuses a file that is on disk and was written to since it was opened.
oar_error *oar_contents_check(const oar_contents *contents);

#endif  // OARLOCK_DATA_FORMATS_CONTENTS_H_
