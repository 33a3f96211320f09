// The bytes of a file or a pipe. Most are read at once. Of a large file only the start is, so that
// the rest can be read in parts or mapped.
#ifndef OARLOCK_DATA_FORMATS_FILE_BUFFER_H_
#define OARLOCK_DATA_FORMATS_FILE_BUFFER_H_

#include <sys/stat.h>

#include "data/formats/span.h"

enum {
  OAR_LARGE_FILE_SIZE = 32 << 20,
  OAR_FILE_HEAD_SIZE = 128 << 10,  // Enough to tell the format, and for any header of an array.
};

// Starts as {0}.
typedef struct {
  const char *path;
  size_t size;
  char *bytes;  // The first `held` of them.
  size_t held;
  int descriptor;      // Open as long as the file is on disk.
  struct stat status;  // When the file was opened.
} oar_file_buffer;

// The caller frees `contents` whatever happens. Errors of the other functions do not name the file.
oar_error *oar_file_buffer_open(const char *path, oar_file_buffer *contents);
void oar_file_buffer_free(oar_file_buffer *contents);

static inline bool oar_file_buffer_is_partial(const oar_file_buffer *contents) {
  return contents->held < contents->size;
}

// The bytes that are in memory.
static inline oar_span oar_file_buffer_span(const oar_file_buffer *contents) {
  return (oar_span){contents->bytes, contents->held};
}

// Copies a part that lies within the file. It fails if the file was written to since it was opened.
oar_error *oar_file_buffer_read(const oar_file_buffer *contents, size_t offset, size_t size,
                                void *bytes);
// Brings the whole file into memory.
oar_error *oar_file_buffer_load(oar_file_buffer *contents);

// Whether a file that is on disk has another size or time of modification than in `status`, which
// is then brought up to date. Renaming, replacing or deleting it changes neither.
bool oar_file_buffer_was_written(const oar_file_buffer *contents, struct stat *status);
// Refuses a file that is on disk and was written to since it was opened.
oar_error *oar_file_buffer_check_unchanged(const oar_file_buffer *contents);

#endif  // OARLOCK_DATA_FORMATS_FILE_BUFFER_H_
