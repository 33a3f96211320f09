#include "base/file.h"

#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

oar_error *oar_file_read(const char *path, size_t limit, oar_text *contents) {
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
  if (contents->size <= limit) return NULL;
  return oar_errorf(OAR_ERROR_IO, "%s: larger than the limit of %zu bytes", path, limit);
}

// Errors name `path`, which is the file that the user knows.
static oar_error *write_to(const char *target, const char *path, bool sync, oar_file_writer *writer,
                           void *context) {
  FILE *stream = fopen(target, "wbe");
  if (!stream) return oar_system_error(path, "create");
  oar_error *error = writer(stream, context);
  if (!error && (fflush(stream) || ferror(stream) || (sync && fsync(fileno(stream))))) {
    error = oar_system_error(path, "write");
  }
  if (fclose(stream) && !error) error = oar_system_error(path, "write");
  return error;
}

// Makes a rename outlast a power cut, where the file system can. Cuts `file` down to its folder.
static void sync_folder_of(char *file) {
  int folder = open(dirname(file), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (folder < 0) return;
  fsync(folder);
  close(folder);
}

oar_error *oar_file_replace(const char *path, oar_file_writer *writer, void *context) {
  // A device or a pipe is written to, never replaced.
  struct stat status;
  if (stat(path, &status) == 0 && !S_ISREG(status.st_mode)) {
    return write_to(path, path, false, writer, context);
  }
  // A link stays, and what it leads to is replaced.
  char resolved[PATH_MAX], *temporary;
  const char *target = realpath(path, resolved) ? resolved : path;
  if (asprintf(&temporary, "%s.%d.tmp", target, gettid()) < 0) return oar_out_of_memory();
  oar_error *error = write_to(temporary, path, true, writer, context);
  if (!error && rename(temporary, target)) error = oar_system_error(path, "replace");
  if (error) unlink(temporary);
  if (!error) sync_folder_of(temporary);
  free(temporary);
  return error;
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
