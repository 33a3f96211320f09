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
// at `path` is still there. The new file has the old one's permissions, and a link stays a link. A
// device, a pipe and an open descriptor such as /dev/stdout are written to where they stand.
oar_error *oar_file_replace(const char *path, oar_file_writer *writer, void *context);
oar_error *oar_file_write(const char *path, const void *bytes, size_t size);

// Stores, in PATH_MAX bytes, the name that `path` leads to, which need not exist. It stops at a
// link that stands for an open descriptor. On failure it sets errno.
bool oar_follow_links(const char *path, char *target);

// Gives a file the owner, mode and access list of another, if that exists.
void oar_copy_permissions(const char *from, const char *to);

// Makes the renames in a folder outlast a power cut, where the file system can.
void oar_sync_folder(const char *path);

#endif  // OARLOCK_BASE_FILE_H_
