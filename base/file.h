// Reads whole files into memory, and replaces files atomically, so that a file is either written
// completely or left as it was.
#ifndef OARLOCK_BASE_FILE_H_
#define OARLOCK_BASE_FILE_H_

#include <stdio.h>

#include "base/text.h"

// Appends the contents of a file or a pipe to `contents`, which the caller frees even after an
// error. More than `limit` bytes is an error.
oar_error *oar_file_read(const char *path, size_t limit, oar_text *contents);

// A callback that writes a file's contents. It need not check its writes, because the stream
// remembers a failure and oar_file_replace() reports it.
typedef oar_error *oar_file_writer(FILE *stream, void *context);

// Writes a temporary file beside `path`, syncs it, and renames it to `path`. After an error,
// whatever was at `path` is still there. The new file has the permissions of the old one. If `path`
// is a symbolic link, the link stays and its target is replaced.
//
// A device, a pipe or an open descriptor such as /dev/stdout cannot be replaced, so it is written
// to directly.
oar_error *oar_file_replace(const char *path, oar_file_writer *writer, void *context);

// Replaces a file by `size` bytes, as oar_file_replace() does.
oar_error *oar_file_write(const char *path, const void *bytes, size_t size);

// Follows symbolic links from `path`, and stores the final name in `target`, which has room for
// PATH_MAX bytes. That file need not exist. A link that stands for an open descriptor, such as
// /dev/fd/1, is not followed. On failure, returns false and sets errno.
bool oar_follow_links(const char *path, char *target);

// Gives the file `to` the owner, mode and access control list of `from`, as far as the process is
// allowed to. It does nothing if `from` does not exist.
void oar_copy_permissions(const char *from, const char *to);

// Syncs a folder, so that the renames in it survive a power cut, if the file system supports that.
void oar_sync_folder(const char *path);

#endif  // OARLOCK_BASE_FILE_H_
