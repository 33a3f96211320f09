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

// The descriptor of this process that a name such as /dev/fd/1 stands for, or -1.
static int descriptor_named(const char *path) {
  char copy[PATH_MAX], folder[PATH_MAX], own[PATH_MAX];
  snprintf(copy, sizeof copy, "%s", path);
  if (!realpath(dirname(copy), folder) || !realpath("/proc/self/fd", own)) return -1;
  if (strcmp(folder, own) != 0) return -1;
  const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
  char *end;
  long number = strtol(name, &end, 10);
  return end > name && !*end && number <= INT_MAX ? (int)number : -1;
}

bool oar_follow_links(const char *path, char *target) {
  enum { MOST_LINKS = 40 };  // As in Linux.
  size_t folder_length = 0;
  char link[PATH_MAX];
  for (int i = 0; i < MOST_LINKS; i++) {
    if (folder_length + strlen(path) >= PATH_MAX) {
      errno = ENAMETOOLONG;
      return false;
    }
    memcpy(target + folder_length, path, strlen(path) + 1);
    ssize_t size = readlink(target, link, sizeof link - 1);
    if (size < 0 || descriptor_named(target) >= 0) return true;
    link[size] = '\0';
    path = link;
    const char *slash = strrchr(target, '/');
    folder_length = *link == '/' || !slash ? 0 : (size_t)(slash + 1 - target);
  }
  errno = ELOOP;
  return false;
}

void oar_copy_permissions(const char *from, const char *to) {
  static const char access_list[] = "system.posix_acl_access";
  struct stat status;
  if (stat(from, &status) != 0) return;
  // What the old group was allowed is not for another.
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

// Takes `descriptor`, which is negative if opening failed. Errors name `path`, which is the file
// that the user knows.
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

static oar_error *replace(const char *path, char *target, bool exists, oar_file_writer *writer,
                          void *context) {
  // Renaming would get past a file's write protection.
  if (exists && access(target, W_OK) != 0) return oar_system_error(path, "write");
  char temporary[PATH_MAX + sizeof ".4294967295.tmp"];
  int descriptor;
  unsigned number = (unsigned)gettid();
  do {
    snprintf(temporary, sizeof temporary, "%s.%u.tmp", target, number++);
    descriptor = open(temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, exists ? 0600 : 0666);
  } while (descriptor < 0 && errno == EEXIST);
  if (descriptor < 0) return oar_system_error(path, "create");
  oar_copy_permissions(target, temporary);
  oar_error *error = write_to(descriptor, path, true, writer, context);
  if (!error && rename(temporary, target)) error = oar_system_error(path, "replace");
  if (error) unlink(temporary);
  if (!error) oar_sync_folder(dirname(target));
  return error;
}

oar_error *oar_file_replace(const char *path, oar_file_writer *writer, void *context) {
  char target[PATH_MAX];
  if (!oar_follow_links(path, target)) return oar_system_error(path, "create");
  // A copy of a descriptor shares its position, so the text goes after what is there.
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
} span;

static oar_error *write_span(FILE *stream, void *context) {
  const span *contents = context;
  fwrite(contents->bytes, 1, contents->size, stream);
  return NULL;
}

oar_error *oar_file_write(const char *path, const void *bytes, size_t size) {
  return oar_file_replace(path, write_span, &(span){bytes, size});
}
