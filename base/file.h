// Whole files: read into memory, or written so that they appear complete or not at all.
#ifndef OARLOCK_BASE_FILE_H_
#define OARLOCK_BASE_FILE_H_

#include <stdio.h>

#include "base/text.h"

// Appends the file to `contents`, which the caller frees whatever happens. Pipes work too.
oar_error *oar_file_read(const char *path, size_t limit, oar_text *contents);

// Writes a file's contents. It need not check its writes: the stream remembers a failure.
typedef oar_error *oar_file_writer(FILE *stream, void *context);

// Writes to a temporary file beside `path`, syncs it and renames it. After an error, whatever was
// at `path` is still there.
oar_error *oar_file_replace(const char *path, oar_file_writer *writer, void *context);
oar_error *oar_file_write(const char *path, const void *bytes, size_t size);

#endif  // OARLOCK_BASE_FILE_H_
