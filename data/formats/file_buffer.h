// An open file or pipe, with its bytes in memory. Pipes and small files are read whole when they
// are opened. A large file has only its head read, so that the rest can be read in parts or mapped.
#ifndef OARLOCK_DATA_FORMATS_FILE_BUFFER_H_
#define OARLOCK_DATA_FORMATS_FILE_BUFFER_H_

#include <sys/stat.h>

#include "base/error.h"
#include "data/formats/span.h"

enum {
  OAR_LARGE_FILE_SIZE = 32 << 20,  // Size from which a file, or an array in it, stays on disk.
  OAR_FILE_HEAD_SIZE = 128 << 10,  // Enough to detect the format, and to hold any array's header.
};

// A buffer that is all zeros is empty, and may be freed.
typedef struct {
  const char *path;  // Borrowed from the caller.
  size_t size;       // Size of the whole file.
  char *bytes;       // The first `buffered` bytes of the file.
  size_t buffered;
  int descriptor;      // Open only while the buffer is partial.
  struct stat status;  // The file's status when it was opened.
} oar_file_buffer;

// Opens `path`. The caller frees `file` even if this fails. Errors of this function name the file;
// those of the functions below leave that to the caller.
oar_error *oar_file_buffer_open(const char *path, oar_file_buffer *file);
void oar_file_buffer_free(oar_file_buffer *file);

// Returns whether some of the file is still only on disk.
static inline bool oar_file_buffer_is_partial(const oar_file_buffer *file) {
  return file->buffered < file->size;
}

// Returns the bytes that are in memory: the whole file, or its head.
static inline oar_span oar_file_buffer_span(const oar_file_buffer *file) {
  return (oar_span){.bytes = file->bytes, .size = file->buffered};
}

// Copies a range, which must lie within the file, from memory or from disk. A read from disk fails
// if the file was written to since it was opened.
oar_error *oar_file_buffer_read(const oar_file_buffer *file, size_t offset, size_t size,
                                void *bytes);

// Reads the rest of the file into memory, which invalidates earlier spans.
oar_error *oar_file_buffer_load(oar_file_buffer *file);

// Returns whether a partial buffer's file differs from `status` in size or modification time, and
// updates `status`. Renaming, replacing or deleting the file changes neither.
bool oar_file_buffer_was_written(const oar_file_buffer *file, struct stat *status);

// Fails if a partial buffer's file was written to since it was opened.
oar_error *oar_file_buffer_check_unchanged(const oar_file_buffer *file);

#endif  // OARLOCK_DATA_FORMATS_FILE_BUFFER_H_
