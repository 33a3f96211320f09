// Whole-file reading, and atomic replacement by writing a temporary file, syncing it and renaming
// it over the target.
#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

static oar_error *too_large(const char *path, size_t limit) {
  return oar_errorf(OAR_ERROR_IO, "%s: larger than the limit of %zu bytes", path, limit);
}

oar_error *oar_file_read(const char *path, size_t limit, oar_text *contents) {
  struct stat status;
  if (stat(path, &status) == 0 && S_ISREG(status.st_mode) && (size_t)status.st_size > limit) {
    return too_large(path, limit);
  }
  FILE *stream = fopen(path, "rbe");
  if (!stream) return oar_system_error(path, "open");
  char block[16384];
  size_t size;
  do {
    size = fread(block, 1, sizeof block, stream);
    oar_text_append(contents, block, size);
  } while (size == sizeof block && !contents->failed && contents->size <= limit);
  oar_error *error = ferror(stream) ? oar_system_error(path, "read") : NULL;
  fclose(stream);
  if (error) return error;
  if (contents->failed) return oar_out_of_memory();
  return contents->size <= limit ? NULL : too_large(path, limit);
}

// ---- Names and permissions ----------------------------------------------------------------------

// Returns the descriptor of this process that a name such as /dev/fd/1 stands for, or -1.
static int descriptor_named(const char *path) {
  char copy[PATH_MAX], folder[PATH_MAX], own_descriptors[PATH_MAX];
  snprintf(copy, sizeof copy, "%s", path);
  if (!realpath(dirname(copy), folder) || !realpath("/proc/self/fd", own_descriptors)) return -1;
  if (strcmp(folder, own_descriptors) != 0) return -1;
  const char *slash = strrchr(path, '/');
  const char *name = slash ? slash + 1 : path;
  char *end;
  long number = strtol(name, &end, 10);
  bool is_number = end > name && *end == '\0';
  return is_number && number <= INT_MAX ? (int)number : -1;
}

bool oar_follow_links(const char *path, char *target) {
  enum { MAX_LINKS = 40 };  // This is Linux's own_descriptors limit.
  size_t folder_length = 0;
  char link[PATH_MAX];
  for (int i = 0; i < MAX_LINKS; i++) {
    if (folder_length + strlen(path) >= PATH_MAX) {
      errno = ENAMETOOLONG;
      return false;
    }
    memcpy(target + folder_length, path, strlen(path) + 1);
    ssize_t size = readlink(target, link, sizeof link - 1);
    if (size < 0 || descriptor_named(target) >= 0) return true;
    link[size] = '\0';
    path = link;
    // A relative link is resolved from the folder that holds it, so that prefix of `target` stays.
    const char *slash = strrchr(target, '/');
    bool is_relative = *link != '/';
    folder_length = is_relative && slash ? (size_t)(slash + 1 - target) : 0;
  }
  errno = ELOOP;
  return false;
}

void oar_copy_permissions(const char *from, const char *to) {
  static const char access_list[] = "system.posix_acl_access";
  struct stat status;
  if (stat(from, &status) != 0) return;
  // If the group cannot be copied, the file is in another group, which must not get the old group's
  // rights.
  if (chown(to, status.st_uid, status.st_gid) != 0 && chown(to, (uid_t)-1, status.st_gid) != 0) {
    status.st_mode &= ~(mode_t)S_IRWXG;
  }
  char entries[4096];
  ssize_t size = getxattr(from, access_list, entries, sizeof entries);
  if (size > 0) setxattr(to, access_list, entries, (size_t)size, 0);
  chmod(to, status.st_mode & ACCESSPERMS);
}

void oar_sync_folder(const char *path) {
  int folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (folder < 0) return;
  fsync(folder);
  close(folder);
}

// ---- Writing ------------------------------------------------------------------------------------

// Runs `writer` on `descriptor` and closes it. A negative descriptor means that opening failed,
// with the reason in errno. Errors name `path`, the file that the user knows, even when the
// descriptor is that of a temporary file.
static oar_error *write_to(int descriptor, const char *path, bool sync, oar_file_writer *writer,
                           void *context) {
  FILE *stream = descriptor < 0 ? NULL : fdopen(descriptor, "wb");
  if (!stream) {
    oar_error *error = oar_system_error(path, "create");
    if (descriptor >= 0) close(descriptor);
    return error;
  }
  oar_error *error = writer(stream, context);
  if (!error && (fflush(stream) || ferror(stream) || (sync && fsync(descriptor)))) {
    error = oar_system_error(path, "write");
  }
  if (fclose(stream) && !error) error = oar_system_error(path, "write");
  return error;
}

// Replaces `target`, the regular file that `path` leads to. It modifies the string `target`.
static oar_error *replace(const char *path, char *target, bool exists, oar_file_writer *writer,
                          void *context) {
  // A rename ignores the target's write protection, so it is checked here.
  if (exists && access(target, W_OK) != 0) return oar_system_error(path, "write");
  char temporary[PATH_MAX + sizeof ".4294967295.tmp"];
  int descriptor;
  unsigned number = (unsigned)gettid();
  // The replacement of an existing file stays private until it has that file's permissions.
  mode_t mode = exists ? 0600 : 0666;
  do {
    snprintf(temporary, sizeof temporary, "%s.%u.tmp", target, number++);
    descriptor = open(temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
  } while (descriptor < 0 && errno == EEXIST);
  if (descriptor < 0) return oar_system_error(path, "create");
  oar_copy_permissions(target, temporary);
  oar_error *error = write_to(descriptor, path, true, writer, context);
  if (!error && rename(temporary, target)) error = oar_system_error(path, "replace");
  if (error) {
    unlink(temporary);
    return error;
  }
  oar_sync_folder(dirname(target));
  return NULL;
}

oar_error *oar_file_replace(const char *path, oar_file_writer *writer, void *context) {
  char target[PATH_MAX];
  if (!oar_follow_links(path, target)) return oar_system_error(path, "create");
  // A duplicate of a descriptor shares its position, so the new text follows what is already there.
  int shared = descriptor_named(target);
  if (shared >= 0) return write_to(fcntl(shared, F_DUPFD_CLOEXEC, 0), path, false, writer, context);
  struct stat status;
  bool exists = stat(path, &status) == 0;
  if (exists && !S_ISREG(status.st_mode)) {
    return write_to(open(path, O_WRONLY | O_CLOEXEC), path, false, writer, context);
  }
  return replace(path, target, exists, writer, context);
}

typedef struct {
  const void *bytes;
  size_t size;
} byte_range;

static oar_error *write_bytes(FILE *stream, void *context) {
  const byte_range *contents = context;
  fwrite(contents->bytes, 1, contents->size, stream);
  return NULL;
}

oar_error *oar_file_write(const char *path, const void *bytes, size_t size) {
  return oar_file_replace(path, write_bytes, &(byte_range){.bytes = bytes, .size = size});
}
